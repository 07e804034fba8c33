"""Reports merge to one result, however often and in whatever order they come."""

from datetime import UTC, datetime, timedelta, timezone
from itertools import count, permutations

import pytest
from sqlalchemy import event, select

from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store, lease
from airflow_snowlineage.store.records import (
    AttemptKey,
    ParentRun,
    Query,
    QueryState,
    Report,
    Scope,
)
from airflow_snowlineage.store.tables import leases
from airflow_snowlineage.store.tasks import list_attempts, list_queries, progress, record
from demo.processes import wait_for

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
KEY = AttemptKey("dag", "run", "task")


def at(minutes):
    return NOON + timedelta(minutes=minutes)


def query(query_id="q", state=QueryState.PENDING, **more):
    return Query(query_id, "acme", at(0), at(1), state, **more)


@pytest.fixture
def store(store_url):
    with Store.open(store_url) as store:
        yield store


@pytest.fixture
def in_any_order(store):
    """Record reports (as arguments of Report) in every order, twice over; give the one result."""
    numbers = count()

    def merge(*reports):
        results = set()
        for order in permutations(reports):
            run_id = str(next(numbers))
            with store.writing() as conn:
                for started, closed, states in order * 2:
                    queries = tuple(query(run_id, **state) for state in states)
                    key = AttemptKey("dag", run_id, "task")
                    record(conn, Report(key, at(started), closed and at(closed), queries))
                [attempt] = list_attempts(conn, Scope(run_id=run_id))
                states = tuple(stored.state for stored in list_queries(conn, [attempt.id]))
            results.add((attempt.started_at, attempt.closed_at, states))
        [result] = results
        return result

    return merge


def test_an_attempt_that_closed_stays_closed(in_any_order):
    assert in_any_order((0, None, [{}]), (0, 5, [])) == (at(0), at(5), ("pending",))


def test_a_resumed_attempt_is_open_until_its_last_process_closes(in_any_order):
    assert in_any_order((0, 5, []), (9, None, []))[:2] == (at(0), None)
    assert in_any_order((0, 5, []), (9, None, []), (9, 12, []))[:2] == (at(0), at(12))


UNCOMMITTED = {"state": QueryState.NO_LINEAGE, "uncommitted": True}


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([{}, {"state": QueryState.ROLLED_BACK}], "rolled_back"),
        ([{}, {"state": QueryState.FAILED}], "failed"),
        ([{}, {"state": QueryState.NO_LINEAGE}], "no_lineage"),
        ([UNCOMMITTED], "no_lineage"),
        ([UNCOMMITTED, {}], "pending"),
        ([UNCOMMITTED, {}, {"state": QueryState.ROLLED_BACK}], "rolled_back"),
        ([{}, {"state": QueryState.FAILED, "may_have_children": True}], "partial"),
    ],
)
def test_the_report_that_knows_more_wins(in_any_order, states, expected):
    assert in_any_order(*((0, 5, [state]) for state in states))[2] == (expected,)


@pytest.mark.parametrize("ending", [QueryState.PENDING, QueryState.ROLLED_BACK])
def test_the_end_of_a_transaction_costs_as_much_sql_for_many_writes_as_for_one(store, ending):
    def cost(writes):
        key, sent = AttemptKey("dag", "run", str(writes)), []
        ids = [f"{writes}-{number}" for number in range(writes)]
        with store.writing() as conn:
            record(conn, Report(key, at(0), None, tuple(query(id_, **UNCOMMITTED) for id_ in ids)))
            event.listen(conn, "before_cursor_execute", lambda *_: sent.append(1))
            record(conn, Report(key, at(0), None, tuple(query(id_, ending) for id_ in ids)))
            count = len(sent)
            [attempt] = list_attempts(conn, Scope(task_id=key.task_id))
            assert [each.state for each in list_queries(conn, [attempt.id])] == [ending] * writes
        return count

    assert cost(300) == cost(1)


def test_what_was_reported_reads_back(store):
    key = AttemptKey("dag'; --", "manual__2026-03-01T00:00:00+09:00", "売上.load", 3, 2)
    parent = ParentRun("ns", "job", "id", "ns", "root", "root-id")
    in_tokyo = NOON.astimezone(timezone(timedelta(hours=9)))
    queries = (query(sql="select '\0\udc80'"),)
    with store.writing() as conn:
        record(conn, Report(key, in_tokyo, None, queries, "f" * 32, "a gap", parent))
        [attempt] = list_attempts(conn, Scope(dag_id=key.dag_id, map_index=3))
        [stored] = list_queries(conn, [attempt.id])
    assert (attempt.key, attempt.parent, attempt.gap) == (key, parent, "a gap")
    assert (attempt.started_at.isoformat(), attempt.is_open) == (NOON.isoformat(), True)
    assert stored.sql == "select '\ufffd?'"


def test_an_id_that_two_tasks_report_stays_with_the_first(store):
    with store.writing() as conn:
        for task in ("first", "second"):
            record(conn, Report(AttemptKey("dag", "run", task), at(0), at(1), (query(),)))
        ids = {attempt.key.task_id: attempt.id for attempt in list_attempts(conn, Scope())}
        assert [stored.attempt_id for stored in list_queries(conn, ids.values())] == [ids["first"]]


def test_progress_counts_its_scope_and_says_until_when(store):
    many = tuple(query(f"q{number}") for number in range(2500))
    with store.writing() as conn:
        record(conn, Report(KEY, at(0), at(2), many))
        record(conn, Report(AttemptKey("other", "run", "task"), at(0), None, (query(),), gap="x"))
        ours, all_, none = (
            progress(conn, scope, Settings(), at(3))
            for scope in (Scope("dag"), Scope(), Scope("?"))
        )
    assert (ours.counts["pending"], ours.settled, ours.latest_by) == (2500, False, at(1 + 180 + 30))
    assert (ours.open_attempts, all_.open_attempts, all_.incomplete_attempts) == (0, 1, 1)
    assert (none.settled, none.latest_by, sum(none.counts.values())) == (True, None, 0)


def test_a_lease_has_one_holder_until_it_ends_or_runs_out(store):
    def is_free(name, now):
        with lease(store, name, now) as taken:
            return taken

    with lease(store, "job", at(0)) as taken:
        assert (taken, is_free("job", at(0.5)), is_free("other", at(0))) == (True, False, True)
        assert is_free("job", at(2))
    assert is_free("job", at(0))


def test_a_living_holder_renews_its_lease(store):
    term = timedelta(seconds=0.1)

    def is_renewed():
        with store.reading() as conn:
            return conn.scalar(select(leases.c.expires_at)) > NOON + 2 * term

    with lease(store, "job", NOON, term):
        wait_for(is_renewed, "the lease to be renewed")
        with lease(store, "job", NOON + 2 * term) as taken:
            assert not taken
