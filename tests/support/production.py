"""A store that holds all that a sandbox has run, as production's collector would leave it."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

from airflow_snowlineage.catalog.record import DAYS_NEEDED
from airflow_snowlineage.cli.main import main
from airflow_snowlineage.collect.backfill import backfill
from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.history.sql import Window
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import Covers, add_span
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.reads import PackedReads, ReadDay, save_day
from airflow_snowlineage.store.records import AttemptKey, Query, Report
from airflow_snowlineage.store.tables import coverage
from airflow_snowlineage.store.tasks import record

DAY = timedelta(days=1)


def execute(sandbox, statements, **login):
    """Run statements in one session, and return their IDs."""
    with closing(sandbox.connect(**login)) as connection:
        return [connection.cursor().execute(sql, num_statements=0).sfqid for sql in statements]


def run_task(sandbox, dag_id, task_id, statements, **login):
    """Run a task's statements, and return what capture would report."""
    began = datetime.now(UTC)
    ids = execute(sandbox, statements, **login)
    ended = datetime.now(UTC)
    queries = tuple(
        Query(id_, "sandbox", started_at=began, ended_at=ended, sql=sql)
        for id_, sql in zip(ids, statements, strict=True)
    )
    return Report(AttemptKey(dag_id, "secret_night", task_id, -1, 1), began, ended, queries)


def dashboard(number, sql):
    return f'{sql} /* {{"client":"Metabase","dashboardId": {number}}} */'


def collect(sandbox, path, reports=(), **settings):
    """Collect the whole account two days from now, when today has ended.

    A quiet month follows, so that what was made today can get an all-clear.
    """
    settings = Settings(**{"collect": "account", **settings})
    now = datetime.now(UTC)
    account = Account("sandbox", "snowflake://sandbox", "reader", sandbox.connect)
    with Store.open(f"sqlite:///{path}") as store:
        with store.writing() as conn:
            for report in reports:
                record(conn, report)
        if settings.collects_account:
            window = Window(now - 2 * DAY, now + 2 * DAY)
            list(backfill(store, account, settings, window, now=now + 2 * DAY))
        run_poll(store, account, settings, now + 2 * DAY)
        if settings.collects_account:
            # The collector goes by Snowflake's clock, on which today is not over.
            with store.writing() as conn:
                add_span(conn, Covers.WRITES, account.key, now - 2 * DAY, now + DAYS_NEEDED * DAY)
                today = coverage.c.kind == Covers.SOME_READS, coverage.c.started_at <= now
                conn.execute(coverage.update().where(*today).values(kind=Covers.READS))
                for ahead in range(1, DAYS_NEEDED):
                    quiet = ReadDay(account.key, now.date() + ahead * DAY, True)
                    save_day(conn, quiet, PackedReads(account.key, []))
    return path


def snowlineage(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status is None or result.exit_code == status, result.output
    return result


def snapshot_of(store, *options):
    path = store.with_name("snapshot.db")
    snowlineage("snapshot", "--store", store, "-o", path, *options)
    return path


def impact(store, *arguments):
    """The JSON answer, whose verdict is checked against the exit status."""
    result = snowlineage("impact", "--store", store, "--to", "json", *arguments, status=None)
    assert result.exit_code != 2, result.output
    answer = json.loads(result.stdout)
    statuses = {"no_use_seen": 0, "values_change": 0, "used": 1, "unknown": 3}
    assert result.exit_code == statuses[answer["verdict"]]
    return answer
