"""The example DAGs and the workload in a real Airflow, with the OpenLineage provider switched on.

Events go to a file, and to a real Marquez too where there can be one.
"""

import json
import shutil
from collections import defaultdict
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from msgspec.structs import asdict, astuple
from sqlalchemy import select

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.formats.openlineage import dataset_namespace
from airflow_snowlineage.formats.openlineage.parents import Timing, parents_of
from airflow_snowlineage.formats.openlineage.runs import Task
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.tables import attempts
from airflow_snowlineage.store.tasks import to_attempt
from demo.marquez import running_marquez
from tests.events.cases import arrived, labelled
from tests.support.airflow import running_airflow
from tests.support.marquez import needs_marquez
from tests.support.openlineage import column_edges, validate
from tests.support.shared import REPO, SHARED

pytestmark = pytest.mark.slow

EXAMPLES = ("hello_lineage", "bike_warehouse")
NAMESPACE = dataset_namespace("sandbox", host="127.0.0.1")
NO_GUESSES = [{"scope": {}, "controls": {"extract_operator_metadata": False}}]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    store, file, workload = folder / "store.db", folder / "events.jsonl", SHARED / "workload"
    Store.open(f"sqlite:///{store}").close()
    transports = [{"type": "file", "log_file_path": str(file), "append": True}]
    with ExitStack() as lasting:
        marquez = None
        with suppress(pytest.skip.Exception):
            needs_marquez()
            marquez = lasting.enter_context(running_marquez())
            transports.append({"type": "http", "url": marquez.url, "timeout": 60})

        with Sandbox(lag=1) as sandbox:
            env = {
                **sandbox.environment(),
                "AIRFLOW_CONN_SNOWFLAKE_DEFAULT": sandbox.airflow_connection(),
                "AIRFLOW__OPENLINEAGE__EMISSION_POLICY": json.dumps(NO_GUESSES),
                "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "300",
                "AIRFLOW__OPENLINEAGE__NAMESPACE": "prod",
                "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(
                    {"type": "composite", "transports": transports}
                ),
                "AIRFLOW__SNOWLINEAGE__POLL_INTERVAL": "2",
                "AIRFLOW__SNOWLINEAGE__STORE_PATH": str(store),
            }
            dag_ids = list(EXAMPLES)
            if workload.is_dir():
                sandbox.execute((workload / "schema.sql").read_text())
                env["AIRFLOW_CONN_WORKLOAD"] = sandbox.airflow_connection("ANALYTICS", "STAGING")
                env["WORKLOAD"] = str(workload)
                dag_ids.append("workload")
            examples = [REPO / "dags" / f"{dag_id}.py" for dag_id in EXAMPLES]
            shutil.copytree(REPO / "dags/sql", folder / "airflow/dags/sql")
            with running_airflow(folder, [*examples, REPO / "tests/events/dags"], env) as airflow:
                runs = {dag_id: airflow.trigger(dag_id) for dag_id in dag_ids}
                for run in runs.items():
                    airflow.wait(*run)
                    assert set(airflow.task_states(*run).values()) == {"success"}

        events = [json.loads(line) for line in file.read_text().splitlines()]
        ours = [event for event in events if "snowlineage" in event["producer"]]
        theirs = [event for event in events if "snowlineage" not in event["producer"]]
        yield SimpleNamespace(store=store, ours=ours, theirs=theirs, marquez=marquez)


def shown(ran, dag_id):
    """The combined edges that the command shows for a DAG."""
    result = CliRunner().invoke(main, ["show", dag_id, "--store", str(ran.store), "--to", "json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["edges"]


def of_dag(ran, dag_id):
    """COMPLETE events by task."""
    by_task = defaultdict(list)
    for event in ran.ours:
        task = event["run"]["facets"].get("snowlineage_origin", {}).get("task", {})
        if task.get("dagId") == dag_id:
            by_task[task["taskId"]].append(event)
    return by_task


def test_the_examples_and_the_workload_have_no_race(ran):
    result = CliRunner().invoke(main, ["check-order", "--store", str(ran.store), "--to", "json"])
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["races"]) == (0, [])
    assert set(EXAMPLES) <= set(answer["dags"])


def test_every_event_is_valid(ran):
    assert ran.ours
    for event in ran.ours:
        validate(event)


@pytest.mark.parametrize("dag_id", EXAMPLES)
def test_events_hold_the_edges_of_the_examples(ran, dag_id):
    edges = shown(ran, dag_id)
    assert edges
    sent = column_edges(event for own in of_dag(ran, dag_id).values() for event in own)
    # A hop is sent with the write that it leads to. One of the bike view's columns leads to none.
    sources = [edge["source"] for edge in edges]
    leading = [e for e in edges if e["evidence"] == "recorded" or e["target"] in sources]
    assert {edge["evidence"] for edge in leading} <= {"recorded", "proven"}
    assert len(edges) - len(leading) == (dag_id == "bike_warehouse")
    assert sent == labelled((edge["source"], edge["target"]) for edge in leading)


def test_each_table_run_points_at_the_run_that_the_provider_emitted(ran):
    theirs = {event["run"]["runId"]: event["job"] for event in ran.theirs}
    tables = [e for e in ran.ours if e["outputs"] and not e["job"]["name"].startswith("view.")]

    assert tables
    for event in tables:
        parent = event["run"]["facets"]["parent"]
        job = theirs[parent["run"]["runId"]]
        assert (job["namespace"], job["name"]) == ("prod", parent["job"]["name"])
        assert event["job"]["name"].startswith(f"{job['name']}.")
    assert not theirs.keys() & {event["run"]["runId"] for event in ran.ours}
    assert not any(event.get("outputs") for event in ran.theirs)


def test_without_the_provider_the_parents_would_have_had_the_same_names_and_ids(ran):
    with Store.open(f"sqlite:///{ran.store}") as store, store.reading() as conn:
        found = [to_attempt(row) for row in conn.execute(select(attempts))]
    parented = [attempt for attempt in found if attempt.parent]

    assert parented
    for attempt in parented:
        run, at = attempt.dag_run, attempt.started_at
        timing = Timing(at, at, run.logical_date, run.clear_number)
        task, dag = parents_of(Task(**asdict(attempt.key)), timing, "prod")
        assert (*astuple(task), *astuple(dag)) == astuple(attempt.parent)


def workload_tasks(shared):
    return json.loads((shared / "workload/tasks.json").read_text())


def test_each_workload_task_sends_its_direct_edges_and_no_false_one(shared, ran):
    by_task = of_dag(ran, "workload")
    for task in workload_tasks(shared):
        events = by_task[task["name"]]
        hops = column_edges(e for e in events if e["job"]["name"].startswith("view."))
        into_tables = column_edges(events) - hops
        direct, base = labelled(task["direct"]), labelled(task["base"])
        through = {(a, d) for a, b in hops for c, d in into_tables if b == c}

        assert direct <= into_tables <= direct | base, task["name"]
        assert through <= base <= through | into_tables, task["name"]


def test_marquez_returns_exactly_the_edges_that_were_sent(ran):
    needs_marquez()
    assert arrived(ran.marquez, NAMESPACE) == column_edges(ran.ours)


def test_the_workloads_direct_edges_are_in_marquez(shared, ran):
    needs_marquez()
    direct = [edge for task in workload_tasks(shared) for edge in task["direct"]]
    assert len(direct) == 128
    assert labelled(direct) <= arrived(ran.marquez, NAMESPACE)


def test_marquez_has_airflows_runs_complete_and_ours_under_them(ran):
    needs_marquez()
    (event,) = (e for e in of_dag(ran, "hello_lineage")["bill"] if "parent" in e["run"]["facets"])
    parent = event["run"]["facets"]["parent"]
    assert ran.marquez.get("jobs", "runs", parent["run"]["runId"])["state"] == "COMPLETED"
    job = ran.marquez.get("namespaces", "prod", "jobs", event["job"]["name"])
    assert job["parentJobName"] == "hello_lineage.bill"
