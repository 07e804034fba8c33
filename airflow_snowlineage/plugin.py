"""The Airflow plugin. Every Airflow process loads it, so its imports stay light."""

from __future__ import annotations

from airflow.plugins_manager import AirflowPlugin


class SnowlineagePlugin(AirflowPlugin):
    name = "snowlineage"
