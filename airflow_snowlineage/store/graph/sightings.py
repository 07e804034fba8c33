"""Read who wrote each flow, and when. Nothing here knows who is asking."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, select

from airflow_snowlineage.store.graph.tables import dags, observations, writers
from airflow_snowlineage.store.schema import batches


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


def of_flows(conn: Connection, ids: Collection[int], as_of: datetime | None) -> Iterator[Sighting]:
    return _among(conn, _summary(as_of), writers.c.flow_id, ids)


def into_datasets(
    conn: Connection, ids: Collection[int], as_of: datetime | None
) -> Iterator[Sighting]:
    return _among(conn, _summary(as_of), writers.c.target_id, ids)


def of_tasks(
    conn: Connection, dag_id: str | None, task_id: str | None, as_of: datetime | None
) -> Iterator[Sighting]:
    """An ID that is None matches any."""
    query = _summary(as_of)
    if dag_id is not None:
        query = query.where(writers.c.dag_id == dag_id)
    if task_id is not None:
        query = query.where(writers.c.task_id == task_id)
    return map(Sighting._make, conn.execute(query))


def of_incomplete_flows(conn: Connection, as_of: datetime | None) -> Iterator[Sighting]:
    return map(Sighting._make, conn.execute(_summary(as_of).where(writers.c.incomplete == True)))  # noqa: E712


def each_of_attempts(conn: Connection, ids: Collection[int]) -> list[Sighting]:
    """One for each write, oldest first."""
    return sorted(_among(conn, _each(), observations.c.attempt_id, ids))


def each_since(conn: Connection, flow_ids: Collection[int], since: datetime) -> Iterator[Sighting]:
    """One for each write."""
    return _among(conn, _each().where(observations.c.at >= since), writers.c.flow_id, flow_ids)


def spans(conn: Connection, dag_id: str | None, as_of: datetime | None) -> list[Span]:
    until = [observations.c.at <= as_of] if as_of else []
    first, last = (
        select(end(observations.c.at))
        .where(observations.c.dag_id == dags.c.dag_id, *until)
        .scalar_subquery()
        for end in (func.min, func.max)
    )
    query = select(dags.c.dag_id, first, last, dags.c.thinned_until)
    if dag_id is not None:
        query = query.where(dags.c.dag_id == dag_id)
    return list(map(Span._make, conn.execute(query)))


def _summary(as_of: datetime | None) -> Select[Any]:
    """Two index probes for each writer, however often it has run."""
    any_write = observations.alias()
    own = [any_write.c.writer_id == writers.c.id, *([any_write.c.at <= as_of] if as_of else [])]
    first = select(any_write.c.at).where(*own).order_by(any_write.c.at).limit(1)
    last = select(any_write.c.id).where(*own).order_by(any_write.c.at.desc()).limit(1)
    return _sightings(first.correlate(writers).scalar_subquery()).select_from(
        writers.join(observations, observations.c.id == last.correlate(writers).scalar_subquery())
    )


def _each() -> Select[Any]:
    return _sightings(observations.c.at.label("first")).select_from(
        writers.join(observations, observations.c.writer_id == writers.c.id)
    )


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


def _among(
    conn: Connection, query: Select[Any], key: ColumnElement[int], ids: Collection[int]
) -> Iterator[Sighting]:
    for batch in batches(ids):
        yield from map(Sighting._make, conn.execute(query.where(key.in_(batch))).all())
