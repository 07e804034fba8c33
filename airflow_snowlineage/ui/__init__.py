"""The pages and JSON routes that the plugin adds to Airflow's API server."""
