"""What events say besides their edges: times, rows, failures, drops, parents and formulas."""

import json
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

from airflow_snowlineage.collect.health import read_status
from airflow_snowlineage.deliver.events import deliver
from airflow_snowlineage.store.records import DagRun
from tests.collect.commands import run
from tests.events.test_delivery import PARENT
from tests.events.writes import T0
from tests.support.openlineage import validate

COPY = "insert into a (x) select x from src"


@pytest.fixture
def sent(shop, endpoint):
    """Collect and deliver, and give the new events that end a run, by their job."""
    shop.cursor.execute("insert into src (id, x) values (1, 'a'), (2, 'b'), (3, 'b')")
    hours = iter(range(10, 20))

    def sent():
        endpoint.accepted.clear()
        shop.collect(next(hours) / 10)
        assert deliver(shop.store, shop.settings, endpoint.transport(), "prod").pending == 0
        for event in endpoint.accepted:
            validate(event)
        return {short(event): event for event in endpoint.accepted[1::2]}

    def short(event):
        return event["job"]["name"].replace(shop.name(""), "").removeprefix(f"{shop.schema}.")

    return sent


def change(event):
    facet = event["outputs"][0]["facets"].get("lifecycleStateChange", {})
    return facet.get("lifecycleStateChange")


def rows(event):
    return event["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"]


def test_a_run_has_its_duration_its_rows_and_its_nominal_time(shop, endpoint, sent):
    day = T0, T0 + timedelta(days=1)
    shop.run("load", COPY, f"{COPY} where id = 1", parent=PARENT, dag_run=DagRun(T0, 0, day))

    (event,) = sent().values()

    start, end = (datetime.fromisoformat(own["eventTime"]) for own in endpoint.accepted)
    assert start < end
    assert (rows(event), change(event)) == (4, None)
    nominal = event["run"]["facets"]["nominalTime"]
    assert [nominal[f"nominal{end}Time"] for end in ("Start", "End")] == [
        at.isoformat() for at in day
    ]


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["insert overwrite into a (x) select x from src"], {"t.write.A": "OVERWRITE"}),
        (["truncate table a", COPY], {"t.write.A": "OVERWRITE"}),
        (["create table d as select x from src"], {"t.write.D": "CREATE"}),
        (["truncate table a"], {"t.truncate.A": "TRUNCATE"}),
        (["drop table a"], {"t.drop.A": "DROP"}),
        (["alter table a rename to d"], {"t.write.D": "RENAME", "t.drop.A": "DROP"}),
        (["drop table a", "create table a as select x from src"], {"t.write.A": "CREATE"}),
        (
            [
                "create temporary table w as select x from src",
                "insert into b (x) select x from w",
                "drop table w",
            ],
            {"t.write.B": None},
        ),
    ],
)
def test_what_became_of_a_table_goes_once(shop, sent, statements, expected):
    shop.run("load", COPY)
    sent()
    shop.run("t", *statements)

    assert {job: change(event) for job, event in sent().items()} == expected
    assert not sent()


def test_a_build_that_is_swapped_in_gives_the_table_its_rows(shop, sent):
    shop.run("t", "create table new as select * from a", "insert into new (x) select x from src")
    sent()
    shop.run(
        "t",
        "create or replace table new as select id, x, y from src",
        "alter table a swap with new",
        "drop table new",
        run_id="r2",
    )

    event = sent()["t.write.A"]

    assert (rows(event), change(event)) == (3, "OVERWRITE")


def test_a_replay_of_a_dropped_tables_past_ends_on_its_drop(shop, endpoint, sent):
    shop.run("load", COPY)
    sent()
    until = datetime.now(T0.tzinfo).isoformat()
    shop.run("tidy", "drop table a")
    sent()
    endpoint.accepted.clear()

    run(shop.store.url, "emit", "--replay", "--until", until, "--url", endpoint.url)

    assert [change(event) for event in endpoint.accepted[1::2]] == [None, "DROP"]


def test_a_failed_write_fails_its_job_and_claims_no_edge(shop, sent):
    shop.run("load", COPY, dag_run=DagRun(T0))
    before = sent()["load.write.A"]
    shop.run("load", f"{COPY} where missing", run_id="r2", dag_run=DagRun(T0 + timedelta(days=1)))

    events = sent()

    assert {job: own["eventType"] for job, own in events.items()} == {
        "load": "FAIL",
        "load.write.A": "FAIL",
    }
    failed = events["load.write.A"]
    assert failed["run"]["runId"] != before["run"]["runId"]
    assert failed["inputs"] == before["inputs"]
    assert failed["outputs"][0]["facets"].keys() == {"schema"}
    assert not failed["outputs"][0].get("outputFacets")


def test_a_task_that_raised_after_its_write_fails_and_the_write_stands(shop, sent):
    shop.run("load", COPY, dag_run=DagRun(T0), stopped_as="failed")

    kinds = {job: own["eventType"] for job, own in sent().items()}

    assert kinds == {"load": "FAIL", "load.write.A": "COMPLETE"}


def test_a_view_is_typed_as_one(shop, sent):
    shop.run("load", "insert into a (x) select x from v")

    datasets = (d for own in sent().values() for d in (*own["inputs"], *own["outputs"]))

    views = {own["name"] for own in datasets if "datasetType" in own["facets"]}
    assert views == {shop.name("V")}


@pytest.mark.parametrize("parent", [None, PARENT])
def test_the_task_and_its_dag_are_sent_only_if_the_provider_sent_none(shop, sent, parent):
    shop.run("load", COPY, "insert into b (x) select x from a", parent=parent, dag_run=DagRun(T0))

    events = sent()

    above = events["load.write.A"]["run"]["facets"]["parent"]
    if parent:
        assert (above["run"]["runId"], "load" in events) == (parent.run_id, False)
    else:
        task = events["load"]
        assert (above["run"]["runId"], above["job"]["name"]) == (
            task["run"]["runId"],
            f"{shop.schema}.load",
        )
        assert task["run"]["facets"]["parent"]["job"]["name"] == shop.schema


@pytest.mark.parametrize("include_sql", [False, True])
def test_formulas_give_each_edge_its_kind_and_its_text_only_on_request(shop, sent, include_sql):
    shop.settings = replace(shop.settings, formulas=True, include_sql=include_sql)
    shop.run(
        "load",
        "insert into a (id, x, y) select sum(s.id), s.x, upper(s.x) from src s "
        "join b on b.y = s.y where s.unused is null group by s.x",
    )

    event = sent()["load.write.A"]

    def kinds(fields):
        return {own["field"]: {t["subtype"] for t in own["transformations"]} for own in fields}

    lineage = event["outputs"][0]["facets"]["columnLineage"]
    assert {name: kinds(own["inputFields"]) for name, own in lineage["fields"].items()} == {
        "ID": {"ID": {"AGGREGATION"}},
        "X": {"X": {"IDENTITY"}},
        "Y": {"X": {"TRANSFORMATION"}},
    }
    assert kinds(lineage["dataset"]) == {"Y": {"JOIN"}, "UNUSED": {"FILTER"}, "X": {"GROUP_BY"}}
    assert ("UPPER(" in json.dumps(event).upper()) == include_sql


def test_with_no_transport_status_shows_no_backlog(shop, endpoint):
    deliver(shop.fill().store, shop.settings, None, "prod")

    status = read_status(shop.store, shop.settings)
    assert (status.events["pending"], status.events_kept) == (0, 3)
    printed = run(shop.store.url, "status").output
    assert "no transport is set. 3 are kept until there is one." in printed

    endpoint.answer = lambda event: 503
    deliver(shop.store, shop.settings, endpoint.transport(), "prod")
    status = read_status(shop.store, shop.settings)
    assert (status.events["pending"], status.events_kept) == (3, 0)
