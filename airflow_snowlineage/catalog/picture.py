"""The lineage of some writes taken together: a run's, or all that a DAG has ever written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from airflow_snowlineage.catalog.answers import Facts, Pair
from airflow_snowlineage.catalog.facts import Record, in_table_order, judge, survives
from airflow_snowlineage.catalog.viewpoint import Viewpoint
from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.model import SHOWN, Dataset, Flow, Graph, Sources
from airflow_snowlineage.store.graph.flows import (
    Accounts,
    Outline,
    datasets_of,
    read_flows,
    read_outlines,
)
from airflow_snowlineage.store.graph.keys import dataset_id
from airflow_snowlineage.store.graph.sightings import Sighting

Replacements = dict[Dataset, datetime | None]
"""When each dataset was last replaced. Empty for a run, whose record stands whatever followed."""
_Columns = dict[Dataset, tuple[str, ...]]


class Picture:
    """The flows behind some sightings, named alike so that parts of them can be compared."""

    def __init__(self, view: Viewpoint, writes: Iterable[Sighting], sources: Sources) -> None:
        owned = read_flows(view.conn, {write.flow_id for write in writes})
        apart = Accounts(owned.values())
        self._view = view
        self._sources = sources
        self._flows = {id_: apart.flow(account, flow) for id_, (account, flow) in owned.items()}
        self.dataset_ids = {
            apart.dataset(account, dataset): dataset_id(account, dataset)
            for account, flow in owned.values()
            for dataset in datasets_of(flow)
        }

    def replacements(self, view: Viewpoint) -> Replacements:
        times = view.retirements(set(self.dataset_ids.values()))
        return {dataset: times[id_] for dataset, id_ in self.dataset_ids.items()}

    def facts(self, writes: Iterable[Sighting], replaced: Replacements) -> dict[Pair, Facts]:
        """Of every edge that the writes have, retired or not."""
        by_flow = defaultdict(list)
        for write in writes:
            by_flow[write.flow_id].append(write)
        shown = SHOWN[self._sources]
        records: dict[Pair, list[Record]] = defaultdict(list)
        for flow_id, its_writes in by_flow.items():
            summary = _by_task(its_writes)
            for edge in self._flows[flow_id].edges:
                if why := shown.get(edge.basis):
                    records[edge.source, edge.target] += ((why, write) for write in summary)
        return {pair: judge(own, replaced.get(pair[1].dataset)) for pair, own in records.items()}

    def graph(self, writes: Sequence[Sighting], replaced: Replacements) -> Graph:
        """Without what is retired."""
        latest = {write.flow_id: write for write in sorted(writes, key=lambda write: write.last)}
        parts = (_current_part(self._flows[id_], write, replaced) for id_, write in latest.items())
        flows = [flow for flow in parts if flow]
        graph = build_graph(flows, self._sources)
        only_read = graph.columns.keys() - {flow.target for flow in flows}
        ordered = self._order_from_elsewhere({each: graph.columns[each] for each in only_read})
        return msgspec.structs.replace(graph, columns=graph.columns | ordered)

    def outlines(self, writes: Iterable[Sighting]) -> list[Outline]:
        """The latest first."""
        latest_first = sorted(writes, key=lambda write: (write.last, write.flow_id), reverse=True)
        ids = dict.fromkeys(write.flow_id for write in latest_first)
        return [Outline.of(self._flows[id_]) for id_ in ids]

    def _order_from_elsewhere(self, columns: _Columns) -> _Columns:
        """A read says nothing of a table's order, but whoever writes the table does."""
        shaping = self._view.shaping_flows({self.dataset_ids[dataset] for dataset in columns})
        outlines = read_outlines(self._view.conn, set().union(*shaping.values()))
        return {
            dataset: in_table_order(
                set(names), [outlines[id_][1].columns for id_ in shaping[self.dataset_ids[dataset]]]
            )
            for dataset, names in columns.items()
        }


def _by_task(writes: Iterable[Sighting]) -> list[Sighting]:
    """One for each task, so that a loop of ten thousand inserts is not judged edge by edge."""
    tasks: dict[tuple[str, str], Sighting] = {}
    for write in sorted(writes, key=lambda write: write.last):
        earlier = tasks.get((write.dag_id, write.task_id), write)
        tasks[write.dag_id, write.task_id] = write._replace(first=min(earlier.first, write.first))
    return list(tasks.values())


def _current_part(flow: Flow, write: Sighting, replaced: Replacements) -> Flow | None:
    """A flow's hops belong to their views, and so can outlive it or end before it."""
    edges = frozenset(e for e in flow.edges if survives(write, replaced.get(e.target.dataset)))
    if survives(write, replaced.get(flow.target)):
        return msgspec.structs.replace(flow, edges=edges)
    if not edges:
        return None
    return Flow(min(edge.target.dataset for edge in edges), edges=edges, kinds=flow.kinds)
