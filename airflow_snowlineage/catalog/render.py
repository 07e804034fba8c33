"""An answer in any format, for the command, the routes and Python alike.

A new kind of answer registers its JSON with ``members``, its CSV with ``rows``, and its text with
``text.sections``. Mermaid and HTML draw its ``graph``.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict

from airflow_snowlineage.catalog.answers import (
    Diff,
    EdgeInfo,
    Found,
    PossibleLink,
    Reruns,
    Shown,
    ShownAttempt,
    ShownQuery,
    Trace,
    Writer,
    task_name,
)
from airflow_snowlineage.catalog.text import Layout, to_text
from airflow_snowlineage.formats.csv import edge_rows, write_csv
from airflow_snowlineage.formats.json import end_document, graph_document, to_json
from airflow_snowlineage.formats.mermaid import draw
from airflow_snowlineage.lineage.graph import table_level
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Graph, Pair
from airflow_snowlineage.lineage.names import name_of

Document = dict[str, Any]

_INFO = ("first_seen", "last_seen", "tasks")


class Rendered(NamedTuple):
    text: str
    notices: tuple[str, ...]
    """What the reader should be told, and the format has no room for."""


def render(
    answer: Any,
    to: str,
    *,
    title: str = "Column lineage",
    level: str | None = None,
    show_indirect: bool = False,
    layout: Layout | None = None,
) -> Rendered:
    """An answer or a bare graph, as ``tree`` (text), ``json``, ``csv``, ``mermaid`` or ``html``."""
    is_bare = isinstance(answer, Graph)
    if level == "table" and to != "html" and isinstance(answer, Graph | Trace | Shown):
        answer = table_level(answer) if isinstance(answer, Graph) else answer.by_table()
    graph: Any = answer if is_bare else getattr(answer, "graph", None)
    layout = (layout or Layout())._replace(list_columns=level == "column")
    notices: tuple[str, ...] = ()
    if coverage := getattr(answer, "coverage", None):
        notices = tuple(n for n in coverage.notices if not layout.quiet or n != coverage.summary)
    if to == "csv":
        return Rendered(write_csv(rows(answer, show_indirect)), notices)
    if to == "mermaid":
        diagram = draw(graph, level, show_indirect)
        return Rendered(diagram.text, (*diagram.notices, *notices))
    if to == "json" and is_bare:
        text = to_json(graph)
    elif to == "json":
        text = msgspec.json.format(msgspec.json.encode(members(answer))).decode() + "\n"
    elif to == "html":
        from airflow_snowlineage.formats.html import to_html

        text = to_html([to_document(answer)], title, level, show_indirect)
    else:
        return Rendered(to_text(answer, layout), ())
    return Rendered(text, notices if getattr(answer, "cut", False) else ())


def to_document(answer: object) -> Document:
    """The answer in JSON's own types. Times are ISO 8601, in UTC."""
    document: Document = msgspec.json.decode(msgspec.json.encode(members(answer)))
    return document


# JSON


@singledispatch
def members(answer: object) -> Document:
    """A graph is spread at the top level, so ``edges`` is the same list wherever it appears."""
    raise TypeError(f"{type(answer).__name__} is not an answer of the catalog")


members.register(Graph, graph_document)


@members.register
def _trace(trace: Trace) -> Document:
    uses = {(read, Column(table, WHOLE)): info for (read, table), info in trace.indirect.items()}
    return {
        "direction": trace.direction,
        **_starts(trace.starts),
        **graph_document(trace.graph),
        "facts": info_documents(trace.facts),
        "indirect_facts": info_documents(uses),
        "retired": info_documents(trace.retired),
        "written_by": _writers(trace.written_by),
        "frontier": [end_document(column) for column in trace.frontier],
        "possible_links": list(map(_link, trace.possible_links)),
        "cut": trace.cut,
        "coverage": trace.coverage,
    }


@members.register
def _reruns(reruns: Reruns) -> Document:
    return {
        **_starts(reruns.starts),
        "since": reruns.since,
        "reruns": [
            {
                **asdict(rerun.task),
                "map_name": rerun.map_name,
                "at": rerun.at,
                "read": [dataset.parts for dataset in rerun.read],
                "wrote": [dataset.parts for dataset in rerun.wrote],
                "moves": [{"read": a.parts, "wrote": b.parts} for a, b in rerun.moves],
                "presumed": rerun.presumed,
                "appends": [dataset.parts for dataset in rerun.appends],
                "appends_in_doubt": [dataset.parts for dataset in rerun.appends_in_doubt],
                "assets": rerun.assets,
                "possible": rerun.possible,
                "reason": rerun.reason or None,
                "needs": rerun.needs,
                "blocked": rerun.blocked or None,
            }
            for rerun in reruns.tasks
        ],
        "gaps": reruns.gaps,
        **graph_document(reruns.graph),
        "cut": reruns.cut,
        "coverage": reruns.coverage,
    }


@members.register
def _found(found: Found) -> Document:
    matches = [
        match_document(match) | ({"dropped_at": at} if (at := found.dropped.get(match)) else {})
        for match in found.matches
    ]
    return {"text": found.text, "matches": matches, "cut": found.cut}


@members.register
def _diff(diff: Diff) -> Document:
    return {
        "before": diff.before,
        "after": diff.after,
        "differs": diff.differs,
        "new": info_documents(diff.new),
        "gone": info_documents(diff.gone),
        "unconfirmed": [
            {**info_documents({pair: each.facts})[0], "reason": each.reason}
            for pair, each in diff.unconfirmed.items()
        ],
        **graph_document(diff.graph),
        "cut": diff.cut,
        "coverage": diff.coverage,
    }


@members.register
def _shown(shown: Shown) -> Document:
    return {
        "scope": shown.scope,
        "run_id": shown.run_id,
        "status": shown.status,
        "explanation": shown.explanation,
        "latest_by": shown.latest_by,
        **graph_document(shown.graph),
        "facts": info_documents(shown.facts),
        "superseded": info_documents(
            {p: i for p, i in shown.facts.items() if p in shown.superseded}
        ),
        "written_by": _writers(shown.written_by),
        "attempts": [_with_key_spread(attempt) for attempt in shown.attempts],
        "queries": [_with_key_spread(query) for query in shown.queries],
        "counts": shown.counts,
        "changes": members(shown.changes) if shown.changes else None,
        "possible_links": list(map(_link, shown.possible_links)),
        "cut": shown.cut,
        "coverage": shown.coverage,
    }


def match_document(match: Match) -> Document:
    return {"text": match.name, "account": match.account, **end_document(match.column)}


def info_documents(edges: Mapping[Pair, EdgeInfo]) -> list[Document]:
    return [
        {"source": end_document(source), "target": end_document(target), **asdict(info)}
        for (source, target), info in edges.items()
    ]


def _writers(written_by: Mapping[Dataset, Sequence[Writer]]) -> list[Document]:
    return [
        {**end_document(Column(dataset, WHOLE)), "tasks": written_by[dataset]}
        for dataset in sorted(written_by)
    ]


def _link(link: PossibleLink) -> Document:
    return {**asdict(link), "source": name_of(link.source), "target": name_of(link.target)}


def _starts(starts: Sequence[Match]) -> Document:
    return {"start": match_document(starts[0]), "starts": [start.name for start in starts]}


def _with_key_spread(record: ShownAttempt | ShownQuery) -> Document:
    fields = asdict(record)
    return {**asdict(fields.pop("key")), **fields}


# CSV


@singledispatch
def rows(answer: object, show_indirect: bool) -> Iterable[Sequence[str]]:
    """A header, and then the answer's rows."""
    raise TypeError(f"{type(answer).__name__} has no CSV form")


rows.register(Graph, edge_rows)


@rows.register
def _trace_rows(trace: Trace, show_indirect: bool) -> Iterable[Sequence[str]]:
    def cells(pair: Pair, indirect: bool) -> Sequence[str]:
        return _cells(trace.indirect[pair[0], pair[1].dataset] if indirect else trace.facts[pair])

    return edge_rows(trace.graph, True, _INFO, cells)


@rows.register
def _shown_rows(shown: Shown, show_indirect: bool) -> Iterable[Sequence[str]]:
    def cells(pair: Pair, indirect: bool) -> Sequence[str]:
        return [""] * len(_INFO) if indirect else _cells(shown.facts[pair])

    return edge_rows(shown.graph, show_indirect, _INFO, cells)


@rows.register
def _diff_rows(diff: Diff, show_indirect: bool) -> Iterable[Sequence[str]]:
    def cells(pair: Pair, indirect: bool) -> Sequence[str]:
        if each := diff.unconfirmed.get(pair):
            return *_cells(each.facts), "unconfirmed", each.reason
        if pair in diff.new:
            return *_cells(diff.new[pair]), "new", ""
        return *_cells(diff.gone[pair]), "gone", ""

    return edge_rows(diff.graph, False, (*_INFO, "change", "reason"), cells)


@rows.register
def _found_rows(found: Found, show_indirect: bool) -> Iterable[Sequence[str]]:
    return [("name", "account"), *((match.name, match.account) for match in found.matches)]


@rows.register
def _rerun_rows(reruns: Reruns, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield (
        *("order", "dag_id", "run_id", "task_id", "map_index", "at", "presumed", "read", "wrote"),
        *("possible", "reason", "blocked"),
    )
    for order, rerun in enumerate(reruns.tasks, start=1):
        task = rerun.task
        yield (
            str(order),
            *(name or "" for name in (task.dag_id, task.run_id, task.task_id)),
            str(task.map_index) if task.map_index >= 0 else "",
            rerun.at.isoformat(),
            str(rerun.presumed).lower(),
            *(", ".join(map(name_of, datasets)) for datasets in (rerun.read, rerun.wrote)),
            str(rerun.possible).lower(),
            rerun.reason,
            rerun.blocked,
        )


def _cells(info: EdgeInfo) -> tuple[str, ...]:
    tasks = ", ".join(map(task_name, info.tasks))
    return info.first_seen.isoformat(), info.last_seen.isoformat(), tasks
