"""Deleting old records of queries. The lineage that they gave is kept."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct
from sqlalchemy import Connection, Select, delete, exists, func, select

from airflow_snowlineage.collect.derive import LEASE, day_of, rules_have_changed
from airflow_snowlineage.collect.reads import prune_reads
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import outbox
from airflow_snowlineage.store.accesses import forget_accesses
from airflow_snowlineage.store.database import Meta, Store, batches, lease, save_meta, work_since
from airflow_snowlineage.store.derived import (
    dags_observed,
    keep_checkpoints_from,
    next_observed,
    thin_day,
)
from airflow_snowlineage.store.formulas import forget_formulas
from airflow_snowlineage.store.gaps import forget_gaps
from airflow_snowlineage.store.runs import forget_runs
from airflow_snowlineage.store.statements import delete_unused_shapes, read_horizon
from airflow_snowlineage.store.tables import attempts, queries, statements, writes

_ATTEMPTS_AT_ONCE = 100
_DAY = timedelta(days=1)


class PruneResult(Struct, frozen=True):
    attempts: int = 0
    queries: int = 0
    days_of_reads: int = 0


def prune(
    store: Store, settings: Settings, now: datetime | None = None, *, dry_run: bool = False
) -> PruneResult:
    """Delete what is settled and sent of the whole UTC days before ``retention_days``."""
    now = now or datetime.now(UTC)
    if not 0 < settings.retention_days < now.toordinal() - 1:
        return PruneResult()
    before = day_of(now.astimezone(UTC) - timedelta(days=settings.retention_days))
    days_of_reads = prune_reads(store, before.date(), dry_run=dry_run)
    with store.reading() as conn:
        old_attempts, old_statements = _old_attempts(conn, before), _old_statements(conn, before)
        attempt_ids = conn.scalars(old_attempts).all()
        unowned = conn.execute(old_statements).all()
        if dry_run:
            count = select(func.count()).where(queries.c.attempt_id.in_(old_attempts))
            total = conn.execute(count).scalar_one() + len(unowned)
            return PruneResult(len(attempt_ids), total, days_of_reads)
    if not (attempt_ids or unowned):
        return PruneResult(days_of_reads=days_of_reads)

    # A replay that is under way needs its statements, and so does one that is yet to come.
    with lease(store, LEASE, datetime.now(UTC)) as taken:
        with store.reading() as conn:
            times = [at for _, at in unowned] + list(_last_times(conn, attempt_ids))
        if not (taken and _move_horizon(store, settings, day_of(max(times)) + _DAY)):
            return PruneResult(days_of_reads=days_of_reads)

        attempt_count, query_count = 0, len(unowned)
        for batch in batches(attempt_ids, _ATTEMPTS_AT_ONCE):
            with store.writing(alone=True) as conn:
                still = conn.scalars(
                    old_attempts.where(attempts.c.id.in_(batch)).with_for_update()
                ).all()
                query_count += _delete_attempts(conn, still)
                attempt_count += len(still)
        for ids in batches(id_ for id_, _ in unowned):
            with store.writing(alone=True) as conn:
                conn.execute(delete(writes).where(writes.c.statement_id.in_(ids)))
                conn.execute(delete(statements).where(statements.c.id.in_(ids)))
        with store.writing(alone=True) as conn:
            delete_unused_shapes(conn)
            forget_accesses(conn, before)
            forget_gaps(conn, before)
            forget_formulas(conn, before)
            outbox.forget_runs_with_no_task(conn, before)
    return PruneResult(attempt_count, query_count, days_of_reads)


def _old_attempts(conn: Connection, before: datetime) -> Select[tuple[int]]:
    old = select(attempts.c.id).where(
        attempts.c.started_at < before,
        attempts.c.active_at < before,
        attempts.c.settled_at.is_not(None),
    )
    return (
        old.where(~outbox.attempt_is_undelivered())
        if outbox.is_in_use(conn, for_tasks=True)
        else old
    )


def _old_statements(conn: Connection, before: datetime) -> Select[tuple[int, datetime]]:
    """Those with no task."""
    has_task = exists().where(queries.c.query_id == statements.c.query_id)
    old = select(statements.c.id, statements.c.at).where(statements.c.at < before, ~has_task)
    return (
        old.where(~outbox.statement_is_undelivered(work_since(conn, Meta.UNQUEUED)))
        if outbox.is_in_use(conn, for_tasks=False)
        else old
    )


def _last_times(conn: Connection, attempt_ids: Collection[int]) -> Iterator[datetime]:
    """By the workers' clocks and by Snowflake's."""
    active = select(func.max(attempts.c.active_at))
    ran = select(func.max(statements.c.at)).join(
        queries, queries.c.query_id == statements.c.query_id
    )
    for ids in batches(attempt_ids):
        for last in (
            active.where(attempts.c.id.in_(ids)),
            ran.where(queries.c.attempt_id.in_(ids)),
        ):
            yield from filter(None, conn.scalars(last))


def _move_horizon(store: Store, settings: Settings, day: datetime) -> bool:
    """Replay nothing before this day again. Return False if the graph is yet to get that far."""
    with store.writing(alone=True) as conn:
        former, dag_ids = read_horizon(conn), dags_observed(conn)
        if (work_since(conn, Meta.CHANGED) or day) < day or rules_have_changed(conn, settings):
            return False
        if former and former >= day:
            return True
        keep_checkpoints_from(conn, day)
        save_meta(conn, Meta.HORIZON, day)
    for dag_id in dag_ids:
        start = former
        while True:
            with store.writing(alone=True) as conn:
                first = next_observed(conn, dag_id, start)
                if first is None or first >= day:
                    break
                thin_day(conn, dag_id, day_of(first))
            start = day_of(first) + _DAY
    return True


def _delete_attempts(conn: Connection, attempt_ids: Collection[int]) -> int:
    """Returns how many queries they had."""
    theirs = queries.c.attempt_id.in_(attempt_ids)
    forget_runs(conn, list(attempt_ids))
    conn.execute(delete(writes).where(writes.c.attempt_id.in_(attempt_ids)))
    their_ids = select(queries.c.query_id).where(theirs)
    conn.execute(delete(statements).where(statements.c.query_id.in_(their_ids)))
    count = conn.execute(delete(queries).where(theirs)).rowcount
    conn.execute(delete(attempts).where(attempts.c.id.in_(attempt_ids)))
    return count
