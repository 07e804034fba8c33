"""``attach_lineage``: add the sensor and the extractor to a DAG without changing its outcome."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG

from airflow_snowlineage.operators.extract import ExtractLineageOperator
from airflow_snowlineage.sensors.access_history import AccessHistorySensor

if TYPE_CHECKING:
    from airflow.sdk.types import Operator

SENSOR_ID = "wait_for_access_history"
EXTRACTOR_ID = "extract_lineage"

# These say where and when the DAG's tasks can run at all. Other defaults, such as callbacks,
# pools, timeouts and outlets, were written for the user's work and would do harm on ours.
_INHERITED = ("owner", "queue", "executor", "executor_config", "run_as_user", "end_date")


def attach_lineage(
    dag: DAG,
    *,
    conn_ids: str | Sequence[str] = (),
    mode: str = "poke",
    deferrable: bool | None = None,
    poke_interval: timedelta | float | None = None,
    timeout: timedelta | float | None = None,
) -> DAG:
    """Make each run of ``dag`` wait for its lineage and publish it. Call it after the last task.

    Both added tasks are teardowns, so they never decide whether a run fails or succeeds. The run
    does stay open until Snowflake catches up. Where that alone could change its outcome, this
    warns and adds nothing: ``collector_dag()`` serves such DAGs.

    The other arguments go to :class:`AccessHistorySensor`.
    """
    if not isinstance(dag, DAG):
        raise TypeError(
            f"attach_lineage needs a DAG, not {type(dag).__name__}. With the @dag decorator, call "
            "the function first: attach_lineage(my_dag())."
        )
    if SENSOR_ID in dag.task_dict or EXTRACTOR_ID in dag.task_dict:
        return dag
    if obstacle := _obstacle(dag):
        warnings.warn(
            f"attach_lineage left {dag.dag_id} unchanged, because {obstacle}. Its queries are "
            "still recorded: add collector_dag() to a DAG file to collect their lineage.",
            stacklevel=2,
        )
        return dag

    work = dag.tasks
    shared: dict[str, Any] = {
        "dag": dag,
        "task_group": dag.task_group,
        "retries": 2,
        "retry_delay": timedelta(minutes=1),
        "email_on_failure": False,
        "email_on_retry": False,
        # A task's priority counts those below it.
        "priority_weight": 0,
        # There, any failure stops and rewrites the states of the run's other tasks.
        "never_fail": dag.fail_fast,
    }
    with _only_inherited_defaults(dag):
        sensor = AccessHistorySensor(
            task_id=SENSOR_ID,
            conn_ids=conn_ids,
            mode=mode,
            deferrable=deferrable,
            poke_interval=poke_interval,
            timeout=timeout,
            **shared,
        )
        extractor = ExtractLineageOperator(task_id=EXTRACTOR_ID, **shared)
    sensor.as_teardown()
    extractor.as_teardown()
    # Under every task, since a leaf can turn upstream_failed while its other parents still run.
    sensor.set_upstream([task for task in work if _can_precede(task, sensor)])
    sensor.set_downstream(extractor)
    return dag


def _obstacle(dag: DAG) -> str | None:
    if dag.dagrun_timeout:
        return "waiting for Snowflake would count towards its dagrun_timeout"
    if dag.deadline:
        return "waiting for Snowflake would count towards its deadline"
    for task in dag.tasks:
        if task.wait_for_downstream:
            return f"{task.task_id} has wait_for_downstream, so it would wait for Snowflake too"
    if not dag.tasks:
        return "it has no tasks yet (call attach_lineage after the last one)"
    if all(task.is_teardown for task in dag.tasks):
        return "it has only teardown tasks, so the added ones would decide its state"
    return None


def _can_precede(task: Operator, sensor: AccessHistorySensor) -> bool:
    # A failed setup would block the sensor, and a branch would skip it.
    if task.is_setup or task.inherits_from_skipmixin:
        return False
    # Outside its own dates a task has no instance: the run would deadlock on it, and fail.
    return (task.start_date, task.end_date) == (sensor.start_date, sensor.end_date)


@contextmanager
def _only_inherited_defaults(dag: DAG) -> Iterator[None]:
    theirs = dag.default_args
    dag.default_args = {name: theirs[name] for name in _INHERITED if name in theirs}
    try:
        yield
    finally:
        dag.default_args = theirs
