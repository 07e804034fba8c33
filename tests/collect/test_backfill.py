import json
import shlex
from datetime import timedelta
from itertools import count, islice, pairwise

import pytest

from airflow_snowlineage.collect.backfill import backfill
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.errors import SetupError, TransientError
from airflow_snowlineage.history.sql import Window
from airflow_snowlineage.store.database import lease
from tests.collect.commands import run, run_installed
from tests.collect.test_states import procedure
from tests.collect.world import COPY_A_TO_B, COPY_A_TO_C, hours
from tests.history.exports import copy

_eras = count(1)


@pytest.fixture
def past(world):
    """A day that no other test uses, with a write every three hours."""
    start = world.began - timedelta(days=3 * next(_eras))
    world.sandbox.load_rows(
        copy(hour, f"D.S.T{hour}", f"D.S.U{hour}")
        | {"QUERY_ID": f"{world.database}-{hour}", "QUERY_START_TIME": str(start + hours(hour))}
        for hour in range(1, 24, 3)
    )
    return Window(start, start + hours(24))


def steps(world, window, limit=None, **options):
    running = backfill(world.store, world.account, world.settings, window, **options)
    try:
        return list(islice(running, limit))
    finally:
        running.close()
        settle_ready(world.store, world.settings, world.began)


def lately(world):
    return Window(world.began, world.began + hours(1))


def test_it_goes_newest_first_and_resumes_where_it_stopped(world, past):
    windows = [step.window for step in steps(world, past, limit=1) + steps(world, past)]
    assert (windows[-1].start, windows[0].end) == past
    assert all(before.start == after.end for before, after in pairwise(windows))
    assert len(world.edges()) == 8 and world.progress().settled

    assert steps(world, past) == []
    assert sum(step.queries for step in steps(world, past, restart=True)) == 8
    assert len(world.edges()) == 8


def test_an_earlier_start_fetches_only_what_is_missing(world, past):
    noon = past.start + hours(12)
    steps(world, Window(noon, past.end))
    assert max(step.window.end for step in steps(world, past)) == noon
    assert len(world.edges()) == 8


def test_only_the_gaps_between_spans_are_fetched(world, past):
    def window(start, end):
        return Window(past.start + hours(start), past.start + hours(end))

    steps(world, window(2, 4))
    steps(world, window(20, 22))
    fetched = [step.window for step in steps(world, past)]
    assert fetched == [window(22, 24), window(8, 20), window(4, 8), window(0, 2)]


def test_a_window_that_times_out_is_halved(world, past):
    world.sandbox.fail("timeout", matching="objects_modified", times=2)
    assert steps(world, past)[-1].done == 1
    assert len(world.edges()) == 8


def test_it_gives_up_when_even_small_windows_time_out(world, past):
    world.sandbox.fail("timeout", matching="objects_modified")
    with pytest.raises(TransientError, match="timed out"):
        steps(world, past)


def test_it_skips_reads_and_rollbacks_and_rereads_the_last_hours(world):
    world.sandbox.hold("insert into b")
    read, *_ = world.sql("select * from a", "begin", COPY_A_TO_C, "rollback", COPY_A_TO_B)
    steps(world, lately(world))
    assert world.edges() == []
    world.sandbox.release()
    steps(world, lately(world))
    assert (world.edges(), read in world.queries()) == (["A.X>B.X"], False)


@pytest.mark.parametrize("backfill_first", [True, False])
def test_what_was_also_captured_belongs_to_its_task_once(world, backfill_first):
    world.sql(procedure("p", COPY_A_TO_C))
    ids = world.sql(COPY_A_TO_B, "call p()")
    if backfill_first:
        steps(world, lately(world))
    world.report(ids)
    world.poll(hours(1))
    steps(world, lately(world))
    assert world.edges() == world.edges("t") == ["A.X>B.X", "A.X>C.X"]
    assert world.progress().settled


def test_one_backfill_runs_at_a_time(world, past):
    with lease(world.store, "backfill sandbox", world.began + hours(1)):  # noqa: SIM117
        with pytest.raises(TransientError, match="Another backfill"):
            steps(world, past)


def test_standard_edition_is_not_taken_for_a_quiet_account(world):
    world.sql(COPY_A_TO_B)
    with world.sandbox.failing("standard_edition"), pytest.raises(SetupError, match="Standard"):
        steps(world, lately(world), now=world.began + hours(5))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--since", "soon"], "is not a time"),
        (["--since", "1d", "--until", "2d"], "--since must be earlier"),
        (["--since", "2001-01-01", "--until", "2001-02-01"], "keeps nothing"),
    ],
)
def test_the_command_refuses_times_that_make_no_sense(store_url, options, words):
    assert words in run(store_url, "backfill", *options, status=2).stderr


@pytest.mark.slow
def test_the_command_uses_airflows_connection(sandbox, tmp_path):
    sandbox.execute("create table a (x int)", "create table b clone a", database="BF", schema="S")
    variables = sandbox.environment()
    said = run_installed(tmp_path, "backfill", "--since", "1h", status=2, **variables).stderr
    assert "no connection 'snowflake_default'" in said and len(said.splitlines()) == 1

    variables["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"] = sandbox.airflow_connection()
    done = run_installed(tmp_path, "backfill", "--since", "7h", **variables)
    assert done.stdout == "" and " 86%" in done.stderr and "done. Found" in done.stderr
    questions = done.stderr.partition("Try:")[2].strip().splitlines()
    assert len(questions) == 3
    for question in questions:
        run_installed(tmp_path, *shlex.split(question.rpartition("snowlineage ")[2]))
    traced = run_installed(tmp_path, "upstream", "BF.S.B.X", "--to", "json").stdout
    assert [edge["source"] for edge in json.loads(traced)["edges"]] == [["BF", "S", "A", "X"]]
