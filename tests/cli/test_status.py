import json
from datetime import UTC, datetime, timedelta

from sqlalchemy import URL

from airflow_snowlineage.store.accounts import update_account
from airflow_snowlineage.store.attempts import record
from airflow_snowlineage.store.records import AttemptKey, Query, QueryState, Report
from airflow_snowlineage.store.store import Store
from tests.collect.commands import run


def test_it_counts_states_and_names_the_oldest_pending_query(store_url):
    now = datetime.now(UTC)
    old = now - timedelta(hours=2)
    queries = (
        Query("newer", "acme", now, now),
        Query("oldest", "acme", old, old),
        Query("read", "acme", old, old, QueryState.NO_LINEAGE),
    )
    with Store.open(store_url) as store, store.writing() as conn:
        record(conn, Report(AttemptKey("sales", "run", "load"), old, now, queries))
        update_account(conn, "acme", visited_at=now, error="The role may not read.")

    found = json.loads(run(store_url, "status", "--to", "json").stdout)
    assert found["queries"] == dict.fromkeys(QueryState, 0) | {"pending": 2, "no_lineage": 1}
    assert (found["oldest_pending"]["query_id"], found["lag_seconds"] >= 7200) == ("oldest", True)

    text = run(store_url, "status").stdout
    assert "Oldest pending: oldest (sales/load in run)" in text
    assert "That visit failed: The role may not read." in text


def test_a_mistyped_path_makes_no_store(tmp_path):
    url = URL.create("sqlite", database=str(tmp_path / "typo.db"))
    assert "There is no store at" in run(url, "status", status=2).stderr
    assert list(tmp_path.iterdir()) == []
