import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from snowflake.connector import ProgrammingError

from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.datasets import save_datasets
from airflow_snowlineage.store.records import AttemptKey, Query, QueryState, Report
from airflow_snowlineage.store.tasks import record
from tests.events.endpoint import running_endpoint
from tests.support.marquez import marquez  # noqa: F401

TABLES = """
create table src (id int, x text, y text, unused date);
create view v as select id, x from src;
create table a (id int, x text, y text);
create table b (id int, x text, y text);
create table c (id int, x text, y text);
"""


class Shop:
    """Tasks that run on the sandbox and report to a store, with no Airflow."""

    settings = Settings(poll_interval=timedelta(0))

    def __init__(self, sandbox, connection, store, schema):
        self.store = store
        self.schema = schema
        self.namespace = f"snowflake://acme-{schema}"
        self.account = Account(
            key="sandbox", namespace=self.namespace, conn_id="c", connect=sandbox.connect
        )
        self.cursor = connection.cursor()
        self.cursor.execute(f"create schema {schema}; {TABLES}", num_statements=0)

    def name(self, table):
        return f"SHOP.{self.schema.upper()}.{table}"

    def run(self, task_id, *statements, run_id="r1", closed=True, **more):
        started_at = datetime.now(UTC)
        queries = []
        for sql in statements:
            try:
                query_id, outcome = self.cursor.execute(sql).sfqid, ()
            except ProgrammingError as error:
                query_id, outcome = error.sfqid, (QueryState.FAILED, "it failed")
            now = datetime.now(UTC)
            queries.append(Query(query_id, "sandbox", started_at, now, *outcome, sql=sql))
        key = AttemptKey(self.schema, run_id, task_id)
        closed_at = datetime.now(UTC) if closed else None
        with self.store.writing() as conn:
            record(conn, Report(key, started_at, closed_at, tuple(queries), **more))

    def forget_columns(self, conn, table):
        name = Dataset(tuple(self.name(table).split(".")))
        save_datasets(conn, "sandbox", {name: {"fields": None}})

    def collect(self, hours_later=1):
        now = datetime.now(UTC) + timedelta(hours=hours_later)
        run_poll(self.store, self.account, self.settings, now)

    def fill(self):
        """Three settled tasks, which write A, B and C in that order."""
        for table in "abc":
            self.run(f"load_{table}", f"insert into {table} (x) select x from src")
        self.collect()
        return self


@pytest.fixture(scope="package")
def sandbox():
    with Sandbox() as running:
        yield running


@pytest.fixture
def open_shop(sandbox):
    with ExitStack() as stack:

        def open_shop(url):
            connection = stack.enter_context(sandbox.connect(database="shop", schema="public"))
            store = stack.enter_context(Store.open(url))
            return Shop(sandbox, connection, store, f"s{uuid.uuid4().hex[:8]}")

        yield open_shop


@pytest.fixture
def shop(open_shop, tmp_path):
    return open_shop(f"sqlite:///{tmp_path / 'store.db'}")


@pytest.fixture
def endpoint():
    with running_endpoint() as server:
        yield server
