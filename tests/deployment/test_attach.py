"""What attach_lineage and collector_dag put in a DAG."""

from datetime import timedelta

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, TaskGroup, dag
from airflow.sdk.definitions.deadline import AsyncCallback, DeadlineAlert, DeadlineReference

from airflow_snowlineage import AccessHistorySensor, attach_lineage, collector_dag
from airflow_snowlineage.attach import EXTRACTOR_ID, SENSOR_ID


def one_task(task_options=None, **options):
    with DAG("orders", **options) as built:
        EmptyOperator(task_id="work", **task_options or {})
    return built


async def page_someone():
    pass


def test_the_sensor_waits_for_every_task_not_only_the_leaves():
    with DAG("orders") as built:
        EmptyOperator(task_id="first") >> EmptyOperator(task_id="last")
    sensor = attach_lineage(built).get_task(SENSOR_ID)
    assert sensor.upstream_task_ids == {"first", "last"}
    assert sensor.downstream_task_ids == {EXTRACTOR_ID}


def test_defaults_meant_for_the_users_work_stay_off_the_added_tasks():
    defaults = {
        "on_failure_callback": print,
        "on_success_callback": print,
        "outlets": [Asset("orders")],
        "pool": "scarce",
        "execution_timeout": timedelta(seconds=5),
        "depends_on_past": True,
        "queue": "snowflake",
    }
    built = attach_lineage(one_task(default_args=defaults))
    for task in map(built.get_task, (SENSOR_ID, EXTRACTOR_ID)):
        assert not (task.on_failure_callback or task.on_success_callback or task.outlets)
        assert (task.pool, task.execution_timeout) == ("default_pool", None)
        assert not task.depends_on_past
        assert task.queue == "snowflake"
    assert built.default_args == defaults


def test_the_added_tasks_add_nothing_to_the_priority_of_those_above():
    built = attach_lineage(one_task())
    below = built.get_task("work").get_flat_relatives(upstream=False)
    assert [task.priority_weight for task in below] == [0, 0]


def test_attaching_twice_adds_the_tasks_once():
    assert len(attach_lineage(attach_lineage(one_task())).tasks) == 3


def test_the_added_tasks_stay_out_of_an_open_task_group():
    with one_task() as built, TaskGroup("staging"):
        attach_lineage(built)
    assert set(built.task_ids) == {"work", SENSOR_ID, EXTRACTOR_ID}


def only_teardown():
    built = one_task()
    built.get_task("work").as_teardown()
    return built


def with_deadline():
    alert = DeadlineAlert(
        DeadlineReference.DAGRUN_QUEUED_AT, timedelta(hours=1), AsyncCallback(page_someone)
    )
    return one_task(deadline=alert)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: one_task(dagrun_timeout=timedelta(hours=1)), "dagrun_timeout"),
        (with_deadline, "deadline"),
        (lambda: one_task({"wait_for_downstream": True}), "work has wait_for_downstream"),
        (only_teardown, "only teardown"),
        (lambda: DAG("empty"), "no tasks yet"),
    ],
)
def test_where_waiting_could_change_the_outcome_it_warns_and_adds_nothing(build, cause):
    built = build()
    before = built.task_ids
    with pytest.warns(UserWarning, match=f"{cause}.*collector_dag"):
        attach_lineage(built)
    assert built.task_ids == before


def test_an_uncalled_dag_function_is_refused_with_the_fix():
    with pytest.raises(TypeError, match=r"attach_lineage\(my_dag\(\)\)"):
        attach_lineage(dag(lambda: None))


@pytest.mark.parametrize(
    ("options", "defers"),
    [({}, True), ({"mode": "reschedule"}, False), ({"deferrable": False}, False)],
)
def test_the_sensor_defers_unless_told_otherwise(options, defers):
    assert AccessHistorySensor(task_id="wait", **options).deferrable is defers


def test_the_collector_runs_one_at_a_time_and_takes_dag_arguments():
    collector = collector_dag(tags=["platform"], default_args={"queue": "small"})
    assert (collector.max_active_runs, collector.catchup) == (1, False)
    assert collector.tags == {"platform"}
    assert [task.queue for task in collector.tasks] == ["small"]
