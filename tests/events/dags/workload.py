"""The outside workload, on stock operators, if the test has named its folder."""

import json
import os
from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, chain

from airflow_snowlineage import attach_lineage

if folder := os.environ.get("WORKLOAD"):
    with DAG("workload") as dag:
        chain(
            *(
                SQLExecuteQueryOperator(task_id=task["name"], conn_id="workload", sql=task["sql"])
                for task in json.loads(Path(folder, "tasks.json").read_text())
            )
        )
    attach_lineage(dag)
