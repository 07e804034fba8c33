"""Check every step with Airflow, and then clear them one at a time.

One at a time, because lineage does not show all that two tasks share: two runs of one task may
use the same scratch table. The first order that worked is the only one known to be safe.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from airflow_snowlineage.rerun.client import (
    AirflowClient,
    NotInAirflowError,
    RerunStoppedError,
    TaskInstance,
)
from airflow_snowlineage.rerun.plan import Plan, Step

_POLL_SECONDS = 2
_TICK = timedelta(milliseconds=1)


def check(airflow: AirflowClient, steps: Sequence[Step]) -> list[str]:
    """Note on each step what Airflow says of it, changing nothing there. Return the obstacles."""
    obstacles: list[str] = []
    for step in steps:
        try:
            found = airflow.clear(step, dry_run=True)
        except NotInAirflowError:
            found = []
        if [(ti.task_id, ti.map_index) for ti in found] != [(step.task_id, step.map_index)]:
            step.state, step.assets = "impossible", ()
            step.reason = "Airflow no longer has this task instance"
            if found:
                step.reason = (
                    f"Airflow would clear {len(found)} task instances for it, such as the turns of "
                    "a loop, and their statements cannot be told apart"
                )
            continue
        if found[0].has_ended and not _has_succeeded(step, found[0]):
            step.state = "waiting"
        step.assets = airflow.assets_of(step)
        obstacles += _obstacles(airflow, step, found[0])
    return list(dict.fromkeys(obstacles))


def clear_in_order(
    airflow: AirflowClient, plan: Plan, *, save: Callable[[], None], tell: Callable[[str], None]
) -> None:
    """Raises RerunStoppedError. ``save`` is called before and after each change in Airflow."""
    (steps, obstacle), count = plan.clearable(), len(plan.due)
    for number, step in enumerate(steps, start=1):
        if step.state == "waiting":
            _stop_if_overtaken(airflow, step, plan)
        for news in _rerun(airflow, step, save):
            tell(f"[{number}/{count}] {step}: {news}")
    if obstacle:
        raise RerunStoppedError(obstacle)


def _stop_if_overtaken(airflow: AirflowClient, step: Step, plan: Plan) -> None:
    """A scheduled run may have published our build, and a second swap would undo that."""
    starts = [own.started_at for own in plan.steps if own.key in step.needs and own.started_at]
    # The steps since then may be other runs of the same task, which are ours and do no harm.
    ours = [
        own.started_at for own in plan.steps if own.key[::2] == step.key[::2] and own.started_at
    ]
    if starts and (run_id := airflow.other_run_since(step, max([min(starts), *ours]) + _TICK)):
        raise RerunStoppedError(f"{step} was not cleared, since the run {run_id} has overtaken it.")


def _rerun(airflow: AirflowClient, step: Step, save: Callable[[], None]) -> Iterator[str]:
    ti = airflow.task_instance(step)
    if (ti.has_ended and not _has_succeeded(step, ti)) or step.state == "waiting":
        airflow.deadline.check(f"before {step} was cleared")
        for obstacle in _obstacles(airflow, step, ti):
            raise RerunStoppedError(obstacle)
        step.state, step.cleared_try = "cleared", ti.try_number
        save()
        airflow.clear(step, dry_run=False)
        yield "cleared"

    told = None
    while True:
        has_run_ended = airflow.has_run_ended(step)
        ti = airflow.task_instance(step)
        if _has_succeeded(step, ti):
            break
        if ti.has_ended:
            raise RerunStoppedError(f"{step} ended as {ti.state}. Read its log, and fix the cause.")
        if ti.state != told:
            yield str(told := ti.state)
        for obstacle in _obstacles(airflow, step, ti):
            raise RerunStoppedError(obstacle)
        if ti.state is None and has_run_ended:
            # The scheduler ended the run just as we cleared the task, and will not look again.
            airflow.clear(step, dry_run=False)
        airflow.deadline.sleep(_POLL_SECONDS)
        airflow.deadline.check(f"while waiting for {step}, which stays cleared")
    step.state, step.started_at, step.succeeded_at = "succeeded", ti.start_date, datetime.now(UTC)
    save()
    yield f"succeeded in try {ti.try_number}"


def _has_succeeded(step: Step, ti: TaskInstance) -> bool:
    is_new_try = step.cleared_try is not None and ti.try_number > step.cleared_try
    return is_new_try and ti.state == "success"


def _obstacles(airflow: AirflowClient, step: Step, ti: TaskInstance) -> Iterator[str]:
    if not _has_succeeded(step, ti) and airflow.is_paused(step):
        yield f"The DAG {step.dag_id} is paused, so its tasks would not run. Unpause it."
    if step.state == "waiting" and not ti.has_ended:
        yield f"{step} is {ti.state or 'waiting to run'}. Let it end first."
