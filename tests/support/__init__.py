"""What tests share: outside data, real servers, a real Airflow."""
