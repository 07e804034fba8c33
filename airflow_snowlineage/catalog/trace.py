"""Walk upstream or downstream from a dataset or a column, nearest edges first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from airflow_snowlineage.catalog.answers import Facts, Match, Pair, Trace
from airflow_snowlineage.catalog.coverage import counted, cover
from airflow_snowlineage.catalog.facts import Record, assemble, judge, pair_order, survives
from airflow_snowlineage.catalog.viewpoint import Viewpoint
from airflow_snowlineage.lineage.model import SHOWN, WHOLE, Column, Evidence, Sources
from airflow_snowlineage.store.graph import links, nodes
from airflow_snowlineage.store.graph.flows import Outline
from airflow_snowlineage.store.graph.keys import BASIS_CODES, INDIRECT, node_id
from airflow_snowlineage.store.graph.nodes import Node

_Key = tuple[int, int, bool]
"""Source, target, and whether the source was only filtered or joined on."""


def trace(
    view: Viewpoint,
    start: Match,
    sources: Sources,
    *,
    upstream: bool,
    depth: int | None,
    limit: int,
) -> Trace:
    """From a dataset the walk goes from table to table; from a column, from column to column."""
    whole_tables = start.column.name == WHOLE
    walk = _Walk(view, sources, upstream=upstream, whole_tables=whole_tables, limit=limit)
    origin = node_id(start.account, start.column)
    frontier = walk.run(origin, depth)

    named = view.nodes(())
    facts, filters = (walk.facts(walk.current, indirect=indirect) for indirect in (False, True))
    fed = {(source, target.dataset) for source, target in facts}
    indirect = {
        (source, target.dataset): fact
        for (source, target), fact in filters.items()
        if (source, target.dataset) not in fed
    }
    touched = {named[id_].dataset_id for key in walk.current for id_ in key[:2]}
    touched.add(named[origin].dataset_id)
    outlines = view.outlines(walk.flow_ids().union(*view.shaping_flows(touched).values()))
    own = _columns_of(view, named[origin], outlines) if whole_tables else []
    graph = assemble(
        sources,
        {pair: fact.evidence for pair, fact in facts.items()},
        outlines,
        indirect=indirect,
        also=[start.column, *own],
        incomplete=(named[id_].column.dataset for id_ in _incomplete(view, touched)),
    )
    retired = walk.facts(walk.retired, indirect=False)
    notices = []
    if walk.cut:
        notices.append(
            f"Cut at the nearest {counted(limit, 'edge')}: there are more. "
            "Start from a column, or raise the limit."
        )
    elif frontier:
        notices.append(f"Stopped after {counted(depth or 0, 'hop')}: there may be more beyond.")
    if retired:
        notices.append(
            f"Not followed: {counted(len(retired), 'retired edge')}, "
            "whose target has since been replaced or dropped."
        )
    return Trace(
        direction="upstream" if upstream else "downstream",
        start=start,
        graph=graph,
        facts=facts,
        indirect=indirect,
        retired=retired,
        frontier=tuple(sorted(named[id_].column for id_ in frontier)),
        cut=walk.cut,
        coverage=cover(view, notices),
    )


def onward(view: Viewpoint, reached: Collection[int], whole_tables: bool) -> set[int]:
    """The nodes whose edges carry on from these.

    An edge of a whole object may concern any of its columns. So a column carries on along its
    dataset's edges, and a dataset along those of all its columns.
    """
    named = view.nodes(reached)
    owners = {named[id_].dataset_id for id_ in reached}
    wholes = owners if whole_tables else {i for i in reached if named[i].column.name == WHOLE}
    return {*reached, *owners, *nodes.column_ids(view.conn, wholes)}


class _Walk:
    def __init__(
        self, view: Viewpoint, sources: Sources, *, upstream: bool, whole_tables: bool, limit: int
    ) -> None:
        self._view = view
        self._upstream = upstream
        self._whole_tables = whole_tables
        self._limit = limit
        self._evidence = {BASIS_CODES[basis]: why for basis, why in SHOWN[sources].items()}
        if not upstream:
            self._evidence[INDIRECT] = Evidence.RECORDED
        self._records: dict[_Key, list[Record]] = defaultdict(list)
        self.current: dict[_Key, Facts] = {}
        self.retired: dict[_Key, Facts] = {}
        self.cut = False

    def run(self, origin: int, depth: int | None) -> set[int]:
        """Walk, and return the nodes that were reached but not left."""
        frontier, seen, hops = {origin}, {origin}, 0
        left: set[int] = set()
        while frontier and hops != depth:
            leaving = onward(self._view, frontier, self._whole_tables) - left
            left |= leaving
            reached = set(self._hop(leaving)) - seen
            if self.cut:
                return frontier | reached
            seen |= reached
            frontier, hops = reached, hops + 1
        return frontier

    def facts(self, found: dict[_Key, Facts], *, indirect: bool) -> dict[Pair, Facts]:
        named = self._view.nodes(())
        pairs = {
            (named[source].column, named[target].column): facts
            for (source, target, filters), facts in found.items()
            if filters == indirect
        }
        return {pair: pairs[pair] for pair in sorted(pairs, key=pair_order)}

    def flow_ids(self) -> set[int]:
        return {sighting.flow_id for key in self.current for _, sighting in self._records[key]}

    def _hop(self, leaving: set[int]) -> Iterator[int]:
        view = self._view
        for keys in self._visible_edges(leaving):
            named = view.nodes(id_ for key in keys for id_ in key[:2])
            replaced = view.retirements({named[target].dataset_id for _, target, _ in keys})
            for key in keys:
                source, target, indirect = key
                facts = judge(self._records[key], replaced[named[target].dataset_id])
                if facts.retired_at:
                    if len(self.retired) < self._limit:
                        self.retired[key] = facts
                elif len(self.current) == self._limit:
                    self.cut = True
                    return
                else:
                    self.current[key] = facts
                    if not indirect:
                        yield source if self._upstream else target

    def _visible_edges(self, leaving: set[int]) -> Iterator[list[_Key]]:
        """Batches of edges, each with all of its records read."""
        view = self._view
        size = self._limit - len(self.current) + _SLACK
        waiting: dict[_Key, None] = {}
        for page in links.pages(
            view.conn, leaving, self._evidence.keys(), upstream=self._upstream, size=size
        ):
            writers = view.writers(link.flow_id for link in page)
            for source, target, flow_id, basis in page:
                for sighting in writers[flow_id]:
                    key = source, target, basis == INDIRECT
                    self._records[key].append((self._evidence[basis], sighting))
                    waiting[key] = None
            # The page's last edge may have more links on the next.
            unfinished = page[-1][:2] if page else None
            yield [key for key in waiting if key[:2] != unfinished]
            waiting = {key: None for key in waiting if key[:2] == unfinished}
        yield list(waiting)


_SLACK = 50
"""Links read past the limit, so that one page usually shows whether there are more."""


def _columns_of(view: Viewpoint, table: Node, outlines: list[Outline]) -> list[Column]:
    """Those that it is written with, with or without a source; or else those that are read."""
    dataset = table.column.dataset
    written = {name for each in outlines if each.target == dataset for name in each.columns}
    if written or view.as_of:
        return [Column(dataset, name) for name in written]
    ids = nodes.known(
        view.conn, list(nodes.column_ids(view.conn, [table.dataset_id])), view.visible
    )
    named = view.nodes(ids)
    return [named[id_].column for id_ in ids]


def _incomplete(view: Viewpoint, dataset_ids: set[int]) -> list[int]:
    writes, replaced = view.writes_into(dataset_ids), view.retirements(dataset_ids)
    return [
        id_
        for id_ in dataset_ids
        if any(write.incomplete and survives(write, replaced[id_]) for write in writes[id_])
    ]
