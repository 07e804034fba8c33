"""Nothing stops the collector for good, and `status` tells of whatever it had to leave out."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from airflow_snowlineage.collect import fetch, poll
from airflow_snowlineage.collect import poll as sources
from airflow_snowlineage.collect.health import check_account, read_status
from airflow_snowlineage.collect.poll import Source
from airflow_snowlineage.errors import TransientError
from airflow_snowlineage.history import snowflake, sql
from airflow_snowlineage.history.faults import HISTORY_ROLE, QueryTimeoutError
from airflow_snowlineage.history.snowflake import Account, Session
from airflow_snowlineage.history.sql import Request
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.store.database import lease
from airflow_snowlineage.store.datasets import known_fields
from tests.collect.test_states import procedure
from tests.collect.world import COPY_A_TO_B, COPY_A_TO_C, hours, minutes
from tests.history.exports import row, source, written

THROUGH_A_VIEW = (
    "create view v as select x, y from a",
    "insert into b (x) select x + length(y) from v",
)


def account_status(world, after=None):
    return read_status(world.store, world.settings, world.began + (after or hours(1))).accounts[0]


@pytest.fixture
def scans(monkeypatch):
    """The windows in which ACCESS_HISTORY and QUERY_HISTORY were read by ID."""
    windows = []

    def spy(real, ids, window):
        windows.append((set(ids), window))
        return real(ids, window)

    for name in ("rows", "outcomes"):
        monkeypatch.setattr(sql, name, partial(spy, getattr(sql, name)))
    return windows


def test_a_row_that_raises_takes_no_other_with_it(world, monkeypatch):
    bad, good = world.task(COPY_A_TO_B, COPY_A_TO_C)

    def extract(row, views=None, real=fetch.extract):
        if row.query_id == bad and row.modified:
            raise KeyError("secret")
        return real(row, views)

    monkeypatch.setattr(fetch, "extract", extract)
    world.poll()
    assert (world.states([bad, good]), world.edges()) == (["expired", "resolved"], ["A.X>C.X"])
    [reason] = read_status(world.store, world.settings).expired
    assert "Unexpected KeyError" in reason and "secret" not in reason


def test_a_view_that_raises_costs_only_its_hops(world, monkeypatch):
    ids = world.task(*THROUGH_A_VIEW, COPY_A_TO_C)
    monkeypatch.setattr(fetch.Views, "bases", lambda *_, **__: 1 / 0)
    world.poll()
    assert world.states(ids[1:]) == ["resolved", "resolved"]
    [problem] = account_status(world).problems
    assert ids[1] in problem and "ZeroDivisionError" in problem


@pytest.mark.parametrize("view", ["views", "columns"])
def test_a_catalog_query_that_times_out_loses_no_row(world, view):
    ids = world.task(*THROUGH_A_VIEW)
    with world.sandbox.failing("timeout", matching=f"account_usage.{view}"):
        world.poll()
    assert world.states(ids[1:]) == ["resolved"]
    assert "timed out" in account_status(world).warning

    world.task(COPY_A_TO_C, task="later")
    world.poll(hours(1))
    assert account_status(world).warning is None


def test_columns_that_time_out_are_fetched_a_schema_at_a_time(world):
    world.task("create schema other", "create table other.t as select x from s.a")
    world.sandbox.fail("timeout", matching="account_usage.columns", times=1)
    world.poll()
    tables = [Dataset((world.database, *name)) for name in (("S", "A"), ("OTHER", "T"))]
    with world.store.reading() as conn:
        assert list(map(len, map(known_fields(conn, "sandbox", tables).get, tables))) == [2, 1]
    assert account_status(world).warning is None


def test_a_window_that_times_out_is_narrowed_and_the_next_poll_starts_narrow(
    world, scans, monkeypatch
):
    timeouts = []

    def stream(self, request, real=Session.stream, **options):
        if scans and "wanted" in request.text and "_HISTORY" in request.text:
            _, (start, end) = scans[-1]
            if end - start > minutes(100):
                timeouts.append(end - start)
                raise QueryTimeoutError("timed out")
        return real(self, request, **options)

    monkeypatch.setattr(Session, "stream", stream)
    ids = world.task(COPY_A_TO_B)
    world.poll()
    assert (world.states(ids), bool(timeouts)) == (["resolved"], True)

    scans.clear()
    world.task(COPY_A_TO_C, task="later")
    world.poll(hours(1))
    assert scans[0][1].end - scans[0][1].start < hours(2)
    assert world.edges() == ["A.X>B.X", "A.X>C.X"]


def test_an_old_id_widens_no_other_scan(world, scans):
    long_ago = world.began - timedelta(days=5)
    world.report(["old"], task="old", started_at=long_ago, ended_at=long_ago)
    [fresh] = world.task(COPY_A_TO_B)
    world.poll()
    assert world.states(["old", fresh]) == ["expired", "resolved"]
    assert max(end - start for ids, (start, end) in scans if fresh in ids) < hours(2.1)

    scans.clear()
    world.task(COPY_A_TO_C, task="later")
    world.poll(hours(1))
    assert scans and not [ids for ids, _ in scans if "old" in ids]


def test_a_query_that_query_history_holds_twice_counts_once(world):
    [query_id] = world.task(COPY_A_TO_B)
    twin = {"QUERY_ID": query_id, "QUERY_TYPE": "INSERT", "EXECUTION_STATUS": "INCIDENT"}
    world.sandbox.execute("select count(*) from snowflake.account_usage.query_history")
    world.sandbox.load_rows([twin | {"START_TIME": str(world.began)}], "QUERY_HISTORY")
    world.poll()
    assert (world.states([query_id]), world.edges()) == (["resolved"], ["A.X>B.X"])
    with world.sandbox.connect() as connection:
        exported = connection.cursor().execute(sql.export_rows(1)).fetchall()
    assert [values[0] for values in exported].count(query_id) == 1


def test_rows_are_saved_as_they_come(world, monkeypatch):
    world.sql(procedure("inner_p", COPY_A_TO_C), procedure("p", COPY_A_TO_B, "call inner_p()"))
    ids = world.task(*[COPY_A_TO_B] * 4, "call p()")
    monkeypatch.setattr(fetch, "_CHUNK_BYTES", 1)
    saves = []

    def die_after_three(*arguments, real=poll.ingest):
        if len(saves) == 3:
            raise MemoryError
        saves.append(real(*arguments))
        return saves[-1]

    with monkeypatch.context() as patch, pytest.raises(TransientError):
        patch.setattr(poll, "ingest", die_after_three)
        world.poll()
    assert 0 < world.states(ids).count("resolved") < 4
    assert "MemoryError" in account_status(world).error

    world.poll(hours(1))
    assert world.states(ids) == ["resolved"] * 5
    assert world.edges("t") == ["A.X>B.X"] * 5 + ["A.X>C.X"]


def test_a_reply_of_several_chunks_is_read_whole(world):
    columns = [written(f"C{n}", [source("D.S.WIDE", f"C{n}")]) for n in range(200)]
    names = [f"{world.database}-{n}" for n in range(40)]
    world.sandbox.load_rows(
        row(n, "D.S.WIDER", columns) | {"QUERY_ID": name, "QUERY_START_TIME": str(world.began)}
        for n, name in enumerate(names)
    )
    world.report(names)
    assert world.poll().queries == {"resolved": 40}


def test_a_reply_comes_in_chunks_of_the_size_that_we_ask_for(world, monkeypatch):
    def chunks():
        wide = Request("select repeat('x', 100000) from table(generator(rowcount => 80))", ())
        with Session(Account("a", "snowflake://a", "conn", world.sandbox.connect)) as session:
            return len(session._execute(wide, "")[1])

    usual = chunks()
    monkeypatch.setattr(snowflake, "_CHUNK_MEGABYTES", 1)
    assert usual < chunks() == 8


def test_a_poll_dated_in_the_future_holds_up_no_other(world):
    world.task(COPY_A_TO_B)
    world.poll(timedelta(days=30))
    assert "dated in the future" in account_status(world).problems[0]

    ids = world.task(COPY_A_TO_C, task="later")
    with lease(world.store, poll.lease_name("sandbox"), world.began + timedelta(days=30)):
        world.poll(hours(1))
    assert world.states(ids) == ["resolved"]
    assert "clock that was ahead" in account_status(world).problems[0]


def test_a_machine_with_a_wrong_clock_expires_nothing_and_leaves_the_turn_to_others(
    world, monkeypatch
):
    class Ahead(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(UTC) + timedelta(days=30)

    world.sandbox.hold()
    ids = world.task(COPY_A_TO_B)
    monkeypatch.setattr(poll, "datetime", Ahead)
    with pytest.raises(TransientError):
        poll.run_poll(world.store, world.account, world.settings)
    assert "720.0 hours ahead of Snowflake's" in account_status(world).error
    assert world.states(ids) == ["pending"]

    world.sandbox.release()
    world.poll()
    assert world.states(ids) == ["resolved"]


def test_a_poll_that_was_killed_shows(world, monkeypatch):
    def die(*_):
        raise SystemExit

    world.task(COPY_A_TO_B)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(poll, "ingest", die)
        world.poll()
    assert "did not finish" in account_status(world).problems[0]
    world.poll(hours(1))
    assert account_status(world).problems == []


def test_a_fault_in_deriving_shows(world, monkeypatch):
    world.task(COPY_A_TO_B)
    with monkeypatch.context() as patch, pytest.raises(TransientError):
        patch.setattr(poll, "settle_ready", lambda *_: 1 / 0)
        world.poll()
    assert "could not be derived" in account_status(world).error


def test_a_source_that_cannot_be_read_turns_off_only_itself(world, monkeypatch):
    def read_missing_view(store, session, settings, now):
        session.fetch(sql.probe("NO_SUCH_VIEW"))

    ran = []
    missing = Source("gossip", ("NO_SUCH_VIEW",), HISTORY_ROLE, read_missing_view, False)
    sound = Source("news", (), HISTORY_ROLE, lambda *_: ran.append(1), False)
    monkeypatch.setattr(sources, "SOURCES", (missing, sound))
    ids = world.task(COPY_A_TO_B)
    assert "Could not collect gossip" in world.poll().warning
    assert (world.states(ids), ran, account_status(world).error) == (["resolved"], [1], None)
    assert "GRANT DATABASE ROLE" in account_status(world).problems[0]

    findings = check_account(world.store, world.account, world.settings, world.began)
    [finding] = [finding for finding in findings if finding.level != "ok"]
    assert (finding.level, "go without gossip" in finding.detail) == ("warn", True)
