"""What the commands that ask the catalog share: their options, and printing an answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from airflow_snowlineage.catalog.answers import Diff, Reruns, Shown, Trace
from airflow_snowlineage.catalog.catalog import LARGEST_LIMIT, Catalog
from airflow_snowlineage.catalog.documents import to_document
from airflow_snowlineage.catalog.levels import by_table
from airflow_snowlineage.catalog.lookup import printable
from airflow_snowlineage.catalog.sheets import to_sheet
from airflow_snowlineage.catalog.text import to_text
from airflow_snowlineage.catalog.times import parse_time
from airflow_snowlineage.cli.options import check_output, render_graph, tell, write_output
from airflow_snowlineage.cli.stores import opened_store

_Command = TypeVar("_Command", bound=Callable[..., Any])

FORMATS = ("tree", "json", "csv", "mermaid", "html")

COUNT = click.IntRange(1, LARGEST_LIMIT)


def time_option(flag: str, *, end_of_day: bool, meaning: str) -> Callable[[_Command], _Command]:
    """Takes a time, a day, or a span back from now."""

    def parse(_context: object, _option: object, text: str | None) -> datetime | None:
        return None if text is None else parse_time(text, end_of_day=end_of_day)

    day = "end" if end_of_day else "start"
    forms = f"Write 2026-03-01 (that day's {day}), 2026-03-01T02:00 (UTC), or 6h (ago)."
    return click.option(flag, metavar="TIME", callback=parse, help=f"{meaning} {forms}")


as_of_option = time_option("--as-of", end_of_day=True, meaning="The lineage that was current then.")


@contextmanager
def opened_catalog(location: str | None, output: Path | None) -> Iterator[Catalog]:
    check_output(output, [location] if location else [])
    with opened_store(location) as (store, settings):
        yield Catalog(store, settings=settings)


def print_answer(
    answer: Trace | Reruns | Diff | Shown,
    to: str,
    output: Path | None,
    *,
    title: str = "",
    level: str | None = None,
    show_indirect: bool = False,
) -> None:
    """Where the format has no room for the answer's notices, they go to standard error."""
    if level == "table" and isinstance(answer, Trace | Shown):
        answer = by_table(answer)

    if to == "tree":
        text = to_text(answer, list_columns=level == "column")
    elif to == "json":
        text = msgspec.json.format(msgspec.json.encode(to_document(answer))).decode() + "\n"
    elif to == "csv":
        text = to_sheet(answer, show_indirect=show_indirect)
    elif to == "html":
        from airflow_snowlineage.formats.html import to_html

        text = to_html(answer.graph, title, to_document(answer))
    else:
        text = render_graph(answer.graph, to, level=level, show_indirect=show_indirect)
    write_output(text, output)
    if to in ("csv", "mermaid") or (answer.cut and to != "tree"):
        for notice in answer.coverage.notices:
            tell(printable(notice))
