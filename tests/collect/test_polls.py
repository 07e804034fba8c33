"""What polls cost, and what happens when they fail."""

import pytest

from airflow_snowlineage.collect.health import read_status
from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.errors import SetupError, TransientError
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.store.records import QueryState
from demo.processes import free_port
from tests.collect.world import COPY_A_TO_B, hours, minutes


def test_with_nothing_due_nobody_logs_in(world):
    world.poll()
    world.task("select 1", state=QueryState.NO_LINEAGE)
    assert world.poll(hours(1)).settled_attempts == 1
    world.task(COPY_A_TO_B, task="just now")
    world.poll(minutes(5))
    assert world.logins == 0


def test_a_day_of_failing_polls_wakes_the_warehouse_48_times(world):
    attempts = []

    def refuse():
        attempts.append(1)
        raise SetupError("no")

    world.task(COPY_A_TO_B)
    account = Account("sandbox", "snowflake://sandbox", "conn", refuse)
    for minute in range(15, 15 + 24 * 60, 10):
        with pytest.raises(SetupError, match="no"):
            world.poll(minutes(minute), account)
    assert len(attempts) == 48
    assert world.progress().counts[QueryState.PENDING] == 1


def test_values_are_bound_and_every_read_of_history_is_bounded_in_time(world):
    awkward = "x'); drop table a; --"
    ids = world.sql(COPY_A_TO_B)
    world.report([*ids, awkward])
    before = len(world.sandbox.usage_queries())
    result = world.poll()
    sent = [query.text for query in world.sandbox.usage_queries()[before:]]

    assert len(sent) == result.requests - 1  # One request asks who we are.
    assert world.states([*ids, awkward]) == ["resolved", "pending"]
    for text in sent:
        assert ids[0] not in text and "drop table" not in text and world.database not in text
        assert text.count("_HISTORY") == text.count("start_time >= TO_TIMESTAMP_LTZ(?)")


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("missing_grant", SetupError, "DATABASE ROLE SNOWFLAKE.GOVERNANCE_VIEWER TO ROLE READER;"),
        ("no_warehouse", SetupError, "GRANT USAGE ON WAREHOUSE SANDBOX_WH TO ROLE READER;"),
        ("timeout", TransientError, "timed out"),
        ("session_expired", TransientError, "token of connection 'sandbox_conn' has expired"),
    ],
)  # fmt: skip
def test_faults_are_told_apart_kept_and_recovered_from(world, fault, kind, words):
    ids = world.task(COPY_A_TO_B)
    with world.sandbox.failing(fault, user="collector"), pytest.raises(kind) as raised:
        world.poll(hours(4))
    assert words in str(raised.value)
    assert read_status(world.store, world.settings).accounts[0].error == str(raised.value)
    assert world.states(ids) == ["pending"]

    logins = world.logins
    with pytest.raises(kind) as again:
        world.poll(hours(4) + minutes(29))
    assert (str(again.value), world.logins) == (str(raised.value), logins)

    world.poll(hours(5))
    assert world.states(ids) == ["resolved"]
    assert read_status(world.store, world.settings).accounts[0].error is None


@pytest.mark.parametrize("fault", ["session_expired", "dropped_connection", "dropped_reply"])
def test_a_passing_fault_is_retried_within_the_poll(world, fault):
    ids = world.task(COPY_A_TO_B)
    world.sandbox.fail(fault, matching="access_history", times=1)
    world.poll()
    assert world.states(ids) == ["resolved"]


def test_a_server_that_cannot_be_reached_is_a_transient_fault(world):
    import snowflake.connector

    def connect():
        return snowflake.connector.connect(
            account="sandbox", user="u", password="hunter2", host="127.0.0.1", port=free_port(),
            protocol="http", login_timeout=0.05, backoff_policy=lambda: iter([0.01] * 100),
        )  # fmt: skip

    world.task(COPY_A_TO_B)
    account = Account("sandbox", "snowflake://sandbox", "conn", connect)
    with pytest.raises(TransientError, match="could not be reached") as raised:
        run_poll(world.store, account, world.settings, world.began + hours(1))
    assert "hunter2" not in str(raised.value)


def test_standard_edition_is_told_from_lag(world):
    ids = world.task(COPY_A_TO_B)
    with world.sandbox.failing("standard_edition"):
        assert world.poll(hours(1)).polled
        with pytest.raises(SetupError, match="Standard Edition"):
            world.poll(hours(4))
    assert "Standard Edition" in world.queries()[ids[0]].reason
    assert world.progress().settled
