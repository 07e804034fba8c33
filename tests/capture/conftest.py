import logging
import uuid
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime

import pytest
from sqlalchemy import URL

from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.store.database import Store
from tests.capture.support import Stored


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        sandbox.execute("CREATE TABLE T (A INT)", database="D", schema="S")
        yield sandbox


@pytest.fixture
def connect(sandbox):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            closing(sandbox.connect(database="D", schema="S", **options))
        )


@pytest.fixture
def configure(monkeypatch):
    def configure(**options):
        for name, value in options.items():
            monkeypatch.setenv(f"AIRFLOW__SNOWLINEAGE__{name.upper()}", str(value))

    return configure


@pytest.fixture
def store_path(tmp_path, configure):
    path = tmp_path / "store.db"
    Store.open(URL.create("sqlite", database=str(path))).close()
    configure(store_path=path)
    return path


@pytest.fixture
def stored(store_path):
    return Stored(store_path)


@pytest.fixture
def patient(monkeypatch):
    """For tests of what is saved, which a busy machine must not turn into tests of speed."""
    monkeypatch.setattr("airflow_snowlineage.capture.saver.MAX_WAIT", 60)
    monkeypatch.setattr("airflow_snowlineage.capture.saver._MAX_WAIT_FOR_LOOKUP", 30)


@pytest.fixture
def log_lines(caplog):
    caplog.set_level(logging.INFO, "airflow_snowlineage")
    return lambda: [r.getMessage() for r in caplog.records if "snowlineage" in r.name]


@pytest.fixture
def running_task(store_path):
    """Fire the listener's hooks around a block, as Airflow's task runner does."""
    from airflow.sdk import DAG, BaseOperator
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    from airflow_snowlineage.capture import listener

    @contextmanager
    def running_task(task=None, dag_id="dag", task_id="task"):
        task = task or BaseOperator(task_id=task_id, dag=DAG(dag_id))
        ti = RuntimeTaskInstance.model_construct(
            id=uuid.uuid4(),
            task=task,
            dag_id=dag_id,
            task_id=task.task_id,
            run_id="run",
            map_index=-1,
            try_number=1,
            start_date=datetime.now(UTC),
        )
        listener.on_task_instance_running(ti)
        try:
            yield ti
        finally:
            listener.before_stopping(None)

    return running_task
