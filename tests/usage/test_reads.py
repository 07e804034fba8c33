"""Reads are summed alike by Snowflake and from a file, and a day is kept by fixed rules."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from snowflake.connector import DictCursor

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.cli.main import main
from airflow_snowlineage.collect import backfill as history
from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.collect.prune import prune
from airflow_snowlineage.collect.reads import sum_days, sum_due_days
from airflow_snowlineage.history.reads import sums
from airflow_snowlineage.history.snowflake import Account, Session
from airflow_snowlineage.history.sql import Window
from airflow_snowlineage.lineage.usage import Reader
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import reads
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.datasets import find_datasets, list_copies
from airflow_snowlineage.store.tables import readers
from tests.collect.commands import run
from tests.history.exports import delimited, json_lines
from tests.usage import people
from tests.usage.rows import read, stage_and_table_of_one_id, write

MARKS = {
    '/* {"app": "dbt", "node_id": "test.shop.unique_id"} */': "dbt test.shop.unique_id",
    '-- {"client":"Metabase","cardId":7,"dashboardId":12}': "Metabase dashboard 12",
    '-- {"client":"Metabase","cardId":7,"dashboardId":null}': "Metabase question 7",
    '-- {"email":"a@example.com","url":"https://modeanalytics.com/o/reports/4f2/runs/1"}': (
        "Mode report 4f2"
    ),
    '-- Hex query metadata: {"project_id": "0a-1b"}': "Hex project 0a-1b",
    '-- Sigma Σ {"email":"a@example.com"}': "Sigma",
    '-- Sigma Σ {"sourceUrl":"https://example.com/o/workbook/Sales-3x?a=b"}': (
        "Sigma workbook Sales-3x"
    ),
    '/* {"project_uuid":"1a","dashboard_uuid":"2b-c","chart_uuid":"3d"} */': (
        "Lightdash dashboard 2b-c"
    ),
    '/* {"project_uuid": "1a", "chart_uuid": "3d"} */': "Lightdash chart 3d",
    """-- Looker Query Context '{"user_id":1}'""": "Looker",
    '/* {"app": "dbt", "node_id": "a@example.com"} */': "",
}
TABLEAU = '{ "tableau-query-origins": {"dashboard-luid": "", "workbook-luid": "9c-4"} }'
MARCH = Window(datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 4, tzinfo=UTC))


def stored(url):
    """As {(table, columns, reader): queries}."""
    with Store.open(url) as store, store.reading() as conn:
        ids = [own.id for own in find_datasets(conn)]
        return {
            (own.dataset.parts[-1], " ".join(own.columns), own.reader.name): own.queries
            for _, readings in reads.readings_of(conn, ids)
            for own in readings
        }


def days(url):
    with Store.open(url) as store, store.reading() as conn:
        return {own.day.day: (own.is_whole, own.from_file) for own in reads.list_days(conn)}


def session_of(sandbox):
    return Session(Account("sandbox", "snowflake://sandbox", "conn", sandbox.connect))


def backfill(url, sandbox, window=MARCH, now=datetime(2026, 4, 1, tzinfo=UTC)):
    with Store.open(url) as store, session_of(sandbox) as session:
        return [day.day for day in sum_days(store, session, Settings(), window, now)]


def test_snowflake_and_an_export_give_the_same_sums(sandbox, url, tmp_path):
    began = datetime.now(UTC)
    place = {"database": "D", "schema": "S", "role": "ANALYST"}
    sandbox.execute(
        'create table t (x int, y int, "a,""b" int)',
        "create table u (x int); create table w (x int)",
        "create view v as select x from t where y > 0",
        "create temporary table step as select x from w; insert into u select x from step",
        **place,
    )
    sandbox.execute("select x from v", "select v.x from v, t where t.x = 1", user="bi", **place)
    sandbox.execute("select count(*) from t", 'select "a,""b" from t', user="odd", **place)
    sandbox.execute(
        "create temporary table one (x int); insert into one select x from u",
        "create temporary table two as select x from one; select * from two",
        user="temp",
        **place,
    )
    with sandbox.connect(user="tool", **place) as connection:
        for mark in MARKS:
            connection.cursor().execute(f"select y from t\n{mark}")
        connection.cursor().execute("select y from t", _statement_params={"QUERY_TAG": TABLEAU})
        export = CliRunner().invoke(main, ["query", "--reads"]).stdout
        rows = connection.cursor(DictCursor).execute(export).fetchall()

    now = datetime.now(UTC)
    backfill(url, sandbox, Window(began, now), now)
    labels = [*filter(None, MARKS.values()), "Tableau workbook 9c-4"]
    assert stored(url) == {
        ("V", "X", "BI as ANALYST"): 2,
        ("T", "X Y", "BI as ANALYST"): 2,
        ("T", "", "ODD as ANALYST"): 1,
        ("T", 'a,"b', "ODD as ANALYST"): 1,
        ("U", "X", "TEMP as ANALYST"): 1,
        ("T", "Y", "TOOL as ANALYST"): 1,
        **{("T", "Y", f"{label} (TOOL as ANALYST)"): 1 for label in labels},
    }
    assert "example.com" not in json.dumps(rows, default=str)
    other = url.set(database=str(tmp_path / "other.db"))
    run(other, "load", "-", input=delimited(rows))
    assert stored(other) == stored(url)


@pytest.mark.parametrize(("mark", "label"), MARKS.items())
def test_a_plain_export_with_query_text_gives_the_label(url, load, mark, label):
    load(read("T.X", QUERY_TEXT=f"select x from t\n{mark}"))
    assert list(stored(url)) == [("T", "X", f"{label} (BI)" if label else "BI")]


def test_a_file_never_lowers_a_count_and_loading_twice_changes_nothing(store_url, load):
    first, second = read("T.X"), read("T.X")
    load(first, second, first, into=store_url)
    load(first, second, into=store_url)
    load(first, read("T.Y", user="OTHER"), into=store_url)
    assert stored(store_url) == {("T", "X", "BI"): 2, ("T", "Y", "OTHER"): 1}


def test_loading_again_with_an_account_moves_the_reads(store_url, load):
    rows = [read("T.X", user="B\0I")]
    run(store_url, "load", "-", input=json_lines(rows))
    load(*rows, into=store_url)
    answer = json.loads(run(store_url, "describe", "t", "--to", "json").stdout)
    assert (answer["account"], stored(store_url)) == ("sandbox", {("T", "X", "BI"): 1})
    assert "any whole day" in run(store_url, "unused", status=3).stdout


def test_a_row_that_lost_its_columns_reads_them_all(sandbox, url, load, tmp_path):
    cut = [{"objectDomain": "Table", "objectName": "D.S.T", "columns": "TRUNCATED"}]
    rows = [read("T.X", BASE_OBJECTS_ACCESSED=cut), read("T.X T.TRUNCATED")]
    load(*rows)
    sandbox.load_rows(rows)
    other = url.set(database=str(tmp_path / "other.db"))
    backfill(other, sandbox)
    assert stored(url) == stored(other) == {("T", "", "BI"): 2}


def test_only_a_file_that_holds_reads_covers_the_days_that_it_spans_whole(url, tmp_path):
    procedure = [{"objectDomain": "Procedure", "objectName": "D.S.P"}]
    files = {
        "reads": [write("T", X="S.X", day=1), read("T.X", day=4)],
        "writes": [write("T", X="S.X", day=9), read("", day=9, DIRECT_OBJECTS_ACCESSED=procedure)],
    }
    for name, rows in files.items():
        (tmp_path / name).write_text(json_lines(rows))
    told = run(url, "load", *(tmp_path / name for name in files)).stderr
    assert "every writer and reader from 2026-03-02 to 2026-03-03" in told
    assert days(url) == {1: (False, True), 2: (True, True), 3: (True, True), 4: (False, True)}


def test_a_whole_day_from_snowflake_replaces_a_file_and_a_later_file_adds_to_it(
    sandbox, store_url, load
):
    load(read("T.X", user="FILE"), into=store_url)
    sandbox.load_rows([read("T.X")])
    assert backfill(store_url, sandbox) == [3, 2, 1]
    assert stored(store_url) == {("T", "X", "BI"): 1}
    load(read("T.X"), read("T.X"), read("U.X"), into=store_url)
    assert stored(store_url) == {("T", "X", "BI"): 2, ("U", "X", "BI"): 1}
    assert backfill(store_url, sandbox) == []


def test_an_unfinished_day_counts_its_readers_and_is_summed_again(sandbox, url):
    sandbox.load_rows([read("T.X", day=3)])
    backfill(url, sandbox, now=datetime(2026, 3, 4, 2, tzinfo=UTC))
    assert days(url) == {1: (True, False), 2: (True, False), 3: (False, False)}
    assert stored(url) == {("T", "X", "BI"): 1}
    sandbox.load_rows([read("T.X", day=3)])
    assert backfill(url, sandbox) == [3]
    assert stored(url) == {("T", "X", "BI"): 2}


def test_polls_sum_each_day_once_and_catch_up_after_an_outage(sandbox, url):
    def poll(day, hour):
        with Store.open(url) as store, session_of(sandbox) as session:
            sum_due_days(store, session, Settings(), datetime(2026, 3, day, hour, tzinfo=UTC))
        return session.requests - 1  # One asks for the time.

    assert [poll(2, 4), poll(2, 23), poll(3, 2), poll(3, 3)] == [1, 0, 0, 1]
    assert [poll(8, 12), poll(8, 13), poll(8, 14)] == [3, 2, 0]
    assert list(days(url)) == [1, 2, 3, 4, 5, 6, 7]


def test_polls_and_backfill_collect_reads_and_tags_only_for_the_whole_account(sandbox, url):
    now = datetime.now(UTC)
    noon = now.replace(hour=12)
    sandbox.load_rows(
        read(name, QUERY_START_TIME=(noon - timedelta(days=age)).isoformat())
        for name, age in (("NEW.X", 1), ("NEW.X", 2), ("OLD.X", 4), ("HIDDEN.X", 4))
    )
    account, wanted = session_of(sandbox).account, Window(now - timedelta(days=5), now)
    whole = Settings(collect="account", exclude_objects=("D.S.HIDDEN",), max_lag=timedelta(0))
    with Store.open(url) as store:
        list(history.backfill(store, account, Settings(), wanted))
        assert not days(url)
        run_poll(store, account, whole, now)
        assert stored(url) == {("NEW", "X", "BI"): 1}
        with sandbox.failing("missing_grant", matching="POLICY_REFERENCES"):
            list(history.backfill(store, account, whole, wanted, found := history.Found()))
        with store.reading() as conn:
            assert len(list_copies(conn)) == 2
    assert stored(url) == {("NEW", "X", "BI"): 2, ("OLD", "X", "BI"): 1}
    assert [warning.partition(".")[0] for warning in found.warnings] == [
        "Could not collect masking policies"
    ]


def test_the_sums_of_unwanted_objects_stay_in_snowflake(sandbox):
    sandbox.load_rows([read("T.X HIDDEN.X")])
    march = Window(*(datetime(2026, month, 1, tzinfo=UTC) for month in (3, 4)))
    with session_of(sandbox) as session:
        found = session.fetch(sums(march, Settings(exclude_objects=("*.*.hid*",))))
    assert [row["OBJECT_NAME"] for row in found] == ["D.S.T"]


def test_snowflake_sums_a_table_that_has_the_id_of_a_temporary_stage(sandbox, url):
    made, _ = rows = stage_and_table_of_one_id()
    query = {"QUERY_ID": made["QUERY_ID"], "START_TIME": made["QUERY_START_TIME"]}
    query |= {"QUERY_TYPE": "CREATE", "QUERY_TEXT": "create temporary stage files"}
    del made["IS_TEMPORARY"]
    sandbox.load_rows(rows)
    sandbox.load_rows([query], "QUERY_HISTORY")
    backfill(url, sandbox)
    assert stored(url) == {("T", "X", "BI"): 1}


def test_a_tag_credits_its_task_only_from_a_trusted_user(sandbox, url):
    began = datetime.now(UTC)
    sandbox.execute("create table t (x int)", database="D", schema="S")
    for user, run_id in (("worker", "one"), ("worker", "two"), ("anyone", "one")):
        tag = json.dumps({"snowlineage_task": f"sales/check/-1/1/{run_id}"})
        tagging = f"alter session set query_tag = '{tag}'"
        sandbox.execute(tagging, "select x from d.s.t", user=user, role="r")
    sandbox.execute("select x from d.s.t", user="worker", role="r")
    now, settings = datetime.now(UTC), Settings(tag_users=("worker",))
    with Store.open(url) as store, session_of(sandbox) as session:
        list(sum_days(store, session, settings, Window(began, now), now))
    assert stored(url) == {
        ("T", "X", "sales/check"): 2,
        ("T", "X", "WORKER as R"): 1,
        ("T", "X", "ANYONE as R"): 1,
    }


def test_a_day_that_times_out_is_summed_in_halves(sandbox, url):
    times = ["2026-03-02T01:00:00Z", "2026-03-02T12:00:00Z", "2026-03-02T23:00:00Z"]
    sandbox.load_rows([read("T.X", QUERY_START_TIME=at) for at in times])
    sandbox.fail("timeout", matching="by_query", times=2)
    backfill(url, sandbox, Window(MARCH.start + timedelta(1), MARCH.start + timedelta(2)))
    assert stored(url) == {("T", "X", "BI"): 3}


def test_pruning_forgets_old_days_and_their_readers_but_not_the_last_read(store_url, load):
    load(read("OLD.X", day=1, user="GONE"), read("T.X", day=1), read("T.X", day=3), into=store_url)
    with Store.open(store_url) as store:
        arguments = store, Settings(retention_days=10), datetime(2026, 3, 13, 9, tzinfo=UTC)
        assert prune(*arguments, dry_run=True) == prune(*arguments)
        with store.reading() as conn:
            assert [row.user_name for row in conn.execute(readers.select())] == ["BI"]
            [old] = find_datasets(conn, "s.old", at_end=True)
            assert find_datasets(conn, "s.ol") == [old]
    assert old.last_read.date() == date(2026, 3, 1)
    assert (stored(store_url), list(days(store_url))) == ({("T", "X", "BI"): 1}, [3])


def test_a_copy_of_the_totals_has_no_user_names(url, load, tmp_path):
    load(*(read("T.X", day=day, user=f"PLANTED{day}", ROLE_NAME="R") for day in (1, 2)))
    other = url.set(database=str(tmp_path / "other.db"))
    with Store.open(url) as store, Store.open(other) as copy:  # noqa: SIM117
        with store.reading() as source, copy.writing() as target:
            reads.copy_reader_totals(source, target)
    assert stored(other) == {("T", "X", "role R"): 2}
    assert b"PLANTED" not in (tmp_path / "other.db").read_bytes()


@pytest.mark.parametrize(("queries", "readers"), [(1, 1), (2, 2)])
def test_a_task_s_reads_count_under_its_user_only_if_that_user_read_more(url, queries, readers):
    user = Reader("TASK_USER", "SOME_ROLE")
    summed = replace(people.reading("RAW.TARGETS.TAX_RATES", user), queries=queries)
    with Store.open(url) as store:
        people.fill(store)
        with store.writing() as conn:
            day = reads.ReadDay(people.ACCOUNT, summed.day, True, True)
            reads.save_day(conn, day, reads.PackedReads(people.ACCOUNT, [summed]))
        assert len(Catalog(store).impact("targets.tax_rates").readers) == readers
