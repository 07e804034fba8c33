"""Each finding leads to a page that shows it, and whatever is counted can be seen."""

import csv
import io
import json
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from airflow_snowlineage.catalog.pages import refresh_overview
from airflow_snowlineage.catalog.record import DAYS_NEEDED
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Report
from airflow_snowlineage.store.tasks import record
from airflow_snowlineage.ui.readers import Reader
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.ui import warehouse
from tests.ui.serving import serving
from tests.ui.test_catalog import FIRST, card, home
from tests.usage.rows import alter, drop, read, rebuild, write
from tests.usage.test_sensitive import tag


def load(store, rows, *options):
    run(store.url, "load", "-", "--account", "sandbox", *options, input=json_lines(rows))


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    """An account with a copy of an email address, and 22 tables that lead to no reader."""
    folder = tmp_path_factory.mktemp("findings")
    rows = [
        read("", day=FIRST - 1),
        write("MART", EMAIL="PEOPLE.EMAIL", ID="PEOPLE.ID", where="PEOPLE.IS_TEST", day=FIRST),
        write("IDLE", ID="PEOPLE.ID", day=FIRST),
        *(write(f"OLD{number}", ID="IDLE.ID", day=FIRST) for number in range(21)),
        read("MART.ID", day=FIRST + 2, ROLE_NAME="REPORTING"),
        rebuild("NEW", X="SEED.X", day=FIRST + 5),
        read("OTHER.X", day=FIRST + DAYS_NEEDED + 1),
    ]
    (folder / "tags").write_text(json_lines([tag("PEOPLE.EMAIL")]))
    with Store.open(f"sqlite:///{folder}/store.db") as store, serving(store.url) as site:
        load(store, rows, "--tags", folder / "tags")
        refresh_overview(store, Settings())
        yield store, site


def opened(viewer, title):
    """Open one of the verdict's lists, and return its lines."""
    fold = viewer(".verdict details:visible").filter(has_text=title)
    fold.locator("summary").click()
    return fold.locator(".entry")


def test_a_copy_leads_to_its_column_its_tag_and_what_to_do(visit, findings, errors):
    viewer = visit("explore", site=findings[1])
    viewer.root.get_by_role("link", name="D.S.MART.EMAIL").click()
    copies = card(viewer, "Unprotected copies")
    expect(copies).to_contain_text("EMAIL: From D.S.PEOPLE.EMAIL, tagged PRIVACY_CATEGORY=")
    expect(copies).to_contain_text("What to do: Set the source's tag or a masking policy")
    expect(viewer("td:has(mark)")).to_contain_text("EMAIL unprotectedFrom D.S.PEOPLE.EMAIL")
    expect(viewer(".verdict > b")).to_have_text("It is in use")


def test_a_long_list_can_be_filtered_and_worked_through(visit, page, findings, errors):
    viewer = visit("explore", site=findings[1])
    viewer("summary").get_by_text("Tables that lead to no reader").click()
    expect(card(viewer, "Needs attention")).to_contain_text("Not judged: 1 table, too new")
    viewer.root.get_by_role("link", name="Show all 22").click()
    names = viewer("tbody a:visible")
    expect(names).to_have_count(22)
    viewer.root.get_by_label("Filter the list").fill("idle")
    names.click()
    expect(card(viewer, "lead to no reader")).to_contain_text("What to do: Ask its writer")
    expect(viewer(".verdict > b")).to_have_text("Other objects depend on it")
    opened(viewer, "Tables, views and stages (21)").get_by_role("link", name="D.S.OLD7").click()
    expect(viewer(".verdict > b")).to_have_text("No use seen")
    page.go_back()
    page.go_back()
    expect(names).to_have_text(["D.S.IDLE"])


def test_a_reader_beyond_a_filter_is_named(visit, findings, errors):
    viewer = visit("explore", "name=people.is_test&select=D.S.PEOPLE/IS_TEST", findings[1])
    expect(opened(viewer, "Readers (1)")).to_have_text(["user BI with role REPORTING"])


def test_a_verdict_links_all_that_it_counts(visit, errors):
    viewer = visit("explore", "name=raw.orders.is_test&select=SHOP.RAW.ORDERS/IS_TEST")
    expect(viewer(".verdict")).to_contain_text("4 tables, 1 view, 4 tasks")
    tasks = opened(viewer, "Tasks (4)").get_by_role("link")
    assert "/dags/reports/tasks/report/" in tasks.last.get_attribute("href")
    opened(viewer, "stages (5)").get_by_role("link", name="SHOP.REPORTS.COSTS").click()
    expect(viewer(".catalog h2:visible")).to_have_text("COSTS")


def test_a_user_with_few_dags_sees_no_hidden_table_task_or_finding(visit, tmp_path, errors):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        warehouse.fill(store)
        source = {"OBJECT_DATABASE": "SHOP", "OBJECT_SCHEMA": "PAY"}
        (tmp_path / "tags").write_text(json_lines([tag("SALARIES.SALARY") | source]))
        run(store.url, "load", "--tags", tmp_path / "tags", "--account", warehouse.ACCOUNT)
        refresh_overview(store, Settings())
    with serving(store.url) as site:
        viewer = visit("explore", "name=reports.costs&view=overview", site)
        expect(card(viewer, "Unprotected copies")).to_contain_text("SALARIES")
    reader = Reader(frozenset({"orders", "reports"}), lambda _: True)
    with serving(store.url, reader=reader) as site:
        viewer = visit("explore", "name=reports.costs&view=overview", site)
        expect(viewer(".verdict > b")).to_have_text("Not known")
        expect(viewer("body")).not_to_contain_text("SALARIES")
        viewer = visit("explore", "name=raw.orders&view=overview", site)
        expect(opened(viewer, "Tasks (2)")).to_have_text(["orders › sell", "orders › stage"])
        expect(viewer("body")).not_to_contain_text("BONUSES")
        expect(viewer("body")).not_to_contain_text("COSTS")
        viewer = visit("explore", "list=sensitive", site)
        expect(viewer(".home")).to_contain_text("Only what the DAGs that you may read")


def test_a_column_that_a_rebuild_left_out_is_set_apart(visit, own_store, errors):
    store, site = own_store
    first = write("T", X="A.X", Y="A.Y", Z="A.Z")
    load(store, [first, read("T.Y"), rebuild("T", X="A.X", day=3), read("T.Z", day=4)])
    viewer = visit("explore", "name=d.s.t&view=overview", site)
    expect(viewer("tbody td:first-child")).to_have_text(["X", "Z"])
    expect(card(viewer, "Left out of the last rebuild").get_by_role("link")).to_have_text(["Y"])
    assert "Y  left out of the last rebuild" in run(store.url, "describe", "d.s.t").stdout


def test_pages_that_ignore_a_past_date_say_so(visit, errors):
    viewer = visit("explore", "name=raw.orders&select=SHOP.RAW.ORDERS/ID&as_of=2026-03-02")
    expect(viewer(".verdict > b:visible")).to_have_text("Not for a past date")
    for view in ("Why?", "Rerun", "Overview"):
        viewer.press(view)
        expect(viewer(".banner.info:visible")).to_contain_text("This page shows today.")
    viewer(".banner button:visible").click()
    expect(viewer(".verdict > b:visible")).to_have_text("Other objects depend on it")
    expect(viewer(".banner.info:visible")).to_have_count(0)


def test_writes_from_outside_airflow_are_repeated_in_their_order(visit, own_store, errors):
    store, site = own_store
    load(store, [write("REVENUE", X="A.X", user="BOB"), write("KPI", X="REVENUE.X", user="BOB")])
    viewer = visit("explore", "name=d.s.a&view=rerun&since=2026-03-01T00:00", site)
    expect(viewer("tbody td:nth-child(5)")).to_have_text(["D.S.REVENUE", "D.S.KPI"])
    expect(viewer("tbody tr").first).to_contain_text("by handIt was not a task: user BOB")


def test_a_task_instance_that_has_run_again_is_marked(visit, own_store, errors):
    store, site = own_store
    warehouse.ran(store, ("d", "r", "t"), warehouse.STAGE)
    later = warehouse.MONDAY + timedelta(hours=5)
    with store.writing() as conn:
        record(conn, Report(AttemptKey("d", "r", "t", -1, 2), later, later, ()))
    viewer = visit("explore", "name=raw.orders&view=rerun&since=2026-03-01T00:00", site)
    expect(viewer(".mark").first).to_contain_text("already ran again at 2026-03-02 07:00 UTC")


def test_a_link_to_a_column_scrolls_to_it_and_columns_can_be_filtered(visit, errors):
    name = warehouse.WIDE_COLUMNS[250]
    viewer = visit("explore", f"name=marts.features.{name}&view=overview")
    expect(viewer("mark").get_by_text(name)).to_be_in_viewport()
    viewer.root.get_by_label("Filter the list").fill("f29")
    expect(viewer("tbody tr")).to_have_count(10)


def test_the_home_can_be_refreshed_before_it_is_due(own_store):
    store, _ = own_store
    refresh_overview(store, Settings())
    warehouse.ran(store, ("d", "r", "t"), warehouse.STAGE)
    assert refresh_overview(store, Settings(), force=True)
    assert len(home(store)["schemas"]) == 2


def test_a_renamed_table_is_not_called_dropped(visit, own_store, errors):
    store, site = own_store
    rename = alter("OLD", day=3, objectName={"value": "D.S.NEW"})
    load(store, [write("OLD", X="A.X"), write("GONE", X="A.X"), rename, drop("GONE", day=3)])
    viewer = visit("explore", "schema=D.S&account=sandbox", site)
    expect(viewer("tbody .badge")).to_contain_text(["dropped", "renamed"])
    viewer.root.get_by_role("link", name="OLD").click()
    expect(viewer(".about:visible").get_by_role("link")).to_have_text("D.S.NEW")
    viewer = visit("explore", "name=d.s.old&select=D.S.OLD", site)
    expect(viewer(".caution")).to_contain_text("Renamed to D.S.NEW at")
    expect(viewer(".box.dropped")).to_contain_text("RENAMED")
    viewer.root.get_by_role("combobox").fill("s.old")
    expect(viewer("[role=option] .gone").first).to_have_text("renamed")
    for command in ("search", "describe"):
        assert "renamed to D.S.NEW" in run(store.url, command, "d.s.old").stdout
    assert "renamed" not in run(store.url, "describe", "d.s.gone").stdout


def test_a_download_marks_the_selected_path(visit, own_store, errors):
    store, site = own_store
    load(store, [write("T", X="A.X", Y="A.Y"), write("U", X="T.X")])
    viewer = visit("explore", "name=d.s.t&select=D.S.T/X", site)
    expect(viewer(".verdict > b")).to_be_visible()
    sides = ["upstream", "", "downstream"]
    rows = csv.DictReader(io.StringIO(viewer.download("CSV")))
    assert [row["selected_path"] for row in rows] == sides
    edges = json.loads(viewer.download("JSON"))["edges"]
    assert [edge.get("selected_path", "") for edge in edges] == sides


def test_a_view_is_defined_and_not_written(visit, own_store, errors):
    store, site = own_store
    view = warehouse.flow([warehouse.edge("S.T.X", "S.V.X")], views=["V"])
    warehouse.ran(store, ("d", "r", "t"), view)
    viewer = visit("explore", "name=s.v&view=overview", site)
    expect(viewer(".about:visible")).to_contain_text("Last defined")


@pytest.mark.parametrize("state", ["view=overview", "select=SHOP.RAW.ORDERS/ID"])
def test_a_verdict_that_failed_can_be_tried_again(visit, page, state):
    page.route("**/explore/verdict?*", lambda route: route.abort(), times=1)
    viewer = visit("explore", f"name=raw.orders&{state}")
    viewer.press("Try again")
    expect(viewer(".verdict > b")).to_have_text("Other objects depend on it")
