"""The outbox: a row for each OpenLineage run, which stays after delivery so it can be replayed."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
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
from airflow_snowlineage.store.database import batches, upsert
from airflow_snowlineage.store.datasets import digest
from airflow_snowlineage.store.records import Attempt
from airflow_snowlineage.store.tables import accounts, attempts, outbox, statements
from airflow_snowlineage.store.tasks import to_attempt

_OWNER = func.coalesce(outbox.c.attempt_id, outbox.c.statement_id, 0)
_ORDER = (outbox.c.ended_at, _OWNER, outbox.c.position, outbox.c.run_id)
_IS_UNQUEUED = attempts.c.revision != attempts.c.queued


class State(StrEnum):
    PENDING = "pending"
    HELD = "held"
    """Sending it now would harm the consumer's graph. Each delivery looks at it again."""
    PARKED = "parked"
    """The consumer rejected it. Only `snowlineage emit` tries again."""
    SENT = "sent"


_IS_UNSENT = outbox.c.state != State.SENT


class Selection(Struct, frozen=True):
    """The runs in these states that ended from ``since`` up to, but not at, ``until``."""

    states: tuple[State, ...] = tuple(State)
    since: datetime | None = None
    until: datetime | None = None
    tasks_only: bool = False

    def condition(self) -> ColumnElement[bool]:
        return and_(
            outbox.c.state.in_(self.states),
            outbox.c.ended_at >= self.since if self.since else true(),
            outbox.c.ended_at < self.until if self.until else true(),
            outbox.c.attempt_id.is_not(None) if self.tasks_only else true(),
        )


class Entry(Struct, frozen=True):
    run_id: str
    attempt_id: int | None
    statement_id: int | None
    position: int
    account: str
    namespace: str | None
    ended_at: datetime
    not_before: datetime | None
    job_name: str
    digest: int
    parsed_hops: bool
    plan: bytes | None
    reason: str
    failures: int

    @property
    def stored_run(self) -> Run | None:
        return _stored_run(self.plan) if self.plan else None


class Latest(NamedTuple):
    account: str
    job_name: str
    ended_at: datetime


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
        .where(attempts.c.settled_at.is_not(None), _IS_UNQUEUED)
        .order_by(attempts.c.started_at, attempts.c.id)
    )
    return [to_attempt(row) for row in conn.execute(find)]


def enqueue(
    conn: Connection, attempt: Attempt, runs: Sequence[tuple[str, Run]], *, parsed_hops: bool
) -> int:
    """Make these the attempt's runs, each with its account. Returns how many are new or changed."""
    current = select(attempts.c.revision).where(attempts.c.id == attempt.id)
    if conn.scalar(current) != attempt.revision:
        return 0  # It was pruned or revised meanwhile.
    changed = _replace(conn, outbox.c.attempt_id, {attempt.id: runs}, {}, parsed_hops)
    conn.execute(update(attempts).filter_by(id=attempt.id).values(queued=attempt.revision))
    return changed


def enqueue_statements(
    conn: Connection,
    runs: Mapping[int, Sequence[tuple[str, Run]]],
    not_before: Mapping[int, datetime],
    *,
    parsed_hops: bool,
) -> int:
    """Make these the runs of statements with no task. Returns how many are new or changed."""
    return _replace(conn, outbox.c.statement_id, runs, not_before, parsed_hops)


def _replace(
    conn: Connection,
    owner: Column[int],
    runs: Mapping[int, Sequence[tuple[str, Run]]],
    not_before: Mapping[int, datetime],
    parsed_hops: bool,
) -> int:
    rows = {
        run.run_id: {
            "run_id": run.run_id,
            "attempt_id": None,
            "statement_id": None,
            owner.name: id_,
            "position": position,
            "account": account,
            "ended_at": run.ended_at,
            "not_before": not_before.get(id_),
            "job_name": run.job_name,
            "digest": digest(run),
            "parsed_hops": parsed_hops,
            "plan": None,
            **_AFRESH,
        }
        for id_, own in runs.items()
        for position, (account, run) in enumerate(own)
    }
    theirs = conn.scalars(select(outbox.c.run_id).where(owner.in_(runs))).all()
    for batch in batches(set(theirs) - rows.keys()):
        conn.execute(delete(outbox).where(outbox.c.run_id.in_(batch)))
    find = select(outbox.c.run_id, outbox.c.digest, outbox.c.plan)
    for batch in batches(list(rows)):
        for run_id, known, plan in conn.execute(find.where(outbox.c.run_id.in_(batch))).all():
            if rows[run_id]["digest"] == (digest(_stored_run(plan)) if plan else known):
                del rows[run_id]
    upsert(conn, outbox, list(rows.values()))
    return len(rows)


def _stored_run(plan: bytes) -> Run:
    return msgspec.json.decode(zlib.decompress(plan), type=Run)


_AFRESH = {"state": State.PENDING, "reason": "", "failures": 0}


def withdraw(conn: Connection, statement_ids: Collection[int]) -> None:
    """Take back the unsent runs of statements whose writes have changed."""
    for batch in batches(statement_ids):
        conn.execute(delete(outbox).where(outbox.c.statement_id.in_(batch), _IS_UNSENT))


def entries(conn: Connection, chosen: Selection, after: Entry | None) -> list[Entry]:
    """The next page of entries, oldest first."""
    find = (
        select(outbox, accounts.c.namespace)
        .outerjoin(accounts, accounts.c.key == outbox.c.account)
        .where(chosen.condition())
        .order_by(*_ORDER)
        .limit(200)
    )
    if after:
        owner = after.attempt_id or after.statement_id or 0
        find = find.where(tuple_(*_ORDER) > (after.ended_at, owner, after.position, after.run_id))
    return msgspec.convert(conn.execute(find).all(), list[Entry], from_attributes=True)


def mark(conn: Connection, entry: Entry, state: State, reason: str = "", **values: Any) -> None:
    """Record what became of an entry, unless a newer plan has taken its place."""
    same = and_(outbox.c.run_id == entry.run_id, outbox.c.digest == entry.digest)
    conn.execute(update(outbox).where(same).values(state=state, reason=reason, **values))


def requeue(conn: Connection, chosen: Selection) -> int:
    """Make runs pending again."""
    return conn.execute(update(outbox).where(chosen.condition()).values(_AFRESH)).rowcount


def latest_of_jobs(conn: Connection, chosen: Selection) -> list[Latest]:
    """Return when each job's last run among the chosen ones ended."""
    job = outbox.c.account, outbox.c.job_name
    find = select(*job, func.max(outbox.c.ended_at)).where(chosen.condition()).group_by(*job)
    return [Latest(*row) for row in conn.execute(find)]


def requeue_latest(conn: Connection, latest: Iterable[Latest]) -> None:
    for own in latest:
        chosen = update(outbox).filter_by(state=State.SENT, **own._asdict())
        conn.execute(chosen.values(_AFRESH))


def counts(conn: Connection, *, tasks_only: bool = False) -> dict[State, int]:
    """Runs by state. Every state is there."""
    chosen = Selection(tasks_only=tasks_only).condition()
    find = select(outbox.c.state, func.count()).where(chosen).group_by(outbox.c.state)
    return dict.fromkeys(State, 0) | {State(state): count for state, count in conn.execute(find)}


def problems(conn: Connection, *, tasks_only: bool = False) -> list[Problem]:
    """Why runs have not arrived, the commonest reason first."""
    find = (
        select(outbox.c.state, outbox.c.reason, func.count(), func.min(outbox.c.job_name))
        .where(outbox.c.state != State.SENT, outbox.c.reason != "")
        .where(Selection(tasks_only=tasks_only).condition())
        .group_by(outbox.c.state, outbox.c.reason)
        .order_by(func.count().desc(), outbox.c.reason)
    )
    return [Problem(State(state), *rest) for state, *rest in conn.execute(find)]


def is_in_use(conn: Connection, *, for_tasks: bool) -> bool:
    """Whether a transport has been tried for the runs of tasks, or for those with no task.

    Until then nobody is waiting for such events, so pruning keeps none.
    """
    kind = true() if for_tasks else outbox.c.attempt_id.is_(None)
    return bool(conn.scalar(select(exists().where(outbox.c.tried_at.is_not(None), kind))))


def attempt_is_undelivered() -> ColumnElement[bool]:
    """A condition on ``attempts``. Deleting an attempt deletes its runs too."""
    return _IS_UNQUEUED | exists().where(outbox.c.attempt_id == attempts.c.id, _IS_UNSENT)


def statement_is_undelivered(unqueued_since: datetime | None) -> ColumnElement[bool]:
    """A condition on ``statements``."""
    is_unsent = exists().where(outbox.c.statement_id == statements.c.id, _IS_UNSENT)
    if unqueued_since is None:
        return is_unsent
    return is_unsent | (statements.c.send & (statements.c.at >= unqueued_since))


def forget_runs_with_no_task(conn: Connection, before: datetime) -> None:
    """Delete the old ones whose statements are gone, unless someone still waits for them."""
    states = (State.SENT,) if is_in_use(conn, for_tasks=False) else tuple(State)
    is_kept = exists().where(statements.c.id == outbox.c.statement_id)
    old = Selection(states, until=before).condition()
    conn.execute(delete(outbox).where(old, outbox.c.attempt_id.is_(None), ~is_kept))
