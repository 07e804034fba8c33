"""The DAGs whose lineage `warehouse.fill` records. They are only ever listed, never run."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

TASKS = {
    "orders": ["stage", "sell"],
    "payroll": ["pay_bonus"],
    "reports": ["report"],
    "names": ["write"],
}

for dag_id, task_ids in TASKS.items():
    with DAG(dag_id):
        for task_id in task_ids:
            EmptyOperator(task_id=task_id)
