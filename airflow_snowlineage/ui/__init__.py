"""Lineage pages and JSON routes, served by Airflow's API server."""
