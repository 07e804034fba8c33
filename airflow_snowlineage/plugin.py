"""The Airflow plugin. Every Airflow process loads it, so its imports stay light."""

from __future__ import annotations

from airflow.plugins_manager import AirflowPlugin

from airflow_snowlineage.capture import listener
from airflow_snowlineage.capture.macros import query_tag


class SnowlineagePlugin(AirflowPlugin):
    name = "snowlineage"
    listeners = [listener]  # noqa: RUF012
    macros = [query_tag]  # noqa: RUF012
