"""From a Snowflake task in a real Airflow to diagrams and events, with the sandbox's lag on.

Everything is started and triggered once. While ACCESS_HISTORY still shows nothing, the fixture
notes what each sensor does; then the lag shrinks to a second, and the tests read the outcome.
"""

import json
import socket
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_snowlineage.attach import EXTRACTOR_ID, SENSOR_ID
from airflow_snowlineage.catalog.answers import Status
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.render import render
from airflow_snowlineage.formats.json import graph_document
from airflow_snowlineage.lineage.model import Sources
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import Scope
from tests.deployment.deployments import one_machine, two_workers
from tests.support.openlineage import column_edges, validate
from tests.support.shared import REPO, SHARED
from tests.support.snowflake import FaultySandbox

RUN = "only"
RECORDED = SHARED / "cases" / "recorded"
WAITS = {
    "hello_lineage": "deferred",
    "bike_warehouse": "deferred",
    "rescheduled": "up_for_reschedule",
    "killed": "deferred",
    "swapped": "deferred",
} | ({"recorded": "deferred"} if RECORDED.exists() else {})

HELLO = """
    HELLO.SHOP.ORDERS.CUSTOMER        HELLO.SHOP.ORDER_TOTALS.CUSTOMER
    HELLO.SHOP.ORDERS.PRICE           HELLO.SHOP.ORDER_TOTALS.TOTAL
    HELLO.SHOP.ORDERS.QUANTITY        HELLO.SHOP.ORDER_TOTALS.TOTAL
    HELLO.SHOP.ORDER_TOTALS.CUSTOMER  HELLO.SHOP.INVOICES.BILLED_TO
    HELLO.SHOP.ORDER_TOTALS.TOTAL     HELLO.SHOP.INVOICES.TAX
    HELLO.SHOP.ORDER_TOTALS.TOTAL     HELLO.SHOP.INVOICES.GROSS
"""
BIKES = """
    BIKES.RAW.RIDES.RIDE_ID               BIKES.STAGING.RIDES.RIDE_ID
    BIKES.RAW.RIDES.STATION_ID            BIKES.STAGING.RIDES.STATION_ID
    BIKES.RAW.RIDES.PLAN_CODE             BIKES.STAGING.RIDES.PLAN_CODE
    BIKES.RAW.RIDES.STARTED_AT            BIKES.STAGING.RIDES.RIDE_DATE
    BIKES.RAW.RIDES.STARTED_AT            BIKES.STAGING.RIDES.MINUTES
    BIKES.RAW.RIDES.ENDED_AT              BIKES.STAGING.RIDES.MINUTES
    BIKES.RAW.STATIONS.STATION_ID         BIKES.MARTS.STATIONS.STATION_ID
    BIKES.RAW.STATIONS.NAME               BIKES.MARTS.STATIONS.NAME
    BIKES.RAW.STATIONS.DISTRICT           BIKES.MARTS.STATIONS.DISTRICT
    BIKES.STAGING.RIDES.RIDE_ID           BIKES.STAGING.PRICED_RIDES.RIDE_ID
    BIKES.STAGING.RIDES.RIDE_DATE         BIKES.STAGING.PRICED_RIDES.RIDE_DATE
    BIKES.STAGING.RIDES.MINUTES           BIKES.STAGING.PRICED_RIDES.FARE
    BIKES.RAW.PLANS.CENTS_PER_MINUTE      BIKES.STAGING.PRICED_RIDES.FARE
    BIKES.STAGING.PRICED_RIDES.RIDE_DATE  BIKES.MARTS.STATION_DAYS.RIDE_DATE
    BIKES.STAGING.PRICED_RIDES.RIDE_ID    BIKES.MARTS.STATION_DAYS.RIDES
    BIKES.STAGING.PRICED_RIDES.FARE       BIKES.MARTS.STATION_DAYS.REVENUE
    BIKES.MARTS.STATIONS.NAME             BIKES.MARTS.STATION_DAYS.STATION
    BIKES.MARTS.STATIONS.DISTRICT         BIKES.MARTS.STATION_DAYS.DISTRICT
    BIKES.MARTS.STATION_DAYS.DISTRICT     BIKES.MARTS.DISTRICTS.DISTRICT
    BIKES.MARTS.STATION_DAYS.REVENUE      BIKES.MARTS.DISTRICTS.REVENUE
    BIKES.MARTS.STATION_DAYS.REVENUE      BIKES.MARTS.DISTRICTS.REVENUE_PER_RIDE
    BIKES.MARTS.STATION_DAYS.RIDES        BIKES.MARTS.DISTRICTS.REVENUE_PER_RIDE
"""
# Nothing reads this column of the view, so only the view's definition tells of it.
PARSED = ("BIKES.STAGING.RIDES.STATION_ID", "BIKES.STAGING.PRICED_RIDES.STATION_ID")
EXAMPLES = {"hello_lineage": HELLO, "bike_warehouse": BIKES}


def pairs(table):
    return {tuple(line.split()) for line in table.strip().splitlines()}


def edges(document):
    assert all(edge["resolved"] for edge in document["edges"])
    return {(".".join(edge["source"]), ".".join(edge["target"])) for edge in document["edges"]}


def environment(sandbox, folder, statsd):
    def connection(**options):
        return sandbox.airflow_connection("TEST01", "PUBLIC", **options)

    transport = {"type": "file", "log_file_path": str(folder / "events.jsonl"), "append": True}
    return sandbox.environment() | {
        "AIRFLOW_CONN_LOCKED": connection(account="locked", user="no_grant"),
        "AIRFLOW_CONN_SECOND_ACCOUNT": connection(account="second"),
        "AIRFLOW_CONN_SECOND_READER": connection(account="second", user="reader"),
        "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
        "AIRFLOW__METRICS__STATSD_ON": "true",
        "AIRFLOW__METRICS__STATSD_PORT": str(statsd.getsockname()[1]),
        "AIRFLOW__METRICS__METRICS_ALLOW_LIST": r"snowlineage\.(lag|queries)",
        "AIRFLOW__SNOWLINEAGE__ARTIFACT_PATH": f"file://{folder}/artifacts",
        "AIRFLOW__SNOWLINEAGE__POLL_INTERVAL": "4",
        "AIRFLOW__SNOWLINEAGE__TRANSPORT": json.dumps(transport),
        "RECORDED_STATEMENTS": str(RECORDED / "statements.json") if RECORDED.exists() else "",
    }


@pytest.fixture(
    scope="module", params=[one_machine, pytest.param(two_workers, marks=pytest.mark.slow)]
)
def ran(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    examples = [REPO / "dags" / f"{name}.py" for name in EXAMPLES]
    dags = [*examples, Path(__file__).parent / "dags" / "main_path.py", folder / "examples"]
    (folder / "examples").mkdir()
    (folder / "examples" / "sql").symlink_to(REPO / "dags" / "sql")

    with FaultySandbox(lag=3600) as sandbox, socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        setup = ["CREATE TABLE seed (id INT)"]
        if RECORDED.exists():
            setup += json.loads((RECORDED / "statements.json").read_text())["setup"]
        sandbox.execute(*setup, database="TEST01", schema="PUBLIC")
        sandbox.fail("missing_grant", user="no_grant", matching="ACCOUNT_USAGE")

        with request.param(folder, dags, environment(sandbox, folder, statsd)) as (airflow, url):
            airflow.add_connection("snowflake_default", sandbox.airflow_connection())
            airflow.add_connection("recorded", sandbox.airflow_connection("TEST01", "PUBLIC"))
            for dag_id in (*WAITS, "only_reads", "no_privilege", "unchanged"):
                airflow.trigger(dag_id, dag_run_id=RUN)
            waited = {dag_id: first_pause(airflow, dag_id) for dag_id in WAITS}
            for dag_id in ("only_reads", "no_privilege", "unchanged"):
                airflow.wait(dag_id, RUN)

            sandbox.set_lag(1)
            airflow.trigger("snowlineage_collector", dag_run_id=RUN)
            for dag_id in (*WAITS, "snowlineage_collector"):
                airflow.wait(dag_id, RUN)
            with Store.open(url) as store:
                yield SimpleNamespace(
                    airflow=airflow,
                    sandbox=sandbox,
                    folder=folder,
                    statsd=statsd,
                    waited=waited,
                    show=lambda *scope, sources=Sources.COMBINED: Catalog(store).show(
                        Scope(scope[0], RUN, *scope[1:]), sources
                    ),
                )


def first_pause(airflow, dag_id):
    """The sensor's first state after it has run."""

    def state():
        now = airflow.task_states(dag_id, RUN)[SENSOR_ID]
        return now not in {None, "scheduled", "queued", "running"} and now

    return airflow.wait_for(state, f"the sensor of {dag_id}")


def sent_events(ran):
    return [json.loads(line) for line in (ran.folder / "events.jsonl").read_text().splitlines()]


def test_while_snowflake_lags_the_sensor_holds_no_worker_slot(ran):
    assert ran.waited == WAITS


@pytest.mark.parametrize("dag_id", [*EXAMPLES, "rescheduled"])
def test_every_task_succeeds(ran, dag_id):
    assert set(ran.airflow.task_states(dag_id, RUN).values()) == {"success"}


@pytest.mark.parametrize("dag_id", EXAMPLES)
def test_an_example_gives_exactly_its_edges_in_the_artifact(ran, dag_id):
    artifact = json.loads((ran.folder / "artifacts" / dag_id / f"{RUN}.json").read_text())
    assert edges(artifact) == pairs(EXAMPLES[dag_id]) | ({PARSED} if "bike" in dag_id else set())


@pytest.mark.parametrize("sources", Sources)
def test_the_extractor_pushes_the_diagram_of_each_view(ran, sources):
    diagram = ran.airflow.xcom("hello_lineage", RUN, EXTRACTOR_ID, f"mermaid_{sources}")
    assert diagram == render(ran.show("hello_lineage", sources=sources), "mermaid").text
    assert "%% Covers writes by these tasks" in diagram
    assert diagram.count("-->") == {"combined": 6, "direct": 3, "base": 5}[sources]


@pytest.mark.parametrize("sources", Sources)
def test_the_recorded_sql_gives_the_edges_that_snowflake_recorded(ran, shared, sources):
    names = json.loads((RECORDED / "statements.json").read_text())["statements"]
    assert len(names) == 4
    count = 0
    for name in names:
        expected = json.loads((RECORDED / f"{name}.expected.json").read_text())[sources]
        found = edges(graph_document(ran.show("recorded", name, sources=sources).graph))
        assert found == {(".".join(source), ".".join(target)) for source, target in expected}
        count += len(found)
    assert sources is not Sources.COMBINED or count == 21


def test_the_events_state_exactly_the_examples_edges(ran):
    stated = {(".".join(one), ".".join(other)) for one, other in column_edges(sent_events(ran))}
    assert {edge for edge in stated if not edge[0].startswith("TEST01")} == (
        pairs(HELLO) | pairs(BIKES)
    )


def test_a_table_that_one_task_builds_and_the_next_swaps_in_keeps_its_lineage(ran):
    published = ("TEST01.PUBLIC.SEED.ID", "TEST01.PUBLIC.REPORT.ID")
    assert edges(graph_document(ran.show("swapped", "publish").graph)) == {published}
    assert published in {tuple(map(".".join, edge)) for edge in column_edges(sent_events(ran))}


def test_every_event_is_valid(ran):
    events = sent_events(ran)
    assert len(events) >= 14
    for event in events:
        validate(event)


def test_statements_that_never_get_a_row_are_not_waited_for(ran):
    # The fixture saw this run end while ACCESS_HISTORY still showed nothing.
    assert ran.airflow.task_states("only_reads", RUN)[SENSOR_ID] == "success"
    states = {query.state for query in ran.show("only_reads").queries}
    assert states == {"no_lineage", "failed"}


def test_a_missing_privilege_fails_only_the_sensor_and_names_the_grant(ran):
    assert ran.airflow.run_state("no_privilege", RUN) == "success"
    assert ran.airflow.task_states("no_privilege", RUN)[SENSOR_ID] == "failed"
    log = ran.airflow.log("no_privilege", RUN, SENSOR_ID)
    assert "GRANT DATABASE ROLE SNOWFLAKE.GOVERNANCE_VIEWER" in log


def test_a_killed_task_shows_as_incomplete_with_what_it_had_recorded(ran):
    assert ran.airflow.run_state("killed", RUN) == "failed"
    shown = ran.show("killed")
    assert shown.status is Status.INCOMPLETE
    assert edges(graph_document(shown.graph)) == {
        ("TEST01.PUBLIC.SEED.ID", "TEST01.PUBLIC.BEFORE_THE_KILL.ID")
    }


def test_the_collector_serves_an_unchanged_dag_through_the_reading_connection(ran):
    assert ran.airflow.run_state("snowlineage_collector", RUN) == "success"
    assert edges(graph_document(ran.show("unchanged").graph)) == {
        ("TEST01.PUBLIC.SEED.ID", "TEST01.PUBLIC.COLLECTED.ID")
    }
    assert "READER" in {query.user.upper() for query in ran.sandbox.usage_queries()}


def test_the_collector_records_nothing_of_its_own_and_logs_no_names(ran):
    assert ran.show("snowlineage_collector").queries == ()
    log = ran.airflow.log("snowlineage_collector", RUN, "collect")
    assert "Account second: Sent Snowflake" in log
    assert not [name for name in ("unchanged", "COLLECTED", "TEST01") if name in log]


def test_the_collector_reports_counts_and_lag_as_metrics(ran):
    ran.statsd.setblocking(False)
    metrics = {}
    with suppress(BlockingIOError):
        while True:
            name, _, value = ran.statsd.recv(4096).decode().partition(":")
            metrics[name] = float(value.partition("|")[0])
    assert metrics["airflow.snowlineage.queries.resolved"] >= 1
    # The account without the grant still has a query waiting.
    assert metrics["airflow.snowlineage.lag_seconds"] > 0


def test_each_worker_ran_tasks_and_kept_no_store_of_its_own(ran):
    homes = ran.airflow.worker_homes or [ran.airflow.home]
    assert all(any(home.glob("logs/dag_id=*")) for home in homes)
    stores = list(ran.folder.rglob("snowlineage.db"))
    assert len(stores) == (0 if ran.airflow.worker_homes else 1)
