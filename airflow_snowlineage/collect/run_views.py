"""Store what each statement wrote under the names that people know, for runs' pages and events."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from airflow_snowlineage.lineage.model import Effect
from airflow_snowlineage.lineage.run_view import SCOPE, Step, Timeline
from airflow_snowlineage.lineage.state import Observation
from airflow_snowlineage.lineage.statements import Action
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import outbox, statements
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.datasets import dataset_id
from airflow_snowlineage.store.derived import GraphWriter, WriteRow, replace_writes
from airflow_snowlineage.store.graph import FOREVER, published_by
from airflow_snowlineage.store.runs import mark_publishers
from airflow_snowlineage.store.statements import BEGINNING, Stored

_DAYS_AT_ONCE = timedelta(days=4)


def task_steps(stored: Iterable[Stored], settings: Settings) -> Iterator[tuple[Stored, Step]]:
    """Read each attempt's statements together, and those with no task together, oldest first."""
    groups: dict[tuple[str, int | None], list[Stored]] = defaultdict(list)
    for one in stored:
        if one.took_effect:
            groups[one.account, one.attempt_id].append(one)
    for (_, attempt_id), group in groups.items():
        timeline = Timeline(settings.transient_patterns, one_scope=attempt_id is not None)
        for one in group:
            timeline.add(one.statement)
        by_identity = {(one.statement.query_id, one.statement.shape): one for one in group}
        for step in timeline.steps():
            yield by_identity[step.statement.query_id, step.statement.shape], step


def update_attempts(store: Store, settings: Settings, attempt_ids: Collection[int]) -> None:
    """Work out the attempts' writes again. Call it once the graph has their statements."""
    with store.reading() as conn:
        stored = list(statements.statements_of_attempts(conn, attempt_ids))
    steps = list(task_steps(stored, settings))
    rows = {one.id: list[WriteRow]() for one in stored} | write_rows(store, steps)
    publishers = {
        one.attempt_id
        for one, step in steps
        if one.attempt_id and (ddl := one.statement.shape.ddl) and ddl.other and not step.writes
    }
    with store.writing(alone=True) as conn:
        outbox.withdraw(conn, replace_writes(conn, rows))
        mark_publishers(conn, publishers)


def steps_with_no_task(
    store: Store, settings: Settings, since: datetime
) -> Iterator[tuple[Stored, Step]]:
    """Give the statements that OpenLineage is told of, whose writes may have changed since then.

    A later drop or swap changes how a table made in the hours before is shown.
    """
    start: datetime | None = _earlier(since)
    while start:
        with store.reading() as conn:
            if not (start := statements.next_to_send(conn, start)):
                return
            end = min(start, FOREVER) + _DAYS_AT_ONCE if start < FOREVER else None
            around = statements.statements_from(conn, _earlier(start), end and end + SCOPE)
            stored = [one for one in around if not (one.attempt_id or one.statement.shape.defines)]
        for one, step in task_steps(stored, settings):
            at = one.statement.moment[0]
            if one.send and start <= at and (end is None or at < end):
                yield one, step
        start = end


def write_rows(store: Store, steps: Sequence[tuple[Stored, Step]]) -> dict[int, list[WriteRow]]:
    """Return each statement's rows of ``writes``, once the store has the flows that they name."""
    graphs = {account: GraphWriter(account) for account in {one.account for one, _ in steps}}
    removed: dict[tuple[int | None, int], list[datetime]] = defaultdict(list)
    for one, _ in steps:
        if (ddl := one.statement.shape.ddl) and ddl.action in (Action.DROP, Action.RENAME):
            key = one.attempt_id, dataset_id(one.account, ddl.dataset)
            removed[key].append(one.statement.moment[0])
    with store.reading() as conn:
        rows = {
            one.id: _rows_of(conn, graphs[one.account], one, step, removed) for one, step in steps
        }
        parts = [part for graph in graphs.values() for part in graph.unsaved(conn)]
    for part in parts:
        with store.writing(alone=True) as conn:
            part.save(conn)
    return rows


def _rows_of(
    conn: Connection,
    graph: GraphWriter,
    stored: Stored,
    step: Step,
    removed: Mapping[tuple[int | None, int], Sequence[datetime]],
) -> list[WriteRow]:
    """``removed`` says when each attempt dropped a dataset or renamed it away."""
    at, ddl = stored.statement.moment[0], stored.statement.shape.ddl
    rows = [
        WriteRow(
            stored.attempt_id,
            graph.writer_id(Observation(write.flow, at, stored.writer, write.effect)),
            at,
            write.effect,
            " ".join(write.query_ids[:-1]) or None,
        )
        for write in step.writes
    ]
    if ddl and ddl.other:
        # A statement that publishes another writer's table writes what that table holds. One that
        # only sets a table aside, as dbt does before it drops its backup, publishes nothing.
        built = {dataset_id(stored.account, write.flow.target) for write in step.writes}
        rows += (
            WriteRow(stored.attempt_id, writer_id, at, Effect.REPLACE, None)
            for writer_id, target_id in published_by(conn, stored.account, ddl, stored.writer, at)
            if target_id not in built
            and not any(
                timedelta() < later - at and (stored.attempt_id or later - at < SCOPE)
                for later in removed.get((stored.attempt_id, target_id), ())
            )
        )
    return rows


def _earlier(at: datetime) -> datetime:
    return at - min(SCOPE, at - BEGINNING)
