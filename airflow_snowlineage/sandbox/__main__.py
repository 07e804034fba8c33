"""``python -m airflow_snowlineage.sandbox``."""

from airflow_snowlineage.sandbox.command import main

main()
