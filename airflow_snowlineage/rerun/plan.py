"""Which task instances to clear, in what order, and how far that has come."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from airflow_snowlineage.catalog.answers import Rerun, Reruns, Writer
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.text import read_text
from airflow_snowlineage.lineage.model import Dataset, printable

StepState = Literal["waiting", "cleared", "succeeded", "skipped", "impossible"]
StepKey = tuple[str | None, str | None, str | None, int]
"""A task instance's DAG, run, task and map index."""

_Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class Step(Struct, kw_only=True):
    """One task instance. With no DAG, statements from outside Airflow."""

    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int = -1
    at: _Moment
    """When it first read the bad data."""
    read: tuple[str, ...] = ()
    wrote: tuple[str, ...] = ()
    appends: tuple[str, ...] = ()
    """The tables to which a new try would, or might, add its rows a second time."""
    appends_in_doubt: tuple[str, ...] = ()
    """Those of them where it only might."""
    assets: tuple[str, ...] = ()
    """The Assets that a new try would update."""
    ended_at: _Moment | None = None
    """When the try that read it ended."""
    needs: tuple[StepKey, ...] = ()
    """A new try is safe only if these get one too."""
    state: StepState = "waiting"
    reason: str = ""
    """Why it is impossible."""
    cleared_try: int | None = None
    """Its last try before we cleared it. Only a later one counts."""
    started_at: _Moment | None = None
    """When the new try began, by Airflow's clock."""
    succeeded_at: _Moment | None = None

    @property
    def key(self) -> StepKey:
        return _key(self)

    def __str__(self) -> str:
        if self.dag_id is None:
            return printable(f"what wrote {', '.join(self.wrote)}")
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return printable(f'{self.dag_id}/{self.task_id}{index} in run "{self.run_id}"')

    @property
    def is_due(self) -> bool:
        return self.state in ("waiting", "cleared")

    def feeds(self, other: Step) -> bool:
        return self.at < (other.ended_at or other.at) and not set(self.wrote).isdisjoint(other.read)


class Plan(Struct, kw_only=True):
    snowlineage_rerun: Literal[1]
    """The file's format."""
    name: str
    since: str
    """As it was typed, so that a plan made with ``6h`` resumes with ``6h``."""
    url: str
    steps: list[Step]
    bad_from: _Moment | None = None
    """The time that ``since`` meant when the plan was made."""
    fixed_at: dict[str, _Moment] = {}
    """When the user had put each source right, at the latest."""

    @property
    def due(self) -> list[Step]:
        return [step for step in self.steps if step.is_due]

    @property
    def is_done(self) -> bool:
        return all(step.state in ("succeeded", "skipped") for step in self.steps)

    def tables_fixed(self) -> dict[str, datetime]:
        """Return when each table was put right, by hand or by the last step that writes it."""
        times = {table: step.succeeded_at for step in self.steps for table in step.wrote}
        due = {table for step in self.due for table in step.wrote}
        return {t: at for t, at in times.items() if at and t not in due} | self.fixed_at

    def update(self, answer: Reruns, now: datetime) -> None:
        """Take the store's latest list, and keep the progress that has been made."""
        self.bad_from = answer.since
        for table in _names(start.column.dataset for start in answer.starts):
            if not answer.rebuilds:
                self.fixed_at.setdefault(table, now)
        kept = ("cleared", "succeeded", "skipped")
        # Users outside Airflow share one key, so what they wrote tells them apart.
        begun = {(s.key, s.dag_id or s.wrote): s for s in self.steps if s.state in kept}
        steps = steps_of(answer.tasks)
        for step in steps:
            if old := begun.pop((step.key, step.dag_id or step.wrote), None):
                step.state, step.cleared_try = old.state, old.cleared_try
                step.started_at, step.succeeded_at = old.started_at, old.succeeded_at
                # Our own try is pending in the store, which would put all its writes in doubt.
                step.appends, step.appends_in_doubt = old.appends, old.appends_in_doubt
        self.steps = [*begun.values(), *steps]

    def repeat_builds(self) -> None:
        """Run again what a waiting step needs, since a scheduled run may have used it up."""
        position = {step.key: number for number, step in enumerate(self.steps)}
        waiting = [step for step in self.steps if step.state == "waiting"]
        for step in waiting:
            for needed in (self.steps[position[key]] for key in step.needs if key in position):
                if needed.state == "succeeded":
                    needed.state, needed.cleared_try = "waiting", None
                    waiting.append(needed)

    def leave_out_unsafe(self) -> None:
        """Make a step impossible if one that it needs will not run."""
        left_out = [step for step in self.steps if step.state in ("impossible", "skipped")]
        for other in left_out:
            for step in self.steps:
                if step.state == "waiting" and other.key in step.needs:
                    step.state = "impossible"
                    step.reason = f"it is safe only together with {other}, which will not run"
                    left_out.append(step)

    def clearable(self) -> tuple[list[Step], str]:
        """Return the steps that may be cleared now, and why the rest must wait.

        They end before the first that would read a table that stays bad, or earlier if a step
        would otherwise run without one that it needs.
        """
        spoilers: dict[str, Step] = {}
        ready: list[Step] = []
        for step in self.steps:
            if step.state == "impossible":
                spoilers.update(dict.fromkeys(step.wrote, step))
            elif step.state != "skipped":
                bad = [t for t in step.read if t in spoilers and spoilers[t].feeds(step)]
                if bad and step.is_due:
                    return _whole_groups(ready, self.due), (
                        f"{step} reads {printable(bad[0])}, whose writer cannot be rerun. Fix "
                        "that table, and then give its name to --skip."
                    )
                for table in set(step.wrote).difference(step.appends):
                    spoilers.pop(table, None)
                if step.is_due:
                    ready.append(step)
        return ready, ""

    def still_bad(self) -> list[str]:
        """Return the tables that a step has yet to put right."""
        bad: set[str] = set()
        for step in self.steps:
            if step.state == "succeeded":
                bad -= set(step.wrote).difference(step.appends)
            elif step.state != "skipped":
                bad.update(step.wrote)
        return sorted(bad)


def _whole_groups(ready: list[Step], due: Sequence[Step]) -> list[Step]:
    while True:
        held = {step.key for step in due[len(ready) :]}
        first = next((n for n, step in enumerate(ready) if held.intersection(step.needs)), None)
        if first is None:
            return ready
        ready = ready[:first]


def steps_of(reruns: Sequence[Rerun]) -> list[Step]:
    steps = []
    for rerun in reruns:
        reason = rerun.blocked if rerun.task.dag_id else "it did not run in Airflow"
        steps.append(
            Step(
                dag_id=rerun.task.dag_id,
                run_id=rerun.task.run_id,
                task_id=rerun.task.task_id,
                map_index=rerun.task.map_index,
                at=rerun.at,
                read=_names(rerun.read),
                wrote=_names(rerun.wrote),
                appends=_names(rerun.appends),
                appends_in_doubt=_names(rerun.appends_in_doubt),
                assets=rerun.assets or (),
                ended_at=rerun.ended_at,
                needs=tuple(map(_key, rerun.needs)),
                state="impossible" if reason else "waiting",
                reason=reason,
            )
        )
    return steps


def read_plan(path: Path) -> Plan | None:
    try:
        return msgspec.json.decode(read_text(path), type=Plan)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeError, RecursionError, InputError) as error:
        raise InputError(
            f"{path} is not a rerun's plan ({printable(str(error))}), and was left as it is. "
            "Fix it, or name another file with --plan."
        ) from None


def save_plan(plan: Plan, path: Path) -> None:
    """A crash leaves the old file or the new one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(plan)) + b"\n")
    draft.replace(path)


def _key(task: Step | Writer) -> StepKey:
    return task.dag_id, task.run_id, task.task_id, task.map_index


def _names(datasets: Iterable[Dataset]) -> tuple[str, ...]:
    return tuple(".".join(dataset.parts) for dataset in datasets)
