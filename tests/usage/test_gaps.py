"""A gap rules out an all-clear only if it could hide a use of what was asked about."""

import pytest

from airflow_snowlineage.store.accounts import FetchedWrite, note_writes
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import QueryState
from tests.catalog.warehouse import Warehouse, hour, replace, write
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.usage import rows

pytestmark = pytest.mark.usefixtures("april")

COVERED, TODAY = 30, 32 * 24 + 8  # Hours. The first 32 days are covered.
CUT = [{"columnId": -1, "columnName": "TRUNCATED"}]


@pytest.fixture
def shop(store_url, load):
    with Store.open(store_url) as store:
        shop = Warehouse(store)
        load(*rows.month(), rows.read("ELSE.X"), into=store_url)
        ran(shop, "shop/stage", write("RAW.X>STG.X", columns=("X", "Y"), at=1))
        ran(shop, "shop/mart", write("STG.X>MART.X", at=2))
        yield shop


def ran(shop, *arguments, account="sandbox", **options):
    shop.ran(*arguments, account=account, **options)


def verdicts(shop, **options):
    return [shop.catalog.impact(name, **options).verdict for name in ("stg.y", "mart")]


def idle(shop):
    answer = shop.catalog.unused(account="sandbox")
    return [own.dataset.parts[-1] for own in answer.tables], bool(answer.unknown)


UNFINISHED = pytest.mark.parametrize(
    "how", [{"state": QueryState.PENDING}, {"gap": "it was killed"}, {"state": "no_lineage"}]
)
CLEAR, UNKNOWN = ["no_use_seen"] * 2, ["unknown"] * 2


@UNFINISHED
def test_a_busy_deployment_gets_an_all_clear(shop, how):
    for task in ("shop/stage", "shop/mart"):
        ran(shop, task, at=TODAY, **how)
    assert (verdicts(shop), idle(shop)) == (CLEAR, (["MART", "STG"], False))


@UNFINISHED
def test_a_tasks_first_run_could_use_anything_until_it_is_collected(shop, store_url, how):
    ran(shop, "new/task", at=TODAY, **how)
    assert verdicts(shop) == UNKNOWN
    assert "new/task" in shop.catalog.impact("mart").unknown[0]
    assert run(store_url, "unused", status=3).stdout.startswith("Unknown: no use seen of 2 tables")
    ran(shop, "new/task", write("RAW.X>OTHER.X", at=TODAY + 1))
    assert verdicts(shop) == CLEAR


def test_a_first_run_in_another_account_is_no_gap(shop):
    ran(shop, "new/task", at=TODAY, state=QueryState.PENDING, account="other")
    assert verdicts(shop) == CLEAR


def test_covered_days_make_up_for_what_capture_always_misses(shop):
    for at in (COVERED, TODAY):
        ran(shop, "blind/task", at=at, gap="its connector cannot be wrapped")
    assert verdicts(shop) == CLEAR


def test_a_missing_row_bears_on_what_its_task_reads_until_the_task_runs_again(shop):
    ran(shop, "shop/mart", at=COVERED, state=QueryState.EXPIRED)
    assert (verdicts(shop), idle(shop)) == (["unknown", "no_use_seen"], (["MART"], False))
    assert "Not judged: DB.S.STG." in " ".join(shop.catalog.unused().coverage.notices)
    assert verdicts(shop, days=1) == CLEAR
    ran(shop, "shop/mart", write("STG.X>MART.X", at=TODAY))
    assert verdicts(shop) == CLEAR


def test_a_missing_row_of_a_task_with_no_lineage_bears_on_everything(shop):
    ran(shop, "odd/task", at=COVERED, state=QueryState.EXPIRED)
    assert verdicts(shop) == UNKNOWN


def test_a_row_that_lost_its_columns_bears_on_the_tables_that_it_names(shop, store_url, load):
    def table(name):
        return [{"objectDomain": "Table", "objectName": f"DB.S.{name}", "columns": CUT}]

    cut = rows.read("", DIRECT_OBJECTS_ACCESSED=table("STG"), OBJECTS_MODIFIED=table("WIDE"))
    load(cut, into=store_url)
    assert verdicts(shop) == ["used", "no_use_seen"]
    assert "STG" not in idle(shop)[0]


def test_a_row_that_lost_its_tables_bears_on_everything_even_after_a_rebuild(shop):
    ran(shop, None, write(into="WIDE", columns=("X",), incomplete=True, at=COVERED))
    assert (verdicts(shop), verdicts(shop, days=1)) == (UNKNOWN, CLEAR)
    ran(shop, None, replace("RAW.X>WIDE.X", at=TODAY))
    assert (verdicts(shop), verdicts(shop, days=1)) == (UNKNOWN, CLEAR)


def test_a_write_that_could_not_be_read_bears_on_everything_in_its_window(shop):
    times = {"started_at": hour(COVERED), "fetched_at": hour(COVERED)}
    with shop.store.writing() as conn:
        note_writes(conn, [FetchedWrite(account="sandbox", query_id="q", problem="?", **times)])
    assert (verdicts(shop), verdicts(shop, days=1)) == (UNKNOWN, CLEAR)


def test_a_column_that_is_newer_than_the_first_day_needed_gets_no_all_clear(url, load):
    load(*rows.month(), rows.write("T", A="S.A", B="S.B"), rows.read("T.A"))
    load(rows.rebuild("T", A="S.A", B="S.B", NEW="S.C", day=5))
    run(url, "impact", "t.b")
    assert "Too new to judge: D.S.T.NEW" in run(url, "impact", "t.new", status=3).stdout
    assert "  D.S.T: B\n" in run(url, "unused").stdout


def test_a_change_is_not_told_to_wait_once_it_is_known_to_break(url, load, tmp_path):
    load(*rows.month(), rows.rebuild("T", A="S.A", B="S.B", day=5), rows.read("T.A", day=6))
    said = {}
    for name, status in (("a", 1), ("b", 3)):
        (tmp_path / "x.sql").write_text(f"alter table d.s.t drop column {name}")
        said[name] = run(url, "impact", "--sql", tmp_path / "x.sql", status=status).stdout
    assert ["Too new to judge" in said[name] for name in "ab"] == [False, True]


def test_a_file_that_lost_a_row_covers_no_days_until_it_is_mended(url, load):
    good = *rows.month(), rows.write("T", A="S.A", B="S.B"), rows.read("T.A")
    broken = rows.read("T.B", DIRECT_OBJECTS_ACCESSED='[{"objectName": ')
    told = run(
        url, "load", "-", "--account", "sandbox", input=json_lines([*good, broken]), status=1
    )
    assert "no all-clear" in told.stderr
    run(url, "impact", "t.b", status=3)
    run(url, "impact", "t.a", status=1)
    load(*good)
    run(url, "impact", "t.b")


@pytest.mark.parametrize(
    "column", ["DIRECT_OBJECTS_ACCESSED", "BASE_OBJECTS_ACCESSED", "QUERY_START_TIME"]
)
def test_a_file_that_could_hide_a_read_covers_no_days(url, load, column):
    every = [*rows.month(), rows.write("T", A="S.A", B="S.B"), rows.read("T.A"), rows.read("T.A")]
    for row in every[-1:] if column == "QUERY_START_TIME" else every:
        del row[column]
    assert f"With {column} missing" in load(*every).stderr
    run(url, "impact", "t.b", status=3)


def test_a_column_gets_no_all_clear_while_a_view_could_select_it(url, load, tmp_path):
    top = [{"objectDomain": "View", "objectName": "D.S.V", "columns": [{"columnName": "A"}]}]
    through_view = rows.read("T.A", DIRECT_OBJECTS_ACCESSED=top)
    load(*rows.month(), rows.write("T", A="S.A", B="S.B", C="S.C"), through_view)
    assert "definitions of views" in run(url, "impact", "t.b", status=3).stdout
    assert "D.S.T:" not in run(url, "unused").stdout

    name = {"TABLE_CATALOG": "D", "TABLE_SCHEMA": "S", "TABLE_NAME": "V"}
    text = {"VIEW_DEFINITION": "create view v as select a, b from t", "CREATED": "2026-01-01"}
    (tmp_path / "views").write_text(json_lines([name | text]))
    run(url, "load", "--views", tmp_path / "views")
    run(url, "impact", "t.b", status=1)
    run(url, "impact", "t.c")
