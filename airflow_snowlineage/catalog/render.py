"""An answer in any format, for the command, the routes and Python alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from airflow_snowlineage.catalog.answers import Shown, Trace
from airflow_snowlineage.catalog.output.csv import rows
from airflow_snowlineage.catalog.output.json import Document, members
from airflow_snowlineage.catalog.output.text import TextOptions, to_text
from airflow_snowlineage.formats.csv import write_csv
from airflow_snowlineage.formats.json import to_json
from airflow_snowlineage.formats.mermaid import draw
from airflow_snowlineage.lineage.graph import table_level
from airflow_snowlineage.lineage.model import Graph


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
    layout: TextOptions | None = None,
    gaps: Sequence[str] = (),
) -> Rendered:
    """An answer or a bare graph, as ``tree`` (text), ``json``, ``csv``, ``mermaid`` or ``html``.

    :param gaps: What a bare graph lacks, for Mermaid or JSON to say. An answer has its coverage.
    """
    is_bare = isinstance(answer, Graph)
    if level == "table" and to != "html" and isinstance(answer, Graph | Trace | Shown):
        answer = table_level(answer) if isinstance(answer, Graph) else answer.by_table()
    graph: Any = answer if is_bare else getattr(answer, "graph", None)
    layout = (layout or TextOptions())._replace(list_columns=level == "column")
    notices: tuple[str, ...] = ()
    if coverage := getattr(answer, "coverage", None):
        notices = tuple(n for n in coverage.notices if not layout.quiet or n != coverage.summary)
    if to == "csv":
        return Rendered(write_csv(rows(answer, show_indirect)), notices)
    if to == "mermaid":
        summary = coverage.summary if coverage else ""
        gaps = [*gaps, *(notice for notice in notices if notice != summary)]
        diagram = draw(graph, level, show_indirect, gaps, summary)
        return Rendered(diagram.text, (*diagram.notices, *notices))
    if to == "json" and is_bare:
        text = to_json(graph, {"notices": gaps} if gaps else None)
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
