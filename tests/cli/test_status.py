import json
import sys
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import URL

from airflow_snowlineage.cli import operate as status
from airflow_snowlineage.collect.health import read_status
from airflow_snowlineage.store.accounts import update_account
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Query, QueryState, Report
from airflow_snowlineage.store.tasks import record
from tests.collect.commands import run, run_installed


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
    assert "That poll failed: The role may not read." in text


def test_a_mistyped_path_makes_no_store(tmp_path):
    url = URL.create("sqlite", database=str(tmp_path / "typo.db"))
    assert "There is no store at" in run(url, "status", status=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_what_a_library_prints_stays_out_of_the_answer(store_url, monkeypatch):
    def noisily(*arguments):
        sys.stdout.write("a library's warning\n")
        return read_status(*arguments)

    monkeypatch.setattr(status, "read_status", noisily)
    Store.open(store_url).close()
    result = run(store_url, "status", "--to", "json")
    assert json.loads(result.stdout)["oldest_pending"] is None
    assert result.stderr == "a library's warning\n"


@pytest.mark.slow
def test_a_default_store_that_is_missing_is_said_to_be_and_is_not_made(tmp_path):
    done = run_installed(tmp_path, "status", "--to", "json")
    assert f"no store yet at {tmp_path / 'snowlineage.db'}" in done.stderr
    assert json.loads(done.stdout)["queries"] == dict.fromkeys(QueryState, 0)
    assert not (tmp_path / "snowlineage.db").exists()
