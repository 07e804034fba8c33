"""Walk upstream or downstream in the store, nearest edges first."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from airflow_snowlineage.catalog import possible
from airflow_snowlineage.catalog.answers import (
    EdgeInfo,
    PossibleLink,
    Trace,
    counted,
    each_task_once,
)
from airflow_snowlineage.catalog.coverage import cover
from airflow_snowlineage.catalog.edges import edge_info, writer_of
from airflow_snowlineage.catalog.times import spell_time
from airflow_snowlineage.catalog.visible import VisibleGraph
from airflow_snowlineage.lineage.graph import make_graph, pair_order
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import SHOWN, WHOLE, Basis, Column, Evidence, Pair, Sources
from airflow_snowlineage.lineage.walk import Ends, walk
from airflow_snowlineage.store.graph.keys import dataset_id
from airflow_snowlineage.store.graph.read import WriteSummary


class Walk:
    """The edges that lead on from some tables, or from some columns, of one account.

    :param seen_since: Leave out edges that were last seen before this.
    :param past_filters: Go on from a table that only filters or joins on what was reached.
    """

    def __init__(
        self,
        view: VisibleGraph,
        starts: Sequence[Match],
        sources: Sources,
        *,
        upstream: bool,
        limit: int,
        depth: int | None = None,
        seen_since: datetime | None = None,
        past_filters: bool = False,
    ) -> None:
        self.starts, self.sources, self.upstream = starts, sources, upstream
        self.limit, self.depth, self.seen_since = limit, depth, seen_since
        self._view = view
        self._past_filters = past_filters
        self._evidence: dict[Basis | None, Evidence] = {} if upstream else {None: Evidence.RECORDED}
        self._evidence.update(SHOWN[sources].items())
        self.edges: dict[Pair, EdgeInfo] = {}
        self.filters: dict[Pair, EdgeInfo] = {}
        self.retired: dict[Pair, EdgeInfo] = {}
        self.not_seen: set[Pair] = set()
        self.writes: set[WriteSummary] = set()
        self.cut = False

        self.frontier = {start.column for start in starts}
        for hops, reached in enumerate(walk(self.frontier, self._follow), start=1):
            self.frontier = self.frontier | reached if self.cut else reached
            if self.cut or hops == depth:
                break

    def _follow(self, ends: Ends) -> Iterator[Column]:
        room = self.limit - len(self.edges) - len(self.filters)
        for pair, indirect, target_id, writes in self._view.edges(
            self.starts[0].account, ends, self._evidence, upstream=self.upstream, wanted=room
        ):
            taken = self.filters if indirect else self.edges
            if pair in taken:
                continue
            info = edge_info([(self._evidence[b], w) for b, w in writes], self._view, target_id)
            if self.seen_since and info.last_seen < self.seen_since:
                self.not_seen.update(() if info.retired_at else [pair])
            elif info.retired_at:
                if not indirect and len(self.retired) < self.limit:
                    self.retired[pair] = info
            elif not room:
                self.cut = True
                return
            else:
                room -= 1
                taken[pair] = info
                self.writes.update(write for _, write in writes)
                if self._past_filters or not indirect:
                    yield pair[0 if self.upstream else 1]


def to_trace(view: VisibleGraph, walks: Sequence[Walk]) -> Trace:
    """One answer from one or more walks. The first says what was asked."""
    first = walks[0]
    account = first.starts[0].account
    facts = _merged(each.edges for each in walks)
    fed = {(source, target.dataset) for source, target in facts}
    indirect = {
        (source, target.dataset): info
        for (source, target), info in _merged(each.filters for each in walks).items()
        if (source, target.dataset) not in fed
    }

    def ids_on(some: Iterable[Walk]) -> set[int]:
        ends = [end for w in some for pair in (*w.edges, *w.filters) for end in pair]
        ends += (start.column for w in some for start in w.starts)
        return {dataset_id(account, dataset) for dataset in {end.dataset for end in ends}}

    above, below = (ids_on([w for w in walks if w.upstream is way]) for way in (True, False))
    writes = {write for each in walks for write in each.writes}
    outlines = [outline for _, outline in view.outlines(writes, above | below)]
    current = view.current_writes(above | below)
    named = view.nodes(current)
    starts = {start for each in walks for start in each.starts}
    graph = make_graph(
        first.sources,
        {pair: info.evidence for pair, info in facts.items()},
        outlines,
        indirect=indirect,
        also=[column for start in starts for column in _with_columns(view, start)],
        incomplete=(
            named[id_].column.dataset
            for id_, own in current.items()
            if any(w.incomplete for w in own)
        ),
    )
    ids = {dataset: dataset_id(account, dataset) for dataset in graph.columns}
    graph = replace(graph, dropped=view.dropped_at(ids))
    retired = _merged(each.retired for each in walks)
    links = [link for each in walks for link in _possible_links(view, each, current)]
    links = list(dict.fromkeys(links))
    return Trace(
        direction="upstream" if first.upstream else "downstream",
        starts=tuple(first.starts),
        graph=graph,
        facts=facts,
        indirect=indirect,
        retired=retired,
        written_by={
            named[id_].column.dataset: each_task_once(map(writer_of, reversed(own)))
            for id_, every in current.items()
            if (own := [write for write in every if write.is_write])
        },
        frontier=tuple(sorted(first.frontier)),
        cut=any(each.cut for each in walks),
        coverage=cover(
            view,
            [*_notices(walks, len(retired)), *possible.told(links)],
            writes=writes,
            upstream_of=above,
            downstream_of=below,
        ),
        possible_links=tuple(links),
    )


def _possible_links(
    view: VisibleGraph, own: Walk, current: Mapping[int, Sequence[WriteSummary]]
) -> list[PossibleLink]:
    account = own.starts[0].account
    reached = {start.column for start in own.starts}
    reached.update(pair[0 if own.upstream else 1] for pair in own.edges)
    if not own.upstream:
        return list(possible.links_from(view, account, reached))
    ids = {dataset_id(account, column.dataset) for column in reached}
    return list(possible.links_of(view, (write for id_ in ids for write in current[id_])))


def _merged(parts: Iterable[Mapping[Pair, EdgeInfo]]) -> dict[Pair, EdgeInfo]:
    found = {pair: info for part in parts for pair, info in part.items()}
    return {pair: found[pair] for pair in sorted(found, key=pair_order)}


def _with_columns(view: VisibleGraph, start: Match) -> list[Column]:
    """A table comes with the columns that it is written with, or else with those that are read."""
    if start.column.name != WHOLE:
        return [start.column]
    dataset = start.column.dataset
    current = view.outlines((), [dataset_id(start.account, dataset)])
    written = {name for _, outline in current for name in outline.columns}
    if written or view.as_of:
        return [start.column, *(Column(dataset, name) for name in written)]
    return [start.column, *(match.column for match in view.columns_of([start]))]


def _notices(walks: Sequence[Walk], retired: int) -> Iterator[str]:
    first = walks[0]
    if cut := [each for each in walks if each.cut]:
        yield (
            f"Cut at the nearest {counted(cut[0].limit, 'edge')}: there are more. "
            "Start from a column, or raise the limit."
        )
    elif first.frontier and len(walks) == 1:
        yield f"Stopped after {counted(first.depth or 0, 'step')}: there may be more beyond."
    if retired:
        yield (
            f"Not followed: {counted(retired, 'retired edge')}, "
            "whose target has since been replaced or dropped."
        )
    if first.seen_since and (old := set().union(*(each.not_seen for each in walks))):
        yield (
            f"Not followed: {counted(len(old), 'edge')} last seen before "
            f"{spell_time(first.seen_since)}."
        )
