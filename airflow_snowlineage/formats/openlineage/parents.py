"""The DAG's and the task's runs, named as Airflow's own OpenLineage provider would name them."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct

from airflow_snowlineage.formats.openlineage.runs import RunRef, Task


class Timing(Struct, frozen=True):
    """When a task's try ran, and for which time."""

    started_at: datetime
    ended_at: datetime
    logical_date: datetime
    """For a run that has none, the time from which it could run."""
    clear_number: int = 0
    interval: tuple[datetime, datetime] | None = None
    has_failed: bool = False
    """The task raised, perhaps after all of its statements had succeeded."""


def parents_of(task: Task, timing: Timing, namespace: str) -> tuple[RunRef, RunRef]:
    """Return the task's run and the DAG's. Turning the provider on later makes no duplicates."""
    from openlineage.client.uuid import generate_static_uuid

    def reference(job_name: str, *parts: int) -> RunRef:
        data = ".".join(map(str, (namespace, job_name, *parts))).encode()
        return RunRef(namespace, job_name, str(generate_static_uuid(timing.logical_date, data)))

    of_task = reference(f"{task.dag_id}.{task.task_id}", task.try_number, task.map_index)
    return of_task, reference(task.dag_id, timing.clear_number)
