"""The SQL that sums reads inside Snowflake, so that only the sums cross the wire."""

from __future__ import annotations

import json
from datetime import UTC

from airflow_snowlineage.history.labels import LABEL
from airflow_snowlineage.history.snowflake import Values
from airflow_snowlineage.history.sql import (
    TAG_TASK,
    TEMPORARY,
    TIME,
    USAGE,
    Request,
    Window,
    bounds,
    may_be_wanted,
)
from airflow_snowlineage.lineage.rows import MARK
from airflow_snowlineage.lineage.usage import Reader, Reading, read_object
from airflow_snowlineage.settings import Settings

_COLUMN = "COALESCE(TO_JSON(c.value:columnName), 'null')"
_GROUPS = (
    "object_name, object_domain, column_names, user_name, role_name, label, task, written_name"
)


def _table_id(entry: str) -> str:
    """IDs are unique only within a domain, so a stage or a function may have a table's."""
    is_table = f"REGEXP_LIKE({entry}:objectDomain::VARCHAR, '.*(table|view)', 'i')"
    return f"COALESCE(IFF({is_table}, {entry}:objectId::VARCHAR, NULL), '')"


# A statement that fills a temporary table counts as a read if its session also selects from one.
# One query can list an object twice, as direct and as base, so its columns are united first.
_SUMS = f"""\
WITH senders AS (
    SELECT q.query_id, MAX(q.session_id) AS session_id, MAX(q.role_name) AS role_name,
           MAX(q.query_type) AS query_type, MAX({LABEL}) AS label,
           MAX(REGEXP_SUBSTR({TAG_TASK}, '^[^/]+/[^/]+')) AS task,
           MAX(IFF(q.query_type LIKE 'CREATE%' AND REGEXP_LIKE(q.query_text, '{TEMPORARY}', 'is'),
                   1, 0)) AS is_temporary
    FROM {USAGE}.QUERY_HISTORY q
    WHERE q.start_time >= {TIME} AND q.start_time < {TIME}
    GROUP BY q.query_id
),
statements AS (
    SELECT a.query_id, a.query_start_time, a.user_name, s.role_name, s.label, s.task, s.session_id,
           IFF(s.is_temporary = 1, {_table_id("a.object_modified_by_ddl")}, '') AS created_id,
           {_table_id("a.objects_modified[0]")} AS written_id,
           IFF(? = 1, a.objects_modified[0]:objectName::VARCHAR, NULL) AS written_name,
           COALESCE(ARRAY_SIZE(a.objects_modified), 0) = 0
             AND a.object_modified_by_ddl:operationType::VARCHAR IS NULL
             AND COALESCE(s.query_type, '') <> 'TRUNCATE_TABLE' AS is_read,
           ARRAY_CONSTRUCT(a.direct_objects_accessed, a.base_objects_accessed) AS lists
    FROM {USAGE}.ACCESS_HISTORY a
    LEFT JOIN senders s ON s.query_id = a.query_id
    WHERE a.query_start_time >= {TIME} AND a.query_start_time < {TIME}
),
temporary_tables AS (
    SELECT DISTINCT created_id AS id FROM statements WHERE created_id NOT IN ('', '0', '-1')
),
accessed AS (
    SELECT s.query_id, s.query_start_time, s.user_name, s.role_name, s.label, s.task, s.session_id,
           s.is_read, s.written_id, s.written_name, o.value:objectName::VARCHAR AS object_name,
           o.value:objectDomain::VARCHAR AS object_domain,
           IFF(ARRAY_SIZE(o.value:columns) > 0, o.value:columns, PARSE_JSON('[{{}}]')) AS entries,
           {_table_id("o.value")} AS object_id
    FROM statements s, LATERAL FLATTEN(INPUT => s.lists) l, LATERAL FLATTEN(INPUT => l.value) o
    WHERE s.is_read OR s.written_name IS NOT NULL
       OR s.written_id IN (SELECT id FROM temporary_tables)
),
selecting_sessions AS (
    SELECT session_id FROM accessed
    WHERE is_read AND object_id IN (SELECT id FROM temporary_tables)
),
counted AS (
    SELECT r.*, r.is_read OR (r.written_id IN (SELECT id FROM temporary_tables)
                              AND r.session_id IN (SELECT session_id FROM selecting_sessions))
                AS is_counted
    FROM accessed r
    WHERE r.object_id NOT IN (SELECT id FROM temporary_tables)
),
by_query AS (
    SELECT r.query_id, r.user_name, r.role_name, r.label, r.task, r.object_name, r.object_domain,
           MAX(IFF(r.is_counted, NULL, r.written_name)) AS written_name,
           MAX(r.query_start_time) AS started_at,
           LISTAGG(DISTINCT {_COLUMN}, ',') WITHIN GROUP (ORDER BY {_COLUMN}) AS column_names
    FROM counted r, LATERAL FLATTEN(INPUT => r.entries) c
    WHERE r.is_counted OR r.written_name IS NOT NULL
    GROUP BY r.query_id, r.user_name, r.role_name, r.label, r.task, r.object_name, r.object_domain
)
SELECT {_GROUPS},
       COUNT(DISTINCT query_id) AS queries, MAX(started_at) AS last_read
FROM by_query
WHERE object_name IS NOT NULL"""


def sums(window: Window, settings: Settings | None = None, *, with_writes: bool = False) -> Request:
    """The window's reads, by object, columns and reader.

    :param with_writes: Also give what writes read, each with the WRITTEN_NAME.
    """
    wanted = may_be_wanted("object_name", settings)
    values = (*bounds(window), int(with_writes), *bounds(window), *wanted.values)
    return Request(f"{_SUMS}{wanted.text}\nGROUP BY {_GROUPS}", values)


def parse_sum(values: Values) -> Reading | None:
    """None for an object that no one could ask about."""
    if not (found := read_object(values["OBJECT_NAME"], values["OBJECT_DOMAIN"])):
        return None
    dataset, kind = found
    columns = json.loads(f"[{values['COLUMN_NAMES']}]")
    return Reading(
        Reader(values["USER_NAME"] or "", values["ROLE_NAME"] or "", values["LABEL"] or ""),
        dataset,
        () if None in columns or MARK in columns else tuple(sorted(columns)),
        values["QUERIES"],
        values["LAST_READ"].astimezone(UTC),
        kind,
    )
