"""The explorer's graph: several traces as one. The route serves that page, and is not public."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import Field

from airflow_snowlineage.catalog.answers import Match, Trace, UnresolvedNameError
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.documents import Document, match_document, to_document
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.graph import whole_of
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Graph, Sources, Space
from airflow_snowlineage.lineage.names import spell
from airflow_snowlineage.ui.readers import ReadersCatalog
from airflow_snowlineage.ui.replies import GraphOptions, answer_reply, as_of_time, json_reply

router = APIRouter()

_Direction = Literal["upstream", "downstream"]
_DIRECTIONS: tuple[_Direction, ...] = ("upstream", "downstream")
_MOST_STEPS = 60
_MOST_PROBES = 30
_PROBED_EDGES = 20


class _Step(msgspec.Struct):
    """A table to go one hop beyond, or a column to follow to its ends."""

    direction: _Direction
    name: tuple[str, ...]
    space: Space
    column: str | None


class _Explore(GraphOptions):
    name: str
    account: str | None = None
    as_of: str | None = None
    step: Annotated[list[str], Field(default_factory=list, max_length=_MOST_STEPS)]


@router.get("/explore/graph")
def explore(ask: Annotated[_Explore, Query()], catalog: ReadersCatalog) -> Response:
    walker = _Walker(catalog, ask.sources, as_of_time(ask.as_of))
    start = catalog.upstream(ask.name, account=ask.account, depth=1, limit=1).start
    traces = [walker.walk(start, direction) for direction in _DIRECTIONS]
    for step in map(_parse_step, ask.step):
        column = Column(Dataset(step.name, step.space), step.column or WHOLE)
        try:
            traces.append(walker.walk(Match(spell(column), start.account, column), step.direction))
        except UnresolvedNameError:
            continue  # A shared address may name what this user may not see, or what is gone.

    merged = _merge(traces, walker.columns(traces))
    if ask.to != "json":
        return answer_reply(merged, ask, start.name)
    document = to_document(merged)
    del document["direction"], document["frontier"]
    return json_reply(document | {"expandable": walker.expandable(traces, merged)})


def _parse_step(text: str) -> _Step:
    try:
        return msgspec.json.decode(text, type=_Step)
    except msgspec.DecodeError as error:
        raise InputError(f"The address is damaged ({error}). Search for the name again.") from None


class _Walker:
    def __init__(self, catalog: Catalog, sources: Sources, as_of: datetime | None) -> None:
        self._ask = {"upstream": catalog.upstream, "downstream": catalog.downstream}
        self._sources = sources
        self._as_of = as_of

    def walk(self, start: Match, direction: str) -> Trace:
        depth = 1 if start.column.name == WHOLE else None
        return self._ask[direction](start, self._sources, depth=depth, as_of=self._as_of)

    def columns(self, traces: Sequence[Trace]) -> dict[Dataset, tuple[str, ...]]:
        """Each dataset's columns on any of the walks, in table order."""
        seen = defaultdict(list)
        for trace in traces:
            for dataset, names in trace.graph.columns.items():
                seen[dataset].append(names)
        columns = {}
        for dataset in sorted(seen):
            wanted = set(chain(*seen[dataset]))
            order = max(seen[dataset], key=len)
            if len(order) < len(wanted):
                # No walk saw them all, but one that starts at the table does.
                table = Match(spell(dataset), traces[0].start.account, Column(dataset, WHOLE))
                order = self._hop(table, "upstream", limit=1).graph.columns[dataset]
            known = dict.fromkeys(chain(order, sorted(wanted)))
            columns[dataset] = tuple(name for name in known if name in wanted)
        return columns

    def expandable(self, traces: Sequence[Trace], drawn: Trace) -> list[Document]:
        """The tables at the graph's rim that have more beyond them, and on which side."""
        done = {(trace.start.column, trace.direction) for trace in traces}
        rim = dict.fromkeys(
            (whole_of(column), trace.direction) for trace in traces for column in trace.frontier
        )
        found = []
        for count, (table, direction) in enumerate(end for end in rim if end not in done):
            match = Match(spell(table), drawn.start.account, table)
            if count >= _MOST_PROBES or self._has_more(match, direction, drawn):
                found.append({**match_document(match), "direction": direction})
        return found

    def _has_more(self, table: Match, direction: str, drawn: Trace) -> bool:
        probe = self._hop(table, direction, _PROBED_EDGES)
        return probe.cut or not probe.facts.keys() <= drawn.facts.keys()

    def _hop(self, table: Match, direction: str, limit: int) -> Trace:
        return self._ask[direction](table, self._sources, depth=1, as_of=self._as_of, limit=limit)


def _merge(traces: Sequence[Trace], columns: dict[Dataset, tuple[str, ...]]) -> Trace:
    graphs = [trace.graph for trace in traces]
    graph = Graph(
        sources=graphs[0].sources,
        edges=dict(sorted(edge for graph in graphs for edge in graph.edges.items())),
        indirect=tuple(sorted({use for graph in graphs for use in graph.indirect})),
        columns=columns,
        kinds={dataset: kind for graph in graphs for dataset, kind in graph.kinds.items()},
        incomplete=frozenset().union(*(graph.incomplete for graph in graphs)),
    )
    # What only some of the walks say, such as where they stopped, is not true of the whole.
    shared = set.intersection(*(set(trace.coverage.notices) for trace in traces))
    notices = tuple(notice for notice in traces[0].coverage.notices if notice in shared)
    return msgspec.structs.replace(
        traces[0],
        graph=graph,
        facts={pair: facts for trace in traces for pair, facts in trace.facts.items()},
        indirect={use: facts for trace in traces for use, facts in trace.indirect.items()},
        retired={pair: facts for trace in traces for pair, facts in trace.retired.items()},
        cut=any(trace.cut for trace in traces),
        coverage=msgspec.structs.replace(traces[0].coverage, notices=notices),
    )
