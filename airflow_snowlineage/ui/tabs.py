"""What a Lineage tab shows, and its status. The route serves that page, and is not public."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct

from airflow_snowlineage.catalog.answers import Race, Shown, ShownQuery, Status
from airflow_snowlineage.catalog.catalog import EDGE_LIMIT, Catalog
from airflow_snowlineage.catalog.pages import race_text
from airflow_snowlineage.catalog.render import to_document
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


class AirflowRun(Struct, frozen=True):
    """What Airflow knows of a scope's run, or of its latest. The store hears only of statements."""

    created_at: datetime | None = None
    is_unfinished: bool = False
    """A task of the scope is running, or has yet to."""
    failed_tasks: tuple[str, ...] = ()


FindRun = Callable[[Scope], AirflowRun | None]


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
    run = request.app.state.find_run(scope) if may_read else None
    shown = catalog.show(
        scope,
        ask.sources,
        changes=ask.run_id is not None,
        limit=EDGE_LIMIT,
        created_at=run.created_at if run and ask.run_id else None,
    )
    is_busy = shown.status in (Status.WAITING, Status.UNKNOWN) or (run and run.is_unfinished)
    status = {
        "messages": list(_messages(shown, run, _races(catalog, scope))),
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


def _messages(shown: Shown, run: AirflowRun | None, races: list[Race]) -> Iterator[Message]:
    """The most pressing first. The page shows that one, and the rest on demand."""
    is_running = bool(run and run.is_unfinished)
    yield from _failures(shown, run)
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
        yield Message("info", "Nothing recorded.", shown.explanation)

    for race in races:
        yield Message("warning", f"Race: add {race.fix}.", race_text(race))
    if changes := shown.changes:
        kinds = {"new": changes.new, "gone": changes.gone}
        if counts := [f"{counted(len(own), 'edge')} {kind}" for kind, own in kinds.items() if own]:
            text = f"{', '.join(counts)} since the run {changes.before}."
            yield Message("info", "Changed:", text)
        if changes.unconfirmed:
            text = f"{counted(len(changes.unconfirmed), 'edge')} of the run {changes.before}"
            yield Message("info", "Unconfirmed:", f"{text}, which this run has not shown.")
    if shown.superseded:
        text = f"{counted(len(shown.superseded), 'edge')} that the last try did not write."
        yield Message("info", "From an earlier try:", text)


def _failures(shown: Shown, run: AirflowRun | None) -> Iterator[Message]:
    undone = _undone_in_last_tries(shown)
    failed = run.failed_tasks if run else ()
    where = "" if shown.scope.run_id else " in the latest run"
    if undone:
        tasks = sorted({query.key.task_id for query in undone})
        text = (
            f"{counted(len(undone), 'statement')} of {listed(tasks)} failed or rolled back"
            f"{where}, and so wrote nothing. {undone[0].reason}"
        )
        # A task may catch the error and go on, or be waiting to try again.
        is_fatal = run is None or not set(tasks).isdisjoint(failed)
        title = "Failed." if is_fatal else "Not all was written."
        yield Message("error" if is_fatal else "warning", title, text.strip())
    if others := sorted(set(failed) - {query.key.task_id for query in undone}):
        text = f"{listed(others)} failed in Airflow{where}, so some statements may not have run."
        yield Message("error", "Failed.", text)


def _undone_in_last_tries(shown: Shown) -> list[ShownQuery]:
    keys = sorted(attempt.key for attempt in shown.attempts)
    last = set({(key.task_id, key.map_index): key for key in keys}.values())
    undone = QueryState.FAILED, QueryState.ROLLED_BACK
    found = [query for query in shown.queries if query.key in last and query.state in undone]
    return sorted(found, key=lambda query: query.state is not QueryState.FAILED)
