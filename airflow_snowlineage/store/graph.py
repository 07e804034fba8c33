"""Reading the graph: its flows, the links that index them, and who wrote each flow when.

Only the functions that take ``visible`` know who is asking. For the rest, ``catalog.graph`` does.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    bindparam,
    func,
    null,
    select,
    true,
)

from airflow_snowlineage.lineage.model import ANY_ROUTE, Column, Dataset, Edge, Flow, Route, Writer
from airflow_snowlineage.lineage.statements import Ddl, containers_of
from airflow_snowlineage.store.database import IDS, among
from airflow_snowlineage.store.datasets import contains, decode_dataset, digest, fold
from airflow_snowlineage.store.tables import (
    NO_TASK,
    UtcDateTime,
    attempts,
    dags,
    datasets,
    flows,
    links,
    observations,
    writers,
    writes,
)

_decode_flow = msgspec.msgpack.Decoder(Flow).decode
_decode_names = msgspec.msgpack.Decoder(list[str]).decode
_decode_route = msgspec.msgpack.Decoder(Route).decode

# Links


class Link(NamedTuple):
    """One flow's edges from one dataset into another."""

    near_id: int
    far_id: int
    flow_id: int
    source_columns: list[str]


def links_of(conn: Connection, dataset_ids: Collection[int], *, upstream: bool) -> list[Link]:
    """Return the links into or out of the datasets, with those of each pair together."""
    rows = among(conn, _links(upstream), dataset_ids)
    return sorted(Link(near, far, id_, _decode_names(names)) for near, far, id_, names in rows)


@cache
def _links(upstream: bool) -> Select[Any]:
    near, far = links.c["target_id", "source_id"] if upstream else links.c["source_id", "target_id"]
    return select(near, far, links.c.flow_id, links.c.column_names).where(near.in_(IDS))


def datasets_in_graph(
    conn: Connection, ids: Collection[int], visible: Collection[str] | None
) -> set[int]:
    """Return those of the datasets that a visible DAG's writes name."""
    return {id_ for (id_,) in among(conn, _named(visible is None), ids, dags=list(visible or ()))}


def columns_in_graph(
    conn: Connection, ids: Collection[int], visible: Collection[str] | None
) -> dict[int, set[str]]:
    """Return the columns of the datasets that a visible DAG's writes name."""
    found: dict[int, set[str]] = defaultdict(set)
    for id_, names in among(conn, _columns(visible is None), ids, dags=list(visible or ())):
        found[id_].update(filter(None, _decode_names(names)))
    return found


def find_columns(conn: Connection, text: str) -> dict[str, set[int]]:
    """Return each column name that holds the text, with its datasets' IDs, whoever may see it."""
    wanted = fold(text)
    find = select(links.c.source_id, links.c.column_names)
    by_list, found = defaultdict(set), defaultdict[str, set[int]](set)
    for id_, names in conn.execute(find.where(contains(conn, links.c.search, wanted))).all():
        by_list[names].add(id_)
    has_it = cache(lambda name: name and wanted in fold(name))
    for names, ids in by_list.items():
        for name in filter(has_it, _decode_names(names)):
            found[name] |= ids
    return found


@cache
def _named(sees_all: bool) -> Select[Any]:
    link = select(links.c.flow_id).where(links.c.source_id == datasets.c.id, _is_written(sees_all))
    first = link.order_by(links.c.target_id).limit(1).scalar_subquery()
    return select(datasets.c.id).where(datasets.c.id.in_(IDS), first.is_not(None))


@cache
def _columns(sees_all: bool) -> Select[Any]:
    find = select(links.c.source_id, links.c.column_names).distinct()
    return find.where(links.c.source_id.in_(IDS), _is_written(sees_all))


def _is_written(sees_all: bool) -> ColumnElement[bool]:
    # Not EXISTS, which PostgreSQL may turn into a join of whole tables before it applies a LIMIT.
    observed = select(observations.c.id).where(observations.c.writer_id == writers.c.id)
    written = select(writers.c.id).where(
        writers.c.flow_id == links.c.flow_id,
        observed.order_by(observations.c.at).limit(1).scalar_subquery().is_not(None),
    )
    if not sees_all:
        is_visible = writers.c.dag_id.in_(bindparam("dags", expanding=True))
        written = written.where(is_visible, writers.c.required_dags.is_(None))
    return written.limit(1).scalar_subquery().is_not(None)


# Flows


def encode_flow(flow: Flow) -> bytes:
    """Return the same bytes for equal flows, whatever the order of their sets."""
    return msgspec.msgpack.encode(flow, order="deterministic")


class FlowSummary(msgspec.Struct, frozen=True, array_like=True):
    """A flow without its edges, which a wide table has thousands of."""

    target: Dataset
    columns: tuple[str, ...]
    kinds: tuple[tuple[Dataset, str], ...]
    fed: tuple[Dataset, ...]
    """The target, and the views that the flow has hops into."""

    @classmethod
    def of(cls, flow: Flow) -> FlowSummary:
        fed = {flow.target, *(edge.target.dataset for edge in flow.edges)}
        return cls(flow.target, flow.columns, tuple(sorted(flow.kinds)), tuple(sorted(fed)))


_FLOWS = select(flows.c.id, flows.c.account, flows.c.flow).where(flows.c.id.in_(IDS))
_SUMMARIES = select(flows.c.id, flows.c.account, flows.c.summary).where(flows.c.id.in_(IDS))
_decode_summary = msgspec.msgpack.Decoder(FlowSummary).decode


def read_flows(conn: Connection, ids: Collection[int]) -> dict[int, tuple[str, Flow]]:
    """Each flow with its account."""
    return {
        id_: (account, _decode_flow(zlib.decompress(body)))
        for id_, account, body in among(conn, _FLOWS, ids)
    }


def read_summaries(conn: Connection, ids: Collection[int]) -> dict[int, tuple[str, FlowSummary]]:
    rows = among(conn, _SUMMARIES, ids)
    return {id_: (account, _decode_summary(body)) for id_, account, body in rows}


def nodes_of(flow: Flow) -> set[Column]:
    """Every column that the flow names."""
    return {
        *(Column(flow.target, name) for name in flow.columns),
        *(edge.source for edge in flow.edges),
        *(edge.target for edge in flow.edges),
        *flow.indirect,
    }


def datasets_of(flow: Flow) -> set[Dataset]:
    return {flow.target, *(column.dataset for column in nodes_of(flow))}


class Accounts:
    """Fits flows for one graph: a name that two accounts have gets its account in front."""

    def __init__(self, owned: Collection[tuple[str, Flow]]) -> None:
        owners = defaultdict(set)
        if len({account for account, _ in owned}) > 1:
            for account, flow in owned:
                for dataset in datasets_of(flow):
                    owners[dataset].add(account)
        self.shared = {dataset for dataset, accounts in owners.items() if len(accounts) > 1}

    def dataset(self, account: str, dataset: Dataset) -> Dataset:
        if dataset not in self.shared:
            return dataset
        return Dataset((account, *dataset.parts), dataset.space)

    def flow(self, account: str, flow: Flow) -> Flow:
        if not self.shared:
            return flow

        def column(old: Column) -> Column:
            return Column(self.dataset(account, old.dataset), old.name)

        return msgspec.structs.replace(
            flow,
            target=self.dataset(account, flow.target),
            edges=frozenset(Edge(column(e.source), column(e.target), e.basis) for e in flow.edges),
            indirect=frozenset(map(column, flow.indirect)),
            kinds=frozenset((self.dataset(account, old), kind) for old, kind in flow.kinds),
        )


# Writes


class WriteSummary(NamedTuple):
    """One writer's writes of one flow. The run and the map index are those of the last."""

    first: datetime
    last: datetime
    """When it was last written, or last said to still stand."""
    flow_id: int
    target_id: int
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    retires: bool
    incomplete: bool
    drops: bool = False
    keeps_rows: bool = False
    only_read: bool = False
    user: str = ""
    role: str = ""
    label: str = ""
    stored_through: bytes | None = None
    doubt: str = ""
    stored_required_dags: str | None = None
    stored_route: bytes | None = None
    was_work_table: bool = False
    restated: datetime | None = None
    """Set when ``last`` only said that the flow still stands: when it was last written."""

    @property
    def seen_at(self) -> datetime:
        return self.restated or self.last

    @property
    def writer(self) -> Writer:
        return Writer(
            self.dag_id, self.task_id, self.run_id, self.map_index, self.user, self.role, self.label
        )

    @property
    def through(self) -> Dataset | None:
        return decode_dataset(self.stored_through) if self.stored_through else None

    @property
    def required_dags(self) -> frozenset[str]:
        """The other DAGs that it reveals something of."""
        return frozenset(msgspec.json.decode(self.stored_required_dags or "[]"))

    @property
    def route(self) -> Route:
        return _decode_route(self.stored_route) if self.stored_route else ANY_ROUTE

    @property
    def rebuilds(self) -> bool:
        """Whether the table's earlier rows are gone."""
        return self.retires and not self.keeps_rows

    @property
    def is_write(self) -> bool:
        """False for a drop, for hops that a read showed, and for a mark that some edges ended."""
        return not (self.drops or self.only_read or (self.retires and self.restated))


class DagSpan(NamedTuple):
    """What is on record for one DAG."""

    dag_id: str
    first: datetime | None
    last: datetime | None
    thinned_until: datetime | None


def _writes(
    first: ColumnElement[datetime],
    last: ColumnElement[datetime] = observations.c.at,
    run: FromClause = observations,
    restated: ColumnElement[Any] = observations.c.seen_at,
) -> Select[Any]:
    of_writer = (
        "retires",
        "incomplete",
        "drops",
        "keeps_rows",
        "only_read",
        "user_name",
        "role_name",
        "label",
        "through",
        "doubt",
        "required_dags",
        "route",
        "was_work_table",
    )
    return select(
        first.label("first"),
        last,
        *(writers.c[name] for name in ("flow_id", "target_id", "dag_id", "task_id")),
        run.c.run_id,
        run.c.map_index,
        *(writers.c[name] for name in of_writer),
        restated,
    )


def _summary() -> Select[Any]:
    """Two index probes for each writer, however often it has run."""
    write = observations.alias()
    own = write.c.writer_id == writers.c.id, write.c.at <= _UNTIL
    first = (
        select(func.coalesce(write.c.seen_at, write.c.at)).where(*own).order_by(write.c.at).limit(1)
    )
    last = select(write.c.id).where(*own).order_by(write.c.at.desc()).limit(1)
    return _writes(first.correlate(writers).scalar_subquery()).select_from(
        writers.join(observations, observations.c.id == last.correlate(writers).scalar_subquery())
    )


def _spans() -> Select[Any]:
    own = observations.c.dag_id == dags.c.dag_id, observations.c.at <= _UNTIL
    ends = (select(end(observations.c.at)).where(*own) for end in (func.min, func.max))
    return select(dags.c.dag_id, *(end.scalar_subquery() for end in ends), dags.c.thinned_until)


FOREVER = datetime(9999, 1, 1, tzinfo=UTC)
_UNTIL = bindparam("until", type_=UtcDateTime)
_SUMMARY = _summary()
_OF_FLOWS = _SUMMARY.where(writers.c.flow_id.in_(IDS))
_INTO_DATASETS = _SUMMARY.where(writers.c.target_id.in_(IDS))
_INCOMPLETE = _SUMMARY.where(writers.c.incomplete == true())
_OF_ATTEMPTS = (
    _writes(writes.c.at, writes.c.at, attempts, null())
    .join_from(writes, writers, writes.c.writer_id == writers.c.id)
    .join(attempts, attempts.c.id == writes.c.attempt_id)
    .where(writes.c.attempt_id.in_(IDS))
)
_SPANS = _spans()


def writes_of_flows(
    conn: Connection, ids: Collection[int], as_of: datetime | None
) -> Iterator[WriteSummary]:
    return map(WriteSummary._make, among(conn, _OF_FLOWS, ids, until=as_of or FOREVER))


def writes_into(
    conn: Connection, ids: Collection[int], as_of: datetime | None
) -> Iterator[WriteSummary]:
    return map(WriteSummary._make, among(conn, _INTO_DATASETS, ids, until=as_of or FOREVER))


def writes_of_tasks(
    conn: Connection, dag_id: str | None, task_id: str | None, as_of: datetime | None
) -> Iterator[WriteSummary]:
    """An ID that is None matches any."""
    query = _SUMMARY
    if dag_id is not None:
        query = query.where(writers.c.dag_id == dag_id)
    if task_id is not None:
        query = query.where(writers.c.task_id == task_id)
    return map(WriteSummary._make, conn.execute(query, {"until": as_of or FOREVER}))


def writes_cut_short(conn: Connection, as_of: datetime | None) -> Iterator[WriteSummary]:
    return map(WriteSummary._make, conn.execute(_INCOMPLETE, {"until": as_of or FOREVER}))


def each_write_of_attempts(conn: Connection, ids: Collection[int]) -> list[WriteSummary]:
    """One for each write, oldest first."""
    found = map(WriteSummary._make, among(conn, _OF_ATTEMPTS, ids))
    return sorted(found, key=lambda write: write[:10])


def first_write_after(conn: Connection, write: WriteSummary, after: datetime) -> datetime | None:
    """When the same writer next repeated this write."""
    same = (
        writers.c[name] == getattr(write, name)
        for name in ("flow_id", "dag_id", "task_id", "retires", "keeps_rows")
    )
    later = select(func.min(observations.c.at)).where(
        observations.c.writer_id == writers.c.id, observations.c.at > after
    )
    return min(
        filter(None, conn.scalars(select(later.scalar_subquery()).where(*same))), default=None
    )


def published_by(
    conn: Connection, account: str, ddl: Ddl, by: Writer, at: datetime
) -> list[tuple[int, int]]:
    """Return the writer and target IDs of what a rename or a swap brought under a new name."""
    # The observations of statements that share a millisecond are spread over it.
    then = observations.c.at.between(at, min(at, FOREVER) + timedelta(microseconds=999))
    find = (
        select(writers.c.id, writers.c.target_id, datasets.c.dataset)
        .join_from(observations, writers, writers.c.id == observations.c.writer_id)
        .join(datasets, datasets.c.id == writers.c.target_id)
        .where(observations.c.dag_id == by.dag_id, then, observations.c.run_id == by.run_id)
        .where(writers.c.task_id == by.task_id, writers.c.published, datasets.c.account == account)
    )
    sides = {ddl.dataset, ddl.other}
    return sorted(
        (writer_id, target_id)
        for writer_id, target_id, name in conn.execute(find)
        if not sides.isdisjoint((target := decode_dataset(name), *containers_of(target)))
    )


def was_written(conn: Connection, account: str, flow: Flow, at: datetime, by: Writer) -> bool:
    """Whether the graph has this write already, as far as pruned history can tell."""
    flow_id = digest(account, encode_flow(flow))
    by_task = select(writers.c.id).where(writers.c.flow_id == flow_id, writers.c.dag_id != NO_TASK)
    if not by.dag_id and conn.scalar(by_task.limit(1)) is not None:
        return True
    own = (w for w in writes_of_flows(conn, [flow_id], None) if w.dag_id == by.dag_id)
    return any(write.first <= at <= write.seen_at for write in own)


def dag_spans(conn: Connection, dag_id: str | None, as_of: datetime | None) -> list[DagSpan]:
    query = _SPANS if dag_id is None else _SPANS.where(dags.c.dag_id == dag_id)
    return list(map(DagSpan._make, conn.execute(query, {"until": as_of or FOREVER})))


_READING = (
    select(writers.c.dag_id, writers.c.task_id)
    .distinct()
    .join_from(links, writers, writers.c.flow_id == links.c.flow_id)
    .where(links.c.source_id.in_(IDS), writers.c.target_id != links.c.source_id)
)


def tasks_reading(conn: Connection, dataset_ids: Collection[int]) -> set[tuple[str, str]]:
    """The DAG and task IDs of all that have ever read one of the datasets to write another."""
    return {(dag_id, task_id) for dag_id, task_id in among(conn, _READING, dataset_ids)}
