"""The outbox: a row for each OpenLineage run, which stays after delivery so it can be replayed."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Select,
    Table,
    Text,
    and_,
    delete,
    exists,
    func,
    select,
    true,
    tuple_,
    update,
)

from airflow_snowlineage.formats.openlineage.runs import Run
from airflow_snowlineage.lineage.model import Dataset, Field
from airflow_snowlineage.store.attempts import to_attempt
from airflow_snowlineage.store.records import Attempt
from airflow_snowlineage.store.schema import (
    Id,
    UtcDateTime,
    accounts,
    attempts,
    batches,
    metadata,
    upsert,
)

outbox = Table(
    "outbox",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("attempt_id", Id, ForeignKey("attempts.id", ondelete="CASCADE"), nullable=False),
    Column("position", Integer, nullable=False),
    Column("account", Text, nullable=False),
    Column("ended_at", UtcDateTime, nullable=False),
    Column("job_name", Text, nullable=False),
    Column("plan", LargeBinary, nullable=False),  # A Run, as compressed JSON.
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("strikes", Integer, nullable=False),  # Deliveries in a row where it alone met a 500.
    Column("tried_at", UtcDateTime),
    Index("outbox_by_attempt", "attempt_id"),
    Index("outbox_in_order", "state", "ended_at", "attempt_id", "position"),
)

# The revision of each attempt that the outbox holds.
outbox_revisions = Table(
    "outbox_revisions",
    metadata,
    Column(
        "attempt_id",
        Id,
        ForeignKey("attempts.id", ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    ),
    Column("revision", Integer, nullable=False),
)

# The columns that the consumer holds for each dataset, as far as our events decide that.
outbox_schemas = Table(
    "outbox_schemas",
    metadata,
    Column("account", Text, primary_key=True),
    Column("dataset", Text, primary_key=True),
    Column("fields", Text, nullable=False),
)

_ORDER = (outbox.c.ended_at, outbox.c.attempt_id, outbox.c.position)
_IS_UNQUEUED = attempts.c.revision != func.coalesce(outbox_revisions.c.revision, 0)


class State(StrEnum):
    PENDING = "pending"
    HELD = "held"
    """Sending it now would harm the consumer's graph. Each delivery looks at it again."""
    PARKED = "parked"
    """The consumer rejected it. Only `snowlineage emit` tries again."""
    SENT = "sent"


class Selection(Struct, frozen=True):
    """The runs in these states that ended from ``since`` up to, but not at, ``until``."""

    states: tuple[State, ...] = tuple(State)
    since: datetime | None = None
    until: datetime | None = None

    def condition(self) -> ColumnElement[bool]:
        return and_(
            outbox.c.state.in_(self.states),
            outbox.c.ended_at >= self.since if self.since else true(),
            outbox.c.ended_at < self.until if self.until else true(),
        )


class Entry(Struct, frozen=True):
    run_id: str
    order: tuple[datetime, int, int]
    account: str
    namespace: str | None
    plan: bytes
    reason: str
    strikes: int

    def run(self) -> Run:
        return msgspec.json.decode(zlib.decompress(self.plan), type=Run)


class Problem(Struct, frozen=True):
    state: State
    reason: str
    count: int
    job_name: str
    """One of the jobs that it befell."""


def unqueued_attempts(conn: Connection) -> list[Attempt]:
    """Settled attempts whose lineage has changed since it was queued, oldest first."""
    find = (
        select(attempts)
        .outerjoin(outbox_revisions)
        .where(attempts.c.settled_at.is_not(None), _IS_UNQUEUED)
        .order_by(attempts.c.started_at, attempts.c.id)
    )
    return [to_attempt(row) for row in conn.execute(find)]


def enqueue(conn: Connection, attempt: Attempt, runs: Sequence[tuple[str, Run]]) -> int:
    """Make these the attempt's runs, each with its account. Returns how many are new or changed."""
    current = select(attempts.c.revision).where(attempts.c.id == attempt.id)
    if conn.scalar(current) != attempt.revision:
        return 0  # It was pruned or revised meanwhile.
    find = select(outbox.c.run_id, outbox.c.plan).where(outbox.c.attempt_id == attempt.id)
    before = {row.run_id: row.plan for row in conn.execute(find)}
    changed = {}
    for position, (account, run) in enumerate(runs):
        plan = zlib.compress(msgspec.json.encode(run))
        if before.pop(run.run_id, None) != plan:
            changed[run.run_id] = {
                "run_id": run.run_id,
                "attempt_id": attempt.id,
                "position": position,
                "account": account,
                "ended_at": run.ended_at,
                "job_name": run.job_name,
                "plan": plan,
                **_AFRESH,
            }
    for batch in batches(before):
        conn.execute(delete(outbox).where(outbox.c.run_id.in_(batch)))
    upsert(conn, outbox, list(changed.values()))
    upsert(conn, outbox_revisions, [{"attempt_id": attempt.id, "revision": attempt.revision}])
    return len(changed)


_AFRESH = {"state": State.PENDING, "reason": "", "strikes": 0}


def entries(conn: Connection, chosen: Selection, after: Entry | None) -> list[Entry]:
    """The next page of entries, oldest first."""
    find = (
        select(outbox, accounts.c.namespace)
        .outerjoin(accounts, accounts.c.key == outbox.c.account)
        .where(chosen.condition())
        .order_by(*_ORDER, outbox.c.run_id)
        .limit(200)
    )
    if after:
        find = find.where(tuple_(*_ORDER, outbox.c.run_id) > (*after.order, after.run_id))
    return [
        Entry(
            run_id=row.run_id,
            order=(row.ended_at, row.attempt_id, row.position),
            account=row.account,
            namespace=row.namespace,
            plan=row.plan,
            reason=row.reason,
            strikes=row.strikes,
        )
        for row in conn.execute(find)
    ]


def mark(conn: Connection, entry: Entry, state: State, reason: str = "", **values: Any) -> None:
    """Record what became of an entry, unless a newer plan has taken its place."""
    same = and_(outbox.c.run_id == entry.run_id, outbox.c.plan == entry.plan)
    conn.execute(update(outbox).where(same).values(state=state, reason=reason, **values))


def requeue(conn: Connection, chosen: Selection) -> int:
    """Make runs pending again."""
    return conn.execute(update(outbox).where(chosen.condition()).values(_AFRESH)).rowcount


def counts(conn: Connection) -> dict[State, int]:
    """Runs by state. Every state is there."""
    find = select(outbox.c.state, func.count()).group_by(outbox.c.state)
    return dict.fromkeys(State, 0) | {State(state): count for state, count in conn.execute(find)}


def problems(conn: Connection) -> list[Problem]:
    """Why runs have not arrived, the commonest reason first."""
    find = (
        select(outbox.c.state, outbox.c.reason, func.count(), func.min(outbox.c.job_name))
        .where(outbox.c.state != State.SENT, outbox.c.reason != "")
        .group_by(outbox.c.state, outbox.c.reason)
        .order_by(func.count().desc(), outbox.c.reason)
    )
    return [Problem(State(state), *rest) for state, *rest in conn.execute(find)]


def undelivered_attempts() -> Select[Any]:
    """The IDs of attempts that pruning must keep. Deleting any other deletes its runs too.

    Until a transport has been tried nobody is waiting for events, so nothing is kept for them.
    """
    tried = outbox.alias()
    has_unsent = exists().where(outbox.c.attempt_id == attempts.c.id, outbox.c.state != State.SENT)
    return (
        select(attempts.c.id)
        .outerjoin(outbox_revisions)
        .where(exists().where(tried.c.tried_at.is_not(None)), has_unsent | _IS_UNQUEUED)
        .correlate(None)
    )


def sent_fields(
    conn: Connection, account: str, datasets: Iterable[Dataset]
) -> dict[Dataset, tuple[Field, ...]]:
    by_key = {_json(dataset): dataset for dataset in datasets}
    table = outbox_schemas.c
    find = select(table.dataset, table.fields).where(table.account == account)
    return {
        by_key[key]: msgspec.json.decode(fields, type=tuple[Field, ...])
        for batch in batches(by_key)
        for key, fields in conn.execute(find.where(table.dataset.in_(batch)))
    }


def save_sent_fields(
    conn: Connection, account: str, fields: Mapping[Dataset, tuple[Field, ...]]
) -> None:
    rows = [
        {"account": account, "dataset": _json(dataset), "fields": _json(own)}
        for dataset, own in sorted(fields.items())
    ]
    upsert(conn, outbox_schemas, rows)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
