"""Real processes that work on one store, forked from a server that has done the imports."""

import multiprocessing
import os
import signal
from datetime import UTC, datetime
from itertools import count

import snowflake.connector
from sqlalchemy import Engine, event

from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Query, Report
from airflow_snowlineage.store.tasks import record

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload([__name__, "pytest", "alembic.command", "psycopg"])


def run_all(target, arguments):
    """Run a process for each tuple of arguments, all at once. Returns their exit codes."""
    processes = [context.Process(target=target, args=own) for own in arguments]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(300)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()


def record_a_task(url, number, barrier):
    """Half of the processes share one attempt, as a task's own processes can."""
    now = datetime.now(UTC)
    key = AttemptKey("dag", "run", "shared" if number % 2 else f"task{number}")
    queries = tuple(Query(f"{number}-{index}", "sandbox", now, now) for index in range(10))
    barrier.wait()
    with Store.open(url, timeout=120) as store:
        for report in (Report(key, now, None, queries[:5]), Report(key, now, now, queries)):
            with store.writing() as conn:
                record(conn, report)


def collect(url, port, times, barrier=None, die_before_commit=None, settings=None):
    def connect():
        return snowflake.connector.connect(
            account="sandbox", user="collector", password="unchecked", warehouse="SANDBOX_WH",
            host="127.0.0.1", port=port, protocol="http", disable_ocsp_checks=True,
        )  # fmt: skip

    commits = count(1)

    def maybe_die(_):
        if next(commits) == die_before_commit:
            os.kill(os.getpid(), signal.SIGKILL)

    account = Account("sandbox", "snowflake://sandbox", "sandbox_conn", connect)
    with Store.open(url) as store:
        event.listen(Engine, "commit", maybe_die)
        for now in times:
            if barrier:
                barrier.wait()
            run_poll(store, account, settings or Settings(), now)
