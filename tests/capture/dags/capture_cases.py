"""Every way of sending a statement. Each task logs in as a user named after it.

A task with several attempts marks each of its sessions with the map index and try.
"""

import os
import signal
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from multiprocessing import get_context

from airflow.providers.common.sql.operators.sql import (
    SQLCheckOperator,
    SQLColumnCheckOperator,
    SQLExecuteQueryOperator,
)
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.providers.snowflake.operators.snowflake import (
    SnowflakeSqlApiOperator,
    SnowflakeValueCheckOperator,
)
from airflow.providers.snowflake.transfers.copy_into_snowflake import (
    CopyFromExternalStageToSnowflakeOperator,
)
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, BaseOperator, get_current_context, task

from airflow_snowlineage import SnowflakeLineageOperator, record_query_ids

WRITE = "INSERT INTO TARGET SELECT A FROM SOURCE"
FAILING = "INSERT INTO MISSING VALUES (1)"
MARKED = WRITE + " /* attempt {{ ti.map_index }} {{ ti.try_number }} */"


def slow_write(seconds):
    return f"INSERT INTO TARGET SELECT LENGTH(SYSTEM$WAIT({seconds})) + A FROM SOURCE"


def hook():
    return SnowflakeHook(get_current_context()["ti"].task_id)


def sql(task_id, sql, operator=SQLExecuteQueryOperator, **options):
    return operator(task_id=task_id, conn_id=task_id, sql=sql, **options)


def check_redirected(context):
    assert context["task"]._hook.account_identifier.startswith("http://127.0.0.1:")


def sql_api(task_id, sql, **options):
    return SnowflakeSqlApiOperator(
        task_id=task_id,
        snowflake_conn_id=task_id,
        sql=sql,
        poll_interval=1,
        pre_execute=check_redirected,
        **options,
    )


def setting(**options):
    """A ``pre_execute`` that gives one task settings of its own."""
    names = {f"AIRFLOW__SNOWLINEAGE__{name.upper()}": value for name, value in options.items()}
    return lambda context: os.environ.update(names)


def write_in_callback(context, *result):
    SnowflakeHook(context["ti"].task_id).run(WRITE)


def write_and_be_killed():
    """Commit one statement, then die in the middle of another."""
    connection = hook().get_conn()
    first = connection.cursor().execute(WRITE).sfqid
    with closing(sqlite3.connect(os.environ["AIRFLOW__SNOWLINEAGE__STORE_PATH"])) as store:
        find = "SELECT 1 FROM queries WHERE query_id = ?"
        while not store.execute(find, [first]).fetchall():
            time.sleep(0.1)

    send = connection.rest.request

    def send_and_die(*args, **kwargs):
        send(*args, **kwargs)
        os.kill(os.getpid(), signal.SIGKILL)

    connection.rest.request = send_and_die
    connection.cursor().execute(slow_write(0))


def write_and_time_out():
    """Raise ``execution_timeout``'s signal at a known point: before the reply is seen."""
    connection = hook().get_conn()
    send = connection.rest.request

    def send_and_time_out(*args, **kwargs):
        connection.rest.request = send
        send(*args, **kwargs)
        signal.raise_signal(signal.SIGALRM)

    connection.rest.request = send_and_time_out
    connection.cursor().execute(slow_write(0))


class WritesOnKill(BaseOperator):
    def execute(self, context):
        signal.raise_signal(signal.SIGALRM)

    def on_kill(self):
        SnowflakeHook(self.task_id).run(WRITE)


class WritesAroundDeferral(BaseOperator):
    def execute(self, context):
        hook().run(WRITE)
        # Airflow fails a task that is queued again before its scheduler has seen this process end.
        self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=20)), method_name="resume")

    def resume(self, context, event):
        hook().run(WRITE)


# Stands in for dbt: another process, which knows only the tag that it is given.
OTHER_PROCESS = f"""{sys.executable} - <<'END'
import json, os, snowflake.connector
login = json.loads(os.environ["AIRFLOW_CONN_" + os.environ["AIRFLOW_CTX_TASK_ID"].upper()])
with snowflake.connector.connect(
    user=login["login"], password="-", schema=login["schema"], **login["extra"],
    session_parameters={{"QUERY_TAG": os.environ.get("DBT_QUERY_TAG", "")}}, autocommit=True,
) as connection:
    print(connection.cursor().execute("{WRITE}").sfqid)
END"""

HOUR = timedelta(hours=1)

with DAG("capture_cases", user_defined_macros={"one": lambda: hook().get_first("SELECT 1")[0]}):
    sql("one_statement", WRITE)
    sql("a_list", [WRITE, "SELECT 1", WRITE])
    sql("split", f"{WRITE}; {WRITE};", split_statements=True)
    sql("not_split", f"{WRITE}; SELECT 1; {WRITE};", split_statements=False)
    sql("our_operator", [WRITE, WRITE], SnowflakeLineageOperator)
    sql("check", "SELECT COUNT(*) FROM SOURCE", SQLCheckOperator)
    SnowflakeValueCheckOperator(
        task_id="value_check", snowflake_conn_id="value_check", sql="SELECT 1", pass_value=1
    )
    SQLColumnCheckOperator(
        task_id="column_check",
        conn_id="column_check",
        table="SOURCE",
        column_mapping={"A": {"null_check": {"equal_to": 0}}},
    )
    sql_api("sql_api", f"{WRITE}; {WRITE}", statement_count=2)
    sql_api("sql_api_deferred", f"{slow_write(8)}; {WRITE}", statement_count=2, deferrable=True)
    CopyFromExternalStageToSnowflakeOperator(
        task_id="copy",
        snowflake_conn_id="copy",
        table="TARGET",
        stage="FILES",
        file_format="(TYPE = 'CSV')",
    )
    sql("procedure", "CALL LOAD()")
    sql("script", f"EXECUTE IMMEDIATE $$ BEGIN {WRITE}; {WRITE}; END $$")
    sql("committed_then_failed", [WRITE, FAILING], autocommit=True)
    sql("rolled_back", [WRITE, FAILING])
    sql("in_a_template", "SELECT {{ one() }}")
    sql(
        "callbacks",
        WRITE,
        pre_execute=write_in_callback,
        post_execute=write_in_callback,
        on_execute_callback=write_in_callback,
        on_success_callback=write_in_callback,
    )
    sql("excluded", WRITE)
    sql("excluded_but_ours", WRITE, SnowflakeLineageOperator)
    SQLExecuteQueryOperator.partial(task_id="mapped", conn_id="mapped").expand(
        sql=[f"{WRITE} /* attempt {index} 1 */" for index in range(2)]
    )
    WritesOnKill(task_id="on_kill", execution_timeout=HOUR)
    WritesAroundDeferral(task_id="deferred")

    @task(retries=1, retry_delay=timedelta(0))
    def retried(statement, ti):
        hook().run(statement)
        assert ti.try_number == 2

    retried(MARKED)

    @task
    def hooks_and_cursors():
        hook().run(WRITE)
        hook().get_records("SELECT * FROM SOURCE")
        with closing(hook().get_conn()) as connection:
            connection.cursor().execute(WRITE)
            connection.cursor().executemany("INSERT INTO TARGET VALUES (%s)", [[1], [2]])
            connection.execute_string(f"{WRITE}; {WRITE}")

    @task
    def pandas():
        import pandas as pd
        from snowflake.connector.pandas_tools import write_pandas

        with closing(hook().get_conn()) as connection:
            write_pandas(connection, pd.DataFrame({"A": [1, 2]}), "TARGET")

    @task
    def alchemy():
        import sqlalchemy

        engine = sqlalchemy.create_engine("snowflake://-", creator=hook().get_conn)
        with engine.begin() as connection:
            connection.exec_driver_sql(WRITE)

    @task
    def threads_and_forks():
        def write(_=None):
            SnowflakeHook("threads_and_forks").run(WRITE)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(write, range(6)))
        child = get_context("fork").Process(target=write)
        child.start()
        child.join()
        assert child.exitcode == 0

    @task.snowpark(snowflake_conn_id="snowpark")
    def snowpark(session):
        session.table("SOURCE").select("A").write.save_as_table("BY_SNOWPARK", mode="overwrite")

    for each in (hooks_and_cursors, pandas, alchemy, threads_and_forks, snowpark):
        each()

    for suffix, tag in {"": "False", "_with_tag": "True"}.items():
        cut_off = task(execution_timeout=HOUR, pre_execute=setting(query_tag=tag))
        cut_off(write_and_time_out).override(task_id=f"timed_out{suffix}")()
        cut_off(write_and_be_killed).override(task_id=f"killed{suffix}")()

    BashOperator(
        task_id="other_process",
        bash_command=OTHER_PROCESS,
        env={"DBT_QUERY_TAG": "{{ macros.snowlineage.query_tag(ti, 'dbt') }}"},
        append_env=True,
    )
    BashOperator(
        task_id="recorded_by_hand", bash_command=OTHER_PROCESS, output_processor=record_query_ids
    )

    # The store is out of reach for these, so their IDs have to come from their logs.
    for fault in ("store_down", "store_hanging", "store_missing"):
        sql(fault, [WRITE, "SELECT 7"], pre_execute=setting(store_conn_id=f"{fault}_postgres"))
