"""The example project, run in each way that docs/dbt.md describes, into a schema for each."""

import os
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from cosmos import DbtDag, ExecutionConfig, ProfileConfig, ProjectConfig
from cosmos.constants import InvocationMode

from airflow_snowlineage import collector_dag

PROJECTS = Path(os.environ["DBT_PROJECTS"])
QUERY_TAG = "{{ macros.snowlineage.query_tag(ti) if macros.snowlineage is defined else '' }}"
TAG = {"DBT_QUERY_TAG": QUERY_TAG}


def cosmos_dag(name, mode, env):
    folder = PROJECTS / name
    return DbtDag(
        dag_id=name,
        project_config=ProjectConfig(folder, manifest_path=folder / "target" / "manifest.json"),
        profile_config=ProfileConfig("shop", "sandbox", folder / "profiles.yml"),
        execution_config=ExecutionConfig(invocation_mode=mode),
        operator_args={"env": {"DBT_SCHEMA": name, **env}, "append_env": True},
    )


with DAG("bash") as bash:
    BashOperator(
        task_id="dbt_build",
        bash_command="dbt build",
        cwd=str(PROJECTS / "bash"),
        env={"DBT_SCHEMA": "bash", **TAG},
        append_env=True,
    )

runner = cosmos_dag("runner", InvocationMode.DBT_RUNNER, {})
subprocess = cosmos_dag("subprocess", InvocationMode.SUBPROCESS, TAG)
collector = collector_dag(schedule=None)
