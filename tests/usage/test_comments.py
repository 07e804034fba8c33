"""A column's comment is shown by `describe`, and stays out of a snapshot."""

import json

from click.testing import CliRunner

from airflow_snowlineage.cli.main import main
from tests.usage.rows import write


def test_describe_shows_a_comment_that_a_snapshot_leaves_out(tmp_path):
    def run(*arguments):
        done = CliRunner().invoke(main, [*arguments, "--store", str(tmp_path / "store.db")])
        assert done.exit_code == 0, done.output
        return done.stdout

    column = {"TABLE_CATALOG": "D", "TABLE_SCHEMA": "S", "TABLE_NAME": "T", "COLUMN_NAME": "X"}
    column |= {"ORDINAL_POSITION": 1, "DATA_TYPE": "NUMBER", "COMMENT": "Net of\nrefunds"}
    rows, columns, snapshot = (tmp_path / name for name in ("rows.json", "columns.json", "s.db"))
    rows.write_text(json.dumps(write("T", X="A.X")))
    columns.write_text(json.dumps(column))
    run("load", str(rows), "--columns", str(columns), "--account", "org-acct")
    assert "Net of refunds" in run("describe", "t")
    run("snapshot", "-o", str(snapshot))
    assert b"NUMBER" in snapshot.read_bytes()
    assert b"refunds" not in snapshot.read_bytes()
