"""SNOWFLAKE.ACCOUNT_USAGE: its views, the rows they hold, and their lag."""

from __future__ import annotations

import hashlib
import json
import re
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow_snowlineage.sandbox import governance
from airflow_snowlineage.sandbox.catalog import MATERIALIZED, RELATION, Catalog, Column, Entity
from airflow_snowlineage.sandbox.session import VERBS, Query, Row, now
from airflow_snowlineage.sandbox.warehouse import Warehouse


def _columns(
    text: str, *, numbers: str = "", times: str = "", documents: str = ""
) -> dict[str, str]:
    groups = {"VARCHAR": text, "BIGINT": numbers, "TIMESTAMPTZ": times, "JSON": documents}
    return {name: kind for kind, names in groups.items() for name in names.split()}


VIEWS = {
    "ACCESS_HISTORY": _columns(
        "QUERY_ID USER_NAME PARENT_QUERY_ID ROOT_QUERY_ID",
        times="QUERY_START_TIME",
        documents="DIRECT_OBJECTS_ACCESSED BASE_OBJECTS_ACCESSED OBJECTS_MODIFIED "
        "OBJECT_MODIFIED_BY_DDL POLICIES_REFERENCED",
    ),
    "QUERY_HISTORY": _columns(
        "QUERY_ID QUERY_TEXT QUERY_HASH QUERY_TYPE QUERY_TAG EXECUTION_STATUS ERROR_CODE "
        "ERROR_MESSAGE USER_NAME ROLE_NAME WAREHOUSE_NAME DATABASE_NAME SCHEMA_NAME",
        numbers="SESSION_ID TRANSACTION_ID TOTAL_ELAPSED_TIME BYTES_SCANNED "
        "ROWS_INSERTED ROWS_UPDATED ROWS_DELETED",
        times="START_TIME END_TIME",
    ),
    "VIEWS": _columns(
        "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME VIEW_DEFINITION COMMENT",
        numbers="TABLE_ID",
        times="CREATED LAST_ALTERED LAST_DDL DELETED",
    ),
    "COLUMNS": _columns(
        "TABLE_CATALOG TABLE_SCHEMA TABLE_NAME COLUMN_NAME DATA_TYPE IS_NULLABLE COMMENT",
        numbers="TABLE_ID COLUMN_ID ORDINAL_POSITION CHARACTER_MAXIMUM_LENGTH "
        "NUMERIC_PRECISION NUMERIC_SCALE",
        times="DELETED",
    ),
    "OBJECT_DEPENDENCIES": _columns(
        "REFERENCED_DATABASE REFERENCED_SCHEMA REFERENCED_OBJECT_NAME REFERENCED_OBJECT_DOMAIN "
        "REFERENCING_DATABASE REFERENCING_SCHEMA REFERENCING_OBJECT_NAME "
        "REFERENCING_OBJECT_DOMAIN DEPENDENCY_TYPE",
        numbers="REFERENCED_OBJECT_ID REFERENCING_OBJECT_ID",
    ),
    "TAG_REFERENCES": _columns(
        "TAG_DATABASE TAG_SCHEMA TAG_NAME TAG_VALUE OBJECT_DATABASE OBJECT_SCHEMA OBJECT_NAME "
        "DOMAIN COLUMN_NAME APPLY_METHOD",
        numbers="TAG_ID OBJECT_ID COLUMN_ID",
        times="OBJECT_DELETED",
    ),
    "POLICY_REFERENCES": _columns(
        "POLICY_DB POLICY_SCHEMA POLICY_NAME POLICY_KIND POLICY_STATUS REF_DATABASE_NAME "
        "REF_SCHEMA_NAME REF_ENTITY_NAME REF_ENTITY_DOMAIN REF_COLUMN_NAME REF_ARG_COLUMN_NAMES "
        "TAG_DATABASE TAG_SCHEMA TAG_NAME",
        numbers="POLICY_ID",
    ),
}
# These views show the account as it is now, beside any rows that were loaded into them.
_CURRENT = {"TAG_REFERENCES": governance.tag_rows, "POLICY_REFERENCES": governance.policy_rows}
# In these views, a newer row takes the place of the one with the same key.
_KEYS = {"VIEWS": "TABLE_ID", "COLUMNS": "COLUMN_ID"}
_TYPE_NAMES = {
    "BLOB": "BINARY",
    "DOUBLE": "FLOAT",
    "JSON": "VARIANT",
    "TIMESTAMP": "TIMESTAMP_NTZ",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMP_TZ",
    **{name: name for name in ("BOOLEAN", "DATE", "FLOAT", "TIME")},
}


class AccountUsage:
    """Rows wait here, and move into a view when it is read after their lag has passed."""

    def __init__(self, catalog: Catalog, warehouse: Warehouse, lags: dict[str, float]) -> None:
        self._catalog = catalog
        self._warehouse = warehouse
        self._lags = lags
        self._cached: set[str] = set()
        self._waiting: dict[str, list[tuple[float, Row]]] = {view: [] for view in VIEWS}
        self.views = {
            view: catalog.new("View", ("SNOWFLAKE", "ACCOUNT_USAGE", view)) for view in VIEWS
        }
        catalog.ensure(("SNOWFLAKE", "ACCOUNT_USAGE"))
        for view, entity in self.views.items():
            warehouse.create(entity, VIEWS[view])
            catalog.add(entity)

    def add(self, view: str, rows: Iterable[Row]) -> None:
        recorded = time.monotonic()
        self._waiting[view].extend((recorded, row) for row in rows)

    def load(self, view: str, rows: Iterable[Row]) -> None:
        """Add rows from outside, or none if one of them is wrong."""
        types = VIEWS[view]
        self.add(
            view,
            [{key.upper(): _typed(row[key], types[key.upper()]) for key in row} for row in rows],
        )

    def set_lag(self, view: str, seconds: float) -> None:
        self.publish(view)  # A longer lag must not take back rows that are already due.
        self._lags[view] = seconds

    def is_due(self, view: str, row: Row, age: float) -> bool:
        return age >= self._lags[view]

    def publish(self, view: str) -> None:
        if view == "OBJECT_DEPENDENCIES":
            self._publish_dependencies()
        if view in _CURRENT:
            loaded = [row for _, row in self._waiting[view]]
            self._replace(view, _CURRENT[view](self._catalog) + loaded)
            return
        moment = time.monotonic()
        due, waiting = [], []
        for recorded, row in self._waiting[view]:
            if self.is_due(view, row, moment - recorded):
                due.append(row)
            else:
                waiting.append((recorded, row))
        if due:
            entity = self.views[view]
            self._warehouse.append(entity, due)
            if key := _KEYS.get(view):
                newest = f"SELECT max(rowid) FROM {entity.storage} GROUP BY {key}"
                self._warehouse.run(
                    f"DELETE FROM {entity.storage} WHERE {key} NOTNULL AND rowid NOT IN ({newest})"
                )
        self._waiting[view] = waiting

    def _publish_dependencies(self) -> None:
        """This view has no history. It lists the views that are older than its lag, as of now."""
        oldest = now() - timedelta(seconds=self._lags["OBJECT_DEPENDENCIES"])
        rows = [
            {**_end("REFERENCING", view), **_end("REFERENCED", used), "DEPENDENCY_TYPE": "BY_NAME"}
            for view in self._catalog
            if view.query and view.family == RELATION and view.created <= oldest
            for used in self._catalog.named_by(view)
        ]
        self._replace("OBJECT_DEPENDENCIES", rows)

    def _replace(self, view: str, rows: list[Row]) -> None:
        table = self.views[view]
        self._warehouse.run(f"DELETE FROM {table.storage}")
        self._warehouse.append(table, rows)

    def record_query(self, query: Query) -> None:
        hashed = hashlib.sha256(" ".join(query.text.split()).encode(errors="replace")).hexdigest()
        more = {"BYTES_SCANNED": self._scan(query), "QUERY_HASH": hashed[:32]}
        self.add("QUERY_HISTORY", [{**query_row(query), **more}])
        common: Row = {
            "QUERY_ID": query.id,
            "QUERY_START_TIME": query.start,
            "USER_NAME": query.session.user,
            "PARENT_QUERY_ID": query.parent and query.parent.id,
            "ROOT_QUERY_ID": query.root and query.root.id,
            **{
                name: []
                for name in VIEWS["ACCESS_HISTORY"]
                if "OBJECTS" in name or "POLICIES" in name
            },
        }
        if not query.error:
            self.add("ACCESS_HISTORY", [{**common, **row} for row in query.access])

    def _scan(self, query: Query) -> int:
        """A made-up size. A read that is repeated with no write between is served from a cache."""
        if query.type != "SELECT" and query.access:
            self._cached.clear()
        is_cached = query.text in self._cached
        if query.type == "SELECT":
            self._cached.add(query.text)
        return 0 if is_cached else 1024 * len(query.access)

    def record_object(self, entity: Entity) -> None:
        if entity.family == RELATION:
            self.add("COLUMNS", column_rows(entity))
            self.add("VIEWS", [view_row(entity)] if entity.domain in {"View", MATERIALIZED} else [])


def query_row(query: Query) -> Row:
    session = query.session
    return {
        "QUERY_ID": query.id,
        "QUERY_TEXT": query.text,
        "QUERY_TYPE": query.type,
        "QUERY_TAG": query.tag,
        "EXECUTION_STATUS": query.status,
        "ERROR_CODE": query.error and f"{query.error.code:06}",
        "ERROR_MESSAGE": query.error and str(query.error),
        "USER_NAME": session.user,
        "ROLE_NAME": session.role,
        "WAREHOUSE_NAME": session.warehouse,
        "DATABASE_NAME": session.database,
        "SCHEMA_NAME": session.schema,
        "SESSION_ID": session.id,
        "TRANSACTION_ID": query.transaction,
        "TOTAL_ELAPSED_TIME": query.end and round((query.end - query.start).total_seconds() * 1000),
        **{f"ROWS_{verb.upper()}": query.changed[verb] for verb in VERBS},
        "START_TIME": query.start,
        "END_TIME": query.end,
    }


def table_row(entity: Entity) -> Row:
    names = dict(zip(("TABLE_CATALOG", "TABLE_SCHEMA", "TABLE_NAME"), entity.name, strict=True))
    return {**names, "TABLE_ID": entity.id, "DELETED": entity.deleted}


def _end(side: str, entity: Entity) -> Row:
    keys = ("DATABASE", "SCHEMA", "OBJECT_NAME", "OBJECT_ID", "OBJECT_DOMAIN")
    values = (*entity.name, entity.id, entity.domain.upper())
    return {f"{side}_{key}": value for key, value in zip(keys, values, strict=True)}


def view_row(view: Entity) -> Row:
    times = {"CREATED": view.created, "LAST_ALTERED": view.altered, "LAST_DDL": view.altered}
    return {**table_row(view), **times, "VIEW_DEFINITION": view.definition}


def column_rows(entity: Entity) -> list[Row]:
    return [
        {
            **table_row(entity),
            **data_type(column),
            "COLUMN_ID": column.id,
            "COLUMN_NAME": column.name,
            "ORDINAL_POSITION": position,
            "IS_NULLABLE": "YES",
            "DELETED": column.deleted or entity.deleted,
        }
        for position, column in enumerate([*entity.columns, *entity.dropped_columns], start=1)
    ]


def data_type(column: Column) -> Row:
    if number := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)|\w*INT|U?INTEGER", column.type):
        return {
            "DATA_TYPE": "NUMBER",
            "NUMERIC_PRECISION": int(number[1] or 38),
            "NUMERIC_SCALE": int(number[2] or 0),
        }
    if name := "ARRAY" if column.type.endswith("]") else _TYPE_NAMES.get(column.type):
        return {"DATA_TYPE": name}
    return {"DATA_TYPE": "TEXT", "CHARACTER_MAXIMUM_LENGTH": 16777216}


def _typed(value: Any, kind: str) -> Any:
    if value is None:
        return None
    if kind == "TIMESTAMPTZ":
        moment = datetime.fromisoformat(re.sub(r" (?=[-+Z])", "", value))
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if kind == "JSON":
        return json.loads(value) if isinstance(value, str) else value
    return int(value) if kind == "BIGINT" else str(value)
