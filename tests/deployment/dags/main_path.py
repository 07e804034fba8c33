"""The DAGs of the end-to-end test, beside the examples."""

import json
import os
import signal
import time
from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.sdk import DAG, chain, task

from airflow_snowlineage import SnowflakeLineageOperator, attach_lineage, collector_dag


def sql(statement, conn_id="recorded"):
    return SQLExecuteQueryOperator(task_id="work", conn_id=conn_id, sql=statement)


def copy_to(table):
    return f"CREATE OR REPLACE TABLE {table} AS SELECT id FROM seed"


if path := os.environ.get("RECORDED_STATEMENTS"):
    with DAG("recorded") as dag:
        chain(
            *(
                SnowflakeLineageOperator(task_id=name, conn_id="recorded", sql=statement)
                for name, statement in json.loads(Path(path).read_text())["statements"].items()
            )
        )
    attach_lineage(dag)

with DAG("rescheduled") as dag:
    sql(copy_to("rescheduled"))
attach_lineage(dag, mode="reschedule", poke_interval=15)

with DAG("swapped") as dag:
    steps = {
        "build": ["CREATE TABLE report (id INT)", copy_to("report_new")],
        "publish": "ALTER TABLE report SWAP WITH report_new",
    }
    chain(*(SQLExecuteQueryOperator(task_id=t, conn_id="recorded", sql=steps[t]) for t in steps))
attach_lineage(dag)

with DAG("only_reads") as dag:
    sql(["USE SCHEMA public", "SELECT * FROM seed", "SELECT * FROM not_there"])
attach_lineage(dag)

with DAG("no_privilege") as dag:
    sql(copy_to("unseen"), conn_id="locked")
attach_lineage(dag)

with DAG("killed") as dag:

    @task
    def work():
        SnowflakeHook("recorded").run(copy_to("before_the_kill"), autocommit=True)
        # The first statement's record is written in the background.
        time.sleep(5)
        os.kill(os.getpid(), signal.SIGKILL)

    work()
attach_lineage(dag, conn_ids="recorded")

with DAG("unchanged"):
    sql(copy_to("collected"), conn_id="second_account")

collector_dag(conn_ids=["recorded", "second_account=second_reader"], schedule=None)
