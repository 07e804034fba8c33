"""A sensor on a worker that has a store of its own."""

import socket
from datetime import UTC, datetime

import msgspec
import pytest

from airflow_snowlineage.deployment import open_store, read_settings
from airflow_snowlineage.jobs import placement, waiting
from airflow_snowlineage.store.records import AttemptKey, Report, Scope
from airflow_snowlineage.store.tasks import record

RUN = Scope("dag", "run")


@pytest.fixture
def last_task_was_on(monkeypatch, tmp_path):
    monkeypatch.setattr(placement, "is_in_a_task", lambda: True)
    monkeypatch.setenv("AIRFLOW__SNOWLINEAGE__STORE_PATH", str(tmp_path / "store.db"))

    def set_host(host):
        theirs = msgspec.json.encode(placement.Placement("0" * 32, "/store.db", host)).decode()
        monkeypatch.setenv(f"AIRFLOW_VAR_{placement.VARIABLE.upper()}", theirs)

    return set_host


def test_an_empty_store_is_no_answer_when_another_worker_has_another(last_task_was_on):
    last_task_was_on("elsewhere")
    with pytest.raises(placement.SplitStoreError, match="on elsewhere"):
        waiting.locate_store(RUN)
    with open_store(read_settings()) as store:
        with store.writing() as conn:
            record(conn, Report(AttemptKey("dag", "run", "task"), datetime.now(UTC)))
        assert waiting.locate_store(RUN).store_id == store.id


def test_a_store_that_was_replaced_on_one_machine_is_not_split(last_task_was_on):
    last_task_was_on(socket.gethostname())
    assert waiting.locate_store(RUN).store_id != "0" * 32


@pytest.mark.parametrize(("executor", "lines"), [("LocalExecutor", 0), ("CeleryExecutor", 1)])
def test_workers_that_cannot_share_a_file_are_warned_of(monkeypatch, executor, lines):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", executor)
    logged = []
    placement.warn_of_executor(logged.append)
    assert len(logged) == lines
