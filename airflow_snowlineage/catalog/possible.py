"""Possible links: a task read a table into its own process, and then loaded another from there.

Snowflake cannot see what the process did between the two, so such a link is told and never drawn.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from datetime import date

from airflow_snowlineage.catalog.answers import PossibleLink, counted, listed, task_name
from airflow_snowlineage.catalog.edges import writer_of
from airflow_snowlineage.catalog.visible import VisibleGraph
from airflow_snowlineage.lineage.model import Column, Flow, Space
from airflow_snowlineage.lineage.names import name_of
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.store.graph import read
from airflow_snowlineage.store.graph.keys import dataset_id
from airflow_snowlineage.store.graph.read import WriteSummary
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.task_reads import reads_in

_MOST_TOLD = 5

_Links = dict[PossibleLink, WriteSummary]
"""Each with the write that loaded its target."""


def links_of(view: VisibleGraph, writes: Iterable[WriteSummary]) -> _Links:
    """Return the links into what these writes loaded, going by the last run of each."""
    writes = [write for write in writes if write.dag_id]
    reads = reads_in(view.conn, set(map(_instance, writes)))
    writes = [write for write in writes if _instance(write) in reads]
    flows = view.flows({write.flow_id for write in writes})
    links = {}
    for write in sorted(writes, key=lambda write: write.last):
        flow = flows[write.flow_id][1]
        for first_read, reading in reads[_instance(write)] if comes_from_the_task(flow) else ():
            if reading.dataset != flow.target and first_read <= write.last:
                link = PossibleLink(reading.dataset, reading.columns, flow.target, writer_of(write))
                links[link.source, link.target, write.dag_id, write.task_id] = link, write
    return dict(links[key] for key in sorted(links))


def links_from(view: VisibleGraph, account: str, reached: Collection[Column]) -> _Links:
    """Return the links that could carry any of these columns on."""
    ids = {dataset_id(account, each.dataset) for each in reached}
    readings = [own for some in view.readings(ids, date.min) for own in some if own.reader.dag_id]
    writes = {
        write
        for dag_id, task_id in {(own.reader.dag_id, own.reader.task_id) for own in readings}
        for write in read.writes_of_tasks(view.conn, dag_id, task_id, view.as_of)
    }
    current = view.current_writes({write.target_id for write in writes}).values()
    writes.intersection_update(write for own in current for write in own)
    links = links_of(view, writes)
    # An export tells which task read a table, but not in which run.
    exact = reads_in(view.conn, set(map(_instance, writes)))
    for write in sorted(own for own in writes if _instance(own) not in exact):
        flow = view.flows([write.flow_id])[write.flow_id][1]
        for own in readings if comes_from_the_task(flow) else ():
            is_its_own = (own.reader.dag_id, own.reader.task_id) == (write.dag_id, write.task_id)
            if is_its_own and own.dataset != flow.target:
                links[PossibleLink(own.dataset, own.columns, flow.target, writer_of(write))] = write
    return {link: write for link, write in links.items() if any(map(link.could_carry, reached))}


def told(links: Collection[PossibleLink]) -> Iterator[str]:
    for link in list(links)[:_MOST_TOLD]:
        columns = f" ({listed(sorted(link.columns))})" if link.columns else ""
        yield (
            f"Possible link: {task_name(link.task)} read {name_of(link.source)}{columns}, and then "
            f"loaded {name_of(link.target)} from its own process."
        )
    if len(links) > _MOST_TOLD:
        yield f"The JSON has {counted(len(links) - _MOST_TOLD, 'more possible link')}."


def _instance(write: WriteSummary) -> Scope:
    return Scope(write.dag_id, write.run_id, write.task_id, write.map_index)


def comes_from_the_task(flow: Flow) -> bool:
    """Its rows are values in the statement, or a file on the worker."""
    if not flow.edges:
        is_table = not is_view(dict(flow.kinds).get(flow.target, ""))
        reads_nothing = all(column.dataset == flow.target for column in flow.indirect)
        return bool(flow.columns) and is_table and reads_nothing
    sources = {edge.source.dataset for edge in flow.edges}
    return any(s.space is Space.LOCATION and s.parts[0].startswith("file:") for s in sources)
