"""What the catalog and the artifacts need to know of runs and attempts."""

from __future__ import annotations

import uuid
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, delete, func, select, tuple_, union

from airflow_snowlineage.lineage.model import Flow
from airflow_snowlineage.store.attempts import in_scope, list_attempts, to_attempt
from airflow_snowlineage.store.graph.flows import Accounts, read_flows
from airflow_snowlineage.store.graph.sightings import each_of_attempts
from airflow_snowlineage.store.graph.tables import stale_runs
from airflow_snowlineage.store.records import Attempt, QueryState, Scope
from airflow_snowlineage.store.schema import attempts, queries, upsert

EXPIRED = "a statement never appeared in ACCESS_HISTORY"


class StaleRun(NamedTuple):
    dag_id: str
    run_id: str
    stamp: str


class Loose(NamedTuple):
    """An attempt whose lineage is not all there: it is waiting, or it has a gap."""

    attempt: Attempt
    gap: str

    @property
    def waiting(self) -> bool:
        return self.attempt.settled_at is None


def loose_attempts(conn: Connection, scope: Scope) -> list[Loose]:
    return [
        Loose(to_attempt(row), row.gap or (EXPIRED if row.expired else ""))
        for row in conn.execute(_loose(scope))
    ]


@lru_cache(maxsize=64)
def _loose(scope: Scope) -> Select[Any]:
    expired = select(queries.c.attempt_id).where(queries.c.state == QueryState.EXPIRED)
    ids = union(
        select(attempts.c.id).where(attempts.c.settled_at.is_(None)),
        select(attempts.c.id).where(attempts.c.gap > ""),
        expired,
    )
    has_expired = expired.where(queries.c.attempt_id == attempts.c.id).limit(1).scalar_subquery()
    query = select(attempts, has_expired.label("expired")).where(attempts.c.id.in_(ids))
    return query.where(in_scope(scope))


def run_ids(conn: Connection, scope: Scope, as_of: datetime | None = None) -> list[str]:
    """The runs on record, in the order in which they began."""
    query = select(attempts.c.run_id).where(in_scope(scope)).group_by(attempts.c.run_id)
    if as_of:
        query = query.where(attempts.c.started_at <= as_of)
    return list(conn.scalars(query.order_by(func.min(attempts.c.started_at), attempts.c.run_id)))


def flows_of_run(conn: Connection, dag_id: str, run_id: str) -> list[Flow]:
    """Oldest first, each once."""
    ids = [attempt.id for attempt in list_attempts(conn, Scope(dag_id, run_id))]
    order = dict.fromkeys(write.flow_id for write in each_of_attempts(conn, ids))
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
