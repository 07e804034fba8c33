"""No statement shows what a dynamic table, a stream or a semantic view stands on."""

import json

import pytest
from click.testing import CliRunner
from snowflake.connector import DictCursor

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.sandbox import Sandbox
from tests.collect.commands import run
from tests.history.exports import delimited
from tests.usage.rows import month, read, write

SCRIPT = """
create table under_live (x int); create table under_news (x int);
create dynamic table live target_lag = '1 hour' warehouse = w as select x from under_live;
create stream news on table under_news;
"""


@pytest.fixture(scope="module")
def export():
    with Sandbox() as sandbox, sandbox.connect() as connection:
        sandbox.execute(SCRIPT, database="D", schema="S")
        sql = CliRunner().invoke(main, ["query", "dependencies"]).stdout
        rows = connection.cursor(DictCursor).execute(sql).fetchall()
    # The sandbox has no semantic views.
    semantic = {
        "REFERENCING_OBJECT_NAME": "METRICS",
        "REFERENCING_OBJECT_ID": 999,
        "REFERENCING_OBJECT_DOMAIN": "SEMANTIC VIEW",
        "REFERENCED_OBJECT_NAME": "UNDER_METRICS",
    }
    return delimited([*rows, rows[0] | semantic])


@pytest.mark.parametrize(
    ("name", "domain"),
    [("LIVE", "Dynamic table"), ("NEWS", "Stream"), ("METRICS", "Semantic view")],
)
def test_its_source_is_unknown_until_the_export_shows_a_use(export, april, url, load, name, domain):
    def ask(table, status):
        return json.loads(run(url, "impact", table, "--to", "json", status=status).stdout)

    entries = [{"objectDomain": domain, "objectName": f"D.S.{name}"}]
    selected = read("", DIRECT_OBJECTS_ACCESSED=entries, BASE_OBJECTS_ACCESSED=entries)
    load(*month(), write(f"UNDER_{name}", X="RAW.X"), write("IDLE", X="RAW.X"), selected)
    [advice] = ask(f"under_{name}", 3)["unknown"]
    assert f"what D.S.{name} stands on" in advice

    assert "dependencies: 3." in run(url, "load", "--dependencies", "-", input=export).stderr
    assert "dependent object" in ask(f"under_{name}.x", 1)["kinds_of_use"]
    assert ask("idle", 0)["verdict"] == "no_use_seen"
    unused = json.loads(run(url, "unused", "--to", "json").stdout)
    assert {own["name"] for own in unused["tables"]} - {"D.S.LIVE", "D.S.NEWS"} == {"D.S.IDLE"}
