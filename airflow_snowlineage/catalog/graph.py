"""The graph as one user sees it at one time. Every question reads the graph through this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from airflow_snowlineage.catalog.answers import EdgeInfo, Writer, each_task_once
from airflow_snowlineage.lineage import model
from airflow_snowlineage.lineage.accesses import How, name_after
from airflow_snowlineage.lineage.graph import Ends, build_graph, strongest
from airflow_snowlineage.lineage.lookup import Match, checked, resolve_all, word_first
from airflow_snowlineage.lineage.model import (
    SHOWN,
    WHOLE,
    Basis,
    Column,
    Dataset,
    Evidence,
    Flow,
    Gone,
    Graph,
    Pair,
    Sources,
    name_of,
)
from airflow_snowlineage.lineage.usage import Reading
from airflow_snowlineage.store.accesses import SCHEMAS, read_accesses
from airflow_snowlineage.store.accounts import keys_named, list_accounts
from airflow_snowlineage.store.database import batches
from airflow_snowlineage.store.datasets import (
    StoredDataset,
    dataset_id,
    find_datasets,
    known_fields,
    read_datasets,
)
from airflow_snowlineage.store.graph import (
    Accounts,
    FlowSummary,
    Link,
    WriteSummary,
    columns_in_graph,
    datasets_in_graph,
    datasets_of,
    find_columns,
    first_write_after,
    links_of,
    read_flows,
    read_summaries,
    writes_into,
    writes_of_flows,
)
from airflow_snowlineage.store.reads import readings_of, task_readings
from airflow_snowlineage.store.records import Scope, account_key
from airflow_snowlineage.store.runs import Unfinished, unfinished_attempts

_LATEST_FLOWS = 8
_PAIRS_AT_ONCE = 100
_Edge = tuple[Column, Column, Basis | None]

_Read = Callable[[Connection, Collection[int], datetime | None], Iterable[WriteSummary]]


class StoredEdge(NamedTuple):
    """An edge, current or not, with every write that had it."""

    pair: Pair
    indirect: bool
    """The source was only filtered or joined on, and the target is the whole table written."""
    target_id: int
    """Of the target's dataset."""
    writes: list[tuple[Basis | None, WriteSummary]]
    """Each with its basis for the edge, which a filter or join does not have."""


def survives(write: WriteSummary, replaced_at: datetime | None) -> bool:
    """The rule for retiring: only a later replacement or drop of the target ends an edge."""
    return replaced_at is None or write.last >= replaced_at


class VisibleGraph:
    """Drops what hidden DAGs did, so that answers are those of a store that never saw them.

    It remembers what it has read, and so serves one question.
    """

    def __init__(
        self, conn: Connection, visible: frozenset[str] | None, as_of: datetime | None = None
    ) -> None:
        self.conn = conn
        self.visible = visible
        self.as_of = as_of
        self._by_flow: dict[int, list[WriteSummary]] = {}
        self._by_target: dict[int, list[WriteSummary]] = {}
        self._flows: dict[int, tuple[str, Flow]] = {}
        self._by_link: dict[int, dict[tuple[int, int], list[_Edge]]] = {}
        self._columns_found: dict[str, dict[str, set[int]]] = {}
        self._retired_at: dict[tuple[int, datetime], datetime] = {}

    def at(self, as_of: datetime) -> VisibleGraph:
        return VisibleGraph(self.conn, self.visible, as_of)

    @cached_property
    def unfiltered(self) -> VisibleGraph:
        """The same with every DAG. Use it only to decide what to withhold."""
        return self if self.visible is None else VisibleGraph(self.conn, None, self.as_of)

    def sees(self, dag_id: str | None) -> bool:
        return self.visible is None or dag_id in self.visible

    def only_visible(self, writes: Iterable[WriteSummary]) -> list[WriteSummary]:
        return [write for write in writes if self.sees(write.dag_id) and self._sees_all_of(write)]

    # Names

    def resolve(self, name: str | Match, account: str | None = None) -> list[Match]:
        """What a name means: one thing, or for a pattern, tables or columns of one account."""
        if isinstance(name, Match):
            checked(".".join((name.account, *name.parts)))
            if self.knows(name):
                return [Match.of(name.account, name.column)]
            return self.resolve(name_of(name.column), name.account)
        if account is None:
            return resolve_all(self, name)
        keys = keys_named(list_accounts(self.conn), account) or [account, account_key(account)]
        return resolve_all(self, name, keys)

    def find(self, text: str, *, columns: bool, at_end: bool = False) -> Iterator[Match]:
        if columns:
            return self._find_columns(text, at_end)
        found = find_datasets(self.conn, text, at_end=at_end)
        found.sort(key=lambda own: word_first(".".join(own.dataset.parts), text))
        visible = (own for some in batches(found, 200) for own in self._visible_among(some, at_end))
        return (Match.of(own.account, Column(own.dataset, WHOLE)) for own in visible)

    def columns_of(self, tables: Collection[Match]) -> list[Match]:
        """Return those that are written or read, and for an administrator those in COLUMNS."""
        by_id = {dataset_id(table.account, table.column.dataset): table for table in tables}
        names = columns_in_graph(self.conn, by_id, self.visible)
        for account in {table.account for table in tables} if self.visible is None else ():
            datasets = [table.column.dataset for table in tables if table.account == account]
            for dataset, fields in known_fields(self.conn, account, datasets).items():
                names[dataset_id(account, dataset)].update(field.name for field in fields)
        for id_, read in self._columns_read(read_datasets(self.conn, by_id).values()).items():
            names[id_].update(read)
        return [
            Match.of(table.account, Column(table.column.dataset, name))
            for id_, table in by_id.items()
            for name in sorted(names[id_])
        ]

    def knows(self, match: Match) -> bool:
        """Return whether a write that the user may see names the table or the column."""
        id_, name = dataset_id(match.account, match.column.dataset), match.column.name
        if name == WHOLE:
            return bool(datasets_in_graph(self.conn, [id_], self.visible))
        return name in columns_in_graph(self.conn, [id_], self.visible)[id_]

    # Edges

    def edges(
        self, account: str, ends: Ends, bases: Collection[Basis | None], *, upstream: bool
    ) -> Iterator[StoredEdge]:
        """Give the edges that leave the ends. A hub has no end of them, so take only what you need.

        :param bases: None among them stands for filters and joins.
        """
        columns = defaultdict(set)
        for column in ends.columns:
            columns[dataset_id(account, column.dataset)].add(column.name)
        names = {**columns, **{dataset_id(account, table): None for table in ends.tables}}

        def may_leave(link: Link) -> bool:
            wanted = names[link.near_id]
            return upstream or wanted is None or not wanted.isdisjoint(link.source_columns)

        links = filter(may_leave, links_of(self.conn, names, upstream=upstream))
        pairs = (list(same) for _, same in groupby(links, lambda link: link[:2]))
        for page in batches(pairs, _PAIRS_AT_ONCE):
            writers = self.writers(link.flow_id for same in page for link in same)
            page = [[link for link in same if writers[link.flow_id]] for same in page]
            flow_ids = {link.flow_id for same in page for link in same}
            self._index(account, flow_ids)
            self.writes_into({s[0].near_id if upstream else s[0].far_id for s in page if s})
            for same in filter(None, page):
                yield from self._edges_of(same, names[same[0].near_id], bases, upstream)

    def _index(self, account: str, flow_ids: set[int]) -> None:
        for id_, (_, flow) in self.flows(flow_ids - self._by_link.keys()).items():
            whole = Column(flow.target, WHOLE)
            index = self._by_link[id_] = defaultdict(list)
            edges = ((edge.source, edge.target, edge.basis) for edge in flow.edges)
            for source, target, basis in (*edges, *((read, whole, None) for read in flow.indirect)):
                key = dataset_id(account, source.dataset), dataset_id(account, target.dataset)
                index[key].append((source, target, basis))

    def _edges_of(
        self,
        links: list[Link],
        names: set[str] | None,
        bases: Collection[Basis | None],
        upstream: bool,
    ) -> Iterator[StoredEdge]:
        """Give the edges between one pair of datasets."""
        near, far = links[0][:2]
        key = (far, near) if upstream else (near, far)
        found: dict[tuple[Pair, bool], list[tuple[Basis | None, WriteSummary]]] = defaultdict(list)
        for link in links:
            for source, target, basis in self._by_link[link.flow_id][key]:
                if basis in bases and (
                    names is None or (target if upstream else source).name in names
                ):
                    writes = self._by_flow[link.flow_id]
                    found[(source, target), basis is None] += [(basis, write) for write in writes]
        for pair, indirect in sorted(
            found, key=lambda edge: (edge[0][0].name, edge[0][1].name, edge[1])
        ):
            yield StoredEdge(pair, indirect, key[1], found[pair, indirect])

    # Writes

    def writers(self, flow_ids: Iterable[int]) -> Mapping[int, list[WriteSummary]]:
        """Who wrote each flow. An empty list means that the flow does not exist for this user."""
        for write in self._read_new(self._by_flow, writes_of_flows, flow_ids):
            self._by_flow[write.flow_id].append(write)
        return self._by_flow

    def writes_into(self, dataset_ids: Collection[int]) -> Mapping[int, list[WriteSummary]]:
        for write in self._read_new(self._by_target, writes_into, dataset_ids):
            self._by_target[write.target_id].append(write)
        return self._by_target

    def replaced_at(self, dataset_ids: Collection[int]) -> dict[int, datetime | None]:
        """When each dataset was last replaced or dropped. Older edges into it are retired."""
        writes = self.writes_into(dataset_ids)
        return {
            id_: max((write.last for write in writes[id_] if write.retires), default=None)
            for id_ in dataset_ids
        }

    def retired_at(self, target_id: int, last_seen: datetime) -> datetime:
        """When a retired edge ended: at the first replacement after it was last seen."""
        if (target_id, last_seen) not in self._retired_at:
            retiring = (
                write for write in self.writes_into([target_id])[target_id] if write.retires
            )
            self._retired_at[target_id, last_seen] = min(self._first_after(retiring, last_seen))
        return self._retired_at[target_id, last_seen]

    def rebuilt_after(self, target_id: int, moment: datetime) -> datetime | None:
        """When the dataset next lost all its rows."""
        rebuilds = (write for write in self.writes_into([target_id])[target_id] if write.rebuilds)
        return min(self._first_after(rebuilds, moment), default=None)

    def _first_after(self, writes: Iterable[WriteSummary], moment: datetime) -> Iterator[datetime]:
        for write in writes:
            if write.first > moment:
                yield write.first
            elif write.last > moment:
                yield first_write_after(self.conn, write, moment) or write.last

    def current_writes(self, dataset_ids: Collection[int]) -> dict[int, list[WriteSummary]]:
        """The writes into each dataset since it was last replaced, oldest first."""
        writes, replaced = self.writes_into(dataset_ids), self.replaced_at(dataset_ids)
        return {
            id_: sorted((w for w in writes[id_] if survives(w, replaced[id_])), key=recency)
            for id_ in dataset_ids
        }

    # Reads

    def readings(self, dataset_ids: Iterable[int], since: date) -> Iterator[list[Reading]]:
        """Those of each dataset that has any. Users and roles are for who may see everything."""
        for _, readings in readings_of(self.conn, dataset_ids, since):
            if self.visible is not None:
                readings = [
                    replace(own, reader=replace(own.reader, user="", role=""))
                    for own in readings
                    if self.sees(own.reader.dag_id)
                ]
            if readings:
                yield readings

    def _columns_read(self, datasets: Collection[StoredDataset]) -> dict[int, set[str]]:
        """For a user of some DAGs, count only what their tasks have reported reading."""
        ids = [own.id for own in datasets if own.last_read]
        if self.visible is None:
            return {own.id: set(own.columns) for own in datasets if own.last_read}
        read: dict[int, set[str]] = defaultdict(set)
        for id_, reading in task_readings(self.conn, ids, datetime.min.replace(tzinfo=UTC)):
            if self.sees(reading.reader.dag_id):
                read[id_].update(reading.columns)
        return read

    # Attempts

    def unfinished(self, scope: Scope, task_ids: Collection[str] | None = None) -> list[Unfinished]:
        found = unfinished_attempts(self.conn, scope, self.as_of, task_ids)
        return [each for each in found if self.sees(each.dag_id)]

    def unfinished_among(self, tasks: Collection[tuple[str, str]]) -> list[Unfinished]:
        """Of these DAG and task IDs, and of tasks with no lineage, which could write anything."""
        found = self.unfinished(Scope(), {task_id for _, task_id in tasks})
        return [e for e in found if (e.dag_id, e.task_id) in tasks or not e.has_lineage]

    def dropped_at(self, dataset_ids: Mapping[Dataset, int]) -> dict[Dataset, datetime]:
        """When each of the datasets was dropped or renamed away, if nothing has its name now."""
        current = self.current_writes(dataset_ids.values())
        return {
            dataset: own[0].last
            for dataset, id_ in dataset_ids.items()
            if (own := current[id_]) and all(write.drops for write in own)
        }

    def gone(self, dataset_ids: Mapping[Dataset, int]) -> dict[Dataset, Gone]:
        """Return the same datasets, with the new name of each that was renamed."""
        dropped = self.dropped_at(dataset_ids)
        stored = read_datasets(self.conn, [dataset_ids[dataset] for dataset in dropped])
        return {
            dataset: Gone(at, self._new_name(stored[dataset_ids[dataset]], at))
            for dataset, at in dropped.items()
        }

    def _new_name(self, table: StoredDataset, at: datetime) -> str | None:
        name = table.dataset
        for seen in read_accesses(self.conn, table.account, [name, SCHEMAS]):
            access = seen.access
            is_then = seen.first <= at <= seen.last and self.sees(access.by.dag_id)
            if access.how is How.RENAMED_TO and is_then and (new := name_after(access, name)):
                return name_of(new)
        return None

    def work_tables(self, dataset_ids: Collection[int]) -> set[int]:
        """Return those that their writer made only to drop or rename them."""
        current = self.current_writes(dataset_ids)
        return {id_ for id_, own in current.items() if own and all(w.was_work_table for w in own)}

    def dropped_among(self, matches: Collection[Match]) -> dict[Match, Gone]:
        ids = {own: dataset_id(own.account, own.column.dataset) for own in matches}
        self.writes_into(ids.values())  # In one query.
        found = ((own, self.gone({own.column.dataset: id_})) for own, id_ in ids.items())
        return {own: each for own, gone in found for each in gone.values()}

    # Flows

    def flows(self, flow_ids: Collection[int]) -> dict[int, tuple[str, Flow]]:
        """Each with its account. The IDs must come from something that the user may see."""
        missing = [id_ for id_ in flow_ids if id_ not in self._flows]
        self._flows.update(read_flows(self.conn, missing))
        return {id_: self._flows[id_] for id_ in flow_ids}

    def summaries(
        self, writes: Iterable[WriteSummary], dataset_ids: Collection[int] = ()
    ) -> list[tuple[str, FlowSummary]]:
        """Of the writes, and of the last few into the datasets, which tell kinds and columns.

        They come oldest first, each with its account.
        """
        latest = (own[-_LATEST_FLOWS:] for own in self.current_writes(dataset_ids).values())
        in_order = sorted({*writes, *(write for own in latest for write in own)}, key=recency)
        ids = dict.fromkeys(write.flow_id for write in reversed(in_order))
        summaries = read_summaries(self.conn, ids)
        return [summaries[id_] for id_ in reversed(ids)]

    def _sees_all_of(self, write: WriteSummary) -> bool:
        """A carried flow tells of every DAG that it rests on."""
        return (
            self.visible is None
            or not write.stored_required_dags
            or write.required_dags <= self.visible
        )

    def _visible_among(self, found: list[StoredDataset], by_name: bool) -> list[StoredDataset]:
        """A task's own work table is found only by its name."""
        ids = datasets_in_graph(self.conn, [own.id for own in found], self.visible)
        ids.update(self._columns_read(found))
        ids -= set() if by_name else self.work_tables(ids)
        return [own for own in found if own.id in ids]

    def _find_columns(self, text: str, at_end: bool) -> Iterator[Match]:
        if text not in self._columns_found:  # One search asks several times.
            self._columns_found[text] = find_columns(self.conn, text)
        found = self._columns_found[text]
        order = sorted((word_first(name, text), name) for name in found)
        names = (
            name for (*_, folded), name in order if not at_end or folded.endswith(text.upper())
        )
        for some in batches(((id_, name) for name in names for id_ in sorted(found[name])), 200):
            ids = {id_ for id_, _ in some}
            visible = columns_in_graph(self.conn, ids - self.work_tables(ids), self.visible)
            named = read_datasets(self.conn, ids)
            for id_, name in (own for own in some if own[1] in visible[own[0]]):
                yield Match.of(named[id_].account, Column(named[id_].dataset, name))

    def _read_new(
        self, cache: dict[int, list[WriteSummary]], reader: _Read, ids: Iterable[int]
    ) -> list[WriteSummary]:
        missing = {id_ for id_ in ids if id_ not in cache}
        cache.update((id_, []) for id_ in missing)
        return self.only_visible(reader(self.conn, missing, self.as_of)) if missing else []


def recency(write: WriteSummary) -> tuple[object, ...]:
    """Sorts writes by when they last ran, the same way in any store."""
    return (
        write.seen_at,
        write.last,
        write.dag_id,
        write.task_id,
        write.run_id,
        write.map_index,
        write.user,
        write.flow_id,
    )


def edge_info(
    writes: Collection[tuple[Evidence, WriteSummary]], view: VisibleGraph | None, target_id: int
) -> EdgeInfo:
    """Of the edge that these writes had. With no view, as for a run, it is never retired."""
    replaced_at = view.replaced_at([target_id])[target_id] if view else None
    current = [(evidence, write) for evidence, write in writes if survives(write, replaced_at)]
    telling = [write for _, write in current or writes]
    latest_first = sorted((write for _, write in writes), key=recency, reverse=True)
    ended = max(write.last for write in latest_first)
    through = [write.through for write in telling]
    return EdgeInfo(
        evidence=strongest(evidence for evidence, _ in current or writes),
        first_seen=min(write.first for write in latest_first),
        last_seen=latest_first[0].seen_at,
        tasks=each_task_once(map(writer_of, latest_first)),
        retired_at=view.retired_at(target_id, ended) if view and not current else None,
        through=tuple(sorted({name_of(Column(each, WHOLE)) for each in through if each}))
        if all(through)
        else (),
        doubt=telling[0].doubt if all(write.doubt for write in telling) else None,
    )


def writer_of(write: WriteSummary) -> Writer:
    return to_writer(write.writer)


def to_writer(who: model.Writer) -> Writer:
    label = who.label or None
    if not who.dag_id:
        return Writer(None, None, None, -1, who.user or None, who.role or None, label)
    return Writer(who.dag_id, who.task_id, who.run_id, who.map_index, label=label)


class WrittenEdges:
    """The flows behind some writes, named alike so that parts of them can be compared.

    Its methods take ``current_in``: the view in which edges may be retired. A run has none, since
    its record stands whatever followed.
    """

    def __init__(
        self, view: VisibleGraph, writes: Iterable[WriteSummary], sources: Sources
    ) -> None:
        owned = view.flows({write.flow_id for write in writes})
        self._apart = apart = Accounts(owned.values())
        self._view = view
        self._sources = sources
        self._flows = {id_: apart.flow(account, flow) for id_, (account, flow) in owned.items()}
        self.dataset_ids = {
            apart.dataset(account, dataset): dataset_id(account, dataset)
            for account, flow in owned.values()
            for dataset in datasets_of(flow)
        }

    def info(
        self, writes: Iterable[WriteSummary], current_in: VisibleGraph | None = None
    ) -> dict[Pair, EdgeInfo]:
        """Of every edge that the writes have, retired or not."""
        if current_in:
            current_in.writes_into(self.dataset_ids.values())  # In one query.
        shown = SHOWN[self._sources]
        found: dict[Pair, list[tuple[Evidence, WriteSummary]]] = defaultdict(list)
        for write in _one_for_each_task(writes):
            for edge in self._flows[write.flow_id].edges:
                if evidence := shown.get(edge.basis):
                    found[edge.source, edge.target].append((evidence, write))
        return {
            pair: edge_info(own, current_in, self.dataset_ids[pair[1].dataset])
            for pair, own in found.items()
        }

    def writers(
        self, writes: Iterable[WriteSummary], current_in: VisibleGraph | None = None
    ) -> dict[Dataset, tuple[Writer, ...]]:
        """Who wrote each dataset since it was last replaced, the latest first."""
        replaced = current_in.replaced_at(self.dataset_ids.values()) if current_in else {}
        found = defaultdict(list)
        for write in sorted(writes, key=recency, reverse=True):
            if survives(write, replaced.get(write.target_id)) and write.is_write:
                found[self._flows[write.flow_id].target].append(writer_of(write))
        return {dataset: each_task_once(own) for dataset, own in found.items()}

    def graph(
        self, writes: Sequence[WriteSummary], current_in: VisibleGraph | None = None
    ) -> Graph:
        """Without what is retired."""
        ids = self.dataset_ids
        replaced = current_in.replaced_at(ids.values()) if current_in else {}
        flows = []
        for write in sorted(_one_for_each_task(writes), key=recency):
            flow = self._flows[write.flow_id]
            # A flow's hops belong to their views, and so can outlive it or end before it.
            fed = {flow.target, *(edge.target.dataset for edge in flow.edges)}
            alive = {dataset for dataset in fed if survives(write, replaced.get(ids[dataset]))}
            edges = frozenset(edge for edge in flow.edges if edge.target.dataset in alive)
            if flow.target in alive:
                flows.append(replace(flow, edges=edges))
            elif edges:
                flows.append(Flow(min(alive), edges=edges, kinds=flow.kinds))

        # A read says nothing of a table's order, but whoever writes the table does.
        apart = self._apart
        summaries = self._view.summaries(writes if current_in else (), ids.values())
        context = [
            Flow(
                apart.dataset(account, each.target),
                each.columns,
                kinds=frozenset(
                    (apart.dataset(account, d), k) for d, k in each.kinds if current_in
                ),
            )
            for account, each in summaries
        ]
        graph = build_graph(flows, self._sources, context)
        shared = (d for d in graph.columns if Dataset(d.parts[1:], d.space) in apart.shared)
        drawn = {dataset: id_ for dataset, id_ in ids.items() if dataset in graph.columns}
        dropped = current_in.gone(drawn) if current_in else {}
        return replace(graph, with_account=frozenset(shared), dropped=dropped)


def _one_for_each_task(writes: Iterable[WriteSummary]) -> Collection[WriteSummary]:
    """And flow, so that a loop of ten thousand inserts is not gone through edge by edge."""
    merged: dict[tuple[int, Writer], WriteSummary] = {}
    for write in sorted(writes, key=recency):
        key = write.flow_id, replace(writer_of(write), run_id=None, map_index=-1)
        merged[key] = write._replace(first=min(merged.get(key, write).first, write.first))
    return merged.values()
