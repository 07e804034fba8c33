"""An answer in the format that a request asks for."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

import msgspec
from fastapi import Response
from pydantic import BaseModel, ConfigDict

from airflow_snowlineage.catalog.documents import Document
from airflow_snowlineage.catalog.times import parse_time
from airflow_snowlineage.formats.csv import to_csv
from airflow_snowlineage.formats.html import to_html
from airflow_snowlineage.formats.mermaid import to_mermaid
from airflow_snowlineage.lineage.graph import table_level
from airflow_snowlineage.lineage.model import Graph, Sources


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


def graph_reply(graph: Graph, document: Document, options: GraphOptions, title: str) -> Response:
    match options.to:
        case "json":
            return json_reply(document)
        case "mermaid":
            return _file(to_mermaid(graph, options.level, options.show_indirect), "plain", "mmd")
        case "csv":
            shown = table_level(graph) if options.level == "table" else graph
            return _file(to_csv(shown, options.show_indirect), "csv", "csv")
        case "html":
            return _file(to_html(graph, title, document), "html", "html")


def _file(text: str, subtype: str, suffix: str) -> Response:
    disposition = f'attachment; filename="lineage.{suffix}"'
    return Response(text, 200, {"Content-Disposition": disposition}, f"text/{subtype}")
