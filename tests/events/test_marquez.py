"""What a real Marquez returns once it has our events."""

import itertools
import json
import os
import shutil
import tempfile
import uuid
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import requests
from click.testing import CliRunner

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.deliver.events import deliver
from airflow_snowlineage.deliver.transport import create_transport
from airflow_snowlineage.formats.openlineage import dataset_namespace, file_events
from airflow_snowlineage.formats.openlineage.names import can_look_up
from airflow_snowlineage.lineage.model import Column, Dataset
from airflow_snowlineage.store.records import DagRun, ParentRun
from demo.marquez import running_marquez
from tests.events.cases import arrived, expected_edges
from tests.events.endpoint import http
from tests.events.writes import T0, edge, write
from tests.support.marquez import needs_marquez
from tests.support.shared import shared_files

pytestmark = pytest.mark.slow


def snowlineage(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result


def send(shop, marquez, transport=None):
    transport = transport or create_transport(http(marquez.url), "the test")
    return deliver(shop.store, shop.settings, transport, shop.schema)


def post(marquez, event):
    return requests.post(f"{marquez.url}/api/v1/lineage", json=event, timeout=120).status_code


def columns(marquez, shop, table):
    dataset = marquez.get("namespaces", shop.namespace, "datasets", shop.name(table))
    return sorted(f"{field['name']}:{field['type']}" for field in dataset["fields"])


def everything(marquez, shop):
    """All that a person would see of a shop: edges, columns, and each job's runs and datasets."""
    return {
        "edges": marquez.column_edges(shop.namespace),
        "columns": {
            dataset["name"]: sorted((field["name"], field["type"]) for field in dataset["fields"])
            for dataset in marquez.datasets(shop.namespace)
        },
        "jobs": {
            job["name"]: (
                sorted(dataset["name"] for dataset in job["inputs"]),
                [dataset["name"] for dataset in job["outputs"]],
                sorted(
                    (run["id"], run["state"], run["startedAt"], run["endedAt"])
                    for run in marquez.get("namespaces", shop.schema, "jobs", job["name"], "runs")[
                        "runs"
                    ]
                ),
            )
            for job in marquez.get("namespaces", shop.schema, "jobs")["jobs"]
        },
    }


@pytest.mark.parametrize("path", shared_files("cases/*/*.jsonl"))
def test_every_case_arrives_with_no_edge_missing_and_none_extra(marquez, path, tmp_path):
    store, account = tmp_path / "store.db", f"case-{path.stem}"
    snowlineage("load", path, "--store", store)
    snowlineage(
        "emit", "--store", store, "--url", marquez.url, "--account", account, "--partial-schemas"
    )

    assert arrived(marquez, dataset_namespace(account)) == expected_edges(path)


def test_sending_everything_twice_changes_nothing(marquez, shop):
    shop.run("through", "insert into a (y) select x from v where id > 0")
    shop.run("itself", "update b set y = x")
    assert send(shop.fill(), marquez).sent == 6
    once = everything(marquez, shop)

    env = {"AIRFLOW__SNOWLINEAGE__JOB_NAMESPACE": shop.schema, "OPENLINEAGE_URL": marquez.url}
    with mock.patch.dict(os.environ, env):
        result = snowlineage("emit", "--store", shop.store.url.database, "--replay")

    assert result.stdout == "OpenLineage runs: 6 sent.\n"
    assert everything(marquez, shop) == once
    assert len(once["edges"]) == 6  # The filter on V.ID is not among them.
    assert {run[1] for *_, runs in once["jobs"].values() for run in runs} == {"COMPLETED"}


def test_stopping_marquez_midway_and_replaying_into_a_new_one_end_in_the_same_graph(
    marquez, shop, request
):
    needs_marquez()
    shop.run("through", "insert into a (y) select x from v")
    shop.fill()
    data = Path(tempfile.mkdtemp(prefix="marquez-"))
    request.addfinalizer(lambda: shutil.rmtree(data))
    with running_marquez(data=data) as first:
        transport = create_transport(http(first.url), "the test")
        emit, events = transport.emit, itertools.count(1)

        def emit_then_stop(event):
            reply = emit(event)
            if next(events) == 5:  # Between a START and its COMPLETE.
                first.script.terminate()
                first.script.wait()
            return reply

        transport.emit = emit_then_stop
        stopped = send(shop, first, transport)
    assert (stopped.sent, stopped.pending) == (2, 3)

    with running_marquez(data=data) as again:
        assert send(shop, again).sent == 3
        after_restart = everything(again, shop)

    with mock.patch.dict(os.environ, AIRFLOW__SNOWLINEAGE__JOB_NAMESPACE=shop.schema):
        snowlineage("emit", "--store", shop.store.url.database, "--replay", "--url", marquez.url)
    assert everything(marquez, shop) == after_restart
    assert len(after_restart["edges"]) == 5


def test_columns_neither_shrink_nor_double(marquez, shop):
    shop.run("first", "insert into a (x) select x from src")
    shop.collect()
    with shop.store.writing() as conn:
        shop.forget_columns(conn, "SRC")
    send(shop, marquez)
    assert columns(marquez, shop, "A") == ["ID:NUMBER", "X:TEXT", "Y:TEXT"]
    assert columns(marquez, shop, "SRC") == ["X:UNKNOWN"]

    shop.run("second", "insert into a (y) select x from src")
    shop.collect(1.2)
    send(shop, marquez)
    assert columns(marquez, shop, "A") == ["ID:NUMBER", "X:TEXT", "Y:TEXT"]
    assert columns(marquez, shop, "SRC") == ["ID:NUMBER", "UNUSED:DATE", "X:UNKNOWN", "Y:TEXT"]

    shop.run("third", "insert into src (y) select y from b")
    shop.collect(1.4)
    send(shop, marquez)
    assert columns(marquez, shop, "SRC") == ["ID:NUMBER", "UNUSED:DATE", "X:TEXT", "Y:TEXT"]
    assert len(marquez.column_edges(shop.namespace)) == 3


@pytest.mark.parametrize("airflow_sent_it", [True, False])
def test_airflows_own_run_is_neither_reopened_nor_overwritten(marquez, shop, airflow_sent_it):
    run_id, job = str(uuid.uuid4()), {"namespace": shop.schema, "name": f"{shop.schema}.load"}
    for minute, kind in enumerate(("START", "FAIL") if airflow_sent_it else ()):
        at = (T0 + timedelta(minutes=minute)).isoformat()
        event = {"eventType": kind, "eventTime": at, "run": {"runId": run_id}, "job": job}
        assert post(marquez, {**event, "producer": "urn:airflow"}) == 201
    before = marquez.get("jobs", "runs", run_id) if airflow_sent_it else None

    parent = ParentRun(*job.values(), run_id, *job.values(), run_id)
    shop.run("load", "insert into a (x) select x from src", parent=parent)
    shop.collect()
    send(shop, marquez)

    after = marquez.get("jobs", "runs", run_id)
    assert after == before if airflow_sent_it else after["state"] == "COMPLETED"
    ours = marquez.get("namespaces", shop.schema, "jobs", f"{job['name']}.write.{shop.name('A')}")
    assert ours["parentJobName"] == job["name"]


def test_three_nights_of_a_pipeline_that_runs_changes_and_drops_a_table(marquez, shop):
    def night(number, **tasks):
        dag_run = DagRun(T0 + timedelta(days=number))
        for task_id, sql in tasks.items():
            shop.run(task_id, sql, run_id=f"night {number}", dag_run=dag_run)
        shop.collect(1 + number / 5)
        assert send(shop, marquez).pending == 0

    def dataset(table):
        return marquez.get("namespaces", shop.namespace, "datasets", shop.name(table))

    def runs(job):
        found = marquez.get("namespaces", shop.schema, "jobs", job, "runs")["runs"]
        return sorted(found, key=lambda run: run["startedAt"])

    def sources(table):
        fields = dataset(table)["facets"]["columnLineage"]["fields"]
        return {own["name"] for field in fields.values() for own in field["inputFields"]}

    shop.cursor.execute("insert into src (id, x) values (1, 'a'), (2, 'b'), (3, 'c')")
    shop.cursor.execute("insert into c (x) values ('z')")
    copy = "insert into b (x) select x from a"
    night(1, build="create or replace table a as select x from v", copy=copy)
    assert sources("A") == {shop.name("V")}
    night(2, build="create or replace table a as select x from c", copy=f"{copy} where missing")
    night(3, tidy="drop table b")

    task = f"{shop.schema}.build"
    job = marquez.get("namespaces", shop.schema, "jobs", f"{task}.write.{shop.name('A')}")
    assert job["parentJobName"] == task
    assert marquez.get("namespaces", shop.schema, "jobs", task)["parentJobName"] == shop.schema
    builds = [marquez.get("jobs", "runs", run["id"]) for run in runs(job["name"])]
    written = [run["outputDatasetVersions"][0]["facets"] for run in builds]
    assert [own["outputStatistics"]["rowCount"] for own in written] == [3, 1]
    assert all(run["endedAt"] > run["startedAt"] for run in builds)
    nominal = [run["facets"]["nominalTime"]["nominalStartTime"][:10] for run in builds]
    assert nominal == ["2025-03-02", "2025-03-03"]
    for name in (f"{shop.schema}.copy", f"{shop.schema}.copy.write.{shop.name('B')}"):
        assert [run["state"] for run in runs(name)] == ["COMPLETED", "FAILED"]
    assert sources("A") == {shop.name("C")}
    assert dataset("V")["facets"]["datasetType"]["datasetType"] == "VIEW"
    assert [dataset(table)["deleted"] for table in "AB"] == [False, True]


def events_from(source, account):
    writes = [write("T", edge(source, "T.X"))]
    return list(file_events(writes, account, lambda dataset, at: None))


def lineage_of(marquez, account, name):
    try:
        return marquez.edges_into(dataset_namespace(account), name)
    except requests.HTTPError:
        return set()


LONG = "".join(chr(0x4E00 + pow(7, n, 20011)) for n in range(1200))


@pytest.mark.parametrize(
    ("dataset", "column"),
    [("A", "two\nlines"), ("two\u2028lines", "X"), ("A", " "), ("A", "nul\0"), (LONG, "X")],
    ids=["line break", "line separator", "blank", "nul", "long"],
)
def test_a_name_that_marquez_cannot_hold_arrives_under_a_stand_in(marquez, dataset, column):
    raw, ours = (f"names-{uuid.uuid4().hex}" for _ in range(2))
    plain = json.dumps(events_from(Column(Dataset(("TABLE!",)), "COLUMN!"), raw))
    for mark, name in (('"TABLE!"', dataset), ('"COLUMN!"', column)):
        plain = plain.replace(mark, json.dumps(name))
    for event in json.loads(plain) + events_from(Column(Dataset((dataset,)), column), ours):
        post(marquez, event)

    assert len(lineage_of(marquez, raw, "DB.S.T")) == 0
    assert len(lineage_of(marquez, ours, "DB.S.T")) == 1


@pytest.mark.parametrize(
    "name",
    ["DB.S.A#1", "1DB.S.A", "DB.S.A:1", "DB.S.a/b%2F", LONG[:666], LONG[:261]],
    ids=lambda name: name[:12],
)
def test_we_know_which_names_marquez_cannot_look_up(marquez, name):
    account = f"names-{uuid.uuid4().hex}"
    target = Dataset(tuple(name.split(".")))
    writes = [write(target, edge("A.X", Column(target, "X")))]
    for event in file_events(writes, account, lambda dataset, at: None):
        assert post(marquez, event) == 201

    assert bool(lineage_of(marquez, account, name)) == can_look_up(name)
    assert len(marquez.column_edges(dataset_namespace(account))) == 1
