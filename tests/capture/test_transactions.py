"""The state that capture gives a write, checked against whether its row really is in the table."""

import contextlib
import itertools

import pytest

from demo.processes import wait_for
from tests.capture.support import run

pytestmark = pytest.mark.usefixtures("patient")

_values = itertools.count()

OFF = "ALTER SESSION SET autocommit=False"
WRITE = "the write"
FAILING = "INSERT INTO MISSING VALUES (1)"

SESSIONS = {
    "autocommit": ([WRITE], True),
    "autocommit, then a rollback": ([WRITE, "ROLLBACK"], True),
    "commit": ([OFF, WRITE, "COMMIT"], True),
    "commit, then a rollback": ([OFF, WRITE, "commit work", "ROLLBACK"], True),
    "rollback": ([OFF, WRITE, "ROLLBACK"], False),
    "rollback, then a commit": ([OFF, WRITE, "/* undo */ rollback", "COMMIT"], False),
    "closed without a commit": ([OFF, WRITE], False),
    "second transaction": ([OFF, "COMMIT", WRITE], False),
    "begin and commit": (["BEGIN", WRITE, "COMMIT"], True),
    "begin and rollback": (["BEGIN TRANSACTION;", WRITE, "ROLLBACK"], False),
    "begin and close": (["START TRANSACTION", WRITE], False),
    "after an explicit transaction": (["BEGIN", "ROLLBACK", WRITE], True),
    "DDL commits": ([OFF, WRITE, "CREATE OR REPLACE TABLE U (A INT)", "ROLLBACK"], True),
    "DDL ends BEGIN": (["BEGIN", "CREATE OR REPLACE TABLE U (A INT)", WRITE, "ROLLBACK"], True),
    "setting autocommit commits": ([OFF, WRITE, "ALTER SESSION SET AUTOCOMMIT = TRUE"], True),
    "a read commits nothing": ([OFF, WRITE, "SELECT 'commit'"], False),
    "a failure, then a commit": ([OFF, WRITE, FAILING, "COMMIT"], True),
    "a failure, then a close": ([OFF, WRITE, FAILING], False),
}


def is_in_table(sandbox, value):
    return bool(sandbox.execute(f"SELECT A FROM D.S.T WHERE A = {value}"))


@pytest.mark.parametrize("as_one_request", [False, True])
@pytest.mark.parametrize(("statements", "commits"), SESSIONS.values(), ids=SESSIONS)
def test_a_write_has_lineage_only_if_it_commits(
    sandbox, connect, running_task, stored, statements, commits, as_one_request
):
    value = next(_values)
    write = f"INSERT INTO T VALUES ({value})"
    statements = [write if each is WRITE else each.rstrip(";") for each in statements]
    if as_one_request and FAILING not in statements:
        requests, options = [";\n".join(statements)], {"num_statements": 0}
    else:
        requests, options = statements, {}

    with running_task():
        connection = connect()
        for request in requests:
            run(connection, request, **options)
        connection.close()

    assert is_in_table(sandbox, value) == commits
    write_id = [q.id for q in sandbox.query_log() if q.text.strip(" \n;") == write][-1]
    assert stored.states(write_id) == ["pending" if commits else "rolled_back"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_connection_as_a_context_manager(sandbox, connect, running_task, stored, fails):
    value = next(_values)
    with running_task(), contextlib.suppress(KeyError), connect(autocommit=False) as connection:
        write = run(connection, f"INSERT INTO T VALUES ({value})")
        if fails:
            raise KeyError

    assert is_in_table(sandbox, value) != fails
    assert stored.states(write) == ["rolled_back" if fails else "pending"]


def test_sessions_are_kept_apart(connect, running_task, stored):
    with running_task():
        first, second = connect(autocommit=False), connect(autocommit=False)
        kept = run(first, "INSERT INTO T VALUES (-1)")
        undone = run(second, "INSERT INTO T VALUES (-2)")
        second.rollback()
        first.commit()

    assert stored.states(kept, undone) == ["pending", "rolled_back"]


def test_a_write_is_stored_without_lineage_until_it_commits(connect, running_task, stored):
    with running_task():
        connection = connect(autocommit=False)
        write = run(connection, "INSERT INTO T VALUES (-3)")
        wait_for(lambda: write in stored.queries(), "the background write")
        assert stored.states(write) == ["no_lineage"]
        assert stored.attempts()[0].closed_at is None
        connection.commit()

    assert stored.states(write) == ["pending"]
