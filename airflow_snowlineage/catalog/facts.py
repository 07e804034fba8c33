"""From the sightings of an edge to its facts, and from some edges to a graph. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime

from airflow_snowlineage.catalog.answers import Facts, Pair, Writer
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    Evidence,
    Graph,
    Sources,
    Space,
)
from airflow_snowlineage.store.graph.flows import Outline
from airflow_snowlineage.store.graph.sightings import Sighting

Record = tuple[Evidence, Sighting]

_STRENGTH = list(Evidence)


def survives(sighting: Sighting, replaced_at: datetime | None) -> bool:
    """The rule for retiring: only a later replacement or drop of the target ends an edge."""
    return replaced_at is None or sighting.last >= replaced_at


def judge(records: Collection[Record], replaced_at: datetime | None = None) -> Facts:
    """The facts of one edge, given when its target was last replaced."""
    current = [evidence for evidence, sighting in records if survives(sighting, replaced_at)]
    latest_first = sorted((sighting for _, sighting in records), key=_recency, reverse=True)
    tasks: dict[tuple[str, str], Sighting] = {}
    for sighting in latest_first:
        tasks.setdefault((sighting.dag_id, sighting.task_id), sighting)
    return Facts(
        evidence=strongest(current or (evidence for evidence, _ in records)),
        first_seen=min(sighting.first for sighting in latest_first),
        last_seen=latest_first[0].last,
        tasks=tuple(map(writer_of, tasks.values())),
        retired_at=None if current else replaced_at,
    )


def strongest(evidence: Iterable[Evidence]) -> Evidence:
    return min(evidence, key=_STRENGTH.index)


def writer_of(sighting: Sighting) -> Writer:
    if not sighting.dag_id:
        return Writer(None, None, None)
    return Writer(sighting.dag_id, sighting.task_id, sighting.run_id, sighting.map_index)


def assemble(
    sources: Sources,
    edges: Mapping[Pair, Evidence],
    outlines: Iterable[Outline],
    *,
    indirect: Collection[tuple[Column, Dataset]] = (),
    also: Iterable[Column] = (),
    incomplete: Iterable[Dataset] = (),
) -> Graph:
    """A graph of just these edges. The outlines, latest first, give kinds and column order."""
    used = defaultdict(set)
    for column in (*also, *(end for pair in edges for end in pair)):
        used[column.dataset].add(column.name)
    for column, written in indirect:
        used[column.dataset].add(column.name)
        used[written].add(WHOLE)

    kinds: dict[Dataset, str] = {}
    orders = defaultdict(list)
    for outline in outlines:
        orders[outline.target].append(outline.columns)
        for dataset, kind in outline.kinds:
            kinds.setdefault(dataset, kind)
    return Graph(
        sources=sources,
        edges=dict(sorted(edges.items(), key=lambda item: pair_order(item[0]))),
        indirect=tuple(sorted(indirect)),
        columns={
            dataset: in_table_order(used[dataset], orders[dataset]) for dataset in sorted(used)
        },
        kinds={dataset: kinds.get(dataset, _usual_kind(dataset)) for dataset in sorted(used)},
        incomplete=frozenset(incomplete).intersection(used),
    )


def pair_order(pair: Pair) -> tuple[object, ...]:
    """The order of the pair itself, in a form that compares several times faster."""
    source, target = pair
    ours, theirs = source.dataset, target.dataset
    return ours.parts, ours.space, source.name, theirs.parts, theirs.space, target.name


def _usual_kind(dataset: Dataset) -> str:
    return "table" if dataset.space is Space.RELATION else dataset.space.value


def in_table_order(names: set[str], orders: list[tuple[str, ...]]) -> tuple[str, ...]:
    """As the widest of some writes has them. Those in none come last, by name."""
    known = [name for order in sorted(orders, key=len, reverse=True) for name in order]
    return tuple(n for n in dict.fromkeys((*known, *sorted(names))) if n in names and n != WHOLE)


def _recency(sighting: Sighting) -> tuple[object, ...]:
    return sighting.last, sighting.dag_id, sighting.task_id, sighting.run_id, sighting.map_index
