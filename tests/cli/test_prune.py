from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select, update

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.deliver.events import deliver
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Query, Report
from airflow_snowlineage.store.tables import outbox, queries, shapes, statements
from airflow_snowlineage.store.tasks import record
from tests.collect.commands import run
from tests.history.exports import copy, json_lines

NOW = datetime.now(UTC)
LONG_AGO = NOW - timedelta(days=100)


@pytest.fixture
def store(store_url):
    old = copy(1, "D.S.A", "D.S.B") | {"QUERY_ID": "old", "QUERY_START_TIME": str(LONG_AGO)}
    new = copy(2, "D.S.B", "D.S.C") | {"QUERY_ID": "new", "QUERY_START_TIME": str(NOW)}
    run(store_url, "load", "-", "--account", "org-acme", input=json_lines([old, new]))
    with Store.open(store_url) as store:
        waiting = (Query("waiting", "acme", LONG_AGO, LONG_AGO),)
        with store.writing() as conn:
            record(conn, Report(AttemptKey("dag", "run", "task"), LONG_AGO, LONG_AGO, waiting))
        yield store


def kept(store):
    with store.reading() as conn:
        return set(conn.scalars(select(queries.c.query_id).union(select(statements.c.query_id))))


def test_old_records_go_and_their_lineage_stays(store, store_url):
    assert "Attempts: 0; queries: 1." in run(store_url, "prune", "--dry-run").stdout
    run(store_url, "prune", "--days", 101)
    run(store_url, "prune", "--days", 10**12)
    run(store_url, "prune", env={"AIRFLOW__SNOWLINEAGE__RETENTION_DAYS": "0"})
    assert kept(store) == {"old", "new", "waiting"}

    assert "Attempts: 0; queries: 1." in run(store_url, "prune").stdout
    assert kept(store) == {"new", "waiting"}
    assert len(Catalog(store).upstream("D.S.C.ID").graph.edges) == 2
    with store.reading() as conn:
        assert conn.scalar(select(func.count()).select_from(shapes)) == 1


def test_an_attempt_whose_events_are_undelivered_is_kept(store, store_url):
    deliver(store, Settings(), None, "jobs")
    with store.writing() as conn:
        assert conn.execute(update(outbox).values(tried_at=NOW)).rowcount == 2
    run(store_url, "prune")
    assert kept(store) == {"old", "new", "waiting"}
