"""What the catalog and the artifacts need to know of runs and attempts."""

from __future__ import annotations

import uuid
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import (
    Connection,
    Select,
    bindparam,
    case,
    delete,
    exists,
    false,
    func,
    select,
    tuple_,
    union_all,
)

from airflow_snowlineage.lineage.model import Flow
from airflow_snowlineage.store.attempts import in_scope, list_attempts
from airflow_snowlineage.store.graph.read import (
    FOREVER,
    Accounts,
    each_write_of_attempts,
    read_flows,
)
from airflow_snowlineage.store.graph.tables import stale_runs, writers
from airflow_snowlineage.store.records import QueryState, Scope
from airflow_snowlineage.store.schema import AWAITS_READS, UtcDateTime, attempts, queries, upsert

EXPIRED = "a statement never appeared in ACCESS_HISTORY"


class StaleRun(NamedTuple):
    dag_id: str
    run_id: str
    stamp: str


class Unfinished(NamedTuple):
    """An attempt whose lineage is not all there: it is waiting, or it has a gap."""

    id: int
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    started_at: datetime
    ended_at: datetime | None
    waiting: bool
    gap: str
    ran_again: bool
    """It has a gap, but the same task instance has since ended in a later try or run."""
    has_lineage: bool
    """Its task has some, from any run."""


_MOST_IDS = 900
_UNTIL = bindparam("until", type_=UtcDateTime)
_EXPIRED = select(queries.c.attempt_id).where(queries.c.state == QueryState.EXPIRED)
_IS_WAITING = attempts.c.settled_at.is_(None)
_GAP = case(
    (attempts.c.gap > "", attempts.c.gap),
    (_EXPIRED.where(queries.c.attempt_id == attempts.c.id).exists(), EXPIRED),
    else_="",
)
_IS_UNFINISHED = attempts.c.id.in_(
    union_all(
        select(attempts.c.id).where(_IS_WAITING),
        select(attempts.c.id).where(attempts.c.gap > ""),
        _EXPIRED,
    )
)
_HAS_LINEAGE = exists().where(
    writers.c.dag_id == attempts.c.dag_id, writers.c.task_id == attempts.c.task_id
)
_LATER = attempts.alias()
_NEXT_RUN = select(_LATER.c.id).where(
    *(_LATER.c[name] == attempts.c[name] for name in ("dag_id", "task_id", "map_index")),
    _LATER.c.run_id >= attempts.c.run_id,  # Run IDs sort by time, so the index starts nearby.
    _LATER.c.started_at > attempts.c.started_at,
    _LATER.c.started_at <= _UNTIL,
    _LATER.c.settled_at.is_not(None),
)
_UNFINISHED = select(
    *attempts.c["id", "dag_id", "task_id", "run_id", "map_index", "started_at"],
    func.coalesce(attempts.c.closed_at, attempts.c.abandoned_at),
    _IS_WAITING,
    _GAP,
    case((_IS_WAITING, false()), else_=_NEXT_RUN.limit(1).scalar_subquery().is_not(None)),
    _HAS_LINEAGE,
).where(attempts.c.started_at <= _UNTIL)


def unfinished_attempts(
    conn: Connection, scope: Scope, as_of: datetime | None, task_ids: Collection[str] | None = None
) -> list[Unfinished]:
    """With ``task_ids``, it may leave out any other task that has lineage to be judged by."""
    # A run has few attempts, and a DAG or a store has few that are unfinished.
    query = _UNFINISHED.where(
        in_scope(scope), _IS_WAITING | (_GAP > "") if scope.run_id else _IS_UNFINISHED
    )
    if task_ids is not None and len(task_ids) < _MOST_IDS:
        query = query.where(attempts.c.task_id.in_(sorted(task_ids)) | ~_HAS_LINEAGE)
    return list(map(Unfinished._make, conn.execute(query, {"until": as_of or FOREVER})))


def tasks_never_seen_whole(
    conn: Connection, accounts: Collection[str] | None, since: datetime, covered_until: datetime
) -> list[tuple[str, str]]:
    """The DAG and task IDs of those that have run since then, and have no attempt that is whole.

    Before ``covered_until``, the account's history makes up for what capture missed.
    """
    unread = attempts.c.id.in_(select(queries.c.attempt_id).where(AWAITS_READS))
    recent = _tasks(accounts, since)
    tasks = recent.where(_IS_UNFINISHED).union(recent.where(unread)).subquery()
    is_whole = exists().where(
        attempts.c.dag_id == tasks.c.dag_id,
        attempts.c.task_id == tasks.c.task_id,
        ~_IS_WAITING,
        (attempts.c.active_at < covered_until) | ((attempts.c.gap == "") & ~unread),
    )
    return sorted((dag, task) for dag, task in conn.execute(select(tasks).where(~is_whole)))


def tasks_missing_a_row(
    conn: Connection, accounts: Collection[str] | None, since: datetime
) -> list[tuple[str, str]]:
    """Those with a statement that expired since then, and no later run to make up for it."""
    find = _tasks(accounts, since).where(attempts.c.id.in_(_EXPIRED), ~_NEXT_RUN.exists())
    return sorted((dag, task) for dag, task in conn.execute(find.distinct(), {"until": FOREVER}))


def last_whole_attempt(conn: Connection, dag_id: str, task_id: str, map_index: int) -> int | None:
    """Return the ID of the attempt that best shows what a new one of the task does."""
    own = queries.c.attempt_id == attempts.c.id
    has_failed = exists().where(own, queries.c.state == QueryState.FAILED)
    has_written = exists().where(own, queries.c.state == QueryState.RESOLVED)
    find = (
        select(attempts.c.id)
        .filter_by(dag_id=dag_id, task_id=task_id)
        .where(~_IS_WAITING, _GAP == "")
        .order_by(
            attempts.c.map_index != map_index,
            ~has_written,
            has_failed,
            attempts.c.started_at.desc(),
        )
    )
    return conn.scalar(find.limit(1))


def _tasks(accounts: Collection[str] | None, since: datetime) -> Select[tuple[str, str]]:
    """Leaves out the attempts that are known to have worked only in other accounts."""
    find = select(attempts.c.dag_id, attempts.c.task_id).where(attempts.c.active_at >= since)
    if accounts is None:
        return find
    own = exists().where(queries.c.attempt_id == attempts.c.id)
    return find.where(own.where(queries.c.account.in_(accounts)) | ~own)


def run_ids(conn: Connection, scope: Scope, as_of: datetime | None = None) -> list[str]:
    """The runs on record, in the order in which their first attempts began."""
    firsts = select(func.min(attempts.c.id)).where(in_scope(scope)).group_by(attempts.c.run_id)
    query = select(attempts.c.run_id).where(attempts.c.id.in_(firsts.correlate(None)))
    if as_of:
        query = query.where(attempts.c.started_at <= as_of)
    return list(conn.scalars(query.order_by(attempts.c.started_at, attempts.c.run_id)))


def flows_of_run(conn: Connection, dag_id: str, run_id: str) -> list[Flow]:
    """Oldest first, each once."""
    ids = [attempt.id for attempt in list_attempts(conn, Scope(dag_id, run_id))]
    order = dict.fromkeys(write.flow_id for write in each_write_of_attempts(conn, ids))
    owned = read_flows(conn, order)
    apart = Accounts(owned.values())
    return [apart.flow(*owned[id_]) for id_ in order]


def mark_stale(conn: Connection, dag_id: str, run_id: str) -> None:
    upsert(conn, stale_runs, [{"dag_id": dag_id, "run_id": run_id, "stamp": uuid.uuid4().hex}])


def list_stale(conn: Connection) -> list[StaleRun]:
    return sorted(map(StaleRun._make, conn.execute(select(stale_runs))))


def mark_fresh(conn: Connection, run: StaleRun) -> bool:
    """False if the run has changed again since it was listed."""
    same = (stale_runs.c[name] == value for name, value in run._asdict().items())
    return bool(conn.execute(delete(stale_runs).where(*same)).rowcount)


def forget_runs(conn: Connection, attempt_ids: list[int]) -> None:
    """A run that is losing attempts could only be drawn in part, so it is no longer due."""
    theirs = select(attempts.c.dag_id, attempts.c.run_id).where(attempts.c.id.in_(attempt_ids))
    run = tuple_(stale_runs.c.dag_id, stale_runs.c.run_id)
    conn.execute(delete(stale_runs).where(run.in_(theirs)))
