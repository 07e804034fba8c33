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
           IFF(s.is_temporary = 1, a.object_modified_by_ddl:objectId::NUMBER, NULL) AS created_id,
           a.objects_modified[0]:objectId::VARCHAR AS written_id,
           COALESCE(ARRAY_SIZE(a.objects_modified), 0) = 0
             AND a.object_modified_by_ddl:operationType::VARCHAR IS NULL
             AND COALESCE(s.query_type, '') <> 'TRUNCATE_TABLE' AS is_read,
           ARRAY_CONSTRUCT(a.direct_objects_accessed, a.base_objects_accessed) AS lists
    FROM {USAGE}.ACCESS_HISTORY a
    LEFT JOIN senders s ON s.query_id = a.query_id
    WHERE a.query_start_time >= {TIME} AND a.query_start_time < {TIME}
),
temporary_tables AS (
    SELECT DISTINCT created_id::VARCHAR AS id FROM statements WHERE created_id > 0
),
accessed AS (
    SELECT s.query_id, s.query_start_time, s.user_name, s.role_name, s.label, s.task, s.session_id,
           s.is_read, o.value:objectName::VARCHAR AS object_name,
           o.value:objectDomain::VARCHAR AS object_domain,
           IFF(ARRAY_SIZE(o.value:columns) > 0, o.value:columns, PARSE_JSON('[{{}}]')) AS entries,
           COALESCE(o.value:objectId::VARCHAR, '') AS object_id
    FROM statements s, LATERAL FLATTEN(INPUT => s.lists) l, LATERAL FLATTEN(INPUT => l.value) o
    WHERE s.is_read OR s.written_id IN (SELECT id FROM temporary_tables)
),
selecting_sessions AS (
    SELECT session_id FROM accessed
    WHERE is_read AND object_id IN (SELECT id FROM temporary_tables)
),
by_query AS (
    SELECT r.query_id, r.user_name, r.role_name, r.label, r.task, r.object_name, r.object_domain,
           MAX(r.query_start_time) AS started_at,
           LISTAGG(DISTINCT {_COLUMN}, ',') WITHIN GROUP (ORDER BY {_COLUMN}) AS column_names
    FROM accessed r, LATERAL FLATTEN(INPUT => r.entries) c
    WHERE r.object_id NOT IN (SELECT id FROM temporary_tables)
      AND (r.is_read OR r.session_id IN (SELECT session_id FROM selecting_sessions))
    GROUP BY r.query_id, r.user_name, r.role_name, r.label, r.task, r.object_name, r.object_domain
)
SELECT object_name, object_domain, column_names, user_name, role_name, label, task,
       COUNT(DISTINCT query_id) AS queries, MAX(started_at) AS last_read
FROM by_query
WHERE object_name IS NOT NULL"""
_GROUPS = "GROUP BY object_name, object_domain, column_names, user_name, role_name, label, task"


def sums(window: Window, settings: Settings | None = None) -> Request:
    """The window's reads, by object, columns and reader."""
    wanted = may_be_wanted("object_name", settings)
    return Request(f"{_SUMS}{wanted.text}\n{_GROUPS}", (*bounds(window) * 2, *wanted.values))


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
