"""The command against an API that fails on request, over statements from the sandbox."""

import json
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.store.database import Store
from tests.collect.world import World, hours

BUILD = "create or replace table new as select x from a"
SWAP = "alter table b swap with new"


class Api(ThreadingHTTPServer):
    """Every task instance has succeeded, and succeeds again as soon as it is cleared."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.cleared, self.bodies, self.unknown, self.refused = [], [], set(), set()
        self.copies, self.others, self.is_hung = 1, [], False
        self.on_clear = lambda: None

    def instance(self, task, run):
        tries = 1 + self.cleared.count((task, run))
        own = {"task_id": task, "dag_run_id": run, "map_index": -1, "try_number": tries}
        return own | {"state": "success", "start_date": datetime.now(UTC).isoformat()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        match self.path.partition("?")[0].split("/")[3:]:
            case ["dags", _, "dagRuns", run, "taskInstances", task]:
                self.reply(self.server.instance(task, run))
            case ["dags", _, "dagRuns", "~", "taskInstances"]:
                others = self.server.others
                self.reply({"task_instances": others, "total_entries": len(others)})
            case ["dags", _, "dagRuns", _]:
                self.reply({"state": "success", "bundle_version": "old"})
            case _:
                self.reply({"is_paused": False, "bundle_version": "new", "total_entries": 0})

    def do_POST(self):
        api = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        task, run = body["task_ids"][0], body["dag_run_id"]
        if api.is_hung:
            return time.sleep(30)
        if task in api.unknown or (task in api.refused and not body["dry_run"]):
            return self.reply({"detail": "no"}, 404 if task in api.unknown else 401)
        if not body["dry_run"]:
            api.cleared.append((task, run))
            api.bodies.append(body)
            api.on_clear()
        return self.reply({"task_instances": [api.instance(task, run)] * api.copies})

    def reply(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as running:
        yield running


@pytest.fixture
def world(sandbox, tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        yield World(store, sandbox)


@pytest.fixture
def api():
    with Api() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def rerun(world, api, tmp_path):
    def rerun(*options, status, since=None):
        since = since or world.began - timedelta(minutes=1)
        command = ["rerun", f"{world.database}.s.a", "--since", since.isoformat(), "--yes"]
        command += ["--url", f"http://127.0.0.1:{api.server_port}", *options]
        command += ["--plan", str(tmp_path / "plan.json"), "--store", str(world.store)]
        result = CliRunner().invoke(main, command, env={"AIRFLOW_CLI_TOKEN": "token"})
        assert result.exit_code == status, result.output
        return result.output.replace(f"{world.database}.S.", "")

    return rerun


def ran(world, **tasks):
    for task, statements in tasks.items():
        world.task(*statements, task=task)
    world.poll(hours(4))


def tasks(api):
    return [task for task, _ in api.cleared]


def test_a_swap_is_not_rerun_when_only_its_build_came_before_the_bad_data(world, api, rerun):
    world.task(BUILD, task="build")
    since = datetime.now(UTC)
    ran(world, publish=[SWAP])
    assert "nothing to clear" in rerun(status=0, since=since)
    assert api.cleared == []


def test_a_task_that_took_it_in_and_also_publishes_gets_its_build_first(world, api, rerun):
    log = "insert overwrite into c (x) select x from a"
    ran(world, build=["create or replace table new as select 1 x"], publish=[log, SWAP])
    assert "builds NEW for dag/publish" in rerun(status=0)
    assert tasks(api) == ["build", "publish"]


@pytest.mark.parametrize("how", ["gone", "skipped"])
def test_without_its_build_nothing_that_publishes_or_drops_is_cleared(world, api, rerun, how):
    ran(world, build=[BUILD], drop=["drop table b"], publish=["alter table new rename to b"])
    api.unknown = {"build"} if how == "gone" else set()
    said = rerun(*["--skip", "dag/build"] * (how == "skipped"), status=1)
    assert 'Cannot rerun dag/publish in run "run": it is safe only together with dag/build' in said
    assert "Still bad: B" in said
    assert api.cleared == []


def test_a_table_that_is_only_merged_into_is_not_swapped_again(world, api, rerun):
    merge = "merge into c using a on a.x = c.x when not matched then insert (x) values (a.x)"
    ran(world, build=[merge], publish=["alter table b swap with c"])
    assert "it publishes C, which was not seen being built afresh" in rerun(status=1)
    assert api.cleared == []


def test_resuming_builds_again_what_is_yet_to_be_published(world, api, rerun):
    ran(world, build=[BUILD], publish=[SWAP])
    api.refused = {"publish"}
    rerun(status=2)
    api.refused = set()
    assert "Done." in rerun(status=0)
    assert tasks(api) == ["build", "build", "publish"]
    assert "this rerun is done" in rerun(status=2)


def test_it_stops_if_a_scheduled_run_has_published_meanwhile(world, api, rerun):
    ran(world, build=[BUILD], publish=[SWAP])
    api.others = [api.instance("publish", "tonight")]
    assert "the run tonight has overtaken it" in rerun(status=1)
    assert tasks(api) == ["build"]


def test_a_run_that_read_a_bad_table_meanwhile_is_cleared_before_it_is_done(world, api, rerun):
    def scheduled_run():
        api.on_clear = lambda: None
        world.task("insert overwrite into c (x) select x from b", task="price", run="later")
        world.poll(hours(5))

    ran(world, stage=["insert overwrite into b (x) select x from a"])
    api.on_clear = scheduled_run
    assert "Done. Task instances that succeeded in a new try: 2." in rerun(status=0)
    assert api.cleared == [("stage", "run"), ("price", "later")]


def test_it_is_not_done_while_a_task_cannot_be_judged(world, api, rerun):
    ran(world, stage=["insert overwrite into b (x) select x from a"])
    world.task("insert into c (x) select x from b", task="new")
    said = rerun(status=1)
    assert "dag/new cannot be judged" in said
    assert "Not done." in said


def test_what_airflow_did_not_have_is_asked_for_again(world, api, rerun):
    ran(world, build=[BUILD])
    api.unknown = {"build"}
    for _ in range(2):
        assert "Airflow no longer has" in rerun(status=1)
    api.unknown = set()
    rerun(status=0)
    assert tasks(api) == ["build"]


def test_instances_that_cannot_be_told_apart_are_left_alone(world, api, rerun):
    ran(world, build=[BUILD])
    api.copies = 3
    assert "Airflow would clear 3 task instances for it" in rerun(status=1)
    assert api.cleared == []


def test_the_timeout_bounds_an_api_that_hangs(world, api, rerun):
    ran(world, build=[BUILD])
    api.is_hung = True
    assert "--timeout ran out while waiting for Airflow" in rerun("--timeout", "2", status=1)


@pytest.mark.parametrize(
    ("options", "said"),
    [((), "version old, as it did before"), (("--latest-version",), "its latest version, new")],
)
def test_it_says_which_version_will_run(world, api, rerun, options, said):
    ran(world, build=[BUILD])
    assert f"dag will run {said}" in rerun(*options, status=0)
    assert api.bodies[0]["run_on_latest_version"] == bool(options)


def test_a_plan_of_the_first_release_resumes_without_what_is_unsafe(world, api, rerun, tmp_path):
    world.task(BUILD, task="build")
    since = datetime.now(UTC)
    ran(world, publish=[SWAP], copy=["insert overwrite into c (x) select x from a"])
    steps = [
        {"dag_id": "dag", "run_id": "run", "task_id": task, "at": since.isoformat()}
        for task in ("publish", "copy")
    ]
    plan = {"snowlineage_rerun": 1, "name": f"{world.database}.s.a", "since": since.isoformat()}
    plan |= {"url": f"http://127.0.0.1:{api.server_port}", "steps": steps}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    assert "Resuming" in rerun(status=0, since=since)
    assert tasks(api) == ["copy"]


def test_rebuild_begins_with_the_table_s_own_build_and_publishing(world, api, rerun):
    world.task("create or replace table new as select 1 x", task="build")
    world.task("alter table a swap with new", task="publish")
    since = datetime.now(UTC)
    ran(world, report=["insert overwrite into c (x) select x from a"])
    assert "It rebuilds A." in rerun("--rebuild", status=0, since=since)
    assert tasks(api) == ["build", "publish", "report"]


def test_rebuild_comes_before_the_readers_that_ran_earlier(world, api, rerun):
    world.task("insert overwrite into c (x) select x from a", task="report")
    world.task("create or replace table new as select 1 x", task="build")
    ran(world, publish=["alter table a swap with new"])
    assert rerun("--rebuild", status=0).startswith("1 task instance got data from A ")
    assert tasks(api) == ["build", "publish", "report"]


def test_a_table_that_its_first_run_makes_and_swaps_is_among_those_written(world, api, rerun):
    made = "create table if not exists live (x int)"
    publish = ["alter table live swap with new", "drop table new"]
    ran(world, build=[made, BUILD, *publish, "insert overwrite into c (x) select x from a"])
    said = rerun("--allow-appends", status=0)
    assert ("A -> LIVE" in said, "-> NEW" in said) == (True, False)


def test_rebuild_says_so_when_no_task_has_written_the_table(world, api, rerun):
    ran(world, report=["insert overwrite into c (x) select x from a"])
    assert "No Airflow task has written A" in rerun("--rebuild", status=2)
    assert api.cleared == []


def test_a_task_that_builds_a_whole_dbt_project_is_told_which_models_would_do(world, api, rerun):
    models = {"orders": "b as select x from a", "other": "c as select 1 x"}
    ran(
        world,
        dbt=[
            f'create or replace table {sql} /* {{"app": "dbt", "node_id": "model.shop.{name}"}} */'
            for name, sql in models.items()
        ],
    )
    assert "This smaller command is enough: dbt build --select orders\n" in rerun(status=0)
