"""The one status of a tab, from the store and from what Airflow knows of the run."""

from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

from airflow_snowlineage.catalog.runs import AirflowRun, TaskTry
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import QueryState
from airflow_snowlineage.ui.readers import Reader
from tests.ui.serving import ADMIN, app_for
from tests.ui.warehouse import STAGE, STAGE_BEFORE, TUESDAY, ran


def second_run(state, **facts):
    return AirflowRun("two", tasks=(TaskTry("t", -1, 1, state),), earlier=("one",), **facts)


FAILED, SUCCEEDED = second_run("failed"), second_run("success")


@pytest.fixture
def store(tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        ran(store, ("d", "one", "t"), STAGE_BEFORE)
        yield store


def tab(store, run=None, reader=ADMIN):
    runs = {"one": AirflowRun("one"), "two": run} if run else {}
    client = TestClient(app_for(store.url, reader, find_run=lambda scope: runs.get(scope.run_id)))
    return client.get("/tab/graph", params={"dag_id": "d", "run_id": "two"}).json()["tab"]


def titles(store, run=None, reader=ADMIN):
    return [message["title"] for message in tab(store, run, reader)["messages"]]


def test_an_unchanged_run_says_so(store):
    ran(store, ("d", "two", "t"), STAGE_BEFORE, at=TUESDAY)
    assert titles(store, SUCCEEDED) == ["Unchanged."]


def test_a_changed_run_counts_its_changes(store):
    ran(store, ("d", "two", "t"), STAGE, at=TUESDAY)
    [message] = tab(store)["messages"]
    assert message["text"] == '1 edge new, 1 edge gone, compared with run "one".'


def test_a_wait_comes_before_what_is_unconfirmed(store):
    ran(store, ("d", "two", "t"), at=datetime.now(UTC), state=QueryState.PENDING)
    assert titles(store) == ["Lineage is on its way.", "Unconfirmed:"]


def test_a_failure_comes_first_whether_or_not_there_is_a_graph(store):
    ran(store, ("d", "two", "t"), at=TUESDAY, state=QueryState.FAILED, reason="Division by zero")
    assert titles(store, FAILED) == ["Failed.", "Unconfirmed:"]
    ran(store, ("d", "two", "t"), STAGE_BEFORE, at=TUESDAY)
    message, _ = tab(store, FAILED)["messages"]
    assert (message["tone"], "Division by zero" in message["text"]) == ("error", True)
    assert titles(store, SUCCEEDED) == ["Not all was written.", "Unchanged."]


def test_a_run_that_has_only_read_so_far_is_watched_until_it_ends(store):
    ran(store, ("d", "two", "reads"), at=TUESDAY, state=QueryState.NO_LINEAGE)
    running, ended = (tab(store, second_run(None, is_unfinished=each)) for each in (True, False))
    assert running["messages"][0]["tone"] == "waiting"
    assert ended["messages"][0]["title"] == "Nothing to draw."
    assert running["refresh_seconds"] < ended["refresh_seconds"]


def test_airflow_is_not_asked_about_a_hidden_dag(store):
    assert titles(store, FAILED, Reader(frozenset(), lambda _: True)) == ["Nothing recorded."]
