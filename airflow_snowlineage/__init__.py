"""Column lineage for Airflow tasks, as Snowflake recorded it in ACCESS_HISTORY.

Public names load on first use: Airflow imports providers before its configuration exists,
and ``snowlineage convert`` runs without importing Airflow.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_snowlineage.api import open_catalog
    from airflow_snowlineage.attach import attach_lineage
    from airflow_snowlineage.capture.manual import record_query_ids
    from airflow_snowlineage.catalog.render import to_document
    from airflow_snowlineage.collector import collector_dag, doctor_dag
    from airflow_snowlineage.errors import SnowlineageError
    from airflow_snowlineage.operators.extract import ExtractLineageOperator
    from airflow_snowlineage.operators.sql import SnowflakeLineageOperator
    from airflow_snowlineage.sensors.access_history import AccessHistorySensor
    from airflow_snowlineage.store.records import Scope

__version__ = "0.2.0"

__all__ = [
    "AccessHistorySensor",
    "ExtractLineageOperator",
    "Scope",
    "SnowflakeLineageOperator",
    "SnowlineageError",
    "attach_lineage",
    "collector_dag",
    "doctor_dag",
    "open_catalog",
    "record_query_ids",
    "to_document",
]

_HOMES = {
    "AccessHistorySensor": "sensors.access_history",
    "ExtractLineageOperator": "operators.extract",
    "Scope": "store.records",
    "SnowflakeLineageOperator": "operators.sql",
    "SnowlineageError": "errors",
    "attach_lineage": "attach",
    "collector_dag": "collector",
    "doctor_dag": "collector",
    "open_catalog": "api",
    "record_query_ids": "capture.manual",
    "to_document": "catalog.render",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
