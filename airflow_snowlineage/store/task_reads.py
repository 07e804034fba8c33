"""What tasks read with statements that wrote nothing: a row for each attempt and table."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, func, select, update

from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.lineage.reads import Reader, Reading
from airflow_snowlineage.store.graph.keys import dataset_id
from airflow_snowlineage.store.queries import lock_queries
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.schema import (
    AWAITS_READS,
    attempts,
    batches,
    queries,
    task_reads,
    upsert,
)

_decode_dataset = msgspec.json.Decoder(Dataset).decode
_decode_columns = msgspec.json.Decoder(tuple[str, ...]).decode


class UnfetchedRead(NamedTuple):
    query_id: str
    started_at: datetime
    ended_at: datetime


class AttemptRead(NamedTuple):
    attempt_id: int
    account: str
    dataset: Dataset
    first_read: datetime


def unfetched_reads(conn: Connection, accounts: Collection[str], limit: int) -> list[UnfetchedRead]:
    """The newest, oldest first."""
    find = select(queries.c.query_id, queries.c.started_at, queries.c.ended_at)
    find = find.where(AWAITS_READS, queries.c.account.in_(accounts))
    rows = conn.execute(find.order_by(queries.c.started_at.desc()).limit(limit)).all()
    return [UnfetchedRead(*row) for row in reversed(rows)]


def save_reads(conn: Connection, account: str, found: Mapping[str, Iterable[Reading]]) -> None:
    """Add each query's readings to its attempt's, once, and stop asking for the query."""
    fresh = [query for query in lock_queries(conn, found).values() if query.needs_reads]
    sums: dict[tuple[int, int, str], tuple[Reading, datetime]] = {}
    for batch in batches({query.attempt_id for query in fresh}):
        for row in conn.execute(select(task_reads).where(task_reads.c.attempt_id.in_(batch))):
            sums[row.attempt_id, row.dataset_id, row.label] = _reading(row), row.first_read

    changed = set()
    for query in fresh:
        for reading in found[query.query_id]:
            key = query.attempt_id, dataset_id(account, reading.dataset), reading.reader.label
            first = reading.last_read
            if before := sums.get(key):
                reading, first = before[0].plus(reading), min(before[1], first)
            sums[key] = reading, first
            changed.add(key)
    upsert(conn, task_reads, [_row(account, *key, *sums[key]) for key in changed])
    for ids in batches(query.query_id for query in fresh):
        conn.execute(update(queries).where(queries.c.query_id.in_(ids)).values(needs_reads=False))


def task_readings(
    conn: Connection, dataset_ids: Iterable[int], since: datetime
) -> Iterator[tuple[int, Reading]]:
    """Totals for each task, dataset and set of columns, each after its dataset's ID."""
    names = ("dataset_id", "dataset", "kind", "column_names", "user_name", "role_name", "label")
    alike = (attempts.c.dag_id, attempts.c.task_id, *(task_reads.c[name] for name in names))
    totals = (
        select(
            *alike,
            func.sum(task_reads.c.queries).label("queries"),
            func.max(task_reads.c.last_read).label("last_read"),
        )
        .join_from(task_reads, attempts)
        .where(task_reads.c.last_read >= since)
        .group_by(*alike)
    )
    for batch in batches(dataset_ids):
        for row in conn.execute(totals.where(task_reads.c.dataset_id.in_(batch))).all():
            yield row.dataset_id, _reading(row, row.dag_id, row.task_id)


def reads_of_attempts(conn: Connection, attempt_ids: Iterable[int]) -> list[AttemptRead]:
    return [
        AttemptRead(row.attempt_id, row.account, _decode_dataset(row.dataset), row.first_read)
        for batch in batches(attempt_ids)
        for row in conn.execute(select(task_reads).where(task_reads.c.attempt_id.in_(batch)))
    ]


def reads_in(
    conn: Connection, instances: Collection[Scope]
) -> dict[Scope, list[tuple[datetime, Reading]]]:
    """What each task instance read, each after the time at which it first did."""
    key = [attempts.c[name] for name in Scope.__struct_fields__]
    find = select(task_reads, *key).join_from(attempts, task_reads)
    found: dict[Scope, list[tuple[datetime, Reading]]] = {}
    for batch in map(set, batches(instances, 300)):
        # Three lists, and not one of tuples, so that the index on the attempts' key is used.
        near = (column.in_({getattr(each, column.name) for each in batch}) for column in key[:3])
        for row in conn.execute(find.where(*near)):
            if (instance := Scope(*row[-len(key) :])) in batch:
                found.setdefault(instance, []).append((row.first_read, _reading(row)))
    return found


def _reading(row: Row[Any], dag_id: str | None = None, task_id: str | None = None) -> Reading:
    return Reading(
        Reader(row.user_name, row.role_name, row.label, dag_id, task_id),
        _decode_dataset(row.dataset),
        _decode_columns(row.column_names),
        int(row.queries),
        row.last_read,
        row.kind,
    )


def _row(
    account: str, attempt_id: int, id_: int, label: str, reading: Reading, first_read: datetime
) -> dict[str, Any]:
    return {
        "attempt_id": attempt_id,
        "dataset_id": id_,
        "label": label,
        "account": account,
        "dataset": msgspec.json.encode(reading.dataset).decode(),
        "kind": reading.kind,
        "column_names": msgspec.json.encode(reading.columns).decode(),
        "user_name": reading.reader.user,
        "role_name": reading.reader.role,
        "queries": reading.queries,
        "first_read": first_read,
        "last_read": reading.last_read,
    }
