"""A poll's cost follows what is waiting, not what is stored. Work is counted, not timed."""

from collections import Counter
from datetime import UTC, datetime
from functools import partial

import pytest
from sqlalchemy import Engine, NullPool, create_engine, event

from airflow_snowlineage.collect.health import read_status
from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.collect.settle import settle_overdue
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from demo.processes import wait_for
from tests.collect import crowd
from tests.collect.world import hours
from tests.support.snowflake import FaultySandbox


def collect(store, sandbox):
    account = Account("sandbox", "snowflake://sandbox", "conn", sandbox.connect)
    now = datetime.now(UTC) + hours(4)
    result = run_poll(store, account, Settings(), now)
    settle_overdue(store, Settings(), now)
    return result


@pytest.mark.slow
def test_ten_thousand_ids_take_at_most_25_queries(tmp_path):
    with FaultySandbox() as sandbox, Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        crowd.record_all(store, crowd.pending(sandbox, 10_000))
        before = len(sandbox.query_log())
        result = collect(store, sandbox)
        assert len(sandbox.query_log()) - before <= 25
        counts = {state: n for state, n in read_status(store, Settings()).queries.items() if n}
    assert (counts, result.settled_attempts) == ({"resolved": 11_000}, 1000)


def test_settled_ids_add_no_work_to_a_poll(tmp_path, sandbox):
    reports = crowd.pending(sandbox, 30)
    hundreds_of_steps = []

    def count_steps(conn):
        conn.connection.set_progress_handler(lambda: hundreds_of_steps.append(1), 100)

    def work(settled):
        with Store.open(f"sqlite:///{tmp_path}/{settled}.db") as store:
            crowd.add_settled(store, settled)
            crowd.record_all(store, reports)
            hundreds_of_steps.clear()
            event.listen(Engine, "engine_connect", count_steps)
            try:
                assert collect(store, sandbox).settled_attempts == 3
            finally:
                event.remove(Engine, "engine_connect", count_steps)
        return len(hundreds_of_steps)

    assert 0 < work(20_000) <= 1.05 * work(10)


def test_postgres_reads_no_settled_rows_in_a_poll(postgres, sandbox):
    url, settled = postgres.new_database(), 50_000
    engine = create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT")

    def rows_read():
        others = "FROM pg_stat_activity WHERE datname = %s AND pid <> pg_backend_pid()"
        with engine.connect() as conn:
            # A session's counts are published when it ends.
            is_busy = partial(conn.exec_driver_sql, f"SELECT count(*) {others}", (url.database,))
            wait_for(lambda: not is_busy().scalar(), "the store's sessions to end")
            counts = "SELECT relname, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables"
            return Counter(dict(conn.exec_driver_sql(counts).all()))

    with Store.open(url) as store:
        crowd.add_settled(store, settled)
        crowd.record_all(store, crowd.pending(sandbox, 30))
    before = rows_read()
    with Store.open(url) as store:
        assert collect(store, sandbox).settled_attempts == 3
    read = rows_read() - before
    assert 0 < read.total() < settled // crowd.IDS_A_TASK, read
