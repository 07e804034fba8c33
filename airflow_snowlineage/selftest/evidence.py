"""One poll by the real collector, and its requests once more, for the replies themselves."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.history import reads, sql
from airflow_snowlineage.history.faults import (
    HISTORY_ROLE,
    OBJECT_ROLE,
    MissingGrantError,
    QueryTimeoutError,
)
from airflow_snowlineage.history.outcomes import parse_outcome
from airflow_snowlineage.history.snowflake import Account, Session, Values
from airflow_snowlineage.history.tags import POLICIES_SQL, TAGS_SQL
from airflow_snowlineage.history.views import DEPENDENCIES
from airflow_snowlineage.lineage.rows import JSON_COLUMNS
from airflow_snowlineage.selftest.assumptions import CATALOG_NAMES, LEFT_OUT
from airflow_snowlineage.selftest.model import Evidence, Run, arrow
from airflow_snowlineage.selftest.script import DAG_ID
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import QueryRow, Scope
from airflow_snowlineage.store.tasks import list_attempts, list_queries, save_queries

_CAPTURE_PATIENCE_SECONDS = 20
_CLOCK_SLACK = timedelta(minutes=10)
_SAMPLE = 1000
_DROPPED_TAGS = """\
SELECT object_database, object_schema, object_name
FROM SNOWFLAKE.ACCOUNT_USAGE.TAG_REFERENCES
WHERE object_deleted IS NOT NULL AND domain IN ('TABLE', 'COLUMN')"""
_STREAMS = """\
SELECT referencing_database, referencing_schema, referencing_object_name,
       referenced_database, referenced_schema, referenced_object_name, referenced_object_domain
FROM SNOWFLAKE.ACCOUNT_USAGE.OBJECT_DEPENDENCIES
WHERE referencing_object_domain = 'STREAM'"""


def gather(run: Run, store: Store, account: Account, settings: Settings) -> Evidence:
    evidence = Evidence(run)
    _ask_again(store)
    began = time.monotonic()
    if run_poll(store, account, settings).polled:
        run.poll_seconds = max(run.poll_seconds, time.monotonic() - began)
    evidence.states = _states(store)
    graph = Catalog(store, settings=settings).show(Scope(DAG_ID, run.schema)).graph
    evidence.edges = {arrow(source, target) for source, target in graph.edges}

    ids = [sent.query_id for statements in run.sent.values() for sent in statements]
    ended_at = run.ended_at or datetime.now(UTC)
    window = sql.Window(run.started_at - _CLOCK_SLACK, ended_at + _CLOCK_SLACK)
    names = [(run.database, run.schema, name) for name in CATALOG_NAMES]
    with Session(account) as session:
        fetch = session.fetch
        evidence.rows = fetch(sql.rows(ids, window))
        outcomes = map(parse_outcome, fetch(sql.outcomes(ids, window)))
        evidence.outcomes = {outcome.query_id: outcome for outcome in outcomes}
        for row in fetch(sql.ran_within(ids, window)):
            evidence.ran_within.setdefault(row["OUTER_ID"], set()).add(row["QUERY_ID"])
        evidence.tagged = {row["QUERY_ID"] for row in fetch(sql.tagged([run.token], window))}
        own = f"*.{run.schema}*"
        patterns = Settings(include_objects=(own,), exclude_objects=(f"{own}.{LEFT_OUT}",))

        def ours(request: sql.Request) -> list[Values]:
            return [row for row in session.stream(request) if _names_schema(row, run.schema)]

        def sample(text: str, needs: str = HISTORY_ROLE) -> list[Values]:
            return fetch(sql.Request(f"{text}\nLIMIT {_SAMPLE}"), needs=needs)

        # A refusal of one of these leaves untried only what needs it.
        optional: dict[str, Callable[[], object]] = {
            "views": lambda: fetch(sql.views(names, window.start), needs=OBJECT_ROLE),
            "columns": lambda: fetch(sql.columns(names, window.start), needs=OBJECT_ROLE),
            "scanned": lambda: {
                row["QUERY_ID"]: row["BYTES_SCANNED"] for row in fetch(sql.scanned(ids, window))
            },
            "sums": lambda: ours(reads.sums(window)),
            "changes": lambda: ours(sql.changes(window)),
            "filtered_sums": lambda: ours(reads.sums(window, patterns)),
            "filtered_changes": lambda: ours(sql.changes(window, None, patterns)),
            "tags": lambda: sample(TAGS_SQL),
            "dropped_tags": lambda: sample(_DROPPED_TAGS),
            "streams": lambda: sample(_STREAMS, OBJECT_ROLE),
            "policies": lambda: sample(POLICIES_SQL),
            "dependencies": lambda: sample(
                f"{DEPENDENCIES.text} AND referencing_object_domain = 'DYNAMIC TABLE'", OBJECT_ROLE
            ),
        }
        for part, fetch_part in optional.items():
            try:
                setattr(evidence, part, fetch_part())
            except (SetupError, QueryTimeoutError) as error:
                is_grant = isinstance(error, MissingGrantError)
                (evidence.errors if is_grant else evidence.rejected)[part] = " ".join(
                    str(error).split()
                )
    return evidence


def _ask_again(store: Store) -> None:
    """A selftest that is taken up late must not wait out the collector's back-off."""
    with store.writing() as conn:
        attempts = [attempt.id for attempt in list_attempts(conn, Scope(DAG_ID))]
        missed = (query for query in list_queries(conn, attempts) if query.missed_in)
        save_queries(conn, (replace(query, missed_in="") for query in missed))


def _names_schema(row: Values, schema: str) -> bool:
    return any(schema in str(row.get(column)) for column in ("OBJECT_NAME", *JSON_COLUMNS))


def captured_states(store: Store) -> dict[str, str]:
    """Capture waits only a moment for its last write, which a busy machine may need longer for."""
    for _ in range(_CAPTURE_PATIENCE_SECONDS):
        with store.reading() as conn:
            if any(attempt.closed_at for attempt in list_attempts(conn, Scope(DAG_ID))):
                break
        time.sleep(1)
    return _states(store)


def captured_counts(store: Store) -> dict[str, str]:
    return {query.query_id: query.counts for query in _queries(store) if query.counts}


def _states(store: Store) -> dict[str, str]:
    return {query.query_id: query.state.value for query in _queries(store)}


def _queries(store: Store) -> list[QueryRow]:
    with store.reading() as conn:
        attempts = [attempt.id for attempt in list_attempts(conn, Scope(DAG_ID))]
        return list(list_queries(conn, attempts))
