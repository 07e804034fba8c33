"""Writing what is derived: flows and their writers, observations, checkpoints and runs' writes."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import astuple, replace
from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from airflow_snowlineage.lineage.model import ANY_ROUTE, Dataset, Effect, Flow, Write
from airflow_snowlineage.lineage.replay import has_expired
from airflow_snowlineage.lineage.rewrite import sources_of
from airflow_snowlineage.lineage.state import (
    Contribution,
    NameState,
    Observation,
    ReplayState,
    TableState,
    Temporary,
)
from airflow_snowlineage.store.database import IDS, among, batches, insert_in_bulk, insert_new
from airflow_snowlineage.store.datasets import add_datasets, dataset_id, digest, fold
from airflow_snowlineage.store.graph import FlowSummary, encode_flow, read_flows
from airflow_snowlineage.store.tables import (
    attempts,
    checkpoints,
    dags,
    flows,
    links,
    observations,
    statements,
    writers,
    writes,
)

ObservationRow = tuple[int, datetime, str, str, int, datetime | None]
_OBSERVED = ("writer_id", "at", "dag_id", "run_id", "map_index", "seen_at")

_encode = msgspec.msgpack.Encoder(order="deterministic").encode


class GraphWriter:
    """Gives IDs to one account's flows and writers, and then stores those that are new."""

    def __init__(self, account: str) -> None:
        self.account = account
        self.flow_ids: dict[Flow, int] = {}
        self._writer_ids: dict[tuple[object, ...], int] = {}
        self._new_flows: dict[int, tuple[Flow, bytes]] = {}
        self._new_writers: list[tuple[Any, ...]] = []

    def flow_id(self, flow: Flow) -> int:
        if flow not in self.flow_ids:
            body = encode_flow(flow)
            self.flow_ids[flow] = id_ = digest(self.account, body)
            self._new_flows[id_] = flow, body
        return self.flow_ids[flow]

    def writer_id(self, seen: Observation) -> int:
        flow, writer, effect = seen.flow, seen.writer, seen.effect
        flags = effect.retires, effect is Effect.DROP, effect is Effect.RETIRE, seen.only_read
        who = writer.dag_id, writer.task_id, writer.user, writer.role, writer.label
        marks = seen.published, seen.was_work_table, seen.doubt
        key = flow, who, flags, marks, seen.through, seen.required_dags, seen.route
        if key not in self._writer_ids:
            row = (
                *(self.flow_id(flow), dataset_id(self.account, flow.target)),
                *(*who, flow.incomplete, *flags, *marks),
                seen.through and _encode(seen.through),
                msgspec.json.encode(sorted(seen.required_dags)).decode()
                if seen.required_dags
                else None,
                None if seen.route == ANY_ROUTE else _encode(seen.route),
            )
            self._writer_ids[key] = digest(*row)
            self._new_writers.append((self._writer_ids[key], *row))
        return self._writer_ids[key]

    def row_of(self, seen: Observation) -> ObservationRow:
        who = seen.writer
        return self.writer_id(seen), seen.at, who.dag_id, who.run_id, who.map_index, seen.seen_at

    def unsaved(self, conn: Connection) -> list[NewRows]:
        """Return the flows and writers that the store lacks, in parts for short transactions."""
        stored = among(conn, select(flows.c.id).where(flows.c.id.in_(IDS)), self._new_flows)
        for (id_,) in list(stored):
            del self._new_flows[id_]
        parts = [self._rows_of(some) for some in batches(self._new_flows.items(), 500)]
        parts += (NewRows(self.account, writers=some) for some in batches(self._new_writers, 4000))
        self._new_flows, self._new_writers = {}, []
        return parts

    def _rows_of(self, new: Iterable[tuple[int, tuple[Flow, bytes]]]) -> NewRows:
        rows = NewRows(self.account)
        for id_, (flow, body) in new:
            summary = _encode(FlowSummary.of(flow))
            rows.flows.append((id_, self.account, summary, zlib.compress(body, 1)))
            for (source, target), names in _links_of(flow).items():
                ends = dataset_id(self.account, source), dataset_id(self.account, target)
                columns = sorted(names)
                rows.links.append((*ends, id_, _encode(columns), fold("\n".join(columns))))
                rows.datasets.add(source)
        return rows


class NewRows(Struct):
    account: str
    datasets: set[Dataset] = set()
    flows: list[tuple[Any, ...]] = []
    links: list[tuple[Any, ...]] = []
    writers: list[tuple[Any, ...]] = []

    def save(self, conn: Connection) -> None:
        add_datasets(conn, self.account, self.datasets)
        for table, rows in ((flows, self.flows), (links, self.links), (writers, self.writers)):
            insert_in_bulk(conn, table, sorted(rows, key=lambda row: row[0]))
        insert_new(
            conn, dags, [{"dag_id": id_} for id_ in sorted({row[3] for row in self.writers})]
        )


def _links_of(flow: Flow) -> dict[tuple[Dataset, Dataset], set[str]]:
    """Return each pair of datasets that the flow joins, with the columns of the first."""
    found: dict[tuple[Dataset, Dataset], set[str]] = defaultdict(set)
    found[flow.target, flow.target].update(flow.columns)
    for edge in flow.edges:
        source, target = edge.source, edge.target
        found[source.dataset, target.dataset].add(source.name)
        found[target.dataset, target.dataset].add(target.name)
    for column in flow.indirect:
        found[column.dataset, flow.target].add(column.name)
    return found


# Observations


def add_observations(conn: Connection, rows: Collection[ObservationRow]) -> None:
    insert_in_bulk(conn, observations, rows, _OBSERVED)


def compare_observations(
    conn: Connection, since: datetime, until: datetime | None, rows: Iterable[ObservationRow]
) -> tuple[list[ObservationRow], list[int]]:
    """Return the rows to add and the IDs to delete, to make these the observations of a time."""
    find = select(observations.c.id, *(observations.c[name] for name in _OBSERVED)).where(
        observations.c.dag_id.in_(select(dags.c.dag_id)), observations.c.at >= since
    )
    new: dict[Any, None] = dict.fromkeys(rows)
    outdated = []
    for row in conn.execute(find.where(observations.c.at < until) if until else find):
        if new.pop(row[1:], row) is not None:
            outdated.append(row[0])
    return list(new), outdated


def delete_observations(conn: Connection, ids: Collection[int]) -> None:
    conn.execute(delete(observations).where(observations.c.id.in_(ids)))


def dags_observed(conn: Connection) -> list[str]:
    return list(conn.scalars(select(dags.c.dag_id)))


def next_observed(conn: Connection, dag_id: str, since: datetime | None) -> datetime | None:
    first = select(func.min(observations.c.at)).where(observations.c.dag_id == dag_id)
    at: datetime | None = conn.scalar(first.where(observations.c.at >= since) if since else first)
    return at


def thin_day(conn: Connection, dag_id: str, start: datetime) -> None:
    """Keep only the first and the last of a writer's repeats of one write in a UTC day.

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
        delete_observations(conn, ids)
    if between:
        is_earlier = dags.c.thinned_until.is_(None) | (dags.c.thinned_until < end)
        conn.execute(
            update(dags).where(dags.c.dag_id == dag_id, is_earlier).values(thinned_until=end)
        )


# Checkpoints

_DROPPED_KEPT = timedelta(days=90)
"""Time Travel allows no UNDROP after this long."""


class _StoredContribution(Contribution, gc=False):
    """A flow that the graph has is stored as its ID."""

    flow: int | Flow  # type: ignore[assignment]
    carried: int | Flow | None = None  # type: ignore[assignment]


class _StoredTable(TableState):
    contributions: Sequence[_StoredContribution] = ()  # type: ignore[assignment]


class _StoredName(NameState):
    table: _StoredTable | None = None
    former: _StoredTable | None = None


class _Entry(Struct, omit_defaults=True):
    name: Dataset
    state: Raw
    """It is decoded only if a statement touches the name."""
    sources: frozenset[Dataset] = frozenset()
    ended_at: datetime | None = None


class _StoredAccount(Struct, omit_defaults=True):
    entries: list[_Entry] = []
    temporaries: list[Temporary] = []


_decode_checkpoint = msgspec.msgpack.Decoder(dict[str, _StoredAccount]).decode
_decode_name = msgspec.msgpack.Decoder(_StoredName).decode


class AccountCheckpoint:
    """One account's replay state, with only the names in use decoded."""

    def __init__(self, account: str, stored: _StoredAccount) -> None:
        self.graph = GraphWriter(account)
        self.conn: Connection | None = None
        """Set while statements are replayed, to read the flows that a restored name refers to."""
        self.state = ReplayState(self._restore)
        self._entries = {entry.name: entry for entry in stored.entries}
        self._flows: dict[int, Flow] = {}
        for entry in stored.entries:
            self.state.readers.setdefault(entry.name, set())
            for source in entry.sources:
                self.state.readers[source].add(entry.name)
        for table in stored.temporaries:
            self.state.temporaries.setdefault(table.name, []).append(table)

    def release(self) -> None:
        """Encode the names in use, and let go of them and of their flows."""
        self._encode_names()
        self.state.names.clear()
        self.graph, self._flows = GraphWriter(self.graph.account), {}

    def stored(self) -> _StoredAccount:
        self._encode_names()
        self.state.names.clear()
        state, now = self.state, self.state.now
        entries = self._entries.values()
        temporaries = (table for tables in state.temporaries.values() for table in tables)
        return _StoredAccount(
            [entry for entry in entries if now - (entry.ended_at or now) < _DROPPED_KEPT],
            [table for table in temporaries if not has_expired(table, state)],
        )

    def _encode_names(self) -> None:
        ids: Mapping[Any, int] = self.graph.flow_ids

        def stored(table: TableState | None) -> Any:
            return table and replace(
                table,
                contributions=[
                    replace(c, flow=ids.get(c.flow, c.flow), carried=ids.get(c.carried, c.carried))
                    for c in table.contributions.values()
                ],
            )

        for name, state in self.state.names.items():
            holder = state.table or state.former
            held = holder.contributions.values() if holder else ()
            sources = {n for c in held for n in (*sources_of(c.flow), c.through) if n}
            encoded = msgspec.msgpack.encode(
                replace(state, table=stored(state.table), former=stored(state.former))
            )
            # The encoder's result keeps its spare room, and a copy does not.
            body = Raw(bytes(memoryview(encoded)))
            ended_at = None if state.table else state.dropped_at or state.changed_at
            self._entries[name] = _Entry(name, body, frozenset(sources), ended_at)

    def _restore(self, name: Dataset) -> NameState | None:
        if name not in self._entries:
            return None
        stored = _decode_name(self._entries[name].state)
        held = [c for table in (stored.table, stored.former) if table for c in table.contributions]
        ids = {flow for c in held for flow in (c.flow, c.carried) if isinstance(flow, int)}
        if self.conn and (missing := [id_ for id_ in ids if id_ not in self._flows]):
            for id_, (_, flow) in read_flows(self.conn, missing).items():
                self._flows[id_], self.graph.flow_ids[flow] = flow, id_

        def flow_of(flow: Any) -> Any:
            return self._flows[flow] if isinstance(flow, int) else flow

        def restored(table: _StoredTable | None) -> TableState | None:
            if table is None:
                return None
            contributions = (
                replace(Contribution(*astuple(c)), flow=flow_of(c.flow), carried=flow_of(c.carried))
                for c in table.contributions
            )
            return replace(
                TableState(*astuple(table)), contributions={c.key: c for c in contributions}
            )

        table, former = restored(stored.table), restored(stored.former)
        return replace(NameState(*astuple(stored)), table=table, former=former)


class Checkpoint(dict[str, AccountCheckpoint]):
    """Every account's state before the first statement at or after some time."""

    def __missing__(self, account: str) -> AccountCheckpoint:
        self[account] = AccountCheckpoint(account, _StoredAccount())
        return self[account]

    def encode(self) -> bytes:
        return zlib.compress(
            msgspec.msgpack.encode({key: own.stored() for key, own in self.items()}), 1
        )


def read_checkpoint(conn: Connection, latest: datetime) -> tuple[datetime | None, Checkpoint]:
    """Return the last checkpoint up to a time, after its own time. With none, an empty one."""
    find = select(checkpoints).where(checkpoints.c.at <= latest).order_by(checkpoints.c.at.desc())
    row = conn.execute(find.limit(1)).first()
    stored = _decode_checkpoint(zlib.decompress(row.state)) if row else {}
    accounts = {key: AccountCheckpoint(key, own) for key, own in stored.items()}
    return row.at if row else None, Checkpoint(accounts)


def save_checkpoint(conn: Connection, at: datetime, state: bytes) -> None:
    conn.execute(delete(checkpoints).where(checkpoints.c.at == at))
    conn.execute(checkpoints.insert(), {"at": at, "state": state})


def checkpoint_times(conn: Connection) -> list[datetime]:
    return list(conn.scalars(select(checkpoints.c.at).order_by(checkpoints.c.at)))


def delete_checkpoints(conn: Connection, times: Iterable[datetime]) -> None:
    for batch in batches(times):
        conn.execute(delete(checkpoints).where(checkpoints.c.at.in_(batch)))


def keep_checkpoints_from(conn: Connection, day: datetime) -> None:
    """Make sure of a checkpoint at a midnight, and delete those before it.

    Each day with a statement begins with one. So the next one on record has the same state.
    """
    times = checkpoint_times(conn)
    if nearest := next((at for at in times if at >= day), max(times, default=None)):
        find = select(checkpoints.c.state).where(checkpoints.c.at == nearest)
        save_checkpoint(conn, day, conn.execute(find).scalar_one())
    conn.execute(delete(checkpoints).where(checkpoints.c.at < day))


# What each statement wrote, for a run's page and its events

Writes = dict[str, list[Write]]
"""By account, oldest first."""


class WriteRow(NamedTuple):
    """A row of ``writes``, less its key."""

    attempt_id: int | None
    writer_id: int
    at: datetime
    effect: str
    earlier_query_ids: str | None


_STORED = (
    select(writes.c.statement_id, *(writes.c[name] for name in WriteRow._fields))
    .where(writes.c.statement_id.in_(IDS))
    .order_by(writes.c.statement_id, writes.c.position)
)


def replace_writes(conn: Connection, by_statement: Mapping[int, Sequence[WriteRow]]) -> set[int]:
    """Return the statements whose writes have changed. Their attempts get a new revision."""
    stored = defaultdict(list)
    for statement_id, *values in among(conn, _STORED, by_statement):
        stored[statement_id].append(WriteRow(*values))
    changed = {id_: rows for id_, rows in by_statement.items() if rows != stored[id_]}
    for batch in batches(id_ for id_ in changed if stored[id_]):
        conn.execute(delete(writes).where(writes.c.statement_id.in_(batch)))
    new = [(id_, n, *row) for id_, rows in changed.items() for n, row in enumerate(rows)]
    insert_in_bulk(conn, writes, new)
    revised = {row.attempt_id for id_, rows in changed.items() for row in (*rows, *stored[id_])}
    for batch in batches(sorted(filter(None, revised))):
        chosen = update(attempts).where(attempts.c.id.in_(batch))
        conn.execute(chosen.values(revision=attempts.c.revision + 1))
    return set(changed)


def writes_of_attempts(conn: Connection, attempt_ids: Collection[int]) -> dict[int, Writes]:
    return _read_writes(conn, writes.c.attempt_id, attempt_ids)


def writes_of_statements(conn: Connection, statement_ids: Collection[int]) -> dict[int, Writes]:
    return _read_writes(conn, writes.c.statement_id, statement_ids)


def _read_writes(
    conn: Connection, key: ColumnElement[int], ids: Collection[int]
) -> dict[int, Writes]:
    find = (
        select(key.label("key"), writers.c.flow_id, writes, statements.c.query_id)
        .join_from(writes, writers, writers.c.id == writes.c.writer_id)
        .outerjoin(statements, statements.c.id == writes.c.statement_id)
        .where(key.in_(IDS))
    )
    rows = sorted(
        among(conn, find, ids), key=lambda row: (row.at, row.query_id or "", row.position)
    )
    owned = read_flows(conn, {row.flow_id for row in rows})
    found: dict[int, Writes] = {id_: {} for id_ in ids}
    for row in rows:
        account, flow = owned[row.flow_id]
        query_ids = (*(row.earlier_query_ids or "").split(), *filter(None, [row.query_id]))
        found[row.key].setdefault(account, []).append(
            Write(flow, row.at, query_ids, Effect(row.effect))
        )
    return found
