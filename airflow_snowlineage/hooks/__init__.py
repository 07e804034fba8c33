"""Hooks, which hand Airflow's connections down to the layers that know nothing of Airflow."""
