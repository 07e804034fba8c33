"""A use is what a statement accessed, whatever the graph shows today."""

import json

import pytest
import time_machine

from airflow_snowlineage import open_catalog
from airflow_snowlineage.store.database import Store
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.usage.rows import NOW, alter, drop, month, read, rebuild, write

pytestmark = pytest.mark.usefixtures("april")

DBT_TEST = "dbt test.shop.not_null"


@pytest.fixture
def catalog(url):
    with Store.open(url), open_catalog(url.database) as catalog:
        yield catalog


def idle(catalog):
    return {own.dataset.parts[-1] for own in catalog.unused().tables}


def with_column_id(row, name):
    return json.loads(json.dumps(row).replace(f'"{name}"', f'"{name}", "columnId": 5'))


FEES = write("FEES", RATE="RAW.RATE", SPARE="RAW.SPARE")
EDGELESS = {
    "an export that is dropped": [rebuild("OUT", X="FEES.RATE", day=2), drop("OUT", day=3)],
    "the first user of a work table": [
        rebuild("WORK", X="FEES.RATE", day=2, user="FIRST"),
        rebuild("WORK", X="ELSE.X", day=3, user="SECOND"),
    ],
    "a monthly join": [
        rebuild("BILLS", X="ELSE.X", where="FEES.RATE", day=2),
        rebuild("BILLS", X="ELSE.X", day=3),
    ],
    "the order of a deduplication": [write("FEES", ID="FEES.ID", where="FEES.RATE", day=2)],
}


@pytest.mark.parametrize("story", EDGELESS)
def test_a_write_that_left_no_edge_is_a_use_by_name_and_by_sql(url, load, tmp_path, story):
    made = rebuild("FEES", ID="", RATE="", SPARE="", user="ADMIN")
    load(*month(), made, read("ELSE.X"), *EDGELESS[story])
    for column, status in (("rate", 1), ("spare", 0)):
        (path := tmp_path / "change.sql").write_text(f"alter table d.s.fees drop column {column}")
        for arguments in ([f"fees.{column}"], ["--sql", path]):
            said = run(url, "impact", *arguments, status=status).stdout
            assert said.startswith("Used" if status else "No use seen")


def test_a_table_is_needed_while_a_write_that_read_it_leads_to_a_reader(load, catalog):
    load(*month(), FEES, *EDGELESS["a monthly join"], read("BILLS.X"), write("IDLE", X="RAW.RATE"))
    answer = catalog.unused()
    assert idle(catalog) == {"IDLE"}
    assert {table.parts[-1]: own for table, own in answer.columns.items()} == {"FEES": ("SPARE",)}


def test_it_says_that_a_writer_has_since_run_without_it(url, load, catalog):
    load(*month(), FEES, read("ELSE.X"), *EDGELESS["a monthly join"])
    [use] = catalog.impact("fees.rate").uses
    assert (use.target.parts[-1], use.last_use.day, use.ran_without_at.day) == ("BILLS", 2, 3)
    said = run(url, "impact", "fees.rate", status=1).stdout
    assert "read it to write D.S.BILLS" in said
    assert "it has since run without it, last 2026-03-03" in said
    assert catalog.impact("fees.rate", days=30).verdict == "no_use_seen"


def test_another_writers_run_is_not_a_run_without_it(load, catalog):
    load(*month(), FEES, read("ELSE.X"), *EDGELESS["the first user of a work table"])
    [use] = catalog.impact("fees.rate").uses
    assert (use.by.user, use.ran_without_at) == ("FIRST", None)


@pytest.mark.parametrize(
    ("use", "kind"),
    [
        (read("FEES.RATE", LABEL="Looker"), "dashboard"),
        (read("FEES.RATE"), "person"),
        (read("FEES.RATE", LABEL="dbt model.shop.bills"), "task"),
        (read("FEES.RATE", LABEL=DBT_TEST), "dbt test"),
        (read("FEES", LABEL=DBT_TEST), "dbt test"),
        (read("FEES"), "row count"),
        (write("FEES", SPARE="FEES.SPARE", where="FEES.RATE", day=2), "own writer"),
    ],
)
def test_an_answer_says_what_kind_of_use_it_found(url, load, use, kind):
    load(*month(), FEES, read("ELSE.X"), use)
    said = run(url, "impact", "fees.rate", status=1).stdout
    assert f"Kind of use: {kind}. The last use was 2026-03-02" in said


def test_a_dbt_test_keeps_no_table_off_the_unused_list(load, catalog):
    load(*month(), FEES, read("FEES.RATE", LABEL=DBT_TEST))
    assert (idle(catalog), catalog.impact("fees").verdict) == ({"FEES"}, "used")


def test_the_build_table_of_a_swap_is_used(load, catalog):
    swap = alter("NEXT", day=2, swapTargetName={"value": "D.S.LIVE"})
    load(*month(), FEES, rebuild("NEXT", X="FEES.RATE"), swap, read("LIVE.X", day=3))
    answer = catalog.impact("next")
    assert (answer.verdict, idle(catalog)) == ("used", set())
    assert "swap" in answer.kinds


def test_a_table_that_is_only_swapped_says_who_swaps_it(load, catalog):
    swap = alter("NEXT", day=2, swapTargetName={"value": "D.S.LIVE"})
    load(*month(), FEES, rebuild("NEXT", X="FEES.RATE"), swap)
    assert catalog.impact("live").summary.startswith(
        "Used: D.S.LIVE is swapped with another table by"
    )


def test_a_table_whose_schema_may_have_been_cloned_gets_no_all_clear(load, catalog):
    schema = {"objectDomain": "Schema", "objectName": "D.TWIN", "operationType": "CREATE"}
    in_twin = json.loads(json.dumps(read("FEES.RATE", day=3)).replace("D.S.", "D.TWIN."))
    cloning = read("", day=2, OBJECT_MODIFIED_BY_DDL=schema)
    load(*month(), FEES, write("IDLE", X="RAW.RATE"), cloning, in_twin)
    assert "D.TWIN.FEES is in use and may be a clone" in catalog.impact("d.s.fees").unknown[0]
    assert idle(catalog) == {"IDLE"}


def test_a_read_counts_under_a_tables_new_name(load, catalog):
    rename = alter("FEES", day=3, objectName={"value": "D.S.CHARGES"})
    load(*month(), FEES, read("FEES.RATE"), rename)
    assert [own.reader.user for own in catalog.impact("charges.rate").readers] == ["BI"]
    assert idle(catalog) == set()


def test_a_read_counts_under_a_columns_new_name(load, catalog):
    made = with_column_id(write("T", OLD="RAW.X", KEPT="RAW.Y"), "OLD")
    columns = {"NEW": {"objectId": {"value": 5}, "subOperationType": "ALTER"}}
    load(*month(), made, read("T.OLD"), alter("T", day=3, columns=columns))
    load(write("T", NEW="RAW.X", KEPT="RAW.Y", day=4))
    assert [own.reader.user for own in catalog.impact("t.new").readers] == ["BI"]
    assert list(catalog.unused().columns.values()) == [("KEPT",)]


def test_an_export_within_one_day_covers_none(load, catalog):
    assert "spans no whole day" in load(FEES, read("ELSE.X", day=1)).stderr
    answer = catalog.impact("fees", days=1)
    assert (answer.verdict, answer.days.count) == ("unknown", 0)


def test_a_short_record_is_enough_only_when_fewer_days_are_asked_for(load, catalog):
    load(*month(first=23), write("FEES", RATE="RAW.RATE", day=23), read("ELSE.X", day=23))
    [advice] = catalog.impact("fees").unknown
    assert "`snowlineage query --reads --days 34`" in advice
    assert "accept less with --days 10" in advice
    verdicts = [catalog.impact("fees", days=days).verdict for days in (10, 11)]
    assert verdicts == ["no_use_seen", "unknown"]


@pytest.mark.parametrize(("day", "verdict"), [(8, "no_use_seen"), (9, "unknown")])
def test_the_newest_day_may_be_a_week_old(load, catalog, day, verdict):
    load(*month(), FEES, read("ELSE.X"))
    with time_machine.travel(NOW.replace(day=day)):
        assert catalog.impact("fees").verdict == verdict


def test_there_is_no_all_clear_while_statements_wait_to_be_derived(load, catalog, monkeypatch):
    load(*month(), FEES, read("ELSE.X"))
    with monkeypatch.context() as patch:
        patch.setattr("airflow_snowlineage.cli.load.settle_ready", lambda *_, **__: None)
        load(write("BILLS", X="FEES.RATE", day=2))
    assert "not worked out yet" in catalog.impact("fees").unknown[0]
    load(read("ELSE.X"))
    assert catalog.impact("fees").verdict == "used"


def test_the_store_remembers_what_a_pattern_left_out(load, catalog, monkeypatch):
    rows = *month(), FEES, write("IDLE", X="RAW.RATE"), read("ELSE.X")
    load(FEES)
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW__SNOWLINEAGE__EXCLUDE_OBJECTS", "D.S.FEES")
        load(*rows)
    assert "left out D.S.FEES" in catalog.impact("fees").unknown[0]
    assert catalog.impact("idle").verdict == "no_use_seen"
    with time_machine.travel(NOW.replace(day=4)):
        load(*rows, *month(last=33))
        assert catalog.impact("fees").verdict == "no_use_seen"


def test_a_write_into_what_is_left_out_still_uses_its_source(load, catalog, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW__SNOWLINEAGE__EXCLUDE_OBJECTS", "D.S.HIDDEN")
        load(*month(), FEES, write("HIDDEN", X="FEES.RATE"), read("ELSE.X"))
    assert catalog.impact("fees.rate").verdict == "used"


def test_a_file_of_views_that_is_cut_off_is_a_gap_until_it_is_loaded_whole(url, load, catalog):
    name = {"TABLE_CATALOG": "D", "TABLE_SCHEMA": "S", "CREATED": "2026-01-01"}
    views = json_lines(
        name | {"TABLE_NAME": view, "VIEW_DEFINITION": f"create view {view} as select x from other"}
        for view in "VW"
    )
    load(*month(), FEES, read("OTHER.X"))
    run(url, "load", "--views", "-", input=views[:-20], status=1)
    assert "a view may be missing" in catalog.impact("fees").unknown[0]
    run(url, "load", "--views", "-", input=views)
    assert catalog.impact("fees").verdict == "no_use_seen"
