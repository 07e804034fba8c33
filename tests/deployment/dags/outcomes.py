"""Each shape twice: as `NAME` with lineage attached, and as `NAME_plain` without."""

import warnings
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import (
    BranchPythonOperator,
    PythonOperator,
    ShortCircuitOperator,
)
from airflow.sdk import DAG, task

from airflow_snowlineage import attach_lineage, record_query_ids


def succeeding(task_id, **options):
    # The scheduler settles these without a process, which keeps the test short.
    return EmptyOperator(task_id=task_id, **options)


def failing(task_id):
    return PythonOperator(task_id=task_id, python_callable=lambda: 1 / 0)


def leaving_a_query(task_id):
    """Gives the sensor something to wait for, so that its missing connection fails it."""
    return PythonOperator(
        task_id=task_id,
        python_callable=lambda dag: record_query_ids(
            f"01c00000-0000-0000-0000-{abs(hash(dag.dag_id)) % 10**12:012}"
        ),
    )


def failed_task():
    failing("first") >> succeeding("last")


def handled_failure():
    failing("first") >> succeeding("cleanup", trigger_rule="all_done")


def short_circuit():
    ShortCircuitOperator(task_id="gate", python_callable=lambda: False) >> succeeding("last")


def branch_to_nothing():
    BranchPythonOperator(task_id="branch", python_callable=lambda: None) >> succeeding("last")


def mapped_tasks():
    @task
    def invert(number):
        return 1 / number

    invert.expand(number=[1, 0])
    invert.override(task_id="none").expand(number=[])


def failed_setup():
    setup = failing("setup")
    setup >> succeeding("work") >> succeeding("teardown").as_teardown(setups=setup)


def task_past_its_end_date():
    succeeding("retired", end_date=datetime(2020, 1, 2, tzinfo=UTC))
    succeeding("current")


def failing_sensor():
    leaving_a_query("work")


def fail_fast():
    succeeding("first") >> failing("last")


def fail_fast_and_failing_sensor():
    leaving_a_query("work")


def depends_on_past():
    leaving_a_query("work")


def dagrun_timeout():
    leaving_a_query("work")


SHAPES = {
    failed_task: {},
    handled_failure: {},
    short_circuit: {},
    branch_to_nothing: {},
    mapped_tasks: {},
    failed_setup: {},
    task_past_its_end_date: {},
    failing_sensor: {},
    fail_fast: {"fail_fast": True},
    fail_fast_and_failing_sensor: {"fail_fast": True},
    depends_on_past: {"default_args": {"depends_on_past": True}},
    dagrun_timeout: {"dagrun_timeout": timedelta(minutes=30)},
}

for shape, options in SHAPES.items():
    with DAG(f"{shape.__name__}_plain", **options):
        shape()
    with DAG(shape.__name__, **options) as dag:
        shape()
    with warnings.catch_warnings(action="ignore"):
        attach_lineage(dag, conn_ids="not_there")
