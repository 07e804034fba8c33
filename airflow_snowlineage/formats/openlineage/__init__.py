"""Writes as OpenLineage events: ``runs`` plans them, ``schemas`` types them, ``events`` spells."""

from airflow_snowlineage.formats.openlineage.events import file_events
from airflow_snowlineage.formats.openlineage.names import dataset_namespace

__all__ = ["dataset_namespace", "file_events"]
