"""Answers as people read them, in a pipe and on a terminal."""

import os
import pty
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from airflow_snowlineage.catalog.output.text import TextOptions, to_text
from airflow_snowlineage.catalog.words import spell_age
from airflow_snowlineage.lineage.model import Effect, Field
from airflow_snowlineage.store.datasets import save_fields
from airflow_snowlineage.store.records import QueryState, Scope
from airflow_snowlineage.store.tables import attempts
from tests.catalog.test_commands import snowlineage
from tests.catalog.warehouse import column, hour, replace, through_view, write


@pytest.fixture
def location(warehouse):
    warehouse.ran("a_dag_with_a_long_name/and_a_task_with_one", write("RAW.X>STG.X", at=1))
    return warehouse.store.url.render_as_string(hide_password=False)


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    code = "from airflow_snowlineage.cli.main import main; main()"
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "60", **variables}
    command = [sys.executable, "-c", code, *arguments]
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as output:
        subprocess.run(command, stdout=output, env=environment, check=True)
        return screen.read(4096).decode()


def test_a_terminal_gets_colour_and_its_width_and_a_pipe_neither(location):
    question = "downstream", "raw.x", "--store", location
    painted = on_a_terminal(*question)
    assert painted.startswith("\x1b[1mDownstream of DB.S.RAW.X: 1 column in 1 table.\x1b[0m")
    plain = re.sub(r"\x1b\[\d+m", "", painted)
    assert plain == on_a_terminal(*question, NO_COLOR="1")
    assert max(map(len, plain.splitlines())) <= 60
    piped = snowlineage(*question).stdout
    assert "\x1b" not in piped
    assert max(map(len, piped.splitlines())) > 60


@pytest.mark.parametrize(
    ("minutes", "words"), [(5, "5 min ago"), (200, "3 h ago"), (5000, "3 days ago")]
)
def test_a_recent_time_is_an_age_and_an_old_one_a_day(minutes, words):
    assert spell_age(datetime.now(UTC) - timedelta(minutes=minutes)) == words
    assert spell_age(datetime(2020, 3, 1, 5, tzinfo=UTC)) == "2020-03-01"


@pytest.mark.parametrize("to", ["tree", "csv"])
def test_quiet_leaves_out_the_coverage_and_keeps_the_warnings(warehouse, location, to):
    warehouse.ran("new/task", at=2, state=QueryState.PENDING)
    said = snowlineage("downstream", "raw.x", "-q", "--to", to, "--store", location).output
    assert "Covers" not in said
    assert "1 task run pending (new/task)" in said


def test_a_real_column_with_no_lineage_is_an_answer(warehouse, location):
    question = "downstream", "raw.phone", "--store", location
    unlisted = snowlineage(*question)
    assert unlisted.exit_code == 2
    assert "DB.S.RAW is on record, but no column PHONE of it is" in unlisted.stderr
    with warehouse.store.writing() as conn:
        fields = Field("X", "TEXT"), Field("PHONE", "TEXT")
        save_fields(conn, "acme", {column("RAW").dataset: fields})
    listed = snowlineage(*question)
    assert listed.exit_code == 0
    assert "No column or table is known to be downstream of DB.S.RAW.PHONE." in listed.stdout
    typo = snowlineage("downstream", "raw.phoen", "--store", location)
    assert typo.stderr.endswith("Did you mean:\n  DB.S.RAW.PHONE\n")


def test_queries_that_need_no_attention_are_counted(warehouse, catalog):
    warehouse.ran("etl/read", at=1, run="r", state=QueryState.NO_LINEAGE, reason="it only read")
    warehouse.ran("etl/bad", at=1, run="r", state=QueryState.FAILED, reason="it failed")
    shown = catalog.show(Scope("etl", "r"))
    text = to_text(shown, TextOptions())
    assert "read, try 1: done  1 query: 1 that wrote nothing" in text
    assert "etl-r-bad--1-1  failed  it failed" in text
    assert "etl-r-read" not in text
    assert "etl-r-read" in to_text(shown, TextOptions(list_queries=True))


def test_a_write_with_no_source_names_its_table_and_its_writer(warehouse, catalog):
    warehouse.ran("ingest/ads", write(into="SPEND", columns=("USD",), at=1))
    assert "DB.S.SPEND  [ingest/ads]" in to_text(catalog.show("ingest"), TextOptions())
    assert "DB.S.SPEND is written by [ingest/ads]." in to_text(
        catalog.upstream("spend"), TextOptions()
    )


def test_a_view_is_labelled_with_the_task_that_defined_it(warehouse, catalog):
    warehouse.ran("dbt/view", replace(into="V", columns=("X",), at=1))
    warehouse.ran("dbt/table", through_view("RAW.X", "V.X", "MART.X", at=2))
    assert "V.X (view)  defined by [dbt/view]" in to_text(
        catalog.downstream("raw.x"), TextOptions()
    )
    upstream = to_text(catalog.upstream("mart.x"), TextOptions())
    assert "V.X (view)  read by [dbt/table]" in upstream
    assert "RAW.X  in a view defined by [dbt/view]" in upstream


def test_a_merge_does_not_list_itself_unless_its_key_was_asked_about(warehouse, catalog):
    warehouse.ran("etl/merge", write("RAW.ID>DIM.ID", filters=["DIM.ID"], at=1))
    assert "filter" not in to_text(catalog.downstream("raw.id"), TextOptions())
    assert "DB.S.DIM.ID by DB.S.DIM" in to_text(catalog.downstream("dim.id"), TextOptions())


def test_reruns_pair_each_table_read_with_the_one_written_and_name_mapped_tasks(warehouse, catalog):
    steps = write("A.X>B.X", at=1), write("B.X>C.X", at=1.1)
    warehouse.ran("etl/t", *steps, run="r", map_index=0)
    with warehouse.store.writing() as conn:
        conn.execute(update(attempts).values(map_name="google"))
    assert to_text(catalog.reruns("a.x", hour(0)), TextOptions()).splitlines()[1:4] == [
        '  1. etl/t[0: google]  run "r", 2026-03-01 01:00',
        "       DB.S.A -> DB.S.B",
        "       DB.S.B -> DB.S.C",
    ]
    assert "t[0: google], try 1" in to_text(catalog.show("etl"), TextOptions())


def test_a_dropped_source_is_marked(warehouse, catalog):
    warehouse.ran("etl/t", write("A.X>B.X", at=1), write(into="A", effect=Effect.DROP, at=2))
    assert "DB.S.A.X (dropped)" in to_text(catalog.upstream("b.x"), TextOptions())
