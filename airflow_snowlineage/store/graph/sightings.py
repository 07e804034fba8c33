"""Read who wrote each flow, and when. Nothing here knows who is asking."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select, true

from airflow_snowlineage.store.graph.among import IDS, among
from airflow_snowlineage.store.graph.tables import dags, observations, writers
from airflow_snowlineage.store.schema import UtcDateTime


class Sighting(NamedTuple):
    """One task's writes of one flow. The run and the map index are those of the last."""

    first: datetime
    last: datetime
    flow_id: int
    target_id: int
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    retires: bool
    incomplete: bool


class Span(NamedTuple):
    """What is on record for one DAG."""

    dag_id: str
    first: datetime | None
    last: datetime | None
    thinned_until: datetime | None


def _sightings(first: ColumnElement[datetime]) -> Select[Any]:
    return select(
        first,
        observations.c.at,
        writers.c.flow_id,
        writers.c.target_id,
        writers.c.dag_id,
        writers.c.task_id,
        observations.c.run_id,
        observations.c.map_index,
        writers.c.retires,
        writers.c.incomplete,
    )


def _summary() -> Select[Any]:
    """Two index probes for each writer, however often it has run."""
    write = observations.alias()
    own = write.c.writer_id == writers.c.id, write.c.at <= _UNTIL
    first = select(write.c.at).where(*own).order_by(write.c.at).limit(1)
    last = select(write.c.id).where(*own).order_by(write.c.at.desc()).limit(1)
    return _sightings(first.correlate(writers).scalar_subquery()).select_from(
        writers.join(observations, observations.c.id == last.correlate(writers).scalar_subquery())
    )


def _spans() -> Select[Any]:
    own = observations.c.dag_id == dags.c.dag_id, observations.c.at <= _UNTIL
    ends = (select(end(observations.c.at)).where(*own) for end in (func.min, func.max))
    return select(dags.c.dag_id, *(end.scalar_subquery() for end in ends), dags.c.thinned_until)


_FOREVER = datetime(9999, 1, 1, tzinfo=UTC)
_UNTIL = bindparam("until", type_=UtcDateTime)
_SUMMARY = _summary()
_OF_FLOWS = _SUMMARY.where(writers.c.flow_id.in_(IDS))
_INTO_DATASETS = _SUMMARY.where(writers.c.target_id.in_(IDS))
_INCOMPLETE = _SUMMARY.where(writers.c.incomplete == true())
_EACH = _sightings(observations.c.at.label("first")).join_from(
    writers, observations, observations.c.writer_id == writers.c.id
)
_SPANS = _spans()


def of_flows(conn: Connection, ids: Collection[int], as_of: datetime | None) -> Iterator[Sighting]:
    return map(Sighting._make, among(conn, _OF_FLOWS, ids, until=as_of or _FOREVER))


def into_datasets(
    conn: Connection, ids: Collection[int], as_of: datetime | None
) -> Iterator[Sighting]:
    return map(Sighting._make, among(conn, _INTO_DATASETS, ids, until=as_of or _FOREVER))


def of_tasks(
    conn: Connection, dag_id: str | None, task_id: str | None, as_of: datetime | None
) -> Iterator[Sighting]:
    """An ID that is None matches any."""
    query = _SUMMARY
    if dag_id is not None:
        query = query.where(writers.c.dag_id == dag_id)
    if task_id is not None:
        query = query.where(writers.c.task_id == task_id)
    return map(Sighting._make, conn.execute(query, {"until": as_of or _FOREVER}))


def of_incomplete_flows(conn: Connection, as_of: datetime | None) -> Iterator[Sighting]:
    return map(Sighting._make, conn.execute(_INCOMPLETE, {"until": as_of or _FOREVER}))


def each_of_attempts(conn: Connection, ids: Collection[int]) -> list[Sighting]:
    """One for each write, oldest first."""
    query = _EACH.where(observations.c.attempt_id.in_(IDS))
    return sorted(map(Sighting._make, among(conn, query, ids)))


def each_since(conn: Connection, flow_ids: Collection[int], since: datetime) -> Iterator[Sighting]:
    """One for each write."""
    query = _EACH.where(writers.c.flow_id.in_(IDS), observations.c.at >= since)
    return map(Sighting._make, among(conn, query, flow_ids))


def spans(conn: Connection, dag_id: str | None, as_of: datetime | None) -> list[Span]:
    query = _SPANS if dag_id is None else _SPANS.where(dags.c.dag_id == dag_id)
    return list(map(Span._make, conn.execute(query, {"until": as_of or _FOREVER})))
