"""Other tests lean on these faults, so they are tested themselves."""

import pytest
from snowflake.connector import Error

READ = "select count(*) from snowflake.account_usage.access_history"


@pytest.mark.parametrize(
    ("kind", "errno"),
    [("missing_grant", 2003), ("no_warehouse", 606), ("timeout", 630), ("session_expired", 390114)],
)
def test_a_fault_strikes_one_user_until_healed(sandbox, client, log_in, kind, errno):
    victim = log_in(user="victim")
    with sandbox.failing(kind, user="victim"):
        with pytest.raises(Error) as caught:
            victim.rows(READ)
        expected = client.rows(READ)
    assert caught.value.errno == errno
    assert victim.rows(READ) >= expected


@pytest.mark.parametrize("kind", ["dropped_connection", "dropped_reply"])
def test_a_dropped_request_is_retried_and_runs_once(sandbox, client, kind, caplog):
    caplog.set_level("DEBUG", "snowflake.connector")
    sandbox.fail(kind, matching="^insert", times=1)
    client.run("insert into t values (1, 2)")
    assert "RemoteDisconnected" in caplog.text
    assert client.rows("select * from t") == [(1, 2)]


def test_standard_edition_reads_as_empty(sandbox, client):
    before = len(sandbox.usage_queries("ACCESS_HISTORY"))
    with sandbox.failing("standard_edition"):
        assert client.rows(READ) == [(0,)]
    assert client.rows(READ) > [(0,)]
    assert len(sandbox.usage_queries("ACCESS_HISTORY")) == before + 2


def test_rows_come_late_out_of_order_and_in_parts(sandbox, client):
    sandbox.hold("delete|swap")
    ids = [client.run(sql) for sql in ("delete from t", "alter table t swap with u", "truncate t")]

    def seen():
        return [len(client.access(query_id)) for query_id in ids]

    assert seen() == [0, 0, 1]
    sandbox.release(ids[1], rows=1)
    assert seen() == [0, 1, 1]
    sandbox.release()
    assert seen() == [1, 2, 1]
