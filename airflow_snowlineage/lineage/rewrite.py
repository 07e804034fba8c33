"""Rewrites of flows: read through a table that is gone, follow a new name, or keep a part.

All are pure, and the cached ones give repeats of a statement the very same Flow.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from airflow_snowlineage.lineage.model import WHOLE, Basis, Column, Dataset, Edge, Flow
from airflow_snowlineage.lineage.objects import is_view

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The caches are bounded by edges too, since a shape of 200 columns takes a quarter of a megabyte.
_MAX_ENTRIES = 2**13
_MAX_EDGES = 40_000

_clearers: list[Callable[[], None]] = []
_edges = 0


def flow_cache(function: _Function) -> _Function:
    cached = lru_cache(maxsize=_MAX_ENTRIES)(function)
    _clearers.append(cached.cache_clear)
    return cast(_Function, cached)


def size_of(flows: Iterable[Flow]) -> int:
    """In edges. Every column of a new table counts as one, though it has no source."""
    return sum(max(len(flow.edges), len(flow.columns)) + len(flow.indirect) for flow in flows)


def make_room(flows: Iterable[Flow]) -> None:
    """Call it with flows that are about to enter a cache. It empties them all when full."""
    global _edges
    _edges += size_of(flows)
    if _edges > _MAX_EDGES:
        _edges = 0
        for clear in _clearers:
            clear()


HOPS = frozenset({Basis.PROVEN, Basis.PARSED})
"""Edges into a view's column, or past a collapsed view. Every other edge goes into the target."""

Contents = frozenset[Flow]
"""The writes that an object holds: those since it was last emptied."""

_NAMED = (Basis.RECORDED, Basis.DIRECT)
_AS_WRITE = {Basis.PROVEN: Basis.RECORDED, Basis.PARSED: Basis.UNRESOLVED}
_MOST_WRITES_APART = 32

_JOINED: dict[Basis, dict[Basis, Basis]] = {
    Basis.RECORDED: {basis: basis for basis in Basis},
    # The table was masked, so the row vouches for no base behind it.
    Basis.DIRECT: dict.fromkeys(_NAMED, Basis.DIRECT),
    # The table was read through a view: what its write named now feeds that view.
    Basis.PROVEN: dict.fromkeys(_NAMED, Basis.PROVEN),
    Basis.PARSED: dict.fromkeys(_NAMED, Basis.PARSED),
    Basis.BASE: {
        Basis.RECORDED: Basis.BASE,
        Basis.BASE: Basis.BASE,
        Basis.BASE_PARSED: Basis.BASE_PARSED,
        Basis.UNRESOLVED: Basis.UNRESOLVED,
    },
    Basis.BASE_PARSED: {
        **dict.fromkeys((Basis.RECORDED, Basis.BASE, Basis.BASE_PARSED), Basis.BASE_PARSED),
        Basis.UNRESOLVED: Basis.UNRESOLVED,
    },
    Basis.UNRESOLVED: dict.fromkeys(
        (Basis.RECORDED, Basis.BASE, Basis.BASE_PARSED, Basis.UNRESOLVED), Basis.UNRESOLVED
    ),
}
"""The basis of a joined edge, by that of the edge out of the table, then of the edge into it."""


def without_views(edges: Collection[Edge], gone: Collection[Dataset]) -> list[Edge]:
    """Let the bases of the views in ``gone`` stand in for them."""
    views = defaultdict(list)
    for edge in edges:
        if edge.basis is Basis.DIRECT:
            views[edge.target].append(edge.source)
    hops = {(edge.source, edge.target): edge.basis for edge in edges if edge.basis in HOPS}

    def standing_in(edge: Edge) -> Iterator[Basis]:
        lost = [view for view in views[edge.target] if view.dataset in gone]
        kept = [view for view in views[edge.target] if view.dataset not in gone]
        if not lost or edge.basis in HOPS or edge.basis in _NAMED:
            yield edge.basis
        elif not kept or any(hops.get((edge.source, view)) is Basis.PROVEN for view in lost):
            yield Basis.RECORDED
        elif any((edge.source, view) in hops for view in kept):
            yield edge.basis
        else:
            yield Basis.UNRESOLVED

    return [
        Edge(edge.source, edge.target, basis)
        for edge in edges
        if edge.source.dataset not in gone
        and not (edge.basis in HOPS and edge.target.dataset in gone)
        for basis in standing_in(edge)
    ]


@flow_cache
def collapse(
    flow: Flow,
    gone: tuple[tuple[Dataset, Contents], ...],
    new_names: tuple[tuple[Dataset, Dataset], ...],
    *,
    as_tables: bool = False,
) -> Flow:
    """Read through what is gone to what it held, and read what was renamed by its new name."""
    kinds = dict(flow.kinds)
    views = {dataset for dataset, _ in gone if not as_tables and is_view(kinds.get(dataset, ""))}
    tables = {dataset: contents for dataset, contents in gone if dataset not in views}
    names = dict(new_names)

    def shown(column: Column) -> Column:
        return Column(names[column.dataset], column.name) if column.dataset in names else column

    edges: set[Edge] = set()
    hops: set[Edge] = set()
    indirect: set[Column] = set()
    read = {column for column in flow.indirect if column.dataset in tables}
    defined = [write for dataset, contents in gone if dataset in views for write in contents]
    parsed, filters = _views_beneath(flow, defined)
    indirect.update(map(shown, filters))
    for edge in (*without_views(flow.edges, views), *parsed) if views else flow.edges:
        target = shown(edge.target) if edge.basis in HOPS else edge.target
        if edge.source.dataset in tables:
            read.add(edge.source)
            for write in tables[edge.source.dataset]:
                edges.update(_join(write, Edge(edge.source, target, edge.basis)))
        else:
            edges.add(Edge(shown(edge.source), target, edge.basis))
    for column in flow.indirect:
        if column.dataset in tables:
            for write in tables[column.dataset]:
                indirect.update(edge.source for edge in _feeding(write, column.name))
        elif column.dataset not in views:
            indirect.add(shown(column))

    writes = [write for dataset in {c.dataset for c in read} for write in tables[dataset]]
    for write in writes:
        indirect |= write.indirect
        hops.update(edge for edge in write.edges if edge.basis in HOPS)
    edges |= _leading_to(edges, hops)
    indirect -= {edge.source for edge in edges}
    all_kinds = [kind for write in (*writes, *defined) for kind in write.kinds]
    all_kinds += [(names.get(dataset, dataset), kind) for dataset, kind in flow.kinds]
    all_kinds += [(flow.target, kinds[flow.target])] if flow.target in kinds else []
    incomplete = (
        flow.incomplete
        or any(write.incomplete for write in writes)
        or not all(_has_column(tables[column.dataset], column.name) for column in read)
    )
    return _flow(flow.target, flow.columns, edges, indirect, all_kinds, incomplete)


def _views_beneath(flow: Flow, defined: list[Flow]) -> tuple[set[Edge], set[Column]]:
    """The edges and filters from the views that some collapsed views select from.

    dbt merges from a temporary view, so its row names only that and the tables at the very bottom.
    """
    edges: set[Edge] = set()
    filters: set[Column] = set()
    for view in defined:
        beneath = {dataset for dataset, kind in view.kinds if is_view(kind)}
        filters |= {column for column in view.indirect if column.dataset in beneath}
        for read in flow.indirect:
            filters.update(_sources(view, read, beneath))
        for out in flow.edges:
            edges.update(
                Edge(s, out.target, Basis.PARSED) for s in _sources(view, out.source, beneath)
            )
    return edges, filters


def _sources(view: Flow, column: Column, among: Collection[Dataset]) -> list[Column]:
    into = _feeding(view, column.name) if column.dataset == view.target else ()
    return [edge.source for edge in into if edge.source.dataset in among]


def _feeding(write: Flow, name: str) -> list[Edge]:
    """The edges into one column of a write's target, or into any of them for WHOLE."""
    into = _edges_by_column(write)
    if name == WHOLE:
        return [edge for edges in into.values() for edge in edges]
    loaded = name in write.columns or not write.columns
    return into.get(name, []) + (into.get(WHOLE, []) if loaded else [])


@lru_cache(maxsize=64)
def _edges_by_column(write: Flow) -> dict[str, list[Edge]]:
    into: dict[str, list[Edge]] = {}
    for edge in write.edges:
        if edge.target.dataset == write.target:
            into.setdefault(edge.target.name, []).append(edge)
    return into


def _join(write: Flow, out: Edge) -> Iterator[Edge]:
    """Join an edge out of a table with the edges into it. Past a WHOLE, no column is known."""
    for into in _feeding(write, out.source.name):
        if basis := _JOINED[out.basis].get(into.basis):
            if out.source.name == WHOLE or into.target.name == WHOLE:
                source, target = into.source.dataset, out.target.dataset
                yield Edge(Column(source, WHOLE), Column(target, WHOLE), basis)
            else:
                yield Edge(into.source, out.target, basis)


def _leading_to(edges: set[Edge], hops: set[Edge]) -> set[Edge]:
    """The hops from which a path leads into ``edges``."""
    into = defaultdict(list)
    for hop in hops:
        into[hop.target].append(hop)
        whole = Edge(
            Column(hop.source.dataset, WHOLE), Column(hop.target.dataset, WHOLE), hop.basis
        )
        into[whole.target].append(whole)
    found: set[Edge] = set()
    waiting = [edge.source for edge in edges]
    while waiting:
        for hop in into.pop(waiting.pop(), ()):
            found.add(hop)
            waiting.append(hop.source)
    return found


def _has_column(contents: Contents, name: str) -> bool:
    """A column that no row accounts for was renamed, or written by a row that is missing."""
    return name == WHOLE or any(name in write.columns for write in contents)


@flow_cache
def gather(contents: Contents, target: Dataset) -> Flow:
    """All that an object holds, as one flow into the name that it takes."""
    writes = sorted(contents, key=lambda write: (-len(write.columns), write.columns))
    edges = {
        edge
        if edge.target.dataset != write.target
        else Edge(edge.source, Column(target, edge.target.name), edge.basis)
        for write in writes
        for edge in write.edges
    }
    indirect = {column for write in writes for column in write.indirect}
    kinds = [kind for write in writes for kind in write.kinds]
    kinds += [(target, kind) for w in writes for dataset, kind in w.kinds if dataset == w.target]
    return _flow(
        target,
        tuple(dict.fromkeys(name for write in writes for name in write.columns)),
        edges,
        indirect - {edge.source for edge in edges},
        kinds,
        any(write.incomplete for write in writes),
    )


def added(contents: Contents, write: Flow) -> Contents:
    """One more write. Many are merged, so that a table's width bounds the cost, not its history."""
    if write in contents:
        return contents
    if len(contents) < _MOST_WRITES_APART:
        return contents | {write}
    # An edge into a WHOLE is known to feed only the columns of its own write.
    loads = frozenset(held for held in contents if WHOLE in _edges_by_column(held))
    return loads | {gather(contents - loads, write.target), write}


@flow_cache
def emptied(contents: Contents, dataset: Dataset) -> Contents:
    """An object keeps its columns when it loses its rows."""
    held = gather(contents, dataset)
    return frozenset({_flow(dataset, held.columns, set(), set(), held.kinds, False)})


@flow_cache
def reshaped(contents: Contents, dataset: Dataset, columns: tuple[str, ...]) -> Contents:
    """A column that was added or dropped holds nothing that was written under its name."""
    writes = {Flow(dataset, columns)}
    for write in contents:
        own = {e for e in write.edges if e.basis not in HOPS and e.target.name not in columns}
        hops = _leading_to(own, {edge for edge in write.edges if edge.basis in HOPS})
        kept = tuple(name for name in write.columns if name not in columns)
        writes.add(replace(write, columns=kept, edges=frozenset(own | hops)))
    return frozenset(writes)


@flow_cache
def carry(reader: Flow, held: Flow) -> Flow | None:
    """What ``reader`` took from the sources of ``held`` by way of its target, if anything."""
    through = held.target
    out = [e for e in reader.edges if e.source.dataset == through and e.basis not in HOPS]
    filters = frozenset(column for column in reader.indirect if column.dataset == through)
    # Snowflake recorded both legs, with or without a view between, so every view shows the result.
    reading = frozenset(Edge(edge.source, edge.target, Basis.RECORDED) for edge in out)
    filling = frozenset(
        Edge(e.source, e.target, _AS_WRITE.get(e.basis, e.basis)) for e in held.edges
    )
    joined = collapse(
        replace(reader, edges=reading, indirect=filters),
        ((through, frozenset({replace(held, edges=filling)})),),
        (),
        as_tables=True,
    )
    if not (joined.edges or joined.indirect):
        return None
    columns = {edge.target.name for edge in joined.edges}
    kept = tuple(name for name in reader.columns if name in columns)
    return replace(joined, columns=kept, incomplete=held.incomplete)


@flow_cache
def split(flow: Flow) -> tuple[Flow, tuple[Flow, ...]]:
    """The flow less its hops into other views, and a flow of hops for each of those views."""
    hops = defaultdict(set)
    for edge in flow.edges:
        if edge.target.dataset != flow.target:
            hops[edge.target.dataset].add(edge)
    if not hops:
        return flow, ()
    own = select(flow, lambda source, target: target.dataset == flow.target)
    return own, tuple(
        _flow(view, (), edges, set(), flow.kinds, False) for view, edges in sorted(hops.items())
    )


@flow_cache
def sources_of(flow: Flow) -> frozenset[Dataset]:
    """What it reads, filters included."""
    return frozenset(c.dataset for c in (*(edge.source for edge in flow.edges), *flow.indirect))


def select(flow: Flow, keep: Callable[[Column, Column], bool]) -> Flow:
    """The edges whose source and target pass. A filter's target is the WHOLE of the flow's."""
    whole = Column(flow.target, WHOLE)
    edges = {edge for edge in flow.edges if keep(edge.source, edge.target)}
    indirect = {column for column in flow.indirect if keep(column, whole)}
    if len(edges) == len(flow.edges) and len(indirect) == len(flow.indirect):
        return flow
    return _flow(flow.target, flow.columns, edges, indirect, flow.kinds, flow.incomplete)


@flow_cache
def without_sources(flow: Flow, names: frozenset[Dataset]) -> Flow:
    """Less the edges from these datasets, and the hops into those that are views."""
    views = names - {flow.target}
    return select(flow, lambda start, end: start.dataset not in names and end.dataset not in views)


@flow_cache
def renamed(flow: Flow, names: tuple[tuple[Dataset, Dataset], ...]) -> Flow:
    """With datasets under new names, whether it reads or writes them."""
    new = dict(names)
    moved = rewritten(flow, lambda c: Column(new.get(c.dataset, c.dataset), c.name))
    kinds = {new.get(dataset, dataset): kind for dataset, kind in sorted(flow.kinds)}
    target = new.get(flow.target, flow.target)
    return replace(moved, target=target, kinds=frozenset(kinds.items()))


def rewritten(flow: Flow, new: Callable[[Column], Column]) -> Flow:
    return replace(
        flow,
        columns=tuple(new(Column(flow.target, name)).name for name in flow.columns),
        edges=frozenset(Edge(new(e.source), new(e.target), e.basis) for e in flow.edges),
        indirect=frozenset(map(new, flow.indirect)),
    )


def _flow(
    target: Dataset,
    columns: tuple[str, ...],
    edges: set[Edge],
    indirect: set[Column],
    kinds: Iterable[tuple[Dataset, str]],
    incomplete: bool,
) -> Flow:
    mentioned = {target, *(e.source.dataset for e in edges), *(c.dataset for c in indirect)}
    kept = {dataset: kind for dataset, kind in sorted(kinds) if dataset in mentioned}
    return Flow(
        target, columns, frozenset(edges), frozenset(indirect), frozenset(kept.items()), incomplete
    )
