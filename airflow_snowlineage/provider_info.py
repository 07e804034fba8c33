"""What Airflow learns of this provider, through the ``apache_airflow_provider`` entry point."""

from __future__ import annotations

from dataclasses import fields
from datetime import timedelta
from typing import Any

from airflow_snowlineage.settings import SECTION, Settings, spell

_TYPE_NAMES: dict[type, str] = {bool: "boolean", int: "integer", timedelta: "float"}


def get_provider_info() -> dict[str, Any]:
    options = {
        option.name: {
            "description": option.metadata["description"],
            "type": _TYPE_NAMES.get(type(option.default), "string"),
            "default": spell(option.default),
            "sensitive": option.metadata["sensitive"],
            "version_added": None,
            "example": None,
        }
        for option in fields(Settings)
    }
    return {
        "package-name": "airflow-snowlineage",
        "name": "Snowlineage",
        "description": "Column lineage for Airflow tasks, as Snowflake recorded it.",
        "config": {
            SECTION: {"description": "Column lineage from ACCESS_HISTORY.", "options": options}
        },
        "plugins": [
            {"name": "snowlineage", "plugin-class": "airflow_snowlineage.plugin.SnowlineagePlugin"}
        ],
        "extra-links": [
            "airflow_snowlineage.links.LineageLink",
            "airflow_snowlineage.links.RunLineageLink",
        ],
    }
