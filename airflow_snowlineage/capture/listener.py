"""The listener: it follows a task through its process, and does nothing anywhere else."""

from __future__ import annotations

import functools
from typing import Any

from airflow.listeners import hookimpl

from airflow_snowlineage.capture import patches, running
from airflow_snowlineage.capture.running import suppress_errors

_ENTRY_POINTS = ("execute", "resume_execution")


@hookimpl
def on_starting(component: Any) -> None:
    with suppress_errors():
        if type(component).__name__ == "TaskRunnerMarker" and running.is_switched_on():
            running.expect()
            patches.install()


@hookimpl(trylast=True)
def on_task_instance_running(task_instance: Any) -> None:
    with suppress_errors():
        if running.is_in_its_own_process(task_instance):
            follow(task_instance)


@hookimpl(tryfirst=True)
def on_task_instance_success(task_instance: Any) -> None:
    _end(task_instance)


@hookimpl(tryfirst=True)
def on_task_instance_failed(task_instance: Any) -> None:
    _end(task_instance, "failed")


@hookimpl(tryfirst=True)
def on_task_instance_skipped(task_instance: Any) -> None:
    _end(task_instance, "skipped")


@hookimpl(tryfirst=True)
def before_stopping(component: Any) -> None:
    """The only hook that fires on deferral, and after a poke in reschedule mode."""
    running.end()


def follow(ti: Any) -> None:
    task = running.begin(ti)
    task.has_listener = True
    task.is_forced = getattr(ti.task, "snowlineage_always_captures", False)
    if task.is_forced or running.is_switched_on():
        patches.install()
    task.open_attempt()

    # Airflow reports success before it tells listeners, which is too late for the next task.
    attributes = vars(ti.task)
    own = {name: attributes[name] for name in _ENTRY_POINTS if name in attributes}
    for name in _ENTRY_POINTS:
        attributes[name] = functools.partial(_run_then_flush, ti.task, name, own)


def _run_then_flush(
    operator: Any, name: str, own: dict[str, Any], /, *args: Any, **kwargs: Any
) -> Any:
    # Step aside first: the operator may copy or pickle itself, or call its other entry point.
    for entry_point in _ENTRY_POINTS:
        vars(operator).pop(entry_point, None)
    vars(operator).update(own)
    try:
        return getattr(operator, name)(*args, **kwargs)
    finally:
        if task := running.current():
            task.flush()


def _end(ti: Any, stopped_as: str | None = None) -> None:
    task = running.current()
    if task is not None and task.ti is ti:
        task.stopped_as = stopped_as
        running.end()
