"""An answer in the format that a request asks for."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

import msgspec
from fastapi import Response
from pydantic import BaseModel, ConfigDict

from airflow_snowlineage.catalog.answers import Diff, Reruns, Shown, Trace
from airflow_snowlineage.catalog.documents import Document, to_document
from airflow_snowlineage.catalog.levels import by_table
from airflow_snowlineage.catalog.sheets import to_sheet
from airflow_snowlineage.catalog.times import parse_time
from airflow_snowlineage.formats.html import to_html
from airflow_snowlineage.formats.mermaid import to_mermaid
from airflow_snowlineage.lineage.model import Sources


class Strict(BaseModel):
    """A misspelt parameter is refused: ignored, it would answer another question."""

    model_config = ConfigDict(extra="forbid")


class GraphOptions(Strict):
    sources: Sources = Sources.COMBINED
    to: Literal["json", "mermaid", "csv", "html"] = "json"
    level: Literal["column", "table"] | None = None
    show_indirect: bool = False


def as_of_time(text: str | None) -> datetime | None:
    return parse_time(text, end_of_day=True) if text else None


def json_reply(document: Document) -> Response:
    return Response(msgspec.json.encode(document), media_type="application/json")


def answer_reply(
    answer: Trace | Reruns | Diff | Shown, options: GraphOptions, title: str
) -> Response:
    """The same text as the command prints for these options."""
    if options.level == "table" and isinstance(answer, Trace | Shown):
        answer = by_table(answer)
    match options.to:
        case "json":
            return json_reply(to_document(answer))
        case "mermaid":
            diagram = to_mermaid(answer.graph, options.level, options.show_indirect)
            return _file(diagram, "plain", "mmd")
        case "csv":
            return _file(to_sheet(answer, show_indirect=options.show_indirect), "csv", "csv")
        case "html":
            return _file(to_html(answer.graph, title, to_document(answer)), "html", "html")


def _file(text: str, subtype: str, suffix: str) -> Response:
    disposition = f'attachment; filename="lineage.{suffix}"'
    return Response(text, 200, {"Content-Disposition": disposition}, f"text/{subtype}")
