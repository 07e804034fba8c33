"""The demo: the example DAGs under a real Airflow, against the simulated account."""
