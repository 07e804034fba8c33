"""Under a real scheduler, attaching lineage changes neither a run's state nor any task's."""

from pathlib import Path

import pytest

from airflow_snowlineage.attach import EXTRACTOR_ID, SENSOR_ID
from tests.support.airflow import running_airflow

pytestmark = pytest.mark.slow

# The state of the run, then that of the sensor.
EXPECTED = {
    "failed_task": ("failed", "success"),
    "handled_failure": ("success", "success"),
    "short_circuit": ("success", "success"),
    "branch_to_nothing": ("success", "success"),
    "mapped_tasks": ("failed", "success"),
    "failed_setup": ("failed", "success"),
    "task_past_its_end_date": ("success", "success"),
    "failing_sensor": ("success", "failed"),
    "fail_fast": ("failed", "success"),
    "fail_fast_and_failing_sensor": ("success", "skipped"),
    "depends_on_past": ("success", "failed"),
    "dagrun_timeout": ("success", None),
}


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    dags = [Path(__file__).parent / "dags" / "outcomes.py"]
    components = ("api-server", "scheduler", "dag-processor")
    with running_airflow(tmp_path_factory.mktemp("outcomes"), dags, components=components) as it:
        for shape in EXPECTED:
            for dag_id in (shape, f"{shape}_plain"):
                it.trigger(dag_id, dag_run_id="first", logical_date="2026-01-01T00:00:00Z")
        yield it


@pytest.mark.parametrize("shape", EXPECTED)
def test_the_run_and_its_tasks_end_as_they_would_without_lineage(airflow, shape):
    run_state, sensor_state = EXPECTED[shape]
    assert airflow.wait(f"{shape}_plain", "first") == run_state
    assert airflow.wait(shape, "first") == run_state

    states = airflow.task_states(shape, "first")
    assert states.pop(SENSOR_ID, None) == sensor_state
    assert states.pop(EXTRACTOR_ID, None) == ("success" if sensor_state else None)
    assert states == airflow.task_states(f"{shape}_plain", "first")


def test_a_failed_sensor_does_not_hold_up_the_next_run_under_depends_on_past(airflow):
    airflow.wait("depends_on_past", "first")
    airflow.trigger("depends_on_past", dag_run_id="second", logical_date="2026-01-02T00:00:00Z")
    assert airflow.wait("depends_on_past", "second") == "success"


def test_a_missing_connection_is_named_once_with_the_fix_and_not_retried(airflow):
    airflow.wait("failing_sensor", "first")
    assert len(airflow.log_files("failing_sensor", "first", SENSOR_ID)) == 1
    log = airflow.log("failing_sensor", "first", SENSOR_ID)
    assert "Airflow has no connection 'not_there'. Add it" in log
