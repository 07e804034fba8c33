"""Flows gathered into one view of the graph, and the ways to cut that graph down."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from difflib import get_close_matches
from typing import TypeVar

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import (
    SHOWN,
    WHOLE,
    Column,
    Dataset,
    Evidence,
    Flow,
    Graph,
    Sources,
)
from airflow_snowlineage.lineage.names import spell, spell_parts
from airflow_snowlineage.lineage.objects import is_view

DIRECTIONS = ("upstream", "downstream", "both")

_Pair = tuple[Column, Column]
_Node = TypeVar("_Node", bound=Hashable)
_WEAKNESS = {evidence: rank for rank, evidence in enumerate(Evidence)}
_FLOWS_REMEMBERED = 4096
_LISTED = 10


def build_graph(flows: Iterable[Flow], sources: Sources = Sources.COMBINED) -> Graph:
    """The union of the flows, whatever their order. An edge keeps its strongest evidence."""
    sources = Sources(sources)
    shown = SHOWN[sources]
    edges: dict[_Pair, Evidence] = {}
    indirect: set[tuple[Column, Dataset]] = set()
    kinds: dict[Dataset, str] = {}
    incomplete = set()
    columns = KnownColumns()
    for flow in _without_repeats(flows):
        if flow == Flow(flow.target):
            continue  # It only retires edges.
        columns.add_written(flow)
        for edge in flow.edges:
            if evidence := shown.get(edge.basis):
                _keep_strongest(edges, (edge.source, edge.target), evidence)
        indirect.update((column, flow.target) for column in flow.indirect)
        for dataset, kind in flow.kinds:
            kinds[dataset] = min(kind, kinds.get(dataset, kind))
        if flow.incomplete:
            incomplete.add(flow.target)
    if sources is Sources.BASE:
        indirect = {pair for pair in indirect if not is_view(kinds.get(pair[0].dataset, ""))}
    columns.add_read(column for pair in edges for column in pair)
    columns.add_read(column for column, _ in indirect)
    ordered = columns.by_dataset()
    return Graph(
        sources,
        _sorted_edges(edges),
        tuple(sorted(indirect)),
        ordered,
        {dataset: kinds.get(dataset, "table") for dataset in ordered},
        frozenset(incomplete),
    )


class KnownColumns:
    """The columns of each dataset as far as rows show: the widest write's, then others by name."""

    def __init__(self, flows: Iterable[Flow] = ()) -> None:
        self._widest: dict[Dataset, tuple[str, ...]] = {}
        self._names: dict[Dataset, set[str]] = defaultdict(set)
        for flow in _without_repeats(flows):
            self.add_written(flow)
            self.add_read(end for edge in flow.edges for end in (edge.source, edge.target))
            self.add_read(flow.indirect)

    def add_written(self, flow: Flow) -> None:
        self._names[flow.target].update(flow.columns)
        widest = self._widest.get(flow.target, ())
        if (-len(flow.columns), flow.columns) < (-len(widest), widest):
            self._widest[flow.target] = flow.columns

    def add_read(self, columns: Iterable[Column]) -> None:
        for column in columns:
            self._names[column.dataset].add(column.name)

    def by_dataset(self) -> dict[Dataset, tuple[str, ...]]:
        ordered = {}
        for dataset in sorted(self._names):
            widest = self._widest.get(dataset, ())
            ordered[dataset] = (*widest, *sorted(self._names[dataset] - {WHOLE, *widest}))
        return ordered


def table_level(graph: Graph) -> Graph:
    """One edge for each pair of datasets, between their WHOLE columns."""
    edges: dict[_Pair, Evidence] = {}
    for (source, target), evidence in graph.edges.items():
        _keep_strongest(edges, (whole_of(source), whole_of(target)), evidence)
    indirect = {
        (whole_of(column), target)
        for column, target in graph.indirect
        if (whole_of(column), Column(target, WHOLE)) not in edges
    }
    return Graph(
        graph.sources,
        _sorted_edges(edges),
        tuple(sorted(indirect)),
        dict.fromkeys(graph.columns, ()),
        graph.kinds,
        graph.incomplete,
    )


def focus(
    graph: Graph, name_parts: tuple[str, ...], depth: int | None = None, direction: str = "both"
) -> Graph:
    """What lies within ``depth`` edges of a dataset, or on the paths of one column."""
    if direction not in DIRECTIONS:
        raise InputError(f"{direction!r} is no direction. Use one of {', '.join(DIRECTIONS)}.")
    datasets, columns = _named(graph, name_parts)
    kept: set[_Pair] = set()
    for far, way in enumerate(("upstream", "downstream")):
        if direction in (way, "both"):
            kept.update(_walk_datasets(graph, datasets, far, depth))
            kept.update(_walk_columns(graph, columns, far, depth))

    # A dataset in focus shows all its columns; the others, those on a kept edge.
    shown = {end for pair in kept for end in pair}.union(columns)
    shown.update(Column(d, name) for d in datasets for name in (WHOLE, *graph.columns[d]))
    written = {target.dataset for _, target in kept}
    if direction != "downstream" and depth != 0:
        written.update(datasets, (column.dataset for column in columns))
    indirect = tuple(pair for pair in graph.indirect if pair[1] in written)
    shown.update(column for column, _ in indirect)
    present = {column.dataset for column in shown}
    return Graph(
        graph.sources,
        {pair: evidence for pair, evidence in graph.edges.items() if pair in kept},
        indirect,
        {
            dataset: tuple(name for name in names if Column(dataset, name) in shown)
            for dataset, names in graph.columns.items()
            if dataset in present
        },
        {dataset: kind for dataset, kind in graph.kinds.items() if dataset in present},
        graph.incomplete & present,
    )


def _named(graph: Graph, parts: tuple[str, ...]) -> tuple[list[Dataset], list[Column]]:
    """What has this name, or else the one name that ends in it. One word is first a dataset's."""
    datasets = [dataset for dataset in graph.columns if dataset.parts[-len(parts) :] == parts]
    columns = [
        Column(dataset, parts[-1])
        for dataset, names in graph.columns.items()
        if (*dataset.parts, parts[-1])[-len(parts) :] == parts and parts[-1] in names
    ]
    if exact := [dataset for dataset in datasets if dataset.parts == parts]:
        return exact, []
    if whole := [column for column in columns if column.dataset.parts == parts[:-1]]:
        return [], whole
    if datasets and len(parts) == 1:
        columns = []
    found = sorted({*map(spell, datasets), *map(spell, columns)})
    if not found:
        raise InputError(_not_found(graph, parts))
    if len(found) > 1:
        listed = ", ".join(found[:_LISTED]) + (", and more" if len(found) > _LISTED else "")
        raise InputError(f"{spell_parts(parts)} could be {listed}. Give more of the name.")
    return datasets, columns


def _walk_datasets(
    graph: Graph, start: list[Dataset], far: int, depth: int | None
) -> Iterator[_Pair]:
    """``far`` is the end of an edge that the walk moves to: 0 the source, 1 the target."""
    touching = defaultdict(list)
    for pair in graph.edges if start else ():
        touching[pair[1 - far].dataset].append(pair)
    return _walk(start, touching.__getitem__, lambda pair: pair[far].dataset, depth)


def _walk_columns(
    graph: Graph, start: list[Column], far: int, depth: int | None
) -> Iterator[_Pair]:
    """An edge at a WHOLE object may concern any of its columns, so the walk takes it too."""
    touching = defaultdict(list)
    for pair in graph.edges if start else ():
        touching[pair[1 - far]].append(pair)

    def edges_at(column: Column) -> Iterable[_Pair]:
        names = graph.columns[column.dataset] if column.name == WHOLE else (column.name,)
        return [p for name in (WHOLE, *names) for p in touching[Column(column.dataset, name)]]

    return _walk(start, edges_at, lambda pair: pair[far], depth)


def _walk(
    start: list[_Node],
    edges_at: Callable[[_Node], Iterable[_Pair]],
    far_end: Callable[[_Pair], _Node],
    depth: int | None,
) -> Iterator[_Pair]:
    visited, frontier, steps = set(start), set(start), 0
    while frontier and (depth is None or steps < depth):
        edges = [pair for node in frontier for pair in edges_at(node)]
        yield from edges
        frontier = set(map(far_end, edges)) - visited
        visited |= frontier
        steps += 1


def _not_found(graph: Graph, name_parts: tuple[str, ...]) -> str:
    name = spell_parts(name_parts)
    known = [spell(dataset) for dataset in graph.columns]
    for dataset, names in graph.columns.items():
        if dataset.parts == name_parts[:-1]:
            known = [spell(Column(dataset, column)) for column in names]
    by_upper = {spelled.upper(): spelled for spelled in known}
    close = [by_upper[match] for match in get_close_matches(name.upper(), by_upper)]
    hint = f"Did you mean {' or '.join(close)}?" if close else "Write DB.SCHEMA.TABLE[.COLUMN]."
    return f"{name} is not in this lineage. {hint}"


def _without_repeats(flows: Iterable[Flow]) -> Iterator[Flow]:
    """Only saves work, so it may forget."""
    seen: set[Flow] = set()
    for flow in flows:
        if flow not in seen:
            if len(seen) == _FLOWS_REMEMBERED:
                seen.clear()
            seen.add(flow)
            yield flow


def _keep_strongest(edges: dict[_Pair, Evidence], pair: _Pair, evidence: Evidence) -> None:
    known = edges.setdefault(pair, evidence)
    if known is not evidence and _WEAKNESS[evidence] < _WEAKNESS[known]:
        edges[pair] = evidence


def _sorted_edges(edges: dict[_Pair, Evidence]) -> dict[_Pair, Evidence]:
    return {pair: edges[pair] for pair in sorted(edges)}


def whole_of(column: Column) -> Column:
    return Column(column.dataset, WHOLE)
