"""A small warehouse for a bike rental scheme: staging, views, a MERGE and marts.

Every task is a stock operator. The last line is all that lineage needs.
"""

from airflow.providers.common.sql.operators.sql import SQLCheckOperator, SQLExecuteQueryOperator
from airflow.sdk import DAG

from airflow_snowlineage import attach_lineage


def run_sql(name: str) -> SQLExecuteQueryOperator:
    return SQLExecuteQueryOperator(task_id=name, sql=f"sql/{name}.sql", split_statements=True)


with DAG(
    "bike_warehouse",
    default_args={"conn_id": "snowflake_default"},
    doc_md=__doc__,
    tags=["snowlineage"],
) as dag:
    stage_rides = run_sql("stage_rides")
    check_rides = SQLCheckOperator(
        task_id="check_rides", sql="SELECT COUNT(*) FROM bikes.staging.rides"
    )
    merge_stations = run_sql("merge_stations")

    run_sql("load_raw") >> [stage_rides, merge_stations]
    stage_rides >> check_rides
    [check_rides, merge_stations] >> run_sql("build_station_days") >> run_sql("build_districts")

attach_lineage(dag)
