"""All the SQL that we send to Snowflake. Values are bound, never written into the text.

Lists are bound as one JSON array, so the text is the same for one ID or ten thousand. Every read
of a history view is bounded in time: without that, Snowflake scans a year.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from airflow_snowlineage.history.labels import LABEL
from airflow_snowlineage.history.outcomes import CONDITIONAL_DDL, DDL_WITHOUT_DATA
from airflow_snowlineage.settings import Settings

HISTORY_KEPT = timedelta(days=365)
LONGEST_STATEMENT = timedelta(days=7)
TRANSACTION_SPAN = timedelta(days=1)
"""How long after a statement we look for the end of its transaction."""

USAGE = "SNOWFLAKE.ACCOUNT_USAGE"
TIME = "TO_TIMESTAMP_LTZ(?)"  # From epoch seconds, which no session parameter can misread.
_ITEMS = "TABLE(FLATTEN(INPUT => PARSE_JSON(?)))"
_WANTED = f"wanted AS (SELECT value::VARCHAR AS id FROM {_ITEMS})"

# The patterns match from the statement's start, so a keyword in a comment or string is no match.
_GAP = r"([[:space:]]|/[*]([^*]|[*]+[^*/])*[*]+/|(--|//)[^\n]*\n)"
_OVERWRITE = f"{_GAP}*insert{_GAP}+overwrite{_GAP}.*"
TEMPORARY = (
    f"{_GAP}*create[[:space:]]+((or|replace|secure|local|global|scoped)[[:space:]]+)*"
    "(temp|temporary|volatile)[[:space:]].*"
)
_CONDITIONAL, _WITHOUT_DATA = (
    f"{_GAP}*({words.replace(' ', '[[:space:]]+')})[[:space:]].*"
    for words in (CONDITIONAL_DDL, DDL_WITHOUT_DATA)
)
_MAY_HAVE_NO_ROW = f"""\
CASE WHEN q.query_type = 'COPY' THEN q.rows_inserted = 0
         WHEN REGEXP_LIKE(q.query_text, '{_CONDITIONAL}', 'is')
         THEN q.query_type <> 'CREATE_TABLE_AS_SELECT' OR q.rows_inserted = 0
         ELSE REGEXP_LIKE(q.query_text, '{_WITHOUT_DATA}', 'is')
    END"""
_TOKEN = """'"snowlineage" *: *"([0-9a-f]{32})"', 1, 1, 'e', 1"""
_TAG_TOKEN = f"REGEXP_SUBSTR(q.query_tag, {_TOKEN})"
TAG_TASK = """REGEXP_SUBSTR(q.query_tag, '"snowlineage_task" *: *"([^"]+)"', 1, 1, 'e', 1)"""

_ROW_COLUMNS = f"""\
    a.query_id, a.query_start_time, a.parent_query_id, a.root_query_id,
    a.direct_objects_accessed, a.base_objects_accessed,
    a.objects_modified, a.object_modified_by_ddl,
    q.query_type, q.session_id,
    q.rows_inserted, q.rows_updated, q.rows_deleted, q.end_time,
    REGEXP_LIKE(q.query_text, '{_OVERWRITE}', 'is') AS is_overwrite,
    REGEXP_LIKE(q.query_text, '{TEMPORARY}', 'is') AS is_temporary,
    a.user_name, q.role_name,
    {LABEL} AS label,
    {_TAG_TOKEN} AS tag_token,
    {TAG_TASK} AS tag_task"""

# The DDL column is also filled for roles, tags, sessions and more, which move no data.
_CHANGED_SOMETHING = """(ARRAY_SIZE(a.objects_modified) > 0 OR q.query_type = 'TRUNCATE_TABLE'
       OR REGEXP_LIKE(a.object_modified_by_ddl:objectDomain::VARCHAR,
                      '.*(table|view|stream|stage|schema|database|truncated)', 'i'))"""

# The one object that a statement changes. NULL if it could change any other name too.
_DDL, _WRITTEN = "a.object_modified_by_ddl", "a.objects_modified[0]"
_SOLE_TARGET = f"""\
CASE WHEN ARRAY_SIZE(a.objects_modified) > 1 THEN NULL
           WHEN {_DDL}:operationType::VARCHAR IS NULL THEN {_WRITTEN}:objectName::VARCHAR
           WHEN {_DDL}:operationType::VARCHAR IN ('CREATE', 'REPLACE', 'DROP')
            AND COALESCE({_WRITTEN}:objectName::VARCHAR
                         = {_DDL}:objectName::VARCHAR, TRUE)
           THEN {_DDL}:objectName::VARCHAR
      END"""
_PLAIN_PART = "[A-Z0-9_$]"
_PLAIN_PATTERN = re.compile(r"[A-Z0-9_$*?]+(\.[A-Z0-9_$*?]+){0,2}")

# QUERY_HISTORY now and then holds a query twice.
_ONCE = """QUALIFY ROW_NUMBER() OVER (
        PARTITION BY r.query_id
        ORDER BY IFF(UPPER(r.execution_status) = 'SUCCESS', 0, 1),
                 r.end_time DESC NULLS LAST) = 1"""

_RECENT = f"""\
FROM {USAGE}.QUERY_HISTORY
    WHERE start_time >= {TIME} AND start_time < {TIME}"""

# `history` is QUERY_HISTORY with the fate of each statement's transaction. One that was begun is
# open until its session commits, which DDL does too. Each part reads the view for itself: one
# shared read would be materialized, with the text of every query in the window.
_HISTORY = f"""\
explicit AS (
    SELECT transaction_id, COUNT_IF(query_type = 'ROLLBACK') AS rollbacks,
           COUNT_IF(query_type = 'COMMIT') AS commits
    {_RECENT}
      AND query_type IN ('BEGIN_TRANSACTION', 'COMMIT', 'ROLLBACK')
      AND transaction_id <> 0 AND UPPER(execution_status) = 'SUCCESS'
    GROUP BY transaction_id
),
sessions AS (
    SELECT session_id, MAX(start_time) AS last_commit
    {_RECENT}
      AND REGEXP_LIKE(query_type, 'COMMIT|(CREATE|ALTER|DROP|RENAME|GRANT|REVOKE).*')
      AND query_type <> 'ALTER_SESSION' AND UPPER(execution_status) = 'SUCCESS'
    GROUP BY session_id
),
history AS (
    SELECT r.query_id, r.query_type, r.query_text, r.query_tag, r.execution_status, r.error_code,
           r.session_id, r.user_name, r.role_name, r.start_time, r.end_time, r.rows_inserted,
           r.rows_updated, r.rows_deleted,
           CASE WHEN e.transaction_id IS NULL THEN NULL
                WHEN e.rollbacks > 0 THEN 'rolled_back'
                WHEN e.commits > 0 OR s.last_commit >= r.start_time THEN 'committed'
                ELSE 'open'
           END AS transaction_state
    FROM {USAGE}.QUERY_HISTORY r
    LEFT JOIN explicit e ON e.transaction_id = r.transaction_id
    LEFT JOIN sessions s ON s.session_id = r.session_id
    WHERE r.start_time >= {TIME} AND r.start_time < {TIME}
    {_ONCE}
)"""

_OUTCOME_COLUMNS = f"""\
    q.query_id, q.query_type, UPPER(q.execution_status) AS status, q.error_code,
    q.start_time, q.end_time, q.transaction_state, q.user_name,
    {_MAY_HAVE_NO_ROW} AS may_have_no_row"""

# When each session first and last showed a token: in its tag, or in the statement that set that.
_SPANS = f"""\
marks AS (
    SELECT session_id, start_time,
           CONCAT(IFF(query_type = 'ALTER_SESSION', query_text, ''),
                  COALESCE(query_tag, '')) AS mark
    {_RECENT}
),
spans AS (
    SELECT session_id, REGEXP_SUBSTR(mark, {_TOKEN}) AS token,
           MIN(start_time) AS first_seen, MAX(start_time) AS last_seen
    FROM marks
    WHERE CONTAINS(mark, 'snowlineage')
    GROUP BY 1, 2
)"""

_ROWS = f"""\
SELECT
{_ROW_COLUMNS},
    q.start_time, UPPER(q.execution_status) AS status, q.error_code, q.transaction_state
FROM {USAGE}.ACCESS_HISTORY a
LEFT JOIN history q ON q.query_id = a.query_id
WHERE a.query_start_time >= {TIME} AND a.query_start_time < {TIME}"""

_VIEWS = f"""\
SELECT table_id, table_catalog, table_schema, table_name, view_definition,
       created, last_altered, last_ddl, deleted
FROM {USAGE}.VIEWS"""

_COLUMNS = f"""\
SELECT table_id, table_catalog, table_schema, table_name,
       column_id, column_name, ordinal_position, data_type,
       character_maximum_length, numeric_precision, numeric_scale, comment, deleted
FROM {USAGE}.COLUMNS"""

_NAMED = f"""\
JOIN (
    SELECT value[0]::VARCHAR AS part_1, value[1]::VARCHAR AS part_2, value[2]::VARCHAR AS part_3
    FROM {_ITEMS}
) wanted ON table_catalog = part_1 AND table_schema = part_2 AND table_name = part_3
WHERE (deleted IS NULL OR deleted >= {TIME})"""


class Request(NamedTuple):
    text: str
    values: tuple[str | int, ...] = ()


class Window(NamedTuple):
    """From ``start`` up to but not including ``end``."""

    start: datetime
    end: datetime


def outcomes(query_ids: Iterable[str], window: Window) -> Request:
    """How these statements ended."""
    return Request(
        f"WITH {_WANTED},\n{_HISTORY}\nSELECT\n{_OUTCOME_COLUMNS}\nFROM history q\n"
        "WHERE q.query_id IN (SELECT id FROM wanted)",
        (_array(query_ids), *_history_bounds(window)),
    )


def tagged(tokens: Iterable[str], window: Window) -> Request:
    """How the statements that carry one of these tags ended.

    dbt replaces the session's tag for a model that has its own, and then puts it back. So a
    statement with no token takes the one that its session showed both before and after it.
    """
    return Request(
        f"WITH {_WANTED},\n{_HISTORY},\n{_SPANS}\nSELECT\n{_OUTCOME_COLUMNS}, s.token AS tag\n"
        "FROM history q\nJOIN spans s ON s.session_id = q.session_id\n"
        "  AND q.start_time BETWEEN s.first_seen AND s.last_seen\n"
        "WHERE s.token IN (SELECT id FROM wanted)\n"
        f"  AND COALESCE(NULLIF({_TAG_TOKEN}, ''), s.token) = s.token",
        (_array(tokens), *_history_bounds(window), *bounds(window)),
    )


def named_tasks(users: Iterable[str], window: Window) -> Request:
    """The task instances that these users' tags name, and when each was at work."""
    return Request(
        f"""\
WITH {_WANTED}
SELECT {_TAG_TOKEN} AS tag, {TAG_TASK} AS task,
       MIN(q.start_time) AS first_start, MAX(q.start_time) AS last_start
FROM {USAGE}.QUERY_HISTORY q
WHERE q.start_time >= {TIME} AND q.start_time < {TIME}
  AND CONTAINS(q.query_tag, 'snowlineage_task') AND q.user_name IN (SELECT id FROM wanted)
GROUP BY 1, 2""",
        (_array(users), *bounds(window)),
    )


def ran_within(query_ids: Iterable[str], window: Window, began_in: Window | None = None) -> Request:
    """What else the session of each of these statements ran while that statement ran."""
    return Request(
        f"WITH {_WANTED},\n{_HISTORY}\nSELECT p.query_id AS outer_id,\n{_OUTCOME_COLUMNS}\n"
        f"FROM (\n    SELECT query_id, session_id, start_time, end_time\n    {_RECENT}\n"
        "      AND query_id IN (SELECT id FROM wanted)\n) p\n"
        "JOIN history q ON q.session_id = p.session_id AND q.query_id <> p.query_id\n"
        "  AND q.start_time >= p.start_time AND q.start_time <= p.end_time",
        (_array(query_ids), *_history_bounds(window), *bounds(began_in or window)),
    )


def rows(query_ids: Iterable[str], window: Window) -> Request:
    """The ACCESS_HISTORY rows of these statements and of their children."""
    return Request(
        f"WITH {_WANTED},\n{_HISTORY}\n{_ROWS}\n"
        "  AND (a.query_id IN (SELECT id FROM wanted)\n"
        "       OR a.parent_query_id IN (SELECT id FROM wanted)\n"
        "       OR a.root_query_id IN (SELECT id FROM wanted))",
        (_array(query_ids), *_history_bounds(window), *bounds(window)),
    )


def reads(query_ids: Iterable[str], window: Window) -> Request:
    """What these statements read, and as whom."""
    return Request(
        f"""\
WITH {_WANTED}
SELECT a.query_id, a.query_start_time, a.user_name, s.role_name, s.label,
       a.direct_objects_accessed, a.base_objects_accessed
FROM {USAGE}.ACCESS_HISTORY a
LEFT JOIN (
    SELECT query_id, MAX(role_name) AS role_name, MAX({LABEL}) AS label
    FROM {USAGE}.QUERY_HISTORY q
    WHERE start_time >= {TIME} AND start_time < {TIME}
      AND query_id IN (SELECT id FROM wanted)
    GROUP BY query_id
) s ON s.query_id = a.query_id
WHERE a.query_start_time >= {TIME} AND a.query_start_time < {TIME}
  AND a.query_id IN (SELECT id FROM wanted)""",
        (_array(query_ids), *bounds(window) * 2),
    )


def changes(
    window: Window, query_ids: Iterable[str] | None = None, settings: Settings | None = None
) -> Request:
    """The ACCESS_HISTORY rows that changed something: all of them, or those of these statements."""
    return _of_writes(_ROWS, window, query_ids, settings)


def list_writes(
    window: Window, query_ids: Iterable[str] | None = None, settings: Settings | None = None
) -> Request:
    """The statements that :func:`changes` would give, without their JSON."""
    listing = f"""\
SELECT a.query_id, MIN(a.query_start_time) AS start_time, COUNT(*) AS row_count,
       MAX(q.execution_status) AS status, MAX(q.transaction_state) AS transaction_state
FROM {USAGE}.ACCESS_HISTORY a
LEFT JOIN history q ON q.query_id = a.query_id
WHERE a.query_start_time >= {TIME} AND a.query_start_time < {TIME}"""
    text, values = _of_writes(listing, window, query_ids, settings)
    return Request(f"{text}\nGROUP BY a.query_id", values)


def _of_writes(
    select: str, window: Window, query_ids: Iterable[str] | None, settings: Settings | None
) -> Request:
    wanted = may_be_wanted(_SOLE_TARGET, settings)
    text = f"{_HISTORY}\n{select}\n  AND {_CHANGED_SOMETHING}{wanted.text}"
    values = (*_history_bounds(window), *bounds(window), *wanted.values)
    if query_ids is None:
        return Request(f"WITH {text}", values)
    return Request(
        f"WITH {_WANTED},\n{text}\n  AND a.query_id IN (SELECT id FROM wanted)",
        (_array(query_ids), *values),
    )


def may_be_wanted(name: str, settings: Settings | None) -> Request:
    """Conditions, each after an AND, that drop only what ``Settings.wants_object`` refuses.

    They judge plain names of three parts by plain patterns, and leave the rest to that method.
    """
    include, exclude = (
        (settings.include_objects, settings.exclude_objects) if settings else ((), ())
    )
    included, excluded = ([_as_regex(each) for each in own] for own in (include, exclude))
    matches = f"COALESCE(REGEXP_LIKE({name}, ?), FALSE)"
    text, values = "", []
    if any(excluded):
        text += f"\n  AND NOT {matches}"
        values.append(f"({'|'.join(filter(None, excluded))})")
    if included and all(included):
        text += f"\n  AND (NOT {matches} OR {matches})"
        values += _as_regex("*"), f"({'|'.join(included)})"
    return Request(text, tuple(values))


def _as_regex(pattern: str) -> str:
    """Empty for a pattern that is not plain."""
    if not _PLAIN_PATTERN.fullmatch(pattern.upper()):
        return ""
    spelled = str.maketrans({"*": f"{_PLAIN_PART}*", "?": _PLAIN_PART, "$": "[$]"})
    parts = (*pattern.upper().split("."), "*", "*")[:3]
    return "[.]".join(part.translate(spelled) for part in parts)


def running_at(moment: datetime) -> Request:
    """The statements that may have written, and that began before then but ended later."""
    start, end = bounds(Window(moment - LONGEST_STATEMENT, moment))
    return Request(
        f"SELECT query_id, start_time\n{_RECENT}\n      AND end_time >= {TIME}\n"
        "      AND query_type <> 'SELECT' AND UPPER(execution_status) = 'SUCCESS'",
        (start, end, math.floor(moment.timestamp())),
    )


def views(names: Collection[tuple[str, ...]], since: datetime) -> Request:
    """Every view that has had one of these names since then."""
    return by_name(_VIEWS, names, since)


def columns(names: Collection[tuple[str, ...]], since: datetime) -> Request:
    """The columns of every table or view that has had one of these names since then, by name."""
    text, values = by_name(_COLUMNS, names, since)
    return Request(f"{text}\nORDER BY table_catalog, table_schema, table_name", values)


def by_name(select: str, names: Collection[tuple[str, ...]], since: datetime) -> Request:
    # Snowflake cannot prune by the join, so the databases and schemas are also given outright.
    databases, schemas = (sorted({name[part] for name in names}) for part in (0, 1))
    return Request(
        f"{select}\n{_NAMED}\n  AND table_catalog IN ({', '.join('?' * len(databases))})"
        f" AND table_schema IN ({', '.join('?' * len(schemas))})",
        (_array(names), math.floor(since.timestamp()), *databases, *schemas),
    )


def edition(window: Window) -> Request:
    """Whether anything was written in the window, and whether any row has come since its start."""
    start, end = bounds(window)
    return Request(
        f"""\
SELECT
    (SELECT COUNT(*) FROM (
        SELECT 1 FROM {USAGE}.QUERY_HISTORY
        WHERE start_time >= {TIME} AND start_time < {TIME}
          AND UPPER(execution_status) = 'SUCCESS'
          AND query_type IN ('INSERT', 'MERGE', 'UPDATE', 'COPY', 'CREATE_TABLE_AS_SELECT')
        LIMIT 1) AS written) AS has_writes,
    (SELECT COUNT(*) FROM (
        SELECT 1 FROM {USAGE}.ACCESS_HISTORY
        WHERE query_start_time >= {TIME}
        LIMIT 1) AS recorded) AS has_rows""",
        (start, end, start),
    )


def scanned(query_ids: Iterable[str], window: Window) -> Request:
    """How much each of these statements scanned."""
    return of_queries("BYTES_SCANNED", query_ids, window)


def of_queries(column: str, query_ids: Iterable[str], window: Window) -> Request:
    """One column of QUERY_HISTORY for these statements. The caller names it, and never a user."""
    return Request(
        f"WITH {_WANTED}\nSELECT query_id, {column.lower()}\n{_RECENT}\n"
        "      AND query_id IN (SELECT id FROM wanted)",
        (_array(query_ids), *bounds(window)),
    )


def identity() -> Request:
    return Request(
        "SELECT CURRENT_ORGANIZATION_NAME() AS organization_name, "
        "CURRENT_ACCOUNT_NAME() AS account_name,\n"
        "       CURRENT_ACCOUNT() AS locator, CURRENT_ROLE() AS role_name,\n"
        "       CURRENT_WAREHOUSE() AS warehouse_name"
    )


def clock() -> Request:
    """It needs no warehouse."""
    return Request("SELECT CURRENT_TIMESTAMP() AS now")


def probe(view: str) -> Request:
    """Fails without the right to read the view, and scans nothing."""
    return Request(f"SELECT 1 FROM {USAGE}.{view} LIMIT 0")


def export_rows(days: int, *, reads: bool = False, text: bool = False) -> str:
    """For a person to run and download: the last days' writes, less those rolled back."""
    since = _days_ago(days)
    only_writes = "" if reads else f"\n  AND {_CHANGED_SOMETHING}"
    of_writes = ",\n    IFF(ARRAY_SIZE(a.objects_modified) > 0, q.query_text, NULL) AS query_text"
    return f"""\
SELECT
{_ROW_COLUMNS}{of_writes * text}
FROM {USAGE}.ACCESS_HISTORY a
LEFT JOIN (
    SELECT * FROM {USAGE}.QUERY_HISTORY r
    WHERE r.start_time >= {since}
    {_ONCE}
) q ON q.query_id = a.query_id
WHERE a.query_start_time >= {since}{only_writes}
  AND (q.query_type = 'SELECT' OR COALESCE(q.transaction_id, 0) NOT IN (
      SELECT transaction_id FROM {USAGE}.QUERY_HISTORY
      WHERE start_time >= {since}
        AND query_type = 'ROLLBACK' AND transaction_id <> 0
        AND UPPER(execution_status) = 'SUCCESS'))
ORDER BY a.query_start_time"""


def export_views(days: int) -> str:
    return f"{_VIEWS}\nWHERE deleted IS NULL OR deleted >= {_days_ago(days)}"


def export_columns(days: int) -> str:
    return f"{_COLUMNS}\nWHERE deleted IS NULL OR deleted >= {_days_ago(days)}"


def _days_ago(days: int) -> str:
    return f"DATEADD(day, -{days:d}, CURRENT_TIMESTAMP())"


def _array(items: Iterable[str] | Iterable[tuple[str, ...]]) -> str:
    return json.dumps(sorted(items), separators=(",", ":"))


def bounds(window: Window) -> tuple[int, int]:
    return math.floor(window.start.timestamp()), math.ceil(window.end.timestamp())


def _history_bounds(window: Window) -> tuple[int, ...]:
    """The values for ``_HISTORY``'s three reads."""
    with_endings = bounds(Window(window.start, window.end + TRANSACTION_SPAN))
    return *with_endings, *with_endings, *bounds(window)
