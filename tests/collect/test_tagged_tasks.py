"""A task with no route to the store is credited by its tag, as far as a tag can be believed."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from snowflake.connector import DictCursor

from airflow_snowlineage.capture.tags import tag_for
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.render import render
from airflow_snowlineage.history import sql
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import AttemptKey, Scope
from tests.collect.commands import run
from tests.collect.test_backfill import lately, steps
from tests.collect.world import COPY_A_TO_B, COPY_A_TO_C, hours, minutes
from tests.history.exports import json_lines


class Pod:
    """Its user and its run are its own, since the sandbox is shared."""

    def __init__(self, world):
        self.world, self.user = world, f"POD_{world.database}"
        self.key = AttemptKey("dag", f"run '{world.database}'", "pod")
        world.settings = Settings(collect="account", tag_users=(self.user.lower(),))

    def run(self, sql, *, user=None, tag=None):
        parameters = {"QUERY_TAG": tag_for(self.key, "", named=True) if tag is None else tag}
        options = {"database": self.world.database, "schema": "S", "user": user or self.user}
        with closing(self.world.sandbox.connect(**options, session_parameters=parameters)) as own:
            return own.cursor().execute(sql).sfqid

    def attempts(self):
        return [(each.key, each.by_tag) for each in self.world.attempts("pod")]


@pytest.fixture
def pod(world):
    return Pod(world)


def test_a_tag_credits_the_task_that_it_names(world, pod):
    pod.run(COPY_A_TO_B)
    pod.run("select y from c")
    world.poll()
    assert (pod.attempts(), world.edges("pod")) == ([(pod.key, True)], ["A.X>B.X"])
    catalog = Catalog(world.store)
    [info] = catalog.upstream(f"{world.database}.S.B.X").facts.values()
    assert [(task.dag_id, task.task_id) for task in info.tasks] == [("dag", "pod")]
    readers = catalog.impact(f"{world.database}.S.C.Y").readers
    assert [each.reader.name for each in readers] == ["dag/pod"]
    assert "by tag" in render(catalog.show(Scope("dag", pod.key.run_id)), "tree").text

    pod.run(COPY_A_TO_C)
    world.poll(hours(1))
    world.poll(hours(4))
    assert (world.edges("pod"), world.progress("pod").settled) == (["A.X>B.X", "A.X>C.X"], True)


def test_only_with_collect_account(world, pod):
    world.settings = replace(world.settings, collect="tasks")
    pod.run(COPY_A_TO_B)
    world.task(COPY_A_TO_C)
    assert world.poll().polled
    assert pod.attempts() == []


def test_a_user_is_believed_once_a_task_has_reported_from_it(world, pod):
    world.settings = replace(world.settings, tag_users=())
    pod.run(COPY_A_TO_B)
    world.poll()
    assert pod.attempts() == []

    world.report([pod.run(COPY_A_TO_C, tag="")])
    world.poll(minutes(50))
    world.poll(minutes(90))
    assert world.edges("pod") == ["A.X>B.X"]


def test_another_user_cannot_join_in_nor_earn_trust_by_a_tag(world, pod):
    token = "f" * 32
    world.report(task="real", tag=token)
    pod.run(COPY_A_TO_B, user="OTHER", tag=json.dumps({"snowlineage": token}))
    pod.run(COPY_A_TO_B)
    pod.run(COPY_A_TO_C, user="OTHER")
    for after in (15, 50):
        world.poll(minutes(after))
    assert world.edges("pod") == ["A.X>B.X"]


def test_a_name_with_another_attempts_token_is_not_believed(world, pod):
    pod.run(COPY_A_TO_B, tag=tag_for(pod.key, "", named=True).replace("/-1/1/", "/-1/2/"))
    world.poll()
    assert pod.attempts() == []


@pytest.mark.parametrize("reported_first", [True, False])
def test_a_tag_never_has_a_statement_that_a_task_reported(world, pod, reported_first):
    query_id = pod.run(COPY_A_TO_B)
    if not reported_first:
        world.poll()
    world.report([query_id], task="real")
    world.poll(hours(1))
    world.poll(hours(2))
    assert (world.edges("real"), world.edges("pod")) == (["A.X>B.X"], [])


def test_a_report_that_comes_late_takes_over_the_attempt(world, pod):
    query_id = pod.run(COPY_A_TO_B)
    world.poll()
    world.report([query_id], task="pod", run=pod.key.run_id, closed=False)
    world.poll(hours(1))
    assert (pod.attempts(), world.edges("pod")) == ([(pod.key, False)], ["A.X>B.X"])
    assert world.attempts("pod")[0].is_open


@pytest.fixture(params=["backfill", "load", "load with whole tags"])
def bring_in(request, world, store_url, monkeypatch):
    def bring_in():
        if request.param == "backfill":
            return steps(world, lately(world), restart=True)
        monkeypatch.setenv("AIRFLOW__SNOWLINEAGE__TAG_USERS", ",".join(world.settings.tag_users))
        export = sql.export_rows(1, reads=True)
        if request.param != "load":
            export = export.replace(f"{sql.TAG_TASK} AS tag_task", "q.query_tag")
        with closing(world.sandbox.connect()) as connection:
            rows = connection.cursor(DictCursor).execute(export).fetchall()
        own = [row for row in rows if world.database in str(row)]
        text = json_lines(json.loads(json.dumps(own, default=str)))
        return run(store_url, "load", "-", "--account", "sandbox", input=text)

    return bring_in


def test_history_is_credited_by_the_same_rules(world, pod, bring_in):
    pod.run(COPY_A_TO_B)
    pod.run("select y from c")
    pod.run(COPY_A_TO_C, user="OTHER")
    pod.run("select y from c", user="OTHER")
    pod.run(COPY_A_TO_C, tag=tag_for(pod.key, "", named=True).replace("/-1/1/", "/-1/2/"))
    world.report([pod.run("insert into b (y) select y from a")], task="real")
    for _ in range(2):
        bring_in()
        assert (pod.attempts(), world.edges("pod")) == ([(pod.key, True)], ["A.X>B.X"])
        assert (world.edges("real"), world.progress("pod").settled) == (["A.Y>B.Y"], True)
    readers = Catalog(world.store).impact(f"{world.database}.S.C.Y").readers
    assert sorted(each.reader.name for each in readers) == ["OTHER as SYSADMIN", "dag/pod"]


def test_history_that_is_stored_moves_to_its_task_once_its_user_is_trusted(world, pod, bring_in):
    pod.run(COPY_A_TO_B)
    trusting, world.settings = world.settings, replace(world.settings, tag_users=())
    bring_in()
    assert (pod.attempts(), world.edges()) == ([], ["A.X>B.X"])
    world.settings = trusting
    bring_in()
    assert world.edges("pod") == world.edges() == ["A.X>B.X"]


def test_a_poll_goes_on_with_an_attempt_that_a_backfill_found(world, pod):
    pod.run(COPY_A_TO_B)
    steps(world, lately(world))
    pod.run(COPY_A_TO_C)
    world.poll()
    assert world.edges("pod") == ["A.X>B.X", "A.X>C.X"]


def test_a_backfill_credits_tags_only_with_collect_account(world, pod):
    world.settings = replace(world.settings, collect="tasks")
    pod.run(COPY_A_TO_B)
    steps(world, lately(world))
    assert (pod.attempts(), world.edges()) == ([], ["A.X>B.X"])
