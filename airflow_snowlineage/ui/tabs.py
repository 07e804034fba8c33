"""What a Lineage tab shows, and its status. The route serves that page, and is not public."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import Race, Shown, Status
from airflow_snowlineage.catalog.catalog import EDGE_LIMIT, Catalog
from airflow_snowlineage.catalog.pages import race_text
from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.catalog.runs import (
    AirflowRun,
    FindRun,
    RunChanges,
    without_airflow,
)
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Sources
from airflow_snowlineage.store.records import QueryState, Scope
from airflow_snowlineage.ui.questions import without_forbidden_sql
from airflow_snowlineage.ui.readers import CurrentReader, ReadersCatalog
from airflow_snowlineage.ui.replies import Strict, json_reply

router = APIRouter()

_BUSY_REFRESH_SECONDS = 15
_IDLE_REFRESH_SECONDS = 120
_RUNS_CHECKED = 10

# Why nothing is on record, by Airflow's state for a task: the title, and what the task did.
_WITHOUT_QUERIES = {
    "upstream_failed": ("Upstream failed.", "did not run{}, because an upstream task failed."),
    "success": (
        "No Snowflake queries.",
        "succeeded{}, and no query is on record. Excluded tasks and pruned runs have none either.",
    ),
    "skipped": ("Skipped.", "ended as skipped{}, with no query sent."),
}


class Message(Struct, frozen=True):
    tone: Literal["error", "warning", "waiting", "info"]
    title: str
    text: str


class _Tab(Strict):
    dag_id: str
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None
    sources: Sources = Sources.COMBINED


@router.get("/tab/graph")
def tab(
    ask: Annotated[_Tab, Query()], catalog: ReadersCatalog, reader: CurrentReader, request: Request
) -> Response:
    scope = Scope(ask.dag_id, ask.run_id, ask.task_id, ask.map_index)
    may_read = reader.dags is None or ask.dag_id in reader.dags
    find_run = cache(request.app.state.find_run) if may_read else without_airflow
    changes = ask.run_id is not None
    shown = catalog.show(scope, ask.sources, changes=changes, limit=EDGE_LIMIT, find_run=find_run)
    run = find_run(scope)
    is_busy = shown.status in (Status.WAITING, Status.UNKNOWN) or (run and run.is_unfinished)
    status = {
        "messages": list(_messages(shown, find_run, _races(catalog, scope))),
        "refresh_seconds": _BUSY_REFRESH_SECONDS if is_busy else _IDLE_REFRESH_SECONDS,
    }
    document = to_document(without_forbidden_sql(shown, ask.dag_id, reader))
    return json_reply(document | {"tab": status})


def _races(catalog: Catalog, scope: Scope) -> list[Race]:
    """They are of a DAG's shape, so a run's tab has none."""
    if scope.run_id is not None:
        return []
    try:
        races = catalog.check_order(scope.dag_id).races
    except InputError:  # The DAG is not on record, which the status says.
        return []
    return [race for race in races if scope.task_id in (None, race.reader, race.writer)]


def _messages(shown: Shown, find_run: FindRun, races: list[Race]) -> Iterator[Message]:
    """The most pressing first. The page shows that one, and the rest on demand."""
    run = find_run(shown.scope)
    is_running = bool(run and run.is_unfinished)
    # The latest run may have sent nothing, and the queries are then those of an earlier one.
    queried = find_run(replace(shown.scope, run_id=shown.run_id))
    yield from _failures(shown, run, queried)
    if shown.status is Status.WAITING:
        yield Message("waiting", "Lineage is on its way.", shown.explanation)
    elif is_running:
        text = "Waiting for tasks that have not finished. Their lineage will appear here."
        yield Message("waiting", "The run is in progress.", text)

    if shown.status is Status.INCOMPLETE:
        yield Message("warning", "Incomplete.", shown.explanation)
    elif shown.status is Status.EMPTY and not is_running:
        yield Message("info", "Nothing to draw.", shown.explanation)
    elif shown.status is Status.UNKNOWN and not is_running:
        yield from _why_nothing(shown, run)

    for race in races:
        yield Message("warning", f"Missing dependency: add {race.fix}.", race_text(race))
    is_final = shown.status is Status.READY and not is_running
    if isinstance(shown.changes, RunChanges):
        yield from _changes(shown.changes, is_final=is_final)
    elif is_final and shown.scope.run_id is not None:
        yield Message("info", "Not compared.", "No complete earlier run is on record.")
    if shown.superseded:
        text = f"{counted(len(shown.superseded), 'edge')} that the last try did not write."
        yield Message("info", "From an earlier try:", text)
    if silent := _silent_retries(shown, queried):
        text = f"{_named('Task', {task_id for task_id, _ in silent})} sent none{_where(shown)}."
        yield Message("info", "No SQL in the last try.", f"{text} An earlier try is shown.")
    if run and shown.scope.run_id is None:
        yield from _deleted_runs(shown, find_run)


def _named(noun: str, names: Iterable[str]) -> str:
    """Quote the names, since an ID can be any word."""
    quoted = [f'"{name}"' for name in sorted(set(names))]
    return f"{noun}{'s' if len(quoted) > 1 else ''} {listed(quoted)}"


def _where(shown: Shown, run: AirflowRun | None = None) -> str:
    """Name Airflow's run, or else that of the queries. A run's own tab needs neither."""
    run_id = run.run_id if run else shown.run_id
    return f' in run "{run_id}"' if run_id and shown.scope.run_id is None else ""


def _in_state(run: AirflowRun | None, state: str) -> set[str]:
    return {task.task_id for task in run.tasks if task.state == state} if run else set()


def _why_nothing(shown: Shown, run: AirflowRun | None) -> Iterator[Message]:
    if not (run and any(_in_state(run, state) for state in ("failed", *_WITHOUT_QUERIES))):
        text = f"It has not run{_where(shown, run)}." if run else shown.explanation
        yield Message("info", "Nothing recorded.", text)
    for state, (title, text) in _WITHOUT_QUERIES.items():
        if tasks := _in_state(run, state):
            text = f"{_named('Task', tasks)} {text.format(_where(shown, run))}"
            yield Message("info", title, text)


def _changes(changes: RunChanges, *, is_final: bool) -> Iterator[Message]:
    older = defaultdict(list)
    for task_id, run_id in changes.compared_with.items():
        if run_id != changes.before:
            older[run_id].append(task_id)
    runs = f'run "{changes.before}"' + "".join(
        f', and run "{run_id}" for {_named("task", tasks)}' for run_id, tasks in older.items()
    )
    kinds = {"new": changes.new, "gone": changes.gone}
    if counts := [f"{counted(len(own), 'edge')} {kind}" for kind, own in kinds.items() if own]:
        yield Message("info", "Changed:", f"{', '.join(counts)}, compared with {runs}.")
    if doubted := changes.unconfirmed.values():
        source = _named("run", (each.facts.tasks[0].run_id or changes.before for each in doubted))
        # A reason starts with its task's ID, which has no spaces.
        parts = sorted({each.reason.partition(" ") for each in doubted})
        reasons = listed([f'task "{task_id}" {why}' for task_id, _, why in parts])
        text = f"{counted(len(doubted), 'edge')} of {source} not seen in this run: {reasons}."
        yield Message("info", "Unconfirmed:", text)
    if changes.not_compared:
        text = f"No complete earlier run of {_named('task', changes.not_compared)} is on record."
        yield Message("info", "Not compared.", text)
    if is_final and not changes.differs:
        which = "The other tasks have the" if changes.not_compared else "The"
        yield Message("info", "Unchanged.", f"{which} same edges as {runs}.")


def _last_tries(shown: Shown) -> dict[tuple[str, int], int]:
    """Return the number of each task instance's last try that sent SQL."""
    keys = sorted(attempt.key for attempt in shown.attempts)
    return {(key.task_id, key.map_index): key.try_number for key in keys}


def _silent_retries(shown: Shown, run: AirflowRun | None) -> set[tuple[str, int]]:
    """Return the task instances whose last try ended with no SQL, after one that sent some."""
    sent = _last_tries(shown)
    ended = (
        (task for task in run.tasks if task.state in ("success", "failed", "skipped"))
        if run
        else ()
    )
    return {task[:2] for task in ended if task.try_number > sent.get(task[:2], task.try_number)}


def _failures(
    shown: Shown, run: AirflowRun | None, queried: AirflowRun | None
) -> Iterator[Message]:
    last, silent = _last_tries(shown), _silent_retries(shown, queried)
    undone = [
        query
        for state in (QueryState.FAILED, QueryState.ROLLED_BACK)
        for query in shown.queries
        if query.state is state
        and (instance := (query.key.task_id, query.key.map_index)) not in silent
        and query.key.try_number == last.get(instance)
    ]
    tasks, failed = {query.key.task_id for query in undone}, _in_state(run, "failed")
    is_earlier = run is not None and run.run_id != shown.run_id
    text = (
        f"{counted(len(undone), 'statement')} of {_named('task', tasks)} failed or rolled back"
        f"{_where(shown)}, and so wrote nothing. {undone[0].reason if undone else ''}"
    ).strip()
    if undone and not is_earlier:
        # A task may catch the error and go on, or be waiting to try again.
        is_fatal = run is None or not tasks.isdisjoint(failed)
        title = "Failed." if is_fatal else "Not all was written."
        yield Message("error" if is_fatal else "warning", title, text)
    if others := failed if is_earlier else failed - tasks:
        who = f"{_named('Task', others)} failed in Airflow{_where(shown, run)}"
        yield Message("error", "Failed.", f"{who}, so some statements may not have run.")
    if undone and is_earlier:
        yield Message("warning", "In an earlier run:", text)


def _deleted_runs(shown: Shown, find_run: FindRun) -> Iterator[Message]:
    """Deleting a run leaves its rows in Snowflake, so its edges stay and are explained."""
    seen = defaultdict(list)
    for facts in shown.facts.values():
        if facts.tasks and (run_id := facts.tasks[0].run_id):
            seen[run_id].append(facts.last_seen)
    edges = Counter[str]()
    for run_id in sorted(seen, key=lambda each: max(seen[each]), reverse=True)[:_RUNS_CHECKED]:
        run = find_run(replace(shown.scope, run_id=run_id))
        edges.update(run_id for moment in seen[run_id] if not (run and run.covers(moment)))
    if edges:
        text = (
            f"{counted(edges.total(), 'edge')} last written by {_named('run', edges)}. "
            "Deleting a run in Airflow does not undo its writes in Snowflake."
        )
        yield Message("info", "From a deleted run:", text)
