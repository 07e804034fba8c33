"""ACCESS_HISTORY rows from an exported file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from airflow_snowlineage.exports.export import Export, read_export
from airflow_snowlineage.exports.records import Layout, Problem
from airflow_snowlineage.history.timestamps import parse_timestamp
from airflow_snowlineage.lineage.rows import JSON_COLUMNS, Row, parse_row

ACCESS_HISTORY = Layout(
    "ACCESS_HISTORY",
    needs=[("OBJECTS_MODIFIED", "OBJECT_MODIFIED_BY_DDL")],
    json_columns=JSON_COLUMNS,
    columns=(
        "QUERY_ID",
        "QUERY_START_TIME",
        "PARENT_QUERY_ID",
        "ROOT_QUERY_ID",
        "QUERY_TYPE",
        "IS_OVERWRITE",
        "IS_TEMPORARY",
        "SESSION_ID",
    ),
    optional_text=(
        "USER_NAME",
        "ROLE_NAME",
        "LABEL",
        "TAG_TOKEN",
        "TAG_TASK",
        "QUERY_TAG",
        "QUERY_TEXT",
    ),
    command="snowlineage query",
    when_empty="Export a longer time: ACCESS_HISTORY lags by up to three hours, and stays empty "
    "below Enterprise Edition.",
)


def read_rows(export: Export, on_problem: Callable[[Problem], None]) -> Iterator[Row]:
    """Each row that can be read. Raises InputError for a file that has none."""
    return read_export(export, ACCESS_HISTORY, _parse, on_problem)


def _parse(cells: Mapping[str, str | bytes | None]) -> Row:
    values: dict[str, object] = dict(cells)
    if started := cells.get("QUERY_START_TIME"):
        values["QUERY_START_TIME"] = parse_timestamp(str(started))
    return parse_row(values)
