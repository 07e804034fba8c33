"""View definitions and ordered columns from exports of ACCOUNT_USAGE.VIEWS and COLUMNS."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.export import Export, read_export
from airflow_snowlineage.exports.records import Layout, Problem
from airflow_snowlineage.history.timestamps import parse_timestamp
from airflow_snowlineage.lineage.views import Views

_NAME = ("TABLE_CATALOG", "TABLE_SCHEMA", "TABLE_NAME")
_TIMES = ("CREATED", "LAST_ALTERED", "LAST_DDL", "DELETED")
_NUMBERS = ("TABLE_ID", "ORDINAL_POSITION")

VIEWS = Layout(
    "VIEWS",
    needs=[(column,) for column in (*_NAME, "VIEW_DEFINITION", "CREATED")],
    columns=("TABLE_ID", *_TIMES),
    long_columns=("VIEW_DEFINITION",),
    command="snowlineage query views",
)
COLUMNS = Layout(
    "COLUMNS",
    needs=[(column,) for column in (*_NAME, "COLUMN_NAME", "ORDINAL_POSITION")],
    columns=("TABLE_ID", "DATA_TYPE", "DELETED"),
    command="snowlineage query columns",
)

# As a spreadsheet may write a whole number: in groups of three, or with a fraction of zero.
_WHOLE_NUMBER = re.compile(r"\+?(\d{1,3}(?:[,.'\s\u2019]\d{3}){1,6}|\d{1,19})(?:[.,]0{1,2})?")


def read_views(
    views: Export | None, columns: Export | None, on_problem: Callable[[Problem], None]
) -> Views:
    def rows(export: Export | None, layout: Layout) -> Iterable[dict[str, object]]:
        if export is None:
            return ()
        return read_export(export, layout, lambda cells: _parse(cells, layout), on_problem)

    return Views(rows(views, VIEWS), rows(columns, COLUMNS))


def _parse(cells: Mapping[str, str | bytes | None], layout: Layout) -> dict[str, object]:
    values: dict[str, object] = {}
    for column, cell in cells.items():
        if isinstance(cell, bytes):
            raise InputError(f"{column} holds an array or an object, not text.")
        if cell is None:
            continue
        if column in _TIMES:
            values[column] = parse_timestamp(cell)
        elif column in _NUMBERS:
            values[column] = _whole_number(column, cell)
        else:
            values[column] = cell
    # Snowflake itself leaves a definition out when the role may not see it.
    if missing := layout.missing([*values, "VIEW_DEFINITION"]):
        raise InputError(f"the row has no {missing[0]}.")
    return values


def _whole_number(column: str, text: str) -> int:
    # An exponent rounds a long ID away, but leaves a small number whole.
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?[0-2]", text) and float(text).is_integer():
        return int(float(text))
    if not (match := _WHOLE_NUMBER.fullmatch(text)):
        raise InputError(
            f"{column} is {text[:40]!r}, not a whole number. A spreadsheet may have changed it."
        )
    return int(re.sub(r"\D", "", match[1]))
