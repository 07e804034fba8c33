"""What ``query`` prints runs on the simulated account, and ``convert`` reads the result."""

import json

from click.testing import CliRunner
from snowflake.connector import DictCursor

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.sandbox import Sandbox
from tests.history.exports import delimited

SCRIPT = """
create table orders (price int, quantity int);
create view priced as select price as p, quantity as q from orders;
create table totals (total int);
create temporary table scratch as select p * q as total from priced;
insert into totals select total from scratch;
"""


def snowlineage(*arguments):
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def test_the_three_exports_convert_together(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Sandbox() as sandbox:
        sandbox.execute(SCRIPT, database="SHOP", schema="PUBLIC")
        with sandbox.connect() as connection:
            for what in ("rows", "views", "columns"):
                rows = connection.cursor(DictCursor).execute(snowlineage("query", what)).fetchall()
                (tmp_path / what).write_text(delimited(rows))

    text = snowlineage("convert", "rows", "--views", "views", "--columns", "columns", "--to=json")
    assert [
        (e["source"][2:], e["target"][2:], e["evidence"]) for e in json.loads(text)["edges"]
    ] == [
        (["ORDERS", "PRICE"], ["PRICED", "P"], "parsed"),
        (["ORDERS", "QUANTITY"], ["PRICED", "Q"], "parsed"),
        (["PRICED", "P"], ["TOTALS", "TOTAL"], "recorded"),
        (["PRICED", "Q"], ["TOTALS", "TOTAL"], "recorded"),
    ]
