"""The parent run, from the real OpenLineage provider, in a process where it is on or off."""

import json
import os
import subprocess
import sys

import pytest

SCRIPT = """
import json, sys
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
from airflow.providers.openlineage.plugins import openlineage
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG

from airflow_snowlineage.capture.parent import parent_run

run = SimpleNamespace(logical_date=datetime(2026, 1, 1, tzinfo=UTC), conf={}, clear_number=0)
with DAG("dag"):
    tasks = [
        PythonOperator(task_id="on", python_callable=print),
        BashOperator(task_id="off", bash_command=":"),
    ]
parents = [
    parent_run(SimpleNamespace(
        dag_id="dag", task_id=task.task_id, task=task, try_number=1, map_index=-1,
        get_template_context=lambda: {"dag_run": run},
    ))
    for task in tasks
]
print(json.dumps(msgspec.to_builtins(parents)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_on", [True, False])
def test_only_an_emitted_task_has_a_parent(is_on):
    settings = {
        "TRANSPORT": '{"type": "console"}',
        "NAMESPACE": "production",
        "DISABLED": str(not is_on),
        "DISABLED_FOR_OPERATORS": "airflow.providers.standard.operators.bash.BashOperator",
    }
    env = os.environ | {f"AIRFLOW__OPENLINEAGE__{name}": text for name, text in settings.items()}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True)

    emitted, disabled = json.loads(output.splitlines()[-1])
    assert disabled is None
    if is_on:
        assert emitted.pop("run_id") != emitted.pop("root_run_id")
        assert emitted == {
            "namespace": "production",
            "job_name": "dag.on",
            "root_namespace": "production",
            "root_job_name": "dag",
        }
    else:
        assert emitted is None
