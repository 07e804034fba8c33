"""Whatever is wrong with the store or with us, the task goes on and its IDs are not lost."""

import json
import multiprocessing
import os
import resource
import signal
import socket
import sqlite3
import sys
import threading
import time
import uuid
from contextlib import closing
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest

from airflow_snowlineage.capture import patches, running, saver
from airflow_snowlineage.capture.recorder import CUT_OFF, FAULT
from airflow_snowlineage.collect.health import Level
from airflow_snowlineage.jobs import doctor
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import reports_in
from airflow_snowlineage.store.tasks import record
from demo.processes import free_port
from tests.capture.support import instead_of_sending, run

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
        self.patch.setattr("airflow_snowlineage.store.tasks.record", fail)

    def no_thread_can_start(self):
        self.patch.setattr(saver.Saver, "start", fail)


def seconds_asleep():
    """A clock that leaves out this thread's work, and its queueing for a busy machine's CPU."""
    stats = Path("/proc/thread-self/schedstat")
    queued = int(stats.read_text().split()[1]) / 1e9 if stats.exists() else 0
    return time.monotonic() - time.thread_time() - queued


def answer_at_once(*args, **kwargs):
    data = {"queryId": str(uuid.uuid4()), "rowtype": [], "rowset": [], "total": 0}
    return {"success": True, "data": data | {"queryResultFormat": "json"}}


@pytest.mark.parametrize("fault", [name for name in vars(Faults) if name[0] != "_"])
def test_a_broken_store(request, connect, running_task, log_lines, monkeypatch, tmp_path, fault):
    getattr(Faults(request), fault)()
    connection = connect()
    instead_of_sending(monkeypatch, connection, answer_at_once)
    before = seconds_asleep()
    with running_task():
        query_ids = [run(connection, WRITE), run(connection, "SELECT 1")]
        if not (child := os.fork()):
            os._exit(0)
        running.current().flush()
        query_ids += [run(connection, WRITE) for _ in range(3)]
    waited = seconds_asleep() - before
    os.waitpid(child, 0)

    # The promise is two seconds. The rest is for a busy machine.
    assert waited < 4
    assert saver.MAX_WAIT < 2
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
    monkeypatch.setattr(saver, "_import_store", lambda **_: time.sleep(saver.MAX_WAIT))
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
        saver.Saver(None, None)._wait(Unanswered(), 1)
        assert alarms == [0]
        assert signal.getitimer(signal.ITIMER_REAL)[0] > 0
    finally:
        signal.setitimer(signal.ITIMER_REAL, *earlier)


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(
    ("broken", "keeps_the_id"),
    [
        ("session.SessionState.answered", True),
        ("recorder.Recorder.before_task_resumes", True),
        ("recorder.Recorder.session_of", False),
        ("calls.tag_for", False),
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


class Deadline(Exception):
    pass


def ring(signum, frame):
    del signum, frame
    raise Deadline


def ring_once(*args):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise Deadline


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize("handler", [ring, ring_once])
@pytest.mark.parametrize(
    "place", ["session.kind_of", "session.SessionState.answered", "saver._import_store"]
)
def test_what_the_tasks_own_signal_handler_raises_reaches_the_task(
    request, connect, running_task, monkeypatch, handler, place
):
    request.addfinalizer(partial(signal.signal, signal.SIGUSR1, signal.getsignal(signal.SIGUSR1)))
    signal.signal(signal.SIGUSR1, handler)
    connection = connect()
    with running_task(), monkeypatch.context() as patch:
        patch.setattr(
            f"airflow_snowlineage.capture.{place}",
            lambda *args, **kwargs: signal.raise_signal(signal.SIGUSR1),
        )
        with pytest.raises(Deadline):
            run(connection, WRITE)


@pytest.mark.usefixtures("patient")
def test_a_fork_waits_for_the_thread_to_leave_the_store(connect, running_task, monkeypatch):
    """Or the child would inherit SQLite's locks held, and hang at its own first use of SQLite."""
    inside = threading.Event()

    def slow_record(conn, report):
        inside.set()
        time.sleep(0.5)
        record(conn, report)
        inside.clear()

    monkeypatch.setattr(f"{record.__module__}.record", slow_record)
    with running_task():
        run(connect(), WRITE)
        assert inside.wait(30)
        if not (child := os.fork()):
            os._exit(inside.is_set())
        assert os.waitpid(child, 0)[1] == 0


def on_a_full_disk(connection, ready):
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    run(connection, WRITE)
    ready.set()


def in_mid_statement(connection, ready):
    connection.rest.request = lambda *args, **kwargs: (ready.set(), time.sleep(60))
    run(connection, WRITE)


def when_done(connection, ready):
    run(connection, WRITE)
    ready.set()


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(
    ("work", "gap"), [(on_a_full_disk, FAULT), (in_mid_statement, CUT_OFF), (when_done, "")]
)
def test_a_child_that_is_terminated_loses_nothing_in_silence(
    connect, running_task, stored, work, gap
):
    fork = multiprocessing.get_context("fork")
    ready = fork.Event()
    with running_task():
        child = fork.Process(target=lambda: work(connect(), ready))
        child.start()
        assert ready.wait(60)
        child.kill()
        child.join()

    assert [attempt.gap for attempt in stored.attempts()] == [gap]


class Unknown:
    def cmd_query(self, request): ...
    def execute_query(self, request): ...


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(
    ("name", "members", "package"),
    [
        ("snowflake.connector.aio", {"SnowflakeConnection": Unknown}, "snowflake-connector-python"),
        ("snowflake.connector.aio", {}, "snowflake-connector-python"),
        (
            "airflow.providers.snowflake.hooks.moved",
            {"SnowflakeSqlApiHook": Unknown},
            "apache-airflow-providers-snowflake",
        ),
    ],
)
def test_a_version_that_cannot_be_patched_is_left_alone_and_called_out(
    running_task, stored, configure, log_lines, monkeypatch, name, members, package
):
    before, module = dict(vars(Unknown)), ModuleType(name)
    vars(module).update(members)
    parent, _, own = name.rpartition(".")
    monkeypatch.setitem(vars(import_module(parent)), own, module)
    monkeypatch.setitem(sys.modules, name, module)
    configure(exclude="left_out")
    for dag_id in ("dag", "left_out"):
        with running_task(dag_id=dag_id):
            patches._patch_module(module)

    assert vars(Unknown) == before
    gap = f"capture does not support this version of {package}"
    assert [attempt.gap for attempt in stored.attempts()] == [gap]
    assert gap in log_lines()[0]
    finding = doctor._check_listener(Settings())
    assert (finding.level, package in finding.detail) == (Level.FAIL, True)
