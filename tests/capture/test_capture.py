"""The real connector and store, with the listener's hooks fired by hand."""

import asyncio
import copy
import multiprocessing
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, BaseOperator

from airflow_snowlineage import SnowflakeLineageOperator, record_query_ids
from airflow_snowlineage.capture import listener, running
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import reports_in
from demo.processes import wait_for
from tests.capture.support import instead_of_sending, is_connector_5, run
from tests.support.snowflake import FaultySandbox
from tests.support.snowflake.redirect import redirect

pytestmark = pytest.mark.usefixtures("patient")

WRITE = "INSERT INTO T VALUES (1)"


def test_each_statement_is_stored_in_its_state(connect, running_task, stored, log_lines):
    with running_task():
        connection = connect(account="My_Account")
        states = {
            run(connection, "SELECT 1"): "no_lineage",
            run(connection, "USE SCHEMA S"): "no_lineage",
            run(connection, WRITE): "pending",
            run(connection, "CREATE OR REPLACE TABLE U AS SELECT * FROM T"): "pending",
            run(connection, "INSERT INTO MISSING VALUES (1)"): "failed",
            connection.cursor().execute_async(WRITE)["queryId"]: "pending",
        }
        connection.cursor().describe("SELECT 1")

    queries = stored.queries()
    assert {query_id: query.state for query_id, query in queries.items()} == states
    assert {(query.account, query.sql) for query in queries.values()} == {("my-account", None)}
    assert [(bool(each.closed_at), each.gap) for each in stored.attempts()] == [(True, "")]
    assert log_lines() == ["Snowlineage captured 6 query IDs (3 awaiting lineage)."]


@pytest.mark.parametrize("result_format", ["arrow", "json"])
def test_nothing_waits_for_a_statement_that_moved_no_data(
    connect, running_task, stored, result_format
):
    connection = connect(session_parameters={"PYTHON_CONNECTOR_QUERY_RESULT_FORMAT": result_format})
    run(connection, "CREATE STAGE IF NOT EXISTS EMPTY")
    expected = [
        ("CREATE TABLE IF NOT EXISTS NIGHTLY (A INT)", "pending"),
        ("CREATE TABLE IF NOT EXISTS NIGHTLY (A INT)", "no_lineage"),
        ("CREATE TABLE IF NOT EXISTS NIGHTLY AS SELECT * FROM T", "no_lineage"),
        ("COPY INTO NIGHTLY FROM @EMPTY", "no_lineage"),
        ("DROP TABLE IF EXISTS NIGHTLY", "pending"),
        ("DROP TABLE IF EXISTS NIGHTLY", "no_lineage"),
        ("CREATE OR REPLACE FILE FORMAT F TYPE = CSV", "no_lineage"),
        ("GRANT SELECT ON T TO ROLE R", "no_lineage"),
        ("CREATE OR REPLACE TABLE TASK (A INT)", "pending"),
    ]
    with running_task():
        ids = [run(connection, sql) for sql, _ in expected]
    if is_connector_5():  # It does not show us the reply's text, so the collector decides.
        ids, expected = ids[-3:], expected[-3:]
    assert stored.states(*ids) == [state for _, state in expected]


def test_capture_sends_no_query(sandbox, connect, running_task, configure):
    configure(query_tag=True)
    before = len(sandbox.query_log())
    with running_task():
        run(connect(), WRITE)

    assert [query.text for query in sandbox.query_log()[before:]] == [WRITE]


def test_sql_is_kept_on_request(connect, running_task, stored, configure):
    configure(include_sql=True)
    with running_task():
        cursor = connect().cursor().execute(f"SELECT 1; {WRITE}", num_statements=2)

    queries = stored.queries()
    assert [queries[each].sql for each in cursor.multi_statement_savedIds] == ["SELECT 1", WRITE]


@pytest.mark.parametrize(("autocommit", "has_gap"), [(True, True), (False, False)])
def test_a_request_that_fails_part_way(connect, running_task, stored, autocommit, has_gap):
    with running_task():
        sql = f"{WRITE}; INSERT INTO MISSING VALUES (1)"
        request = run(connect(autocommit=autocommit), sql, num_statements=2)

    assert stored.states(request) == ["partial" if autocommit else "rolled_back"]
    assert bool(stored.attempts()[0].gap) == has_gap


@pytest.mark.parametrize(
    ("sql", "tagged", "has_gap"),
    [(WRITE, False, True), (WRITE, True, False), ("SELECT 1", False, False)],
)
def test_a_statement_that_is_cut_off(
    connect, running_task, stored, configure, monkeypatch, sql, tagged, has_gap
):
    configure(query_tag=tagged)
    interruption = KeyboardInterrupt()

    def interrupt(*args, **kwargs):
        raise interruption

    with running_task():
        connection = connect()
        instead_of_sending(monkeypatch, connection, interrupt)
        with pytest.raises(KeyboardInterrupt) as raised:
            run(connection, sql)

    assert raised.value is interruption
    (attempt,) = stored.attempts()
    assert (bool(attempt.gap), bool(attempt.tag)) == (has_gap, tagged)


def test_a_task_without_snowflake_leaves_no_trace(running_task, stored, log_lines):
    with running_task():
        assert running.current().recorder_if_any is None

    assert stored.attempts() == []
    assert log_lines() == []


def test_statements_outside_a_task_belong_to_none(connect, running_task, stored):
    """So it is in the triggerer, and between the tasks of ``airflow dags test``."""
    connection = connect()
    with running_task(task_id="first"):
        first = run(connection, WRITE)
    run(connection, WRITE)
    listener.on_task_instance_running(SimpleNamespace(dag_id="a row in the scheduler"))
    run(connection, WRITE)
    with running_task(task_id="second"):
        second = run(connection, WRITE)

    owners = {query_id: query.task_id for query_id, query in stored.queries().items()}
    assert owners == {first: "first", second: "second"}


def test_our_own_connections_are_ignored(connect, running_task, stored):
    with running_task():
        connection = connect()
        connection.snowlineage_ignore = True
        run(connection, "SELECT 1")

    assert stored.attempts() == []


@pytest.mark.parametrize(
    ("options", "is_chosen"),
    [
        ({}, True),
        ({"capture": False}, False),
        ({"include": ("sales*",)}, True),
        ({"include": ("other", "*/load.*")}, True),
        ({"include": ("sales",)}, False),
        ({"include": ("SALES*",)}, False),
        ({"exclude": ("sales_daily",)}, False),
        ({"exclude": ("sales_daily/check",)}, True),
        ({"include": ("sales*",), "exclude": ("*/load.orders",)}, False),
    ],
)
def test_patterns(options, is_chosen):
    assert running.is_chosen(Settings(**options), "sales_daily", "load.orders") == is_chosen


def test_threads(connect, running_task, stored):
    with running_task(), ThreadPoolExecutor(4) as pool:
        connections = [connect(), connect()]
        query_ids = set(pool.map(lambda n: run(connections[n % 2], f"SELECT {n}"), range(24)))

    assert set(stored.queries()) == query_ids


@pytest.mark.parametrize("parent_uses_snowflake", [False, True])
def test_forked_children(sandbox, connect, running_task, stored, parent_uses_snowflake):
    def work():
        connection = connect(autocommit=False)
        run(connection, WRITE)
        connection.commit()

    before = len(sandbox.query_log())
    with running_task():
        if parent_uses_snowflake:
            work()
        children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
        for child in children:
            child.start()
        for child in children:
            child.join()

    assert [child.exitcode for child in children] == [0, 0]
    assert {query_id: query.state for query_id, query in stored.queries().items()} == {
        query.id: "pending" if query.text == WRITE else "no_lineage"
        for query in sandbox.query_log()[before:]
    }


def test_the_asynchronous_connector(sandbox, running_task, stored):
    async def write():
        from snowflake.connector import aio

        connection = aio.SnowflakeConnection(
            account="sandbox",
            user="u",
            password="p",
            warehouse="SANDBOX_WH",
            host="127.0.0.1",
            port=sandbox.port,
            protocol="http",
            disable_ocsp_checks=True,
        )
        await connection.connect()
        try:
            return (await connection.cursor().execute("INSERT INTO D.S.T VALUES (1)")).sfqid
        finally:
            await connection.close()

    with running_task():
        query_id = asyncio.run(write())

    assert stored.states(query_id) == ["pending"]


@pytest.mark.parametrize("count", [1, 2])
def test_the_sql_api_hook(running_task, stored, configure, monkeypatch, count):
    from airflow.providers.snowflake.operators import snowflake as operators

    configure(query_tag=True)
    redirect(operators.SnowflakeSqlApiHook, monkeypatch.setattr)
    with FaultySandbox() as sandbox, running_task():
        sandbox.execute("CREATE TABLE T (A INT)", database="D", schema="S")
        monkeypatch.setenv("AIRFLOW_CONN_API", sandbox.airflow_connection("D", "S"))
        hook = operators.SnowflakeSqlApiHook("api")
        [handle] = hook.execute_query(";".join([WRITE] * count), count)
        wait_for(lambda: hook.get_sql_api_query_status(handle)["status"] == "success", "the writes")
        sent = [query for query in sandbox.query_log() if query.text.strip() == WRITE]

    assert stored.states(*(query.id for query in sent)) == ["pending"] * count
    assert all("dag/task/-1/1/run" in query.tag for query in sent)


class Writes(BaseOperator):
    def execute(self, context):
        self.twin = copy.copy(self)
        return run(context["connection"], WRITE)


def test_ids_are_stored_before_execute_returns(connect, running_task, stored):
    operator = Writes(task_id="task", dag=DAG("dag"))
    with running_task(operator):
        connection = connect()
        query_ids = [operator.execute(context={"connection": connection})]
        assert list(stored.queries()) == query_ids

        query_ids.append(run(connection, WRITE))  # As in post_execute.
        assert set(stored.queries()) == set(query_ids)

    assert operator.twin.execute.__self__ is operator.twin


@pytest.mark.parametrize("options", [{}, {"capture": False}, {"exclude": "dag"}])
def test_the_operator_always_records_once(
    sandbox, running_task, stored, configure, log_lines, monkeypatch, options
):
    configure(**options)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(sandbox.certificate))
    if is_connector_5():  # It reads no CA bundle from that variable, and the hook passes it none.
        import snowflake.connector

        trusting = partial(
            snowflake.connector.connect, custom_root_store_path=str(sandbox.certificate)
        )
        monkeypatch.setattr(snowflake.connector, "connect", trusting)
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", sandbox.airflow_connection("D", "S"))
    operator = SnowflakeLineageOperator(
        task_id="task", dag=DAG("dag"), conn_id="warehouse", sql=[WRITE, "SELECT 7"]
    )
    before = len(sandbox.query_log())
    with running_task(operator) as ti:
        result = operator.execute(context={"ti": ti})

    assert result == [[(1,)], [(7,)]]
    assert set(stored.queries()) == {query.id for query in sandbox.query_log()[before:]}
    assert len([line for line in log_lines() if "captured" in line]) == 1

    # With no listener, as when plugins are switched off.
    ti.try_number = 2
    operator.execute(context={"ti": ti})
    assert [bool(each.closed_at) for each in stored.attempts(try_number=2)] == [True]
    assert running.current() is None


def test_record_query_ids(running_task, stored, log_lines):
    first, second = str(uuid.uuid4()), str(uuid.uuid4())
    since = datetime(2026, 1, 1, tzinfo=UTC)
    with running_task():
        record_query_ids(first.upper(), account="ORG-A", started_at=since)
        record_query_ids(iter([second, None, "'; --"]))
    record_query_ids(str(uuid.uuid4()))

    queries = stored.queries()
    assert {query_id: query.account for query_id, query in queries.items()} == {
        first: "org-a",
        second: "",
    }
    assert queries[first].started_at == since
    assert "left out 2 of 3" in log_lines()[0]
    assert "recorded nothing" in log_lines()[-1]


@pytest.mark.parametrize(
    ("name", "value"),
    [("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor"), ("AIRFLOW_IS_K8S_EXECUTOR_POD", "True")],
)
def test_sqlite_across_machines_is_called_out(
    connect, running_task, log_lines, monkeypatch, name, value
):
    monkeypatch.setenv(name, value)
    with running_task():
        write = run(connect(), WRITE)

    (line,) = log_lines()
    assert "Executor spans machines" in line
    assert [query.query_id for query in next(reports_in([line])).queries] == [write]


def test_nothing_heavy_loads_until_the_task_imports_the_connector():
    script = """
import sys
from airflow_snowlineage.capture import listener, macros, patches
patches.install()
patches.install()
heavy = ("snowflake.connector", "airflow_snowlineage.store", "openlineage")
assert not [name for name in sys.modules if name.startswith(heavy)]
from snowflake.connector import SnowflakeConnection
assert SnowflakeConnection.cmd_query.__wrapped__
assert not hasattr(SnowflakeConnection.cmd_query.__wrapped__, "__wrapped__")
assert patches.unsupported() == []
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_mapped_task_s_name_is_kept(running_task, connect, stored, patient):
    with running_task() as ti:
        run(connect(), "INSERT INTO T VALUES (1)")
        ti.rendered_map_index = "google\0ads"
    assert [attempt.map_name for attempt in stored.attempts()] == [r"google\x00ads"]


@pytest.mark.parametrize(
    ("ending", "stopped_as"), [("success", None), ("failed", "failed"), ("skipped", "skipped")]
)
def test_a_task_that_raised_is_recorded_as_such(running_task, connect, stored, ending, stopped_as):
    with running_task() as ti:
        run(connect(), WRITE)
        getattr(listener, f"on_task_instance_{ending}")(ti)
    assert [attempt.stopped_as for attempt in stored.attempts()] == [stopped_as]
