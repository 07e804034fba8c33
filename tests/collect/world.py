"""A store, the sandbox, and a clock that tests move by hand."""

import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

from snowflake.connector import ProgrammingError
from sqlalchemy import func, select

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.lineage.model import Basis
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import tables
from airflow_snowlineage.store.graph import WriteSummary, _writes, read_flows
from airflow_snowlineage.store.records import AttemptKey, Query, Report, Scope
from airflow_snowlineage.store.tasks import list_attempts, list_queries, progress, record

COPY_A_TO_B = "insert into b (x) select x from a"
COPY_A_TO_C = "insert into c (x) select x from a"


def minutes(count):
    return timedelta(minutes=count)


def hours(count):
    return timedelta(hours=count)


def key(task="t", try_number=1, run="run"):
    return AttemptKey("dag", run, task, -1, try_number)


class World:
    def __init__(self, store, sandbox):
        self.store, self.sandbox = store, sandbox
        self.settings = Settings()
        self.database = f"D{uuid.uuid4().hex[:8].upper()}"
        self.logins = 0
        self.account = self.another_account("sandbox")
        self.began = datetime.now(UTC)
        self.sql(*(f"create table {name} (x int, y varchar)" for name in "abc"))

    def another_account(self, name):
        return Account(name, f"snowflake://{name}", f"{name}_conn", self._login)

    def _login(self):
        self.logins += 1
        return self.sandbox.connect(user="collector", role="reader")

    def sql(self, *statements, tag=None):
        """Run statements in one session. Returns their IDs, those of failures too."""
        options = {"session_parameters": {"QUERY_TAG": f'{{"snowlineage": "{tag}"}}'}}
        connect = partial(self.sandbox.connect, database=self.database, schema="S")
        ids = []
        with closing(connect(**options if tag else {})) as connection:
            for statement in statements:
                try:
                    ids.append(connection.cursor().execute(statement, num_statements=0).sfqid)
                except ProgrammingError as error:
                    ids.append(error.sfqid)
        return ids

    def task(self, *statements, task="t", **options):
        ids = self.sql(*statements)
        self.report(ids, task=task, **options)
        return ids

    def report(self, ids=(), *, task="t", try_number=1, run="run", closed=True, tag=None, **query):
        now = datetime.now(UTC)
        query = {"account": "sandbox", "started_at": self.began, "ended_at": now} | query
        queries = tuple(Query(query_id, **query) for query_id in ids)
        closed_at = now if closed else None
        report = Report(key(task, try_number, run), self.began, closed_at, queries, tag)
        with self.store.writing() as conn:
            record(conn, report)

    def poll(self, after=None, account=None):
        now = self.began + (minutes(15) if after is None else after)
        return run_poll(self.store, account or self.account, self.settings, now)

    def attempts(self, task=None):
        with self.store.reading() as conn:
            return list_attempts(conn, Scope(task_id=task))

    def queries(self, task=None):
        with self.store.reading() as conn:
            ids = [attempt.id for attempt in list_attempts(conn, Scope(task_id=task))]
            return {query.query_id: query for query in list_queries(conn, ids)}

    def states(self, ids):
        queries = self.queries()
        return [queries[query_id].state for query_id in ids]

    def progress(self, task=None):
        with self.store.reading() as conn:
            return progress(conn, Scope(task_id=task), self.settings, self.began)

    def sources_of(self, table):
        """The tables above it in current lineage."""
        edges = Catalog(self.store).upstream(f"{self.database}.*.{table}").graph.edges
        return {source.dataset.parts[-1] for source, _ in edges}

    def edges(self, task=None, bases=(Basis.RECORDED,)):
        # The sandbox is shared, so a backfill can also bring the last test's writes.
        return stored_edges(self.store, self.settings, task, bases, (self.database, "D"))


def stored_edges(store, settings, task=None, bases=(Basis.RECORDED,), databases=("D",)):
    """The graph's edges as `TABLE.COLUMN>TABLE.COLUMN`, once for each time that one was written."""
    with store.reading() as conn:
        flows = read_flows(conn, conn.scalars(select(tables.flows.c.id)).all())
        seen, writers = tables.observations, tables.writers
        at = func.coalesce(seen.c.seen_at, seen.c.at)
        each = _writes(at, at).join_from(writers, seen, seen.c.writer_id == writers.c.id)
        writes = map(WriteSummary._make, conn.execute(each))
        return sorted(
            ">".join(f"{end.dataset.parts[-1]}.{end.name}" for end in (edge.source, edge.target))
            for write in writes
            if task in (None, write.task_id) and (write.through or not write.restated)
            for edge in flows[write.flow_id][1].edges
            if edge.basis in bases and edge.target.dataset.parts[0] in databases
        )
