"""Crashes and races, with real processes, lose nothing and duplicate nothing."""

import signal
import uuid
from itertools import count

import pytest
from sqlalchemy import func, select

from airflow_snowlineage.collect import settle
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.tables import leases, metadata, observations
from airflow_snowlineage.store.tasks import list_attempts, list_queries
from tests.collect import workers
from tests.collect.test_states import procedure
from tests.collect.world import COPY_A_TO_B, COPY_A_TO_C, hours, minutes

pytestmark = pytest.mark.slow


@pytest.fixture
def report_all(world):
    """Runs a little of everything. Calling it empties the store, and reports those tasks."""
    tag = uuid.uuid4().hex
    world.sql(procedure("p", COPY_A_TO_C))
    plain = world.sql(COPY_A_TO_B, "begin", COPY_A_TO_C, "rollback", "create table d clone a")
    call = world.sql("call p()")
    world.sql("insert into c (y) select y from b", tag=tag)

    def report():
        with world.store.writing() as conn:
            for table in reversed(metadata.sorted_tables):
                conn.execute(table.delete())
        world.report([*plain, f"lost-{tag}"], task="plain")
        world.report(call, task="call")
        world.report(task="tagged", tag=tag)

    return report


def outcome(world):
    with world.store.reading() as conn:
        indexed = conn.scalar(select(func.count()).select_from(observations))
    tasks = {
        task: ({id_: query.state for id_, query in world.queries(task).items()}, world.edges(task))
        for task in ("plain", "call", "tagged")
    }
    return tasks, indexed, len(world.attempts()), world.progress().settled


def test_a_poll_killed_before_any_of_its_commits_is_finished_by_the_next(world, report_all):
    report_all()
    world.poll(hours(4))
    expected = tasks, _, _, settled = outcome(world)
    assert settled and all(edges for _, edges in tasks.values())

    for commit in count(1):
        report_all()
        arguments = (world.store.url, world.sandbox.port, [world.began + hours(4)], None, commit)
        [code] = workers.run_all(workers.collect, [arguments])
        with world.store.writing() as conn:  # This one goes by the real clock, so run it out.
            conn.execute(leases.delete().where(leases.c.name == settle.LEASE))
        world.poll(hours(4) + minutes(31))
        assert outcome(world) == expected, f"killed before commit {commit}"
        if code != -signal.SIGKILL:
            break
    assert (code, commit > 10) == (0, True)


def test_two_collectors_at_once_poll_once(world, report_all):
    report_all()
    before = len(world.sandbox.usage_queries())
    world.poll(hours(4))
    expected, alone = outcome(world), len(world.sandbox.usage_queries()) - before

    report_all()
    times = [world.began + hours(4) + minutes(number) for number in range(5)]
    arguments = (world.store.url, world.sandbox.port, times, workers.context.Barrier(2))
    assert workers.run_all(workers.collect, [arguments] * 2) == [0, 0]
    assert outcome(world) == expected
    assert len(world.sandbox.usage_queries()) - before == 2 * alone


def test_two_collectors_that_both_think_they_hold_the_lease_duplicate_nothing(world, report_all):
    report_all()
    world.poll(hours(4))
    expected = outcome(world)

    report_all()
    barrier, eager = workers.context.Barrier(2), Settings(poll_interval=minutes(0))
    # A clock far ahead finds the other's lease run out.
    clocks = [[world.began + hours(4) + minutes(skew)] for skew in (0, 10)]
    url, port = world.store.url, world.sandbox.port
    both = [(url, port, times, barrier, None, eager) for times in clocks]
    assert workers.run_all(workers.collect, both) == [0, 0]
    assert outcome(world) == expected


@pytest.mark.parametrize("is_new", [True, False], ids=["new store", "existing store"])
def test_32_tasks_record_at_once(store_url, is_new):
    if not is_new:
        Store.open(store_url).close()
    barrier = workers.context.Barrier(32)
    arguments = [(store_url, number, barrier) for number in range(32)]
    assert workers.run_all(workers.record_a_task, arguments) == [0] * 32

    with Store.open(store_url) as store, store.reading() as conn:
        tasks = {attempt.id: attempt for attempt in list_attempts(conn, Scope())}
        stored = list_queries(conn, tasks)
    assert len(tasks) == 17 and not any(attempt.is_open for attempt in tasks.values())
    assert {query.query_id: tasks[query.attempt_id].key.task_id for query in stored} == {
        f"{number}-{index}": "shared" if number % 2 else f"task{number}"
        for number in range(32)
        for index in range(10)
    }
