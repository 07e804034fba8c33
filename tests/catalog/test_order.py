"""Races, from real capture and the sandbox's rows through to the answer."""

import itertools
import json
import runpy
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, Asset, AssetAlias, BaseOperator
from click.testing import CliRunner
from fastapi.testclient import TestClient
from msgspec.structs import replace

from airflow_snowlineage.capture import patches, running
from airflow_snowlineage.capture.dag import dag_shape
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.pages import refresh_overview
from airflow_snowlineage.cli.main import main
from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.collect.prune import prune
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.datasets import dataset_id
from airflow_snowlineage.store.reads import task_readings
from airflow_snowlineage.store.records import AttemptKey, DagTask, Report
from airflow_snowlineage.store.tasks import dag_tasks, record, task_owners
from tests.capture.support import run
from tests.support.shared import REPO
from tests.support.snowflake import FaultySandbox
from tests.ui.serving import app_for

LOAD = "insert into b (x) select x from a"
USE = "insert into c (x) select x from b"
SELECT = "select x from b"


@pytest.fixture(scope="module")
def sandbox():
    with FaultySandbox() as sandbox:
        yield sandbox


class Pipeline:
    def __init__(self, sandbox, store, path):
        self.sandbox, self.store, self.path = sandbox, store, path
        self.database = f"D{uuid.uuid4().hex[:8].upper()}"
        self.runs, self.now = 0, datetime.now(UTC)
        self.sql(*(f"create table {name} (x int, y int)" for name in "abc"))

    def sql(self, *statements):
        with closing(self.sandbox.connect(database=self.database, schema="S")) as connection:
            return [run(connection, statement) for statement in statements]

    def run(self, *chains, dag_id="dag", **tasks):
        """Run the tasks' SQL in the order given, in a DAG with chains such as "a b" for a >> b."""
        self.runs += 1
        dag = DAG(dag_id)
        for name in {*tasks, *" ".join(chains).split()}:
            BaseOperator(task_id=name, dag=dag)
        for chain in map(str.split, chains):
            for first, second in itertools.pairwise(chain):
                dag.get_task(first) >> dag.get_task(second)
        patches.install()
        for name, statements in tasks.items():
            key = {"dag_id": dag_id, "run_id": f"run{self.runs}", "task_id": name}
            ti = SimpleNamespace(task=dag.get_task(name), map_index=-1, try_number=1, **key)
            running.begin(ti).settings = Settings(store_path=str(self.path))
            try:
                self.sql(*statements.split(";"))
            finally:
                running.end()

    def poll(self, hours=4):
        self.now += timedelta(hours=hours)
        account = Account("sandbox", "snowflake://sandbox", "reader", self.sandbox.connect)
        return run_poll(self.store, account, Settings(), self.now)

    def races(self):
        self.poll()
        return [(r.fix, r.read_first, r.runs) for r in Catalog(self.store).check_order().races]

    def command(self, *arguments):
        return CliRunner().invoke(main, ["check-order", *arguments, "--store", str(self.path)])


@pytest.fixture
def pipeline(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr("airflow_snowlineage.capture.saver.MAX_WAIT", 60)
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        yield Pipeline(sandbox, store, tmp_path / "store.db")
    sandbox.release()


def test_a_race_is_found_while_it_is_lucky_and_goes_with_its_fix(pipeline):
    pipeline.run(load=LOAD, use=USE)
    assert pipeline.races() == [("load >> use", 0, 1)]

    pipeline.run(use=USE, load=LOAD)
    pipeline.poll()
    result = pipeline.command("dag")
    assert (result.exit_code, result.stdout) == (
        1,
        f"1 race in dag.\n\ndag: use reads {pipeline.database}.S.B, which load writes.\n"
        "  The read came first in 1 of 2 runs.\n  Add: load >> use\n",
    )
    [race] = json.loads(pipeline.command("--to", "json").stdout)["races"]
    assert (race["tables"], race["fix"]) == ([f"{pipeline.database}.S.B"], "load >> use")

    pipeline.run("load not_snowflake use", load=LOAD)
    pipeline.poll()
    result = pipeline.command()
    assert (result.exit_code, result.stdout) == (0, "No race seen in dag.\n")


def test_the_docs_show_what_the_example_dag_really_gets(pipeline):
    dag = runpy.run_path(str(REPO / "dags" / "missing_dependency.py"))["dag"]
    tasks = [task for task in dag.tasks if hasattr(task, "sql")]
    chains = [f"{before} {task.task_id}" for task in tasks for before in task.upstream_task_ids]
    sql = {t.task_id: t.sql if isinstance(t.sql, str) else ";".join(t.sql) for t in tasks}
    pipeline.run(*chains, dag_id=dag.dag_id, **sql)
    pipeline.poll()
    said = f"$ snowlineage check-order {dag.dag_id}\n{pipeline.command(dag.dag_id).stdout}```"
    assert said in (REPO / "docs" / "races.md").read_text(), said


def test_tasks_that_read_each_other_are_not_told_to_make_a_cycle(pipeline):
    pipeline.run(load="insert into b (x) select x from c", use=USE)
    pipeline.poll()
    assert "Add: load >> use, or else use >> load\n" in pipeline.command().stdout


TEMPORARY = "create temporary table t as select x from a; insert into c (x) select x from t"
MERGE = "merge into b using a on a.x = b.x when not matched then insert (x) values (a.x)"


@pytest.mark.parametrize(
    ("chains", "tasks", "fixes"),
    [
        ((), {"load": LOAD, "check": SELECT}, ["load >> check"]),
        (("start load", "start use"), {"load": LOAD, "use": USE}, ["load >> use"]),
        (
            ("view use",),
            {"view": "create view v as select x from b", "use": "select x from v", "load": LOAD},
            ["load >> use"],
        ),
        ((), {"use": USE, "clean": "drop table b"}, ["use >> clean"]),
        ((), {"use": USE, "clean": "truncate table b"}, ["use >> clean"]),
        ((), {"use": USE, "load": f"truncate table b; {LOAD}"}, ["load >> use"]),
        (
            (),
            {"use": USE, "swap": "create table n like b; alter table n swap with b"},
            ["swap >> use"],
        ),
        (
            (),
            {"build": "create table n as select * from a", "swap": "alter table n swap with b"},
            ["build >> swap"],
        ),
        ((), {"load": LOAD, "clean": "truncate table b"}, ["clean >> load"]),
        ((), {"one": LOAD, "two": LOAD}, []),
        (("use load",), {"use": USE, "load": LOAD}, []),
        ((), {"one": MERGE, "two": MERGE}, []),
        ((), {"one": TEMPORARY, "two": f"{TEMPORARY}; select x from t"}, []),
        ((), {"both": f"{LOAD}; {USE}"}, []),
        ((), {"load": f"begin; {LOAD}; rollback", "use": USE}, []),
    ],
)
def test_what_is_a_race(pipeline, chains, tasks, fixes):
    pipeline.run(*chains, **tasks)
    assert [fix for fix, _, _ in pipeline.races()] == fixes


def test_a_swap_of_schemas_races_with_its_build_and_its_readers(pipeline):
    pipeline.sql("create schema next")
    build, swap = "create table next.b as select 1 x", "alter schema next swap with s"
    pipeline.run(build=build, check=SELECT, swap=swap)
    assert [fix for fix, _, _ in pipeline.races()] == ["build >> swap", "swap >> check"]


def test_a_clone_of_a_schema_races_with_its_sources_writers_and_its_readers(pipeline):
    pipeline.run(load=LOAD, clone="create schema twin clone s", check="select x from twin.b")
    assert [fix for fix, _, _ in pipeline.races()] == ["clone >> check", "load >> clone"]


def test_a_read_that_has_always_failed_may_have_lost_a_race(pipeline):
    pipeline.run(check="select x from MISSING", build="create table missing like a")
    pipeline.poll()
    result = pipeline.command()
    assert (result.exit_code, "check has failed in every run" in result.stdout) == (3, True)


def test_only_a_run_that_is_fully_known_shows_that_the_sql_has_changed(pipeline):
    pipeline.run(load=LOAD, use=USE)
    pipeline.run(load=LOAD, use="select x from a; insert into c (x) select x from MISSING")
    assert pipeline.races() == [("load >> use", 0, 1)]
    pipeline.run(load=LOAD, use="insert into c (x) select x from a")
    assert pipeline.races() == []


def test_branches_and_other_dags_are_no_race(pipeline):
    pipeline.run("branch load", "branch use", load=LOAD)
    pipeline.run("branch load", "branch use", use=USE)
    pipeline.run(dag_id="other", load=LOAD)
    assert pipeline.races() == []


def test_it_says_what_it_could_not_judge(pipeline):
    assert pipeline.command().exit_code == 3
    pipeline.run(load=LOAD, use=SELECT)
    result = pipeline.command()
    assert (result.exit_code, "rows may still come for load, use" in result.stdout) == (3, True)
    pipeline.run("load use", load=LOAD, use=SELECT)
    pipeline.poll()
    pipeline.run("load use", load=LOAD, use=SELECT)
    result = pipeline.command()
    assert (result.exit_code, "rows may still come for load, use" in result.stdout) == (0, True)
    result = pipeline.command("dagg")
    assert (result.exit_code, "Did you mean 'dag'?" in result.stdout) == (3, True)

    with pipeline.store.writing() as conn:
        record(conn, Report(AttemptKey("older", "run", "task"), pipeline.now))
    for arguments in ((), ("older",)):
        result = pipeline.command(*arguments)
        assert (result.exit_code, "on record for older" in result.stdout) == (3, True)


def test_a_hidden_dag_is_as_one_that_never_ran(pipeline):
    asked = (None, "dag")
    before = [Catalog(pipeline.store).check_order(dag_id) for dag_id in asked]
    pipeline.run(load=LOAD, use=USE)
    assert pipeline.races()
    hidden = Catalog(pipeline.store, frozenset({"other"}))
    assert [hidden.check_order(dag_id) for dag_id in asked] == before


def test_reads_cause_no_poll_hold_no_run_and_are_counted_once(pipeline):
    def readings():
        table = dataset_id("sandbox", Dataset((pipeline.database, "S", "B")))
        with pipeline.store.reading() as conn:
            found = task_readings(conn, [table], datetime(2000, 1, 1, tzinfo=UTC))
            return [(own.reader.name, own.columns, own.queries) for _, own in found]

    pipeline.sandbox.hold("select y")
    pipeline.run(check=f"{SELECT}; select y from b; select 1")
    result = pipeline.poll(hours=0.5)
    assert (result.polled, result.settled_attempts, readings()) == (False, 1, [])

    pipeline.run(load=LOAD)
    pipeline.poll(hours=1)
    assert readings() == [("dag/check", ("X",), 1)]
    pipeline.sandbox.release()
    for _ in range(2):
        pipeline.run(load=LOAD)
        pipeline.poll()
        assert readings() == [("dag/check", ("X", "Y"), 2)]

    prune(pipeline.store, Settings(), pipeline.now + timedelta(days=400))
    assert readings() == []


def test_a_read_keeps_its_label(pipeline):
    pipeline.run(dbt=f'{LOAD}; {SELECT} /* {{"app": "dbt", "node_id": "test.shop.unique"}} */')
    pipeline.poll()
    readers = Catalog(pipeline.store).impact(f"{pipeline.database}.S.B.X").readers
    assert [own.reader.name for own in readers] == ["dbt test.shop.unique (dag/dbt)"]


def test_the_route_gives_the_commands_answer(pipeline):
    pipeline.run(load=LOAD, use=USE)
    pipeline.poll()
    reply = (
        TestClient(app_for(f"sqlite:///{pipeline.path}"))
        .get("/api/v1/check-order?dag_id=dag")
        .json()
    )
    assert reply["verdict"] == "race"
    assert reply == json.loads(pipeline.command("dag", "--to", "json").stdout)


def test_the_shape_holds_every_task_with_its_owners(monkeypatch):
    from airflow.sdk import TaskGroup, task

    with DAG("dag") as dag:
        first = BaseOperator(task_id="first", owner="sales, data", outlets=[Asset("a"), "b"])
        with TaskGroup("group") as group:
            mapped = task(task_id="mapped", owner="ops", outlets=[AssetAlias("c")])(lambda x: x)
            mapped.expand(x=[1, 2])
        first >> group
    ti = SimpleNamespace(task=dag.get_task("first"))
    assert dag_shape(ti) == (
        DagTask("first", (), ("sales", "data"), ("a",)),
        DagTask("group.mapped", ("first",), ("ops",), ("c",)),
    )
    monkeypatch.setattr("airflow_snowlineage.capture.dag.MAX_DEPENDENCIES", 2)
    assert dag_shape(ti) == ()


def test_an_old_log_does_not_bring_back_an_old_shape(store_url):
    new = Report(AttemptKey("dag", "new", "a"), datetime.now(UTC), dag=(DagTask("a", (), ("x",)),))
    old = replace(new, started_at=new.started_at - timedelta(days=1), dag=(DagTask("gone"),))
    with Store.open(store_url) as store, store.writing() as conn:
        for report in (old, new, old):
            record(conn, report)
        assert list(dag_tasks(conn, "dag")) == ["a"]
        assert task_owners(conn, {("dag", "a"), ("dag", "gone"), ("?", "a")}) == {
            ("dag", "a"): ("x",)
        }


def test_a_race_shows_on_its_dags_tab_and_on_the_home(pipeline):
    pipeline.run(load=LOAD, use=USE)
    pipeline.poll()
    refresh_overview(pipeline.store, Settings())
    client = TestClient(app_for(pipeline.store.url))
    [message] = client.get("/tab/graph?dag_id=dag").json()["tab"]["messages"]
    assert message["title"] == "Missing dependency: add load >> use."
    [item] = client.get("/explore/home").json()["checks"][0]["items"]
    assert (item["text"], item["detail"]) == ("dag: add load >> use", message["text"])


@pytest.mark.parametrize(
    ("other", "verb", "first"), [(USE, "reads", "read"), (LOAD, "adds to", "rows")]
)
def test_the_tab_says_when_a_writer_only_drops_or_empties(pipeline, other, verb, first):
    pipeline.run(other=other, clean="truncate table b")
    pipeline.poll()
    tab = TestClient(app_for(pipeline.store.url)).get("/tab/graph?dag_id=dag").json()["tab"]
    assert [message["text"] for message in tab["messages"]] == [
        f'Task "other" {verb} {pipeline.database}.S.B, which "clean" drops or empties, and neither '
        f"waits for the other. The {first} came first in 1 of 1 run."
    ]
