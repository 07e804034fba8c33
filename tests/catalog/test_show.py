from datetime import UTC, datetime, timedelta

import pytest

from airflow_snowlineage.catalog.answers import Status
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.store.records import QueryState, Scope
from airflow_snowlineage.store.tables import accounts
from tests.catalog.warehouse import START, arrows, hour, replace, write


def test_a_run_keeps_what_it_wrote_and_a_dag_shows_what_is_current(warehouse, catalog):
    warehouse.ran("etl/t", replace("OLD.X>B.X", at=1), run="one")
    warehouse.ran("etl/rare", write("RARE.X>C.X", at=1), run="one")
    warehouse.ran("etl/t", replace("NEW.X>B.X", at=2), run="two")
    warehouse.ran("other/t", write("B.X>D.X", at=2), run="one")
    assert arrows(catalog.show(Scope("etl", "one"))) == {"OLD.X>B.X", "RARE.X>C.X"}
    assert arrows(catalog.show(Scope("etl", "one", "t"))) == {"OLD.X>B.X"}
    assert arrows(catalog.show(Scope("etl", task_id="t"))) == {"NEW.X>B.X"}
    assert arrows(catalog.show(Scope())) == {"NEW.X>B.X", "RARE.X>C.X", "B.X>D.X"}
    dag = catalog.show(Scope("etl"))
    assert arrows(dag) == {"NEW.X>B.X", "RARE.X>C.X"}
    assert [query.key.run_id for query in dag.queries] == ["two"]
    earlier = catalog.show(Scope("etl"), as_of=hour(1.5))
    assert (earlier.run_id, arrows(earlier)) == ("one", {"OLD.X>B.X", "RARE.X>C.X"})


@pytest.mark.parametrize(
    ("attempt", "status", "words"),
    [
        ({"state": QueryState.NO_LINEAGE}, Status.EMPTY, "only read"),
        ({"state": QueryState.FAILED}, Status.FAILED, "1 statement failed"),
        ({"state": QueryState.ROLLED_BACK}, Status.FAILED, "rolled back"),
        ({"state": QueryState.EXPIRED}, Status.INCOMPLETE, "never appeared"),
        ({"gap": "it was killed"}, Status.INCOMPLETE, "it was killed"),
        ({"state": QueryState.PENDING}, Status.WAITING, "1 statement to appear in ACCESS_HISTORY"),
        ({"state": QueryState.PARTIAL}, Status.WAITING, "further statements of 1 procedure call"),
    ],
)
def test_each_state_explains_itself(warehouse, catalog, attempt, status, words):
    warehouse.ran("etl/t", at=1, run="r", reason="why", **attempt)
    shown = catalog.show(Scope("etl", "r", "t"))
    assert shown.status is status
    assert words in shown.explanation
    assert bool(shown.attempts[0].gap) == (status is Status.INCOMPLETE)
    (query,) = shown.queries
    assert (query.state, query.reason) == (attempt.get("state", QueryState.RESOLVED), "why")
    assert shown.counts[query.state] == 1


def test_a_wait_has_a_latest_end_and_says_when_nothing_collects(warehouse, catalog):
    now = datetime.now(UTC)
    warehouse.ran("etl/t", at=(now - START) / timedelta(hours=1), state=QueryState.PENDING)
    shown = catalog.show(Scope("etl"))
    # Ten minutes of running, three hours of lag, and half an hour to the next poll.
    assert abs(shown.latest_by - now - timedelta(minutes=220)) < timedelta(seconds=1)
    assert f"{shown.latest_by:%H:%M:%S} UTC at the latest" in shown.explanation
    assert "collector DAG" in shown.explanation


def test_a_query_links_to_snowsight_once_the_account_is_known(warehouse, catalog):
    warehouse.ran("etl/t", at=1, run="a/b")
    assert catalog.show(Scope("etl")).queries[0].snowsight_url is None
    with warehouse.store.writing() as conn:
        conn.execute(accounts.insert(), {"key": "acme", "organization": "ACME", "name": "EU_1"})
    assert catalog.show(Scope("etl")).queries[0].snowsight_url == (
        "https://app.snowflake.com/acme/eu_1/#/compute/history/queries/etl-a%2Fb-t--1-1/detail"
    )


def test_a_cut_keeps_the_queries_that_need_attention(warehouse, catalog):
    for index, state in enumerate([QueryState.RESOLVED] * 3 + [QueryState.FAILED]):
        edge = f"A.X>B.C{index}"
        warehouse.ran("etl/t", write(edge, at=index), run="r", map_index=index, state=state)
    shown = catalog.show(Scope("etl", "r"), limit=2)
    assert (shown.cut, len(shown.facts)) == (True, 2)
    assert [query.state for query in shown.queries] == ["resolved", "failed"]
    assert arrows(catalog.show(Scope("etl", "r", "t", 1))) == {"A.X>B.C1"}


def test_a_huge_scope_is_cut_to_its_recent_writes(warehouse, catalog):
    warehouse.ran("etl/t", *(write(f"A.X>B.C{n}", f"A.Y>B.C{n}", at=n) for n in range(4)))
    shown = catalog.show(Scope(), limit=3)
    assert (arrows(shown), shown.cut) == ({"A.X>B.C2", "A.X>B.C3", "A.Y>B.C2"}, True)
    assert "most recent writes" in shown.coverage.notices[0]


def test_a_pruned_run_is_unknown_but_its_lineage_stays(warehouse, catalog):
    warehouse.ran("etl/t", write("A.X>B.X", at=1), run="r")
    warehouse.prune(before=24)
    assert catalog.show(Scope("etl", "r")).status is Status.UNKNOWN
    assert arrows(catalog.show(Scope("etl"))) == {"A.X>B.X"}


@pytest.mark.parametrize(
    "scope",
    [Scope(run_id="r"), Scope(""), Scope("a\0"), Scope("\udc80"), Scope("d", "r", "t", 2**70)],
)
def test_a_scope_that_cannot_be_is_refused(catalog, scope):
    with pytest.raises(InputError):
        catalog.show(scope)


def test_a_table_s_writers_are_those_since_it_was_rebuilt(warehouse, catalog):
    warehouse.ran("etl/old", write("A.X>B.X", at=1))
    warehouse.ran("etl/new", replace("A.X>B.X", at=2))
    (writers,) = catalog.show("etl").written_by.values()
    assert [writer.task_id for writer in writers] == ["new"]
