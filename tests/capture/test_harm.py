"""Whatever is wrong with the store or with us, the task goes on and its IDs are not lost."""

import json
import signal
import socket
import sqlite3
import threading
import time
from contextlib import closing
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from airflow_snowlineage.capture import running, wrappers, writer
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.store.logline import reports_in
from airflow_snowlineage.store.recording import record
from airflow_snowlineage.store.store import Store
from demo.processes import free_port
from tests.capture.support import run

WRITE = "INSERT INTO T VALUES (1)"


def fail(*args, **kwargs):
    raise RuntimeError("password=hunter2")


class Faults:
    """Each method breaks one thing."""

    def __init__(self, request):
        self.configure = request.getfixturevalue("configure")
        self.patch = request.getfixturevalue("monkeypatch")
        self.path = request.getfixturevalue("store_path")
        self.afterwards = request.addfinalizer

    def _postgres_at(self, port):
        connection = {"conn_type": "postgres", "host": "127.0.0.1", "port": port}
        self.patch.setenv("AIRFLOW_CONN_STORE", json.dumps({**connection, "password": "hunter2"}))
        self.configure(store_conn_id="store")

    def down(self):
        self._postgres_at(free_port())

    def hanging(self):
        server = socket.create_server(("127.0.0.1", 0))
        self.afterwards(server.close)
        self._postgres_at(server.getsockname()[1])

    def locked(self):
        holder = sqlite3.connect(self.path, isolation_level=None)
        self.afterwards(holder.close)
        holder.execute("BEGIN IMMEDIATE")

    def read_only(self):
        # File modes do not bind root. SQLite also treats a higher write version as read-only.
        with self.path.open("r+b") as file:
            file.seek(18)
            file.write(b"\x03")

    def not_a_database(self):
        self.path.write_text("not a database" * 100)

    def folder_is_a_file(self):
        self.configure(store_path=self.path / "store.db")

    def missing_connection(self):
        self.configure(store_conn_id="absent")

    def bad_setting(self):
        self.configure(include_sql="perhaps")

    def hanging_lookup(self):
        over = threading.Event()
        self.afterwards(over.set)
        self.patch.setattr("airflow_snowlineage.deployment.store_url", lambda _: over.wait())

    def our_store_code_raises(self):
        self.patch.setattr("airflow_snowlineage.store.recording.record", fail)

    def no_thread_can_start(self):
        self.patch.setattr(writer.Writer, "start", fail)


@pytest.fixture
def waits(monkeypatch):
    """The most seconds that the task agreed to wait, each time that no answer came."""
    waits = []

    class Watched(SimpleQueue):
        def get(self, timeout=None):
            try:
                return super().get(timeout=timeout)
            except Exception:
                if threading.current_thread() is threading.main_thread():
                    waits.append(timeout)
                raise

    monkeypatch.setattr(writer, "SimpleQueue", Watched)
    return waits


@pytest.mark.parametrize("fault", [name for name in vars(Faults) if name[0] != "_"])
def test_a_broken_store(request, connect, running_task, log_lines, waits, tmp_path, fault):
    getattr(Faults(request), fault)()
    with running_task():
        connection = connect()
        query_ids = [run(connection, WRITE), run(connection, "SELECT 1")]
        running.current().flush()
        query_ids += [run(connection, WRITE) for _ in range(3)]

    assert sum(waits) <= writer.PATIENCE < 2
    (line,) = log_lines()
    assert "snowlineage load" in line
    assert "hunter2" not in line
    (report,) = reports_in([line])
    assert [query.query_id for query in report.queries] == query_ids
    assert report.closed_at
    assert not report.gap
    with Store.open(f"sqlite:///{tmp_path}/repaired.db") as store, store.writing() as conn:
        record(conn, report)


def test_a_worker_starved_of_cpu_still_gives_the_store_its_turn(
    monkeypatch, connect, running_task, log_lines
):
    monkeypatch.setattr(writer, "_import_store", lambda **_: time.sleep(writer.PATIENCE))
    with running_task():
        run(connect(), WRITE)
    assert log_lines() == ["Snowlineage captured 1 query ID (1 awaiting lineage)."]


@pytest.mark.usefixtures("patient")
def test_a_store_that_recovers_gets_everything(
    connect, running_task, stored, store_path, log_lines
):
    with running_task(), closing(sqlite3.connect(store_path, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        write = run(connect(), WRITE)

    assert stored.states(write) == ["pending"]
    assert log_lines() == ["Snowlineage captured 1 query ID (1 awaiting lineage)."]


def test_waiting_for_the_store_does_not_time_the_task_out():
    alarms = []

    class Unanswered:
        def get(self, timeout):
            alarms.append(signal.getitimer(signal.ITIMER_REAL)[0])
            return True

    earlier = signal.setitimer(signal.ITIMER_REAL, 600)
    try:
        writer.Writer(None, None)._wait(Unanswered(), 1)
        assert alarms == [0]
        assert signal.getitimer(signal.ITIMER_REAL)[0] > 0
    finally:
        signal.setitimer(signal.ITIMER_REAL, *earlier)


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(
    ("broken", "keeps_the_id"),
    [
        ("session.Session.answered", True),
        ("recorder.Recorder.yield_to_task", True),
        ("recorder.Recorder.session_of", False),
        ("calls.with_token", False),
    ],
)
def test_our_own_code_raising(
    connect, running_task, stored, configure, log_lines, monkeypatch, broken, keeps_the_id
):
    configure(query_tag=True)
    monkeypatch.setattr(f"airflow_snowlineage.capture.{broken}", fail)
    with running_task():
        cursor = connect().cursor().execute(WRITE)

    assert cursor.fetchall() == [(1,)]
    assert (cursor.sfqid in stored.queries()) == keeps_the_id
    assert stored.attempts()[0].gap == "capture failed while the task ran"
    assert len(log_lines()) == 1


def test_a_connector_of_another_shape_is_left_alone():
    class SnowflakeConnection:
        def cmd_query(self, request): ...

    original = SnowflakeConnection.cmd_query
    with pytest.raises(SetupError, match="not one that we can watch"):
        wrappers.watch_connector(SimpleNamespace(SnowflakeConnection=SnowflakeConnection))
    assert SnowflakeConnection.cmd_query is original
