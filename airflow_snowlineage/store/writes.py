"""An attempt's lineage, derived from its stored statements by the rules of time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime

from sqlalchemy import Connection, select

from airflow_snowlineage.lineage.model import Write
from airflow_snowlineage.lineage.statements import Statement
from airflow_snowlineage.lineage.timeline import Timeline
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.ownership import BATCH_SPAN
from airflow_snowlineage.store.schema import attempts, batches
from airflow_snowlineage.store.statements import read_statements

Writes = dict[str, list[Write]]
"""By account, oldest first."""


def attempt_writes(conn: Connection, attempt_id: int, settings: Settings) -> Writes:
    return writes_of(conn, [attempt_id], settings).get(attempt_id, {})


def writes_of(
    conn: Connection, attempt_ids: Collection[int], settings: Settings
) -> dict[int, Writes]:
    """The same for many attempts, in a few queries."""
    starts = {
        row.id: row.batch_start
        for batch in batches(attempt_ids)
        for row in conn.execute(
            select(attempts.c.id, attempts.c.batch_start).where(attempts.c.id.in_(batch))
        )
    }
    found = {id_: _batch_writes(conn, start, settings) for id_, start in starts.items() if start}
    tasks: dict[int, list[tuple[str, Statement]]] = {id_: [] for id_ in starts.keys() - found}
    for attempt_id, account, statement in read_statements(conn, tasks.keys()):
        tasks[attempt_id].append((account, statement))
    return found | {id_: _derive(own, settings, one_scope=True) for id_, own in tasks.items()}


def _batch_writes(conn: Connection, start: datetime, settings: Settings) -> Writes:
    """A table may be built in one batch and swapped in the next, so the neighbours join in."""
    near = attempts.c.batch_start.in_([start - BATCH_SPAN, start, start + BATCH_SPAN])
    stored = read_statements(conn, conn.scalars(select(attempts.c.id).where(near)).all())
    derived = _derive((row[1:] for row in stored), settings, one_scope=False)
    return {
        account: own
        for account, writes in derived.items()
        if (own := [write for write in writes if start <= write.at < start + BATCH_SPAN])
    }


def _derive(
    statements: Iterable[tuple[str, Statement]], settings: Settings, *, one_scope: bool
) -> Writes:
    timelines: dict[str, Timeline] = defaultdict(
        lambda: Timeline(settings.transient_patterns, one_scope=one_scope)
    )
    for account, statement in statements:
        timelines[account].add(statement)
    return {
        account: writes
        for account in sorted(timelines)
        if (writes := list(timelines[account].writes()))
    }
