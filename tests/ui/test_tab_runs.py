"""A tab takes task states from Airflow, compares complete runs, and names them."""

import pytest
from fastapi.testclient import TestClient
from msgspec.structs import replace
from playwright.sync_api import expect

from airflow_snowlineage.catalog.runs import AirflowRun, TaskTry
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import QueryState
from tests.catalog.test_order import pipeline as pipeline
from tests.catalog.test_order import sandbox as sandbox
from tests.catalog.warehouse import Warehouse, hour, write
from tests.ui.serving import app_for, serving

FIRST, SECOND = "A.X>T.X", "B.X>U.X"


class Dag:
    """The DAG ``d``, as both the store and Airflow have it."""

    def __init__(self, store):
        self.warehouse, self.url = Warehouse(store), store.url
        self.runs, self.now = {}, 0

    def start(self, run_id):
        self.now += 1
        self.runs.pop(run_id, None)
        self.runs[run_id] = AirflowRun(run_id, hour(self.now))

    def task(self, run_id, task_id, state, *edges, index=-1, error=""):
        """Make the task's next try. With no edges and no error, it sends no SQL."""
        if run_id not in self.runs:
            self.start(run_id)
        self.now += 1
        run = self.runs[run_id]
        past = tuple(each for each in run.tasks if each[:2] == (task_id, index))
        new = TaskTry(task_id, index, past[0].try_number + 1 if past else 1, state)
        tasks = (*(each for each in run.tasks if each not in past), new)
        self.runs[run_id] = replace(run, tasks=tasks, past_tries=run.past_tries + past)
        if edges or error:
            self.warehouse.ran(
                f"d/{task_id}",
                *(write(edge, at=self.now) for edge in edges),
                run=run_id,
                at=self.now,
                map_index=index,
                try_number=new.try_number,
                state=QueryState.FAILED if error else QueryState.RESOLVED,
                reason=error,
            )

    def find_run(self, scope):
        ids = list(self.runs)
        if (run := self.runs.get(scope.run_id or ids[-1])) is None:
            return None
        tasks = tuple(each for each in run.tasks if scope.task_id in (None, each.task_id))
        return replace(run, tasks=tasks, earlier=tuple(ids[: ids.index(run.run_id)][::-1]))

    def says(self, **scope):
        client = TestClient(app_for(self.url, find_run=self.find_run))
        tab = client.get("/tab/graph", params={"dag_id": "d", **scope}).json()["tab"]
        return [f"{message['title']} {message['text']}" for message in tab["messages"]]


@pytest.fixture
def dag(tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        yield Dag(store)


def unchanged(run_id):
    return f'Unchanged. The same edges as run "{run_id}".'


def test_a_task_that_raises_between_statements_loses_no_edge(dag, visit, errors):
    dag.task("r1", "t", "success", FIRST, SECOND)
    dag.task("r2", "t", "failed", FIRST)
    dag.task("r3", "t", "success", FIRST, SECOND)
    with serving(dag.url, find_run=dag.find_run) as site:
        viewer = visit("tab", site=site, dag_id="d", run_id="r2")
        expect(viewer(".status")).to_contain_text('1 edge of run "r1" not seen in this run')
        assert (len(viewer.edges(".unconfirmed")), viewer.edges(".gone")) == (1, set())

        viewer = visit("tab", site=site, dag_id="d", run_id="r3")
        expect(viewer(".status")).to_have_text(unchanged("r1"))
        expect(viewer(".status summary")).to_have_count(0)  # There is nothing more to open.
        assert (len(viewer.edges()), viewer.edges(".new")) == (2, set())


def test_a_mapped_instance_that_failed_before_any_sql_loses_no_edge(dag):
    for run_id, state, edges in (("r1", "success", [SECOND]), ("r2", "failed", [])):
        dag.task(run_id, "t", "success", FIRST, index=0)
        dag.task(run_id, "t", state, *edges, index=1)
    assert dag.says(run_id="r2")[1:] == [
        'Unconfirmed: 1 edge of run "r1" not seen in this run: task "t" failed in Airflow.'
    ]


def test_each_run_that_was_compared_with_is_named(dag):
    for run_id, state in (("r1", "success"), ("r2", "failed"), ("r3", "success")):
        dag.task(run_id, "t", "success", FIRST)
        dag.task(run_id, "u", state, SECOND)
    assert dag.says(run_id="r3") == [
        'Unchanged. The same edges as run "r2", and run "r1" for task "u".'
    ]


def test_edges_are_not_new_against_a_task_that_never_completed(dag):
    dag.task("r1", "t", "success", FIRST)
    dag.task("r1", "u", "failed")
    dag.task("r2", "t", "success", FIRST)
    dag.task("r2", "u", "success", SECOND)
    assert dag.says(run_id="r2") == [
        'Not compared. No complete earlier run of task "u" is on record.',
        'Unchanged. The other tasks have the same edges as run "r1".',
    ]
    assert dag.says(run_id="r2", task_id="u") == [
        "Not compared. No complete earlier run is on record."
    ]


def test_the_edges_of_an_added_task_are_new(dag):
    dag.task("r1", "t", "success", FIRST)
    dag.task("r2", "t", "success", FIRST)
    dag.task("r2", "u", "success", SECOND)
    assert dag.says(run_id="r2") == ['Changed: 1 edge new, compared with run "r1".']


def test_a_failure_is_blamed_on_its_own_run(dag):
    dag.task("r1", "t", "failed", error="Division by zero")
    dag.task("r2", "t", "success")
    [message] = dag.says()
    assert message.startswith("In an earlier run:")
    assert 'in run "r1"' in message


def test_a_retry_with_no_sql_is_not_judged_by_the_first_try(dag):
    dag.task("r1", "t", "failed", FIRST, error="Division by zero")
    dag.task("r1", "t", "success")
    assert dag.says() == [
        'No SQL in the last try. Task "t" sent none in run "r1". An earlier try is shown.'
    ]


def test_clearing_a_failed_run_leaves_the_next_runs_marks_alone(dag):
    dag.task("r1", "t", "success", FIRST, SECOND)
    dag.task("r2", "t", "failed", FIRST)
    dag.task("r3", "t", "success", FIRST, SECOND)
    dag.task("r2", "t", "success", "C.X>T.X")
    assert dag.says(run_id="r3") == [unchanged("r1")]


def test_a_reused_run_id_takes_its_new_place(dag):
    dag.task("r1", "t", "success", FIRST)
    dag.task("r2", "old", "success", "C.X>V.X")
    dag.task("r3", "t", "success", FIRST)
    dag.start("r2")
    dag.task("r2", "t", "success", FIRST)
    dag.task("r4", "t", "success", FIRST)
    said = [dag.says(run_id=run_id) for run_id in ("r3", "r2", "r4")]
    assert said == [[unchanged("r1")], [unchanged("r3")], [unchanged("r2")]]
    [message] = dag.says()
    assert message.startswith('From a deleted run: 1 edge last written by run "r2".')


def test_a_deleted_runs_failure_goes_with_it(dag):
    dag.task("r1", "t", "success", FIRST)
    dag.task("r2", "t", "failed", error="Division by zero")
    assert dag.says()[0].startswith("Failed.")
    del dag.runs["r2"]
    assert dag.says() == []


@pytest.mark.parametrize(
    ("state", "title"),
    [
        ("success", "No Snowflake queries"),
        ("skipped", "Skipped"),
        ("upstream_failed", "Upstream failed"),
        ("failed", "Failed"),
        (None, "Nothing recorded"),
    ],
)
def test_airflow_says_why_a_task_has_no_lineage(dag, visit, errors, state, title):
    dag.task("r1", "t", state)
    with serving(dag.url, find_run=dag.find_run) as site:
        viewer = visit("tab", site=site, dag_id="d", run_id="r1", task_id="t")
        expect(viewer(".stage > .empty h2")).to_have_text(title)
        expect(viewer(".status")).to_be_empty()


def test_a_truncate_is_not_called_a_write(pipeline):
    pipeline.run(empty="truncate table b", fill="insert into c (x) values (1)")
    pipeline.poll()
    client = TestClient(app_for(pipeline.store.url))
    empty, fill = (
        client.get(f"/tab/graph?dag_id=dag&run_id=run1&task_id={task}").json()["explanation"]
        for task in ("empty", "fill")
    )
    assert empty.endswith(f"only emptied or dropped {pipeline.database}.S.B.")
    assert "wrote values" in fill
