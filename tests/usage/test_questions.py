"""``impact``, ``describe``, ``unused`` and ``search``, on stores that ``load`` filled."""

import csv
import io
import json
import random
from datetime import UTC, date, datetime

import pytest
from fastapi.testclient import TestClient

from airflow_snowlineage import open_catalog, to_document
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import Covers, add_span
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.reads import PackedReads, ReadDay, save_day
from tests.catalog import warehouse
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.ui.serving import app_for
from tests.usage.rows import drop, month, read, rebuild, write

pytestmark = pytest.mark.usefixtures("april")

SHOP = (
    *month(),
    write("ORDERS", ID="RAW.ID", TOTAL="RAW.CENTS", NOTE="RAW.NOTE", where="RAW.IS_TEST"),
    write("SALES", TOTAL="ORDERS.TOTAL", ID="ORDERS.ID"),
    write("BACKUP", ID="ORDERS.ID"),
    write("OLD_BACKUP", ID="BACKUP.ID"),
    write("SELF", N="SELF.N", where="SELF.KEY"),
    read("SALES.TOTAL", user="BI", ROLE_NAME="ANALYST", LABEL="Metabase dashboard 1"),
    read("SALES.TOTAL", user="BI", ROLE_NAME="ANALYST", LABEL="Metabase dashboard 1", day=3),
    read("LOOKUP.CODE", user="ANN"),
)
DASHBOARD = "Metabase dashboard 1 (BI as ANALYST)"


@pytest.fixture
def ask(url):
    def ask(*arguments, status=0):
        return json.loads(run(url, *arguments, "--to", "json", status=status).stdout)

    return ask


def readers(answer):
    return {(own["name"], own["dataset"][4:]): own["queries"] for own in answer["readers"]}


@pytest.mark.parametrize(
    ("name", "verdict", "read_by"),
    [
        ("raw.cents", "used", {(DASHBOARD, "SALES"): 2}),
        ("raw.id", "used", {}),
        ("raw.is_test", "used", {(DASHBOARD, "SALES"): 2}),
        ("raw", "used", {(DASHBOARD, "SALES"): 2}),
        ("sales.total", "used", {(DASHBOARD, "SALES"): 2}),
        ("sales.id", "no_use_seen", {}),
        ("old_backup", "no_use_seen", {}),
        ("self", "used", {}),
        ("self.key", "used", {}),
        ("lookup", "used", {("ANN", "LOOKUP"): 1}),
        ("lookup.code", "used", {("ANN", "LOOKUP"): 1}),
        ("d.s.*backup", "used", {}),
    ],
)
def test_the_verdict_and_the_readers(load, ask, name, verdict, read_by):
    load(*SHOP)
    answer = ask("impact", name, status={"used": 1, "no_use_seen": 0}[verdict])
    assert (answer["verdict"], readers(answer)) == (verdict, read_by)


def test_the_text_leads_with_the_verdict_and_says_what_it_rests_on(url, load):
    load(*SHOP)
    used = run(url, "impact", "raw.cents", "sales.id", status=1).stdout
    assert used.startswith(
        "Used: a change to D.S.RAW.CENTS, D.S.SALES.ID reaches 2 tables, 1 reader.\n"
    )
    assert "Metabase dashboard 1 (user BI with role ANALYST)  2 queries, last 2026-03-03" in used
    clear = run(url, "impact", "sales.id").stdout
    assert clear.startswith("No use seen of D.S.SALES.ID on 32 days (2026-03-01 to 2026-04-01, ")
    assert "from a loaded file" in clear
    assert "share's consumers" in clear
    assert "Plain SELECTs" not in clear


def test_a_column_that_is_only_filtered_on_leads_with_that(url, load):
    load(*SHOP)
    verdict, reason, *_ = run(url, "impact", "raw.is_test", status=1).stdout.split("\n\n")
    assert verdict.startswith("Used: D.S.RAW.IS_TEST is filtered or joined on by D.S.ORDERS,")
    assert reason.startswith("Filtered or joined on:\n  D.S.RAW.IS_TEST by D.S.ORDERS")


def test_a_read_with_no_columns_counts_for_each(load, ask):
    load(*SHOP, read("SALES", user="COUNTER"))
    assert readers(ask("impact", "sales.id", status=1)) == {("COUNTER", "SALES"): 1}


def test_a_table_whose_rows_are_only_counted_into_another_is_used(load, ask):
    load(*SHOP, write("STATS", N="", where="OLD_BACKUP"))
    assert ask("impact", "old_backup", status=1)["indirect_facts"][0]["target"]


def test_the_window_is_the_last_days_that_the_store_has(load, ask):
    load(*SHOP)
    answer = ask("impact", "lookup", "--days", 1)
    assert answer["days"] == {
        "first": "2026-04-01",
        "last": "2026-04-01",
        "count": 1,
        "from_file": True,
    }
    assert ask("describe", "lookup", "--days", 1)["last_read"].startswith("2026-03-02")


def test_there_is_no_all_clear_until_a_day_has_every_reader_and_every_writer(url, load, ask):
    def summed(is_whole):
        with Store.open(url) as store, store.writing() as conn:
            day = ReadDay("sandbox", date(2026, 3, 30), is_whole)
            save_day(conn, day, PackedReads("sandbox", []))

    load(write("T", X="S.X"))
    summed(is_whole=False)
    assert "Readers outside Airflow" in ask("impact", "t", status=3)["unknown"][0]
    assert ask("unused", status=3)["tables"] == []
    summed(is_whole=True)
    assert "Writers outside Airflow" in ask("impact", "t", status=3)["unknown"][0]
    with Store.open(url) as store, store.writing() as conn:
        span = (datetime(2026, 3, day, tzinfo=UTC) for day in (30, 31))
        add_span(conn, Covers.WRITES, "sandbox", *span)
    assert ask("impact", "t", "--days", 1)["days"]["from_file"] is False


def test_a_table_that_is_newer_than_the_first_day_needed_gets_no_all_clear(load, ask):
    load(*SHOP)
    load(rebuild("NEW", X="RAW.ID", day=31))
    assert "Too new to judge: D.S.NEW" in ask("impact", "new", status=3)["unknown"][0]
    assert ask("impact", "new", "--days", 2)["days"]["count"] == 2


def test_a_day_whose_reads_are_not_whole_gives_a_new_table_no_all_clear(url, load, ask):
    load(*SHOP)
    load(rebuild("NEW", X="RAW.ID", day=33))
    with Store.open(url) as store, store.writing() as conn:
        save_day(conn, ReadDay("sandbox", date(2026, 4, 2), False), PackedReads("sandbox", []))
    assert "new to judge: D.S.NEW" in ask("impact", "new", "--days", 1, status=3)["unknown"][0]


def test_a_view_gets_no_all_clear_while_definitions_are_not_on_record(load, ask):
    change = {"objectDomain": "View", "objectName": "D.S.MIDDLE", "operationType": "CREATE"}
    load(*SHOP, read("", day=1, OBJECT_MODIFIED_BY_DDL=change))
    assert "definitions of views" in ask("impact", "middle", status=3)["unknown"][0]
    assert "D.S.MIDDLE" not in [own["name"] for own in ask("unused")["tables"]]


def test_what_is_left_out_of_collection_gets_no_all_clear(url, load):
    load(*SHOP)
    with Store.open(url) as store:
        catalog = Catalog(store, settings=Settings(exclude_objects=("D.S.OLD_*",)))
        assert catalog.impact("old_backup").verdict == "unknown"
        assert [own.dataset.parts[-1] for own in catalog.unused().tables] == ["SELF"]
        assert catalog.impact("sales.id").verdict == "no_use_seen"


def test_describe(url, load, ask):
    load(*SHOP)
    sales = ask("describe", "sales.total")
    assert {own["name"]: own["queries"] for own in sales["columns"]} == {"TOTAL": 2, "ID": 0}
    assert readers(sales) == {(DASHBOARD, "SALES"): 2}
    assert [sales[key][:10] for key in ("last_write", "last_read")] == ["2026-03-01", "2026-03-03"]
    assert [own["name"] for own in ask("describe", "orders")["feeds"]] == [
        "D.S.BACKUP",
        "D.S.SALES",
    ]
    text = run(url, "describe", "lookup").stdout
    assert text.startswith("D.S.LOOKUP (table): no write seen, last read 2026-03-02")
    assert "feeds 1 object, no other read seen" in run(url, "describe", "backup").stdout
    assert "Stopped after" not in run(url, "describe", "raw").stdout
    assert "fits 2 tables" in run(url, "describe", "*backup", status=2).stderr


def test_search_finds_what_is_only_read(url, load):
    load(*SHOP)
    assert run(url, "search", "ooku").stdout == "D.S.LOOKUP\n"
    assert run(url, "search", "s.l*").stdout.splitlines() == ["D.S.LOOKUP"]
    assert run(url, "search", "lookup", "code").stdout == "D.S.LOOKUP.CODE\n"
    assert "no name on record fits" in run(url, "search", "zebra").stderr


def test_unused(store_url, load):
    load(*SHOP, write("GONE", X="RAW.ID"), drop("GONE", day=2), into=store_url)
    load(write("KEPT", X="SEED.X"), rebuild("NEW", X="KEPT.X", day=5), into=store_url)
    answer = json.loads(run(store_url, "unused", "--to", "json").stdout)
    assert [own["name"][4:] for own in answer["tables"]] == ["BACKUP", "OLD_BACKUP", "SELF"]
    assert {own["table"][4:]: set(own["columns"]) for own in answer["columns"]} == {
        "ORDERS": {"NOTE"},
        "SALES": {"ID"},
    }
    text = run(store_url, "unused").stdout
    assert text.startswith("No use seen of 3 tables and 2 other columns on 32 days")
    assert text.count("D.S.NEW") == 1
    assert "Too new to judge: D.S.NEW." in text


def test_a_task_could_stop_only_if_all_that_it_writes_has_no_reader(url, load):
    def copy(source, target):
        ends = (warehouse.column(f"{name}.X") for name in (source, target))
        return warehouse.copying(*ends)

    def reading(table):
        return [{"objectName": f"DB.S.{table}", "columns": [{"columnName": "X"}]}]

    with Store.open(url) as store:
        ran = warehouse.Warehouse(store).ran
        ran("d/idle", copy("A", "B"), account="sandbox")
        ran("d/mixed", copy("A", "C"), copy("A", "READ"), account="sandbox")
    load(*month(), read("", DIRECT_OBJECTS_ACCESSED=reading("READ")))
    with open_catalog(url.database) as catalog:
        answer = catalog.unused()
        assert [own.dataset.parts[-1] for own in answer.tables] == ["B", "C"]
        assert [task.task_id for task in answer.tasks] == ["idle"]
        assert [task.task_id for task in catalog.impact("a").tasks] == ["idle", "mixed"]


@pytest.mark.parametrize(
    ("question", "names"), [("impact", ["raw"]), ("describe", ["sales"]), ("unused", [])]
)
def test_python_the_command_and_the_routes_agree(url, load, question, names):
    load(*SHOP, read("SALES.ID", user="=1+1\x1b[2J"))
    status = 1 if question == "impact" else 0
    client = TestClient(app_for(url))
    with open_catalog(url.database) as catalog:
        document = to_document(getattr(catalog, question)(*names))
    printed = {
        to: run(url, question, *names, "--to", to, status=status).stdout
        for to in ("tree", "json", "csv")
    }
    assert json.loads(printed["json"]) == document
    assert client.get(f"/api/v1/{question}", params={"name": names}).json() == document
    sheet = client.get(f"/api/v1/{question}", params={"name": names, "to": "csv"}).text
    rows = list(csv.reader(io.StringIO(sheet)))
    assert rows == list(csv.reader(io.StringIO(printed["csv"])))
    assert len(rows) > 1
    assert not [cell for row in rows for cell in row if cell.startswith("=")]
    assert "\x1b" not in printed["tree"]


@pytest.mark.parametrize("to", ["mermaid", "html"])
def test_impact_can_be_drawn(url, load, to):
    load(*SHOP)
    assert "SALES" in run(url, "impact", "raw", "--to", to, status=1).stdout


@pytest.mark.parametrize(
    ("asking", "words"),
    [
        (lambda catalog: catalog.impact([]), "no name was given"),
        (lambda catalog: catalog.impact(7), "is not a name"),
        (lambda catalog: catalog.impact("raw", days=0), "the days is 0"),
        (lambda catalog: catalog.impact("sales.totl"), "D.S.SALES.TOTAL"),
        (lambda catalog: catalog.unused(account="other"), "no account 'other'"),
    ],
)
def test_bad_arguments(url, load, asking, words):
    load(*SHOP)
    with open_catalog(url.database) as catalog, pytest.raises(InputError, match=words):
        asking(catalog)


@pytest.mark.parametrize("seed", range(8))
def test_unused_lists_exactly_what_impact_finds_no_reader_for(url, load, seed):
    """The two walk in opposite directions."""
    chance = random.Random(seed)
    tables = [f"T{number}" for number in range(8)]

    def some_column():
        return f"{chance.choice(tables)}.{chance.choice('AB')}"

    writes = [
        write(
            table, A=some_column(), B=some_column(), where=some_column() * (chance.random() < 0.2)
        )
        for table in tables
    ]
    load(*month(), *writes, read(some_column()), read(some_column()))
    with open_catalog(url.database) as catalog:
        answer = catalog.unused()
        listed = {own.dataset.parts[-1] for own in answer.tables}
        assert listed == {table for table in tables if not catalog.impact(table).readers}
        columns = [f"{table}.{name}" for table in set(tables) - listed for name in "AB"]
        assert {f"{d.parts[-1]}.{name}" for d, own in answer.columns.items() for name in own} == {
            column
            for column in columns
            if not ((found := catalog.impact(column)).readers or found.possible_readers)
        }


def test_fixing_the_source_after_looking_at_the_result_spreads_nothing(url):
    fix = write("SOURCE", X="", day=4, user="ADMIN")
    rows = [write("MART", X="SOURCE.X", day=2), read("MART.X", day=3, user="ADMIN"), fix]
    run(url, "load", "-", input=json_lines(rows))
    listed = run(url, "downstream", "source", "--since", "2026-01-01").stdout
    assert ("SOURCE -> D.S.MART" in listed, "ADMIN" in listed) == (True, False)
