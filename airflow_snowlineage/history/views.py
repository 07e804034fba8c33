"""The SQL that lists views, and what depends on what."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime

from airflow_snowlineage.history.sql import Request, by_name

_VERSIONS = """\
SELECT table_id, table_catalog, table_schema, table_name,
       COALESCE(last_ddl, last_altered, created) AS changed_at
FROM SNOWFLAKE.ACCOUNT_USAGE.VIEWS"""

ALL_VERSIONS = Request(f"{_VERSIONS}\nWHERE deleted IS NULL")

DEPENDENCIES = Request("""\
SELECT referencing_database, referencing_schema, referencing_object_name,
       referencing_object_id, referencing_object_domain,
       referenced_database, referenced_schema, referenced_object_name, referenced_object_domain
FROM SNOWFLAKE.ACCOUNT_USAGE.OBJECT_DEPENDENCIES
WHERE referencing_object_domain IN (
    'VIEW', 'MATERIALIZED VIEW', 'DYNAMIC TABLE', 'SEMANTIC VIEW', 'STREAM')""")


def versions(names: Collection[tuple[str, ...]], now: datetime) -> Request:
    """Which view has each of these names now, but not its text."""
    request = by_name(_VERSIONS, names, now)
    return request._replace(text=f"{request.text} AND deleted IS NULL")
