"""Lineage for every DAG in this Airflow, with no change to any of them."""

from airflow_snowlineage import collector_dag

dag = collector_dag()
