"""Walk upstream or downstream in the store, nearest edges first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    EdgeInfo,
    PossibleLink,
    Trace,
    each_task_once,
    task_name,
)
from airflow_snowlineage.catalog.coverage import cover
from airflow_snowlineage.catalog.graph import (
    StoredEdge,
    VisibleGraph,
    edge_info,
    survives,
    writer_of,
)
from airflow_snowlineage.catalog.words import counted, listed, spell_time
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.graph import Ends, make_graph, pair_order, walk, whole_of
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import (
    ANY_ROUTE,
    SHOWN,
    WHOLE,
    Basis,
    Column,
    Dataset,
    Evidence,
    Flow,
    Pair,
    Route,
    Sources,
    Space,
    name_of,
)
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.store.datasets import dataset_id, read_datasets
from airflow_snowlineage.store.graph import WriteSummary, writes_of_tasks
from airflow_snowlineage.store.reads import reads_in
from airflow_snowlineage.store.records import Scope

_MOST_TOLD = 5

_Links = dict[PossibleLink, WriteSummary]
"""Each with the write that loaded its target."""


# Snowflake cannot see what a task's process did between a read and a load, so such a link is told
# and never drawn.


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
        for write in writes_of_tasks(view.conn, dag_id, task_id, view.as_of)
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


def link_notices(links: Collection[PossibleLink]) -> Iterator[str]:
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
        self._start_tables = {start.column.dataset for start in starts}
        self._routes: dict[Dataset, set[Route]] = defaultdict(set)
        """Going upstream, those of the edges by which each table was reached."""
        self._origins: dict[Dataset, set[Dataset]] = defaultdict(set)
        """Going downstream, the tables from which each was reached."""
        self._held_back: list[StoredEdge] = []

        self.frontier = {start.column for start in starts}
        for hops, reached in enumerate(walk(self.frontier, self._follow), start=1):
            self.frontier = self.frontier | reached if self.cut else reached
            if self.cut or hops == depth:
                break

    def _follow(self, ends: Ends) -> Iterator[Column]:
        account = self.starts[0].account
        edges = self._view.edges(account, ends, self._evidence, upstream=self.upstream)
        # An edge that one route to its table could not have carried may be open to a later one.
        held_back, self._held_back = self._held_back, []
        for edge in chain(edges, held_back):
            if not self._is_possible(edge):
                self._held_back.append(edge)
            elif self._take(edge) and (self._past_filters or not edge.indirect):
                yield edge.pair[0 if self.upstream else 1]
            if self.cut:
                return
        if any(map(self._is_possible, self._held_back)):
            yield from self._follow(Ends(set(), set()))

    def _is_possible(self, edge: StoredEdge) -> bool:
        """Return whether any rows can have gone both by this edge and by one that led to it."""
        source, target = (end.dataset for end in edge.pair)
        if self.upstream:
            routes = self._routes.get(target)
            return not routes or any(route.passes(target, source) for route in routes)
        origins = self._origins.get(source)
        routes = self._routes_of(edge)
        return not origins or any(route.passes(source, o) for route in routes for o in origins)

    def _routes_of(self, edge: StoredEdge) -> set[Route]:
        replaced_at = self._view.replaced_at([edge.target_id])[edge.target_id]
        return {write.route for _, write in edge.writes if survives(write, replaced_at)} or {
            ANY_ROUTE
        }

    def _take(self, edge: StoredEdge) -> bool:
        """Note an edge, and return whether the walk goes along it."""
        pair, indirect, target_id, writes = edge
        taken = self.filters if indirect else self.edges
        if pair in taken:
            return False
        info = edge_info([(self._evidence[b], w) for b, w in writes], self._view, target_id)
        if self.seen_since and info.last_seen < self.seen_since:
            self.not_seen.update(() if info.retired_at else [pair])
        elif info.retired_at:
            is_news = not (indirect or self._view.work_tables([target_id]))
            if is_news and len(self.retired) < self.limit:
                self.retired[pair] = info
        elif len(self.edges) + len(self.filters) >= self.limit:
            self.cut = True
        else:
            taken[pair] = info
            self.writes.update(write for _, write in writes)
            source, target = (end.dataset for end in pair)
            if self.upstream and source not in self._start_tables:
                self._routes[source] |= self._routes_of(edge)
            elif not self.upstream and target not in self._start_tables:
                self._origins[target].add(source)
            return True
        return False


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
    summaries = [summary for _, summary in view.summaries(writes, above | below)]
    current = view.current_writes(above | below)
    named = read_datasets(view.conn, current)
    starts = {start for each in walks for start in each.starts}
    graph = make_graph(
        first.sources,
        {pair: info.evidence for pair, info in facts.items()},
        summaries,
        indirect=indirect,
        also=[column for start in starts for column in _with_columns(view, start)],
        incomplete=(
            named[id_].dataset for id_, own in current.items() if any(w.incomplete for w in own)
        ),
    )
    ids = {dataset: dataset_id(account, dataset) for dataset in graph.columns}
    graph = replace(graph, dropped=view.gone(ids))
    retired = _merged(each.retired for each in walks)
    links = [link for each in walks for link in _possible_links(view, each, current)]
    links = list(dict.fromkeys(links))
    unseen = [
        f"The sources of {name_of(named[id_].dataset)} are not known, since the table that took "
        "its name was not seen being built."
        for id_ in sorted(above)
        if any(
            w.doubt and view.flows([w.flow_id])[w.flow_id][1] == Flow(named[id_].dataset)
            for w in current[id_]
        )
    ]
    return Trace(
        direction="upstream" if first.upstream else "downstream",
        starts=tuple(first.starts),
        graph=graph,
        facts=facts,
        indirect=indirect,
        retired=retired,
        written_by={
            named[id_].dataset: each_task_once(map(writer_of, reversed(own)))
            for id_, every in current.items()
            if (own := [write for write in every if write.is_write])
        },
        frontier=tuple(sorted(first.frontier)),
        cut=any(each.cut for each in walks),
        coverage=cover(
            view,
            [*_notices(walks, len(retired)), *unseen, *link_notices(links)],
            writes=writes,
            upstream_of=above,
            downstream_of=below,
        ),
        possible_links=tuple(links),
        deciding=_deciding(view, facts, writes) if first.upstream else {},
    )


def _deciding(
    view: VisibleGraph, facts: Collection[Pair], writes: Iterable[WriteSummary]
) -> dict[Dataset, tuple[Column, ...]]:
    """Return what the writes behind some edges only filtered or joined on."""
    targets = {target.dataset for _, target in facts}
    replaced = view.replaced_at({write.target_id for write in writes})
    current = {own.flow_id for own in writes if survives(own, replaced[own.target_id])}
    found: dict[Dataset, set[Column]] = defaultdict(set)
    for _, flow in view.flows(current).values():
        if flow.target in targets:
            found[flow.target].update(own for own in flow.indirect if own.dataset != flow.target)
    return {table: tuple(sorted(found[table])) for table in sorted(found) if found[table]}


def _possible_links(
    view: VisibleGraph, own: Walk, current: Mapping[int, Sequence[WriteSummary]]
) -> list[PossibleLink]:
    account = own.starts[0].account
    reached = {start.column for start in own.starts}
    reached.update(pair[0 if own.upstream else 1] for pair in own.edges)
    if not own.upstream:
        return list(links_from(view, account, reached))
    ids = {dataset_id(account, column.dataset) for column in reached}
    return list(links_of(view, (write for id_ in ids for write in current[id_])))


def _merged(parts: Iterable[Mapping[Pair, EdgeInfo]]) -> dict[Pair, EdgeInfo]:
    found = {pair: info for part in parts for pair, info in part.items()}
    return {pair: found[pair] for pair in sorted(found, key=pair_order)}


def _with_columns(view: VisibleGraph, start: Match) -> list[Column]:
    """A table comes with the columns that it is written with, or else with those that are read."""
    if start.column.name != WHOLE:
        return [start.column]
    dataset = start.column.dataset
    current = view.summaries((), [dataset_id(start.account, dataset)])
    written = {name for _, summary in current for name in summary.columns}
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


_MOST_STARTS = 30
_MOST_PROBES = 30
_PROBED_EDGES = 20


class Expansion(NamedTuple):
    """A table to go one step beyond, or a column to follow to its ends."""

    column: Column
    upstream: bool


def explore(
    view: VisibleGraph,
    starts: Sequence[Match],
    steps: Iterable[Expansion],
    sources: Sources,
    limit: int,
) -> tuple[Trace, list[Expansion]]:
    """The graph, and the steps from the tables at its rim that would add to it."""
    if len(starts) > _MOST_STARTS:
        raise InputError(f"that fits {len(starts):,} names. Narrow it to {_MOST_STARTS} or fewer.")
    account = starts[0].account

    def take(step: Expansion, limit: int) -> Walk:
        depth = 1 if step.column.name == WHOLE else None
        own = [Match.of(account, step.column)]
        return Walk(view, own, sources, upstream=step.upstream, depth=depth, limit=limit)

    asked = [Expansion(start.column, upstream) for start in starts for upstream in (True, False)]
    # A shared address may name what this user may not see, or what is gone.
    asked += (step for step in steps if view.knows(Match.of(account, step.column)))
    walks = [take(step, limit) for step in dict.fromkeys(asked)]
    trace = to_trace(view, walks)

    def adds_more(step: Expansion) -> bool:
        probe = take(step, _PROBED_EDGES)
        return probe.cut or not probe.edges.keys() <= trace.facts.keys()

    rim = {Expansion(whole_of(column), each.upstream) for each in walks for column in each.frontier}
    untaken = enumerate(sorted(rim.difference(asked)))
    return trace, [step for count, step in untaken if count >= _MOST_PROBES or adds_more(step)]
