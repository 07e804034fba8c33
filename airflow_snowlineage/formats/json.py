"""A graph as JSON: the one shape that the command, the artifacts and the viewer share."""

from __future__ import annotations

from typing import Any

import msgspec

from airflow_snowlineage.lineage.graph import without_shortcuts
from airflow_snowlineage.lineage.model import WHOLE, Column, Evidence, Gone, Graph


def graph_document(graph: Graph) -> dict[str, Any]:
    """The graph as plain lists and dicts. Every list is sorted, except a dataset's columns."""
    edges: dict[tuple[tuple[str, ...], tuple[str, ...]], dict[str, Any]] = {}
    drawn = without_shortcuts(graph).edges
    object_edges = []
    for (source, target), evidence in graph.edges.items():
        why = _why(evidence) | ({} if (source, target) in drawn else {"shortcut": True})
        if WHOLE in (source.name, target.name):
            object_edges.append(
                {"source": end_document(source), "target": end_document(target), **why}
            )
        else:
            edges.setdefault((_path(source), _path(target)), why)
    return {
        "sources": graph.sources.value,
        "datasets": [
            {
                "name": list(dataset.parts),
                "space": dataset.space.value,
                "kind": graph.kinds.get(dataset) or "unknown",
                "columns": list(columns),
                "incomplete": dataset in graph.incomplete,
                **gone_document(graph.dropped.get(dataset)),
                **({"account": dataset.parts[0]} if dataset in graph.with_account else {}),
            }
            for dataset, columns in graph.columns.items()
        ],
        "edges": [
            {"source": list(source), "target": list(target), **why}
            for (source, target), why in sorted(edges.items())
        ],
        "object_edges": object_edges,
        "indirect": [
            {"source": end_document(source), "target": end_document(Column(target, WHOLE))}
            for source, target in graph.indirect
        ],
    }


def to_json(graph: Graph, coverage: object = None) -> str:
    """The graph's document with one entry a line, which suits both `grep` and `diff`."""
    members = []
    document = graph_document(graph) | ({"coverage": coverage} if coverage else {})
    for key, value in document.items():
        if isinstance(value, list) and value:
            entries = ",\n    ".join(map(_one_line, value))
            members.append(f'  "{key}": [\n    {entries}\n  ]')
        else:
            members.append(f'  "{key}": {_one_line(value)}')
    return "{\n" + ",\n".join(members) + "\n}\n"


def _one_line(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _path(column: Column) -> tuple[str, ...]:
    return (*column.dataset.parts, column.name)


def end_document(column: Column) -> dict[str, Any]:
    """One end of an edge: a column, or a whole object."""
    return {
        "name": list(column.dataset.parts),
        "space": column.dataset.space.value,
        "column": None if column.name == WHOLE else column.name,
    }


def gone_document(gone: Gone | None) -> dict[str, Any]:
    renamed = {"renamed_to": gone.renamed_to} if gone and gone.renamed_to else {}
    return {"dropped_at": gone.at.isoformat(), **renamed} if gone else {}


def _why(evidence: Evidence) -> dict[str, Any]:
    return {"resolved": evidence is not Evidence.UNRESOLVED, "evidence": evidence.value}
