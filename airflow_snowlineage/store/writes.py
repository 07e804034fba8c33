"""An attempt's lineage, derived from its stored statements by the rules of time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from airflow_snowlineage.lineage.handover import RunHistory, loose_ends
from airflow_snowlineage.lineage.model import Write
from airflow_snowlineage.lineage.statements import Statement
from airflow_snowlineage.lineage.timeline import Timeline
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.ownership import BATCH_SPAN
from airflow_snowlineage.store.schema import attempts, batches
from airflow_snowlineage.store.statements import read_statements

Writes = dict[str, list[Write]]
"""By account, oldest first."""

_Statements = dict[str, list[Statement]]


class Derivation(NamedTuple):
    writes: Writes
    inherits: bool = False
    """It moves or drops a table that it did not build, so the rest of its run bears on it."""


def derive(
    conn: Connection, attempt_ids: Collection[int], settings: Settings
) -> dict[int, Derivation]:
    """For many attempts, in a few queries."""
    find = select(attempts.c.id, attempts.c.batch_start, attempts.c.dag_id, attempts.c.run_id)
    rows = [
        row
        for batch in batches(attempt_ids)
        for row in conn.execute(find.where(attempts.c.id.in_(batch)))
    ]
    own: dict[int, _Statements] = {row.id: defaultdict(list) for row in rows if not row.batch_start}
    for attempt_id, account, statement in read_statements(conn, own.keys()):
        own[attempt_id][account].append(statement)
    history = cache(partial(_run_history, conn, settings))
    return {
        row.id: Derivation(_batch_writes(conn, row.batch_start, settings))
        if row.batch_start
        else _task_writes(own[row.id], partial(history, row.dag_id, row.run_id), settings)
        for row in rows
    }


def _task_writes(
    statements: _Statements, history: Callable[[], Mapping[str, RunHistory]], settings: Settings
) -> Derivation:
    found, inherits = {}, False
    for account, own in sorted(statements.items()):
        writes = _writes(own, settings, one_scope=True)
        if loose := loose_ends(own, writes):
            writes, inherits = history()[account].tie_up(writes, loose), True
        if writes:
            found[account] = writes
    return Derivation(found, inherits)


def _run_history(
    conn: Connection, settings: Settings, dag_id: str, run_id: str
) -> dict[str, RunHistory]:
    in_run = (attempts.c.dag_id == dag_id) & (attempts.c.run_id == run_id)
    return {
        account: RunHistory(statements, settings.transient_patterns)
        for account, statements in _statements_where(conn, in_run).items()
    }


def _batch_writes(conn: Connection, start: datetime, settings: Settings) -> Writes:
    """A table may be built in one batch and swapped in the next, so the neighbours join in."""
    near = attempts.c.batch_start.in_([start - BATCH_SPAN, start, start + BATCH_SPAN])
    found = {}
    for account, statements in sorted(_statements_where(conn, near).items()):
        writes = _writes(statements, settings, one_scope=False)
        if own := [write for write in writes if start <= write.at < start + BATCH_SPAN]:
            found[account] = own
    return found


def _statements_where(conn: Connection, condition: ColumnElement[bool]) -> _Statements:
    attempt_ids = conn.scalars(select(attempts.c.id).where(condition)).all()
    found = defaultdict(list)
    for _, account, statement in read_statements(conn, attempt_ids):
        found[account].append(statement)
    return found


def _writes(statements: Iterable[Statement], settings: Settings, *, one_scope: bool) -> list[Write]:
    timeline = Timeline(settings.transient_patterns, one_scope=one_scope)
    for statement in statements:
        timeline.add(statement)
    return list(timeline.writes())
