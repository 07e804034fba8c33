"""An answer in the format that a request asks for."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

import msgspec
from fastapi import Response
from pydantic import BaseModel, ConfigDict

from airflow_snowlineage.catalog.output.json import Document
from airflow_snowlineage.catalog.render import render
from airflow_snowlineage.catalog.words import parse_time
from airflow_snowlineage.lineage.model import Sources

_FILES = {"mermaid": ("plain", "mmd"), "csv": ("csv", "csv"), "html": ("html", "html")}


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


def answer_reply(answer: object, options: GraphOptions, title: str) -> Response:
    """The same text as the command prints for these options."""
    text, _ = render(
        answer, options.to, title=title, level=options.level, show_indirect=options.show_indirect
    )
    if options.to == "json":
        return Response(msgspec.json.format(text, indent=-1), media_type="application/json")
    subtype, suffix = _FILES[options.to]
    headers = {"Content-Disposition": f'attachment; filename="lineage.{suffix}"'}
    if getattr(answer, "cut", False):  # CSV has no other place to say so.
        headers["Snowlineage-Cut"] = "true"
    return Response(text, 200, headers, f"text/{subtype}")
