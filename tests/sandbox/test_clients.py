"""The real clients: files, pandas, SQLAlchemy, Snowpark and Airflow's provider."""

import json
import os
import subprocess
import sys

import pytest

from airflow_snowlineage.sandbox import Sandbox, SandboxError


@pytest.fixture
def airflow_environment(sandbox, client, monkeypatch):
    connection = sandbox.airflow_connection(client.database, "PUBLIC")
    for name, value in {**sandbox.environment(), "AIRFLOW_CONN_SANDBOX": connection}.items():
        monkeypatch.setenv(name, value)


def test_put_load_and_unload(client, tmp_path):
    (tmp_path / "in.csv").write_text("x|y\n1|2\n3|4\n")
    put = client.run("create stage files", f"put file://{tmp_path}/in.csv @files/day1")
    layout = "type = csv skip_header = 1 field_delimiter = '|'"
    load = f"copy into t from @files/day1 file_format = ({layout})"
    loaded = client.run(load)
    assert client.rows(load) == [("Copy executed with 0 files processed.",)]
    unloaded = client.run("copy into @files/out/ from (select y, x from t)")
    client.run("copy into u from (select $1, $2 from @files/out)")
    assert client.rows("select * from u") == [(1, 100), (2, 1), (4, 3)]

    assert client.sources(loaded) == {"T.X": "", "T.Y": ""}
    (stage,) = client.access(loaded)[0]["DIRECT_OBJECTS_ACCESSED"]
    assert (stage["objectDomain"], stage["stageKind"]) == ("Stage", "Internal Named")
    assert [client.access(i)[0]["OBJECTS_MODIFIED"] for i in (put, unloaded)] == [[stage], [stage]]


@pytest.mark.parametrize("options", [{}, {"auto_create_table": True, "overwrite": True}])
def test_write_pandas(client, options):
    import pandas as pd
    from snowflake.connector.pandas_tools import write_pandas

    frame = pd.DataFrame({"X": [1, 2], "Y": [3, 4]})
    assert write_pandas(client.connection, frame, "T", **options)[:3] == (True, 1, 2)
    cursor = client.connection.cursor().execute("select * from t")
    assert cursor.fetch_pandas_all().to_dict("list") == frame.to_dict("list")


def test_sqlalchemy(client, airflow_environment):
    import sqlalchemy
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    engine = SnowflakeHook("sandbox").get_sqlalchemy_engine()
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text("insert into t values (:x, 2)"), [{"x": 1}, {"x": 2}])
        assert sqlalchemy.inspect(connection).has_table("t")
    engine.dispose()
    assert client.rows("select * from t") == [(1, 2), (2, 2)]


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_snowpark(sandbox, client, airflow_environment, mode):
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    with SnowflakeHook("sandbox").get_snowpark_session() as session:
        session.update_query_tag({"task": "snowpark"})
        source = session.table("s").filter("a > 0")
        source.select((source.a + source.b).alias("x"), source.b.alias("y")).write.save_as_table(
            "t", mode=mode
        )
        assert session.create_dataframe([[1, "a"]], ["k", "v"]).cache_result().count() == 1
    write = [query for query in sandbox.query_log() if '"A" + "B"' in query.text][-1]
    assert json.loads(write.tag)["task"] == "snowpark"
    assert client.sources(write.id) == {"T.X": "S.A S.B", "T.Y": "S.B"}


def test_copy_from_an_external_stage(client, airflow_environment, tmp_path):
    from airflow.providers.snowflake.transfers.copy_into_snowflake import (
        CopyFromExternalStageToSnowflakeOperator,
    )

    (tmp_path / "a.csv").write_text("5,6\n")
    client.run(
        "create stage landing url = 's3://invented/landing/'",
        "create file format plain type = csv",
        f"put file://{tmp_path}/a.csv @landing/day auto_compress = false",
    )
    for file_format in ("(type = 'CSV')", "plain"):
        CopyFromExternalStageToSnowflakeOperator(
            task_id="copy",
            snowflake_conn_id="sandbox",
            table="t",
            columns_array=["y", "x"],
            stage="landing",
            prefix="day",
            files=["a.csv"],
            file_format=file_format,
            copy_options="force = true",
        ).execute({})
    assert client.rows("select * from t") == [(6, 5), (6, 5)]


SQL_API = """
import asyncio
from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiHook

hook = SnowflakeSqlApiHook("sandbox")
assert hook.account_identifier.startswith("http://127.0.0.1:")
(handle,) = hook.execute_query("insert into t select a, b from s; select 1", 2, "api")
hook.wait_for_query(handle, raise_error=True, poll_interval=0.1)
print(*asyncio.run(hook.get_sql_api_query_status_async(handle))["statement_handles"])
"""


@pytest.mark.slow
def test_the_sql_api_hook_is_redirected_in_a_new_process(client, airflow_environment):
    output = subprocess.check_output([sys.executable, "-c", SQL_API], env=os.environ, text=True)
    insert, _ = output.splitlines()[-1].split()
    assert client.sources(insert) == {"T.X": "S.A", "T.Y": "S.B"}
    (row,) = client.usage("query_history", query_id=insert)
    assert (row["QUERY_TAG"], row["USER_NAME"]) == ("api", "AIRFLOW")


def test_a_port_in_use_is_reported(sandbox, capfd):
    with pytest.raises(SandboxError), Sandbox(port=sandbox.port):
        pass
    assert f"on port {sandbox.port}" in capfd.readouterr().err


def test_it_stops_when_its_owner_goes(tmp_path):
    command = [sys.executable, "-m", "airflow_snowlineage.sandbox", f"--dir={tmp_path}"]
    done = subprocess.run(
        [*command, "--exit-with-stdin"], input=b"", capture_output=True, timeout=60
    )
    assert b"Simulated" in done.stdout
