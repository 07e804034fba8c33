"""Write the graph: flows with their names and edges, who wrote them, and when."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec
from sqlalchemy import Connection, Table, bindparam, delete, func, select, update

from airflow_snowlineage.lineage.model import WHOLE, Column, Effect, Flow
from airflow_snowlineage.lineage.tables import Observation
from airflow_snowlineage.store.graph import keys, tables
from airflow_snowlineage.store.graph.read import IDS, Outline, among, nodes_of
from airflow_snowlineage.store.graph.tables import dags, observations, writers
from airflow_snowlineage.store.schema import UtcDateTime, batches, insert_in_bulk, insert_new

_Rows = defaultdict[Table, list[tuple[Any, ...]]]
"""For each table, new rows, with values in the order of its columns."""

_FIELDS = ("writer_id", "at", "dag_id", "run_id", "map_index", "seen_at")
_SINCE = (
    select(observations.c.id, *(observations.c[name] for name in _FIELDS))
    .join_from(writers, observations, observations.c.writer_id == writers.c.id)
    .where(writers.c.target_id.in_(IDS), observations.c.at >= bindparam("since", type_=UtcDateTime))
)


class GraphWriter:
    """Gives IDs to one account's flows and writers, and then stores those that are new."""

    def __init__(self, account: str, flow_ids: Mapping[Flow, int] | None = None) -> None:
        self.account = account
        self.flow_ids = dict(flow_ids or {})
        self._writers: dict[tuple[object, ...], tuple[Any, ...]] = {}

    def flow_id(self, flow: Flow) -> int:
        if flow not in self.flow_ids:
            self.flow_ids[flow] = keys.digest(self.account, keys.encode_flow(flow))
        return self.flow_ids[flow]

    def writer_id(self, seen: Observation) -> int:
        flow, writer, effect = seen.flow, seen.writer, seen.effect
        flags = effect.retires, effect is Effect.DROP, effect is Effect.RETIRE, seen.only_read
        who = writer.dag_id, writer.task_id, writer.user, writer.role, writer.label
        key = flow, who, flags, seen.through, seen.doubt, seen.rests_on
        if key not in self._writers:
            ids = self.flow_id(flow), keys.dataset_id(self.account, flow.target)
            own = *ids, *who[:2], effect.retires, flow.incomplete
            through = seen.through and msgspec.msgpack.encode(seen.through)
            rests_on = (
                msgspec.json.encode(sorted(seen.rests_on)).decode() if seen.rests_on else None
            )
            more = *flags[1:], *who[2:], through, seen.doubt, rests_on
            # Writers that formats before 0005 could hold keep the IDs that they had.
            self._writers[key] = keys.digest(*own, *(more if any(more) else ())), *own, *more
        return int(self._writers[key][0])

    def new_flows(self, conn: Connection) -> list[Flow]:
        missing = _missing(conn, tables.flows, self.flow_ids.values())
        return [flow for flow, id_ in self.flow_ids.items() if id_ in missing]

    def add_flows(self, conn: Connection, flows: Iterable[Flow]) -> None:
        account = self.account
        rows: _Rows = defaultdict(list)
        nodes: dict[int, Column] = {}
        for flow in flows:
            flow_id, named = self.flow_ids[flow], nodes_of(flow)
            named |= {
                Column(dataset, WHOLE) for dataset in {flow.target, *(c.dataset for c in named)}
            }
            ids = {column: keys.node_id(account, column) for column in named}
            nodes.update(zip(ids.values(), ids, strict=True))
            outline = msgspec.msgpack.encode(Outline.of(flow))
            body = zlib.compress(keys.encode_flow(flow), 1)
            rows[tables.flows].append((flow_id, account, outline, body))
            rows[tables.mentions] += [(id_, flow_id) for id_ in ids.values()]
            links = [
                (edge.source, edge.target, keys.BASIS_CODES[edge.basis]) for edge in flow.edges
            ]
            links += [(read, Column(flow.target, WHOLE), keys.INDIRECT) for read in flow.indirect]
            rows[tables.edges] += [(ids[a], ids[b], flow_id, basis) for a, b, basis in links]
        _name_nodes(conn, account, nodes, rows)
        for table, values in rows.items():
            insert_in_bulk(conn, table, sorted(values))

    def writer_rows(self) -> list[tuple[Any, ...]]:
        return list(self._writers.values())

    def row_of(self, seen: Observation) -> tuple[Any, ...]:
        writer = seen.writer
        return (
            self.writer_id(seen),
            seen.at,
            writer.dag_id,
            writer.run_id,
            writer.map_index,
            seen.seen_at,
        )


def add_writers(conn: Connection, rows: Sequence[tuple[Any, ...]]) -> None:
    insert_in_bulk(conn, writers, rows)
    insert_new(conn, dags, [{"dag_id": dag_id} for dag_id in sorted({row[3] for row in rows})])


def add_observations(conn: Connection, rows: Collection[tuple[Any, ...]]) -> None:
    insert_in_bulk(conn, observations, rows, _FIELDS)


def replace_observations(
    conn: Connection, since: datetime, by_target: Mapping[int, Iterable[tuple[Any, ...]]]
) -> None:
    """Make these the observations of some datasets from a time on. Equal ones are left alone."""
    new = dict.fromkeys(row for rows in by_target.values() for row in rows)
    outdated = []
    for id_, *values in list(among(conn, _SINCE, by_target, since=since)):
        if tuple(values) in new:
            del new[tuple(values)]
        else:
            outdated.append(id_)
    for batch in batches(outdated):
        conn.execute(delete(observations).where(observations.c.id.in_(batch)))
    add_observations(conn, new)


def dags_observed(conn: Connection) -> list[str]:
    return list(conn.scalars(select(dags.c.dag_id)))


def next_observed(conn: Connection, dag_id: str, since: datetime | None) -> datetime | None:
    first = select(func.min(observations.c.at)).where(observations.c.dag_id == dag_id)
    at: datetime | None = conn.scalar(first.where(observations.c.at >= since) if since else first)
    return at


def thin_day(conn: Connection, dag_id: str, start: datetime) -> None:
    """Of a writer's repeats of one write in a UTC day, keep the first and the last.

    That is all that the state at the end of any day depends on, whoever asks.
    """
    end = start + timedelta(days=1, microseconds=-1)
    that_day = select(observations.c.writer_id, observations.c.id).where(
        observations.c.dag_id == dag_id, observations.c.at.between(start, end)
    )
    repeats = defaultdict(list)
    for writer_id, id_ in conn.execute(that_day.order_by(observations.c.at)):
        repeats[writer_id].append(id_)
    between = [id_ for ids in repeats.values() for id_ in ids[1:-1]]
    for ids in batches(between):
        conn.execute(delete(observations).where(observations.c.id.in_(ids)))
    if between:
        is_earlier = dags.c.thinned_until.is_(None) | (dags.c.thinned_until < end)
        conn.execute(
            update(dags).where(dags.c.dag_id == dag_id, is_earlier).values(thinned_until=end)
        )


def _name_nodes(conn: Connection, account: str, nodes: Mapping[int, Column], rows: _Rows) -> None:
    wholes = {id_ for id_, column in nodes.items() if column.name == WHOLE}
    for id_ in _missing(conn, tables.datasets, wholes):
        dataset = nodes[id_].dataset
        rows[tables.datasets].append((id_, account, msgspec.msgpack.encode(dataset)))
        rows[tables.terms] += [
            (False, term, id_) for term in keys.terms_of(".".join(dataset.parts))
        ]
    for id_ in _missing(conn, tables.columns, nodes.keys() - wholes):
        column = nodes[id_]
        owner = keys.dataset_id(account, column.dataset)
        rows[tables.columns].append((id_, owner, column.name.encode()))
        rows[tables.terms] += [(True, term, id_) for term in keys.terms_of(column.name)]


def _missing(conn: Connection, table: Table, ids: Collection[int]) -> set[int]:
    return set(ids) - {
        id_ for (id_,) in among(conn, select(table.c.id).where(table.c.id.in_(IDS)), ids)
    }
