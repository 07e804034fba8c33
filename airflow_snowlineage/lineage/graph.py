"""Edges gathered into a graph, and the ways to walk a graph and to cut it down."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol

from msgspec.structs import replace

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
    Space,
)
from airflow_snowlineage.lineage.objects import is_view


class Ends(NamedTuple):
    """Where a hop sets out from: some columns, and some tables with all of their columns."""

    columns: set[Column]
    tables: set[Dataset]


def onward(reached: Collection[Column], whole_tables: bool = False) -> Ends:
    """The ends whose edges carry on from what was reached.

    An edge of a whole object may concern any of its columns. So a column carries on along its
    dataset's edges, and a dataset along those of all its columns.
    """
    return Ends(
        columns={*reached, *(Column(column.dataset, WHOLE) for column in reached)},
        tables={column.dataset for column in reached if whole_tables or column.name == WHOLE},
    )


def walk(
    starts: Collection[Column], follow: Callable[[Ends], Iterable[Column]]
) -> Iterator[set[Column]]:
    """What each hop reaches for the first time. Stop asking, and it stops walking.

    From tables it goes from table to table, and from columns from column to column.

    :param follow: Takes the edges that leave some ends, and gives where they lead.
    """
    whole_tables = all(start.name == WHOLE for start in starts)
    reached, seen = set(starts), set(starts)
    while reached:
        reached = set(follow(onward(reached, whole_tables))) - seen
        seen |= reached
        yield reached


class EdgeIndex:
    """Edges in memory, to be followed in one direction."""

    def __init__(self, edges: Iterable[Pair], *, upstream: bool) -> None:
        self.near, self.far = (1, 0) if upstream else (0, 1)
        self._edges: dict[Dataset, dict[str, list[Pair]]] = defaultdict(dict)
        for pair in edges:
            end = pair[self.near]
            self._edges[end.dataset].setdefault(end.name, []).append(pair)

    def leaving(self, ends: Ends) -> Iterator[Pair]:
        for dataset in ends.tables:
            for pairs in self._edges[dataset].values():
                yield from pairs
        for column in ends.columns:
            if column.dataset not in ends.tables:
                yield from self._edges[column.dataset].get(column.name, ())

    def within(self, starts: Collection[Column], depth: int | None = None) -> set[Pair]:
        """The edges of a walk of at most ``depth`` hops."""
        taken: set[Pair] = set()

        def follow(ends: Ends) -> list[Column]:
            pairs = list(self.leaving(ends))
            taken.update(pairs)
            return [pair[self.far] for pair in pairs]

        for hops, _ in enumerate(walk(starts, follow), start=1):
            if hops == depth:
                break
        return taken


_WEAKNESS = {evidence: rank for rank, evidence in enumerate(Evidence)}


class Written(Protocol):
    """What a write says of the objects that it names. A flow is one, and so is its outline."""

    @property
    def target(self) -> Dataset: ...
    @property
    def columns(self) -> tuple[str, ...]: ...
    @property
    def kinds(self) -> Iterable[tuple[Dataset, str]]: ...


def make_graph(
    sources: Sources,
    edges: Mapping[Pair, Evidence],
    writes: Iterable[Written],
    *,
    indirect: Collection[tuple[Column, Dataset]] = (),
    also: Iterable[Column] = (),
    incomplete: Iterable[Dataset] = (),
) -> Graph:
    """A graph of these edges, filters and further columns.

    :param writes: Oldest first. An object's kind is the last that they give it, and its columns
        are in the order of the widest write into it, with any others after them by name.
    """
    used = defaultdict(set)
    for column in (*also, *(end for pair in edges for end in pair)):
        used[column.dataset].add(column.name)
    for column, written in indirect:
        used[column.dataset].add(column.name)
        used[written].add(WHOLE)

    kinds: dict[Dataset, str] = {}
    orders = defaultdict(set)
    for write in writes:
        orders[write.target].add(write.columns)
        kinds.update(sorted(write.kinds))

    def in_order(dataset: Dataset) -> tuple[str, ...]:
        names = used[dataset] - {WHOLE}
        widest_first = sorted(orders[dataset], key=lambda order: (-len(order), order))
        known = (name for order in widest_first for name in order if name in names)
        return tuple(dict.fromkeys((*known, *sorted(names))))

    datasets = sorted(used)
    return Graph(
        sources=sources,
        edges={pair: edges[pair] for pair in sorted(edges, key=pair_order)},
        indirect=tuple(sorted(indirect)),
        columns={dataset: in_order(dataset) for dataset in datasets},
        kinds={dataset: kinds.get(dataset) or _usual_kind(dataset) for dataset in datasets},
        incomplete=frozenset(incomplete).intersection(used),
    )


def build_graph(
    flows: Iterable[Flow], sources: Sources = Sources.COMBINED, context: Iterable[Written] = ()
) -> Graph:
    """The union of some flows, oldest first. An edge keeps its strongest evidence.

    :param context: Other writes, which add no edge and have the last word on kinds.
    """
    sources = Sources(sources)
    shown = SHOWN[sources]
    distinct: dict[Flow, None] = {}
    for flow in flows:
        distinct.pop(flow, None)
        distinct[flow] = None
    writes = [flow for flow in distinct if flow != Flow(flow.target)]  # The rest only retire edges.

    edges: dict[Pair, Evidence] = {}
    indirect: set[tuple[Column, Dataset]] = set()
    for flow in writes:
        for edge in flow.edges:
            if evidence := shown.get(edge.basis):
                _keep_strongest(edges, (edge.source, edge.target), evidence)
        views = {each for each, kind in flow.kinds if sources is Sources.BASE and is_view(kind)}
        indirect.update((read, flow.target) for read in flow.indirect if read.dataset not in views)
    return make_graph(
        sources,
        edges,
        [*writes, *context],
        indirect=indirect,
        also=(Column(flow.target, name) for flow in writes for name in (WHOLE, *flow.columns)),
        incomplete=(flow.target for flow in writes if flow.incomplete),
    )


def subgraph(
    graph: Graph,
    edges: Iterable[Pair],
    indirect: Collection[tuple[Column, Dataset]] = (),
    also: Iterable[Column] = (),
) -> Graph:
    """Some of a graph's edges, filters and columns."""
    part = make_graph(
        graph.sources,
        {pair: graph.edges[pair] for pair in edges},
        (
            Flow(d, names, kinds=frozenset({(d, graph.kinds[d])}))
            for d, names in graph.columns.items()
        ),
        indirect=indirect,
        also=also,
        incomplete=graph.incomplete,
    )
    dropped = {dataset: at for dataset, at in graph.dropped.items() if dataset in part.columns}
    return replace(part, with_account=graph.with_account, dropped=dropped)


def without_shortcuts(graph: Graph) -> Graph:
    """For a picture: less the edges that a chain of views explains.

    A row names only the top of a stack of views and the tables at its foot.
    """
    into_views: dict[Column, set[Column]] = defaultdict(set)
    for (source, target), evidence in graph.edges.items():
        if evidence in (Evidence.PROVEN, Evidence.PARSED):
            into_views[target].add(source)

    def beneath(columns: Iterable[Column]) -> set[Column]:
        views = (each for each in columns if is_view(graph.kinds.get(each.dataset, "")))
        return {source for view in views for source in into_views.get(view, ())}

    sources = defaultdict(set)
    for source, target in graph.edges:
        sources[target].add(source)
    hidden: set[Pair] = set()
    unresolved = {target for (_, target), why in graph.edges.items() if why is Evidence.UNRESOLVED}
    for target in {*into_views, *unresolved}:
        nearest = into_views.get(target) or sources[target]
        explained, level = set[Column](), beneath(nearest)
        while level:
            explained |= level
            level = beneath(level) - explained
        # Views that seem to feed each other must not hide every way in.
        if nearest - explained:
            pairs = ((source, target) for source in explained & sources[target])
            is_hop = target in into_views
            hidden.update(p for p in pairs if is_hop or graph.edges[p] is Evidence.UNRESOLVED)
    if not hidden:
        return graph
    return replace(graph, edges={p: why for p, why in graph.edges.items() if p not in hidden})


def table_level(graph: Graph) -> Graph:
    """One edge for each pair of datasets, between their WHOLE columns."""
    edges: dict[Pair, Evidence] = {}
    for (source, target), evidence in graph.edges.items():
        _keep_strongest(edges, (whole_of(source), whole_of(target)), evidence)
    indirect = {
        (whole_of(column), target)
        for column, target in graph.indirect
        if (whole_of(column), Column(target, WHOLE)) not in edges
    }
    return replace(
        graph,
        edges=dict(sorted(edges.items())),
        indirect=tuple(sorted(indirect)),
        columns=dict.fromkeys(graph.columns, ()),
    )


def focus(
    graph: Graph, starts: Collection[Column], depth: int | None = None, direction: str = "both"
) -> Graph:
    """What lies within ``depth`` hops of some tables or columns: upstream, downstream or both."""
    kept: set[Pair] = set()
    for way in ("upstream", "downstream"):
        if direction in (way, "both"):
            kept |= EdgeIndex(graph.edges, upstream=way == "upstream").within(starts, depth)
    written = {target.dataset for _, target in kept}
    if direction != "downstream":
        written.update(start.dataset for start in starts)
    tables = [start.dataset for start in starts if start.name == WHOLE]
    own = [Column(table, name) for table in tables for name in graph.columns[table]]
    indirect = [use for use in graph.indirect if use[1] in written]
    return subgraph(graph, kept, indirect, also=[*starts, *own])


def strongest(evidence: Iterable[Evidence]) -> Evidence:
    return min(evidence, key=_WEAKNESS.__getitem__)


def pair_order(pair: Pair) -> tuple[object, ...]:
    """The order of the pair itself, in a form that compares several times faster."""
    source, target = pair
    ours, theirs = source.dataset, target.dataset
    return ours.parts, ours.space, source.name, theirs.parts, theirs.space, target.name


def whole_of(column: Column) -> Column:
    return Column(column.dataset, WHOLE)


def _keep_strongest(edges: dict[Pair, Evidence], pair: Pair, evidence: Evidence) -> None:
    if (known := edges.setdefault(pair, evidence)) is not evidence:
        edges[pair] = strongest((known, evidence))


def _usual_kind(dataset: Dataset) -> str:
    return "table" if dataset.space is Space.RELATION else dataset.space.value
