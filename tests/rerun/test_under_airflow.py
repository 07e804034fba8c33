"""Bad data spreads over two DAGs in a real Airflow, and a rerun mends every table.

The tests are one story, told in order.
"""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.rerun.client import TOKEN_VARIABLE, AirflowClient, Deadline
from airflow_snowlineage.rerun.plan import Step
from demo.local_airflow import run_path
from tests.support.airflow import running_airflow
from tests.support.snowflake import FaultySandbox

pytestmark = pytest.mark.slow

RUN = "manual__2026-03-01T02:00:00+00:00"
DELETED = "deleted"
FLAGS = ("--yes", "--allow-appends", "--allow-assets")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rerun")
    with FaultySandbox(lag=0) as sandbox:

        def sql(*statements):
            return sandbox.execute(*statements, database="D", schema="S")

        sql(*(f"CREATE TABLE {name} (amount INT)" for name in ("raw", "doubled", "history")))
        sql("CREATE TABLE gate (id INT)", "INSERT INTO raw VALUES (-999)")
        env = sandbox.environment() | {
            "AIRFLOW_CONN_SNOWFLAKE_DEFAULT": sandbox.airflow_connection("D", "S")
        }
        components = ("api-server", "scheduler", "dag-processor")
        dags = [Path(__file__).parent / "dags"]
        with running_airflow(folder, dags, env, components=components) as airflow:
            for dag_id, run_id in (("first", DELETED), ("first", RUN), ("second", RUN)):
                assert airflow.wait(dag_id, airflow.trigger(dag_id, dag_run_id=run_id)) == "success"
            airflow.api("DELETE", run_path("first", DELETED))
            sql("CREATE TABLE by_hand AS SELECT amount FROM staged")
            airflow.run("snowlineage", "backfill", "--since", "1h")
            assert sql("SELECT amount FROM history") == [(-1998,)]
            sql("UPDATE raw SET amount = 5", "DELETE FROM history")
            yield SimpleNamespace(airflow=airflow, sql=sql, plan=folder / "plan.json")


def rerun(world, *options, status, token=None):
    airflow = world.airflow
    result = CliRunner().invoke(
        main,
        [
            *("rerun", "d.s.raw", "--since", "1h", "--url", airflow.url, "--plan", str(world.plan)),
            *("--store", str(airflow.home / "snowlineage.db"), *options),
        ],
        env={TOKEN_VARIABLE: token or airflow.token},
    )
    assert result.exit_code == status, result.output
    return result


def tries(world):
    """Of the task instances that were cleared."""
    return {
        ti["task_id"]: (ti["try_number"], ti["state"])
        for dag_id in ("first", "second")
        for ti in world.airflow.task_instances(dag_id, RUN)
        if (ti["try_number"], ti["state"]) != (1, "success")
    }


def test_without_yes_it_shows_the_steps_with_their_marks_and_changes_nothing(world):
    steps = json.loads(rerun(world, "--to", "json", status=0).stdout)["steps"]
    assert [
        (s["task_id"], s["map_index"], s["state"], s["appends"], s["assets"]) for s in steps
    ] == [
        ("stage", -1, "impossible", [], []),
        ("stage", -1, "waiting", [], ["staged"]),
        ("double", 0, "waiting", [], []),
        ("log", -1, "waiting", ["D.S.HISTORY"], []),
        (None, -1, "impossible", [], []),
    ]
    assert (tries(world), world.plan.exists()) == ({}, False)


def test_nothing_is_cleared_while_anything_stands_in_the_way(world):
    assert "refused the token" in rerun(world, *FLAGS, status=2, token="not-a-token").stderr
    said = rerun(world, "--yes", status=1).stderr
    assert "second/log appends to D.S.HISTORY" in said
    assert "first/stage updates the Asset staged" in said

    world.airflow.api("PATCH", "/dags/second", json={"is_paused": True})
    assert "The DAG second is paused" in rerun(world, *FLAGS, status=1).stderr
    world.airflow.api("PATCH", "/dags/second", json={"is_paused": False})
    assert "--timeout ran out before" in rerun(world, *FLAGS, "--timeout", "0", status=1).stderr
    assert tries(world) == {}


def test_it_stops_at_a_failure_and_clears_nothing_that_the_failed_task_feeds(world):
    world.sql("ALTER TABLE gate RENAME TO shut")
    said = rerun(world, *FLAGS, status=1).stderr
    world.sql("ALTER TABLE shut RENAME TO gate")
    assert f'second/double[0] in run "{RUN}" ended as failed' in said
    assert tries(world) == {"stage": (2, "success"), "double": (2, "failed")}


def test_it_resumes_where_it_stopped_and_every_table_is_right(world):
    said = rerun(world, *FLAGS, status=1).stderr
    assert "Task instances left: 2 of 5" in said
    assert "second will run its current code" in said
    assert f'Cannot rerun first/stage in run "{DELETED}": Airflow no longer has' in said
    assert "Cannot rerun what wrote D.S.BY_HAND" in said
    assert "Repeat such a write by hand" in said
    assert tries(world) == {
        "stage": (2, "success"),
        "double": (3, "success"),
        "log": (2, "success"),
    }
    tables = ("staged", "doubled", "history")
    assert [world.sql(f"SELECT amount FROM {name}") for name in tables] == [
        [(5,)],
        [(10,)],
        [(10,)],
    ]
    assert "Still bad: D.S.BY_HAND." in rerun(world, *FLAGS, status=1).stderr
    fixed = ("--skip", "d.s.by_hand", "--skip", "d.s.staged")
    assert "nothing to clear" in rerun(world, *FLAGS, *fixed, status=0).stderr
    assert "this rerun is done" in rerun(world, *FLAGS, status=2).stderr


def test_airflow_names_a_run_that_has_overtaken_a_step(world):
    client = AirflowClient(world.airflow.url, world.airflow.token, Deadline(60))
    now = datetime.now(UTC)
    step = Step(dag_id="first", run_id="another", task_id="stage", at=now)
    assert client.other_run_since(step, now - timedelta(hours=1)) == RUN
    assert client.other_run_since(step, now) is None
