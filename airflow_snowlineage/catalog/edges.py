"""From writes to edges, each with when it was seen and who wrote it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import EdgeInfo, Writer, each_task_once
from airflow_snowlineage.catalog.visible import VisibleGraph, recency, survives
from airflow_snowlineage.lineage import model
from airflow_snowlineage.lineage.graph import build_graph, strongest
from airflow_snowlineage.lineage.model import (
    SHOWN,
    WHOLE,
    Column,
    Dataset,
    Evidence,
    Flow,
    Graph,
    Pair,
    Sources,
)
from airflow_snowlineage.lineage.names import name_of
from airflow_snowlineage.store.graph.keys import dataset_id
from airflow_snowlineage.store.graph.read import Accounts, WriteSummary, datasets_of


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
        outlines = self._view.outlines(writes if current_in else (), ids.values())
        context = [
            Flow(
                apart.dataset(account, each.target),
                each.columns,
                kinds=frozenset(
                    (apart.dataset(account, d), k) for d, k in each.kinds if current_in
                ),
            )
            for account, each in outlines
        ]
        graph = build_graph(flows, self._sources, context)
        shared = (d for d in graph.columns if Dataset(d.parts[1:], d.space) in apart.shared)
        drawn = {dataset: id_ for dataset, id_ in ids.items() if dataset in graph.columns}
        dropped = current_in.dropped_at(drawn) if current_in else {}
        return replace(graph, with_account=frozenset(shared), dropped=dropped)


def _one_for_each_task(writes: Iterable[WriteSummary]) -> Collection[WriteSummary]:
    """And flow, so that a loop of ten thousand inserts is not gone through edge by edge."""
    merged: dict[tuple[int, Writer], WriteSummary] = {}
    for write in sorted(writes, key=recency):
        key = write.flow_id, replace(writer_of(write), run_id=None, map_index=-1)
        merged[key] = write._replace(first=min(merged.get(key, write).first, write.first))
    return merged.values()
