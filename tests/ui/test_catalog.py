"""The home, a table's page, a column's verdict and the rerun list."""

import json
import shlex
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from airflow_snowlineage.catalog.pages import refresh_overview
from airflow_snowlineage.catalog.record import DAYS_NEEDED
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import DagTask, QueryState
from airflow_snowlineage.store.tasks import save_dag
from airflow_snowlineage.ui.readers import Reader
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.ui import warehouse
from tests.ui.pages import refs
from tests.ui.serving import app_for, serving
from tests.usage.rows import NOW, drop, read, unload, write
from tests.usage.test_sensitive import tag

FIRST = (datetime.now(UTC) - NOW).days - 1
"""The number, among invented rows, of the day on which the account's record begins."""


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    """Every writer and reader of an account, for enough days to give an all-clear."""
    folder = tmp_path_factory.mktemp("account")
    rows = [
        write("MART", EMAIL="PEOPLE.EMAIL", ID="PEOPLE.ID", SPARE="PEOPLE.AGE", day=FIRST),
        write("IDLE", ID="PEOPLE.ID", day=FIRST),
        write("IDLE", ID="PEOPLE.ID", NAME="STAFF.NAME", day=FIRST + 1),
        *(read("MART.EMAIL MART.ID", day=FIRST + n, user="<b>BI") for n in (1, 1, 3)),
        read("OTHER.X", day=FIRST + DAYS_NEEDED + 1),
    ]
    (folder / "tags").write_text(json_lines([tag("PEOPLE.EMAIL")]))
    with Store.open(f"sqlite:///{folder}/store.db") as store, serving(store.url) as site:
        options = "--tags", folder / "tags", "--account", "sandbox"
        run(store.url, "load", "-", *options, input=json_lines(rows))
        assert refresh_overview(store, Settings())
        yield site


def card(viewer, title):
    return viewer(".sheet-card:visible").filter(has=viewer("h3").filter(has_text=title))


def test_the_home_leads_to_a_tables_page_and_on_to_its_graph(visit, page, account, errors):
    viewer = visit("explore", site=account)
    attention = card(viewer, "Needs attention")
    expect(attention.locator(".entry a")).to_have_text(["D.S.MART.EMAIL", "D.S.IDLE"])
    expect(card(viewer, "Unusual writes")).to_contain_text("too few writes")
    card(viewer, "Browse").get_by_role("link", name="S", exact=True).click()
    names = viewer("tbody td:first-child")
    expect(names).to_have_text(["IDLE", "MART", "OTHER", "PEOPLE", "STAFF"])
    names.get_by_text("MART").click()

    email = card(viewer, "Columns").get_by_role("row").filter(has_text="PEOPLE.EMAIL")
    expect(email).to_contain_text("3 queries")
    expect(card(viewer, "Read by").locator(".entry")).to_contain_text("<b>BI")
    bars = viewer(".chart title").all_text_contents()
    days = [read("", day=FIRST + n)["QUERY_START_TIME"][:10] for n in (1, 2, 3)]
    assert bars[1:4] == [f"{days[0]}: 2 queries", f"{days[1]}: 0 queries", f"{days[2]}: 1 query"]
    viewer.press("Graph")
    assert len(viewer.edges()) == 3
    for _ in range(3):
        page.go_back()
    expect(attention).to_be_visible()


def test_what_feeds_another_table_is_never_shown_as_unread(visit, account, errors):
    viewer = visit("explore", "name=people&view=overview", site=account)
    expect(viewer(".catalog .about:visible")).to_contain_text("Feeds 2 objectsNo other read seen")
    expect(card(viewer, "Read by")).to_contain_text("No other read seen on")
    expect(viewer(".chart")).to_have_count(0)
    expect(viewer("tbody td:last-child")).to_have_text(["S.MART", "S.MART", "S.IDLES.MART"])

    viewer = visit("explore", "name=mart&view=overview", site=account)
    expect(card(viewer, "Made from").get_by_role("link")).to_have_text(["D.S.PEOPLE"])
    viewer.root.get_by_role("link", name="Can I drop it?").click()
    expect(viewer(".panel h2")).to_have_text("SPARE")
    expect(viewer(".panel .verdict > b")).to_have_text("No use seen")


def test_a_column_that_is_only_filtered_on_is_listed_as_used(visit, errors):
    viewer = visit("explore", "name=raw.orders&view=overview")
    expect(viewer("tbody tr").filter(has_text="IS_TEST")).to_contain_text("STAGING.ORDERS")


def test_sources_in_two_databases_can_be_told_apart(visit, own_store, errors):
    store, site = own_store
    pairs = [((database, "RAW", "T", "ID"), "S.U.ID") for database in ("DEV", "SHOP")]
    warehouse.ran(store, ("d", "r", "t"), *warehouse.flows_of(pairs))
    viewer = visit("explore", "name=s.u&view=overview", site)
    expect(viewer("tbody td:nth-child(2) a")).to_have_text(["DEV.RAW.T.ID", "RAW.T.ID"])


def test_a_link_opens_its_page_at_the_top_and_the_focus_follows(visit, page, errors):
    viewer = visit("explore", "name=marts.features&view=overview")
    viewer("tbody tr").last.scroll_into_view_if_needed()
    viewer.search("raw.events")
    expect(viewer(".catalog h2:visible")).to_have_text("EVENTS")
    assert viewer(".sheet:visible").evaluate("sheet => sheet.scrollTop") == 0
    card(viewer, "Used to make").get_by_role("link").press("Enter")
    expect(viewer(".catalog h2:visible")).to_have_text("FEATURES")
    expect(viewer(".sheet:visible")).to_be_focused()
    viewer("tbody a").first.press("Enter")
    expect(viewer(".surface:focus-within")).to_be_visible()
    viewer.root.get_by_role("button", name="What do I rerun?").press("Enter")
    expect(viewer(".sheet:visible")).to_be_focused()


def test_back_returns_to_the_same_place_in_a_long_list(visit, page, own_store, errors):
    store, site = own_store
    pairs = [(f"RAW.T{number}.X", "S.U.X") for number in range(80)]
    warehouse.ran(store, ("d", "r", "t"), *warehouse.flows_of(pairs))
    viewer = visit("explore", f"schema=SHOP.RAW&account={warehouse.ACCOUNT}", site)
    last = viewer.root.get_by_role("link", name="T79")
    last.click()
    expect(viewer(".catalog h2:visible")).to_have_text("T79")
    page.go_back()
    expect(last).to_be_in_viewport()


def test_a_stage_is_not_said_to_have_no_readers(visit, own_store, errors):
    store, site = own_store
    rows = [unload("A.X"), read("A.X", day=2), read("A.X", day=3)]
    run(store.url, "load", "-", "--account", "sandbox", input=json_lines(rows))
    viewer = visit("explore", "name=@d.s.out&view=overview", site)
    expect(card(viewer, "Read by")).to_contain_text("Not known: its files can be read")
    expect(viewer(".catalog:visible")).not_to_contain_text("No read seen")
    expect(card(viewer, "Columns")).to_have_count(0)


def test_search_does_not_call_a_view_a_table(visit, errors):
    viewer = visit("explore")
    viewer.root.get_by_role("combobox").fill("paid")
    expect(viewer("[role=option] .badge").first).to_have_text("table or view")


def test_a_gap_in_an_answer_shows_without_a_click(visit, own_store, errors):
    store, site = own_store
    warehouse.ran(store, ("d", "r", "t"), warehouse.STAGE)
    viewer = visit("explore", "name=raw.orders&view=edges", site)
    expect(viewer(".coverage summary")).to_contain_text("Covers")
    expect(viewer(".coverage .badge")).to_have_count(0)
    warehouse.ran(store, ("d", "r2", "t"), state=QueryState.PENDING, at=datetime.now(UTC))
    viewer = visit("explore", "name=raw.orders&view=edges", site)
    expect(viewer(".coverage .badge")).to_have_text("1 caveat")
    viewer.press("Overview")
    expect(viewer(".catalog .banner")).to_contain_text("1 task run pending")


def test_a_reader_far_along_a_path_can_be_selected_and_survives_a_reload(
    visit, page, own_store, errors
):
    store, site = own_store
    rows = [write("B", X="A.X"), write("C", X="B.X"), read("C.X", user="BI")]
    run(store.url, "load", "-", "--account", "sandbox", input=json_lines(rows))
    viewer = visit("explore", "name=d.s.a", site)
    viewer.row("D.S.A/X").click()
    viewer(".surface [data-kind=reader] .header").click()
    for _ in range(2):
        expect(viewer.loaded()(".panel h2")).to_have_text("user BI")
        expect(viewer.row("D.S.C/X")).to_be_visible()
        page.reload()


def test_a_dashboard_is_drawn_under_its_own_name(visit, page, account, errors):
    def label(route):
        answer = route.fetch().json()
        answer["readers"][0] |= {"label": "Metabase (12)", "user": "BI", "role": "READER"}
        route.fulfill(json=answer)

    page.route("**/explore/verdict?*", label)
    viewer = visit("explore", "name=mart&select=D.S.MART/EMAIL", site=account)
    expect(viewer("[data-kind=reader] :is(.place, .name)")).to_have_text(
        ["user BI with role READER", "Metabase (12)"]
    )


def test_a_selected_column_says_whether_it_is_used_and_shows_its_readers(visit, account, errors):
    viewer = visit("explore", "name=mart", site=account)
    viewer.row("D.S.PEOPLE/EMAIL").click()
    expect(viewer(".panel .verdict > b")).to_have_text("It is in use")
    expect(viewer(".surface [data-kind=reader][data-lit] .name")).to_have_text("user <b>BI")
    viewer.press("Only this path")
    assert [own["user"] for own in json.loads(viewer.download("JSON"))["readers"]] == ["<b>BI"]
    viewer.press("Only this path")
    viewer.row("D.S.MART/SPARE").click()
    expect(viewer(".panel .verdict > b")).to_have_text("No use seen")


def test_without_the_accounts_reads_there_is_no_all_clear(visit, errors):
    viewer = visit("explore", "name=costs.total&select=SHOP.REPORTS.COSTS/TOTAL")
    expect(viewer(".panel .verdict > b")).to_have_text("Not known")
    expect(viewer(".panel .verdict > p").last).to_contain_text(
        "Readers outside Airflow have not been"
    )
    expect(viewer(".panel .verdict > p code").first).to_have_text(
        "snowlineage backfill --since 34d"
    )
    viewer.press("Overview")
    expect(card(viewer, "Read by")).to_contain_text("Not known")


def test_the_rerun_list_is_in_order_linked_and_has_its_command(visit, page, errors):
    viewer = visit("explore", "name=raw.orders&select=SHOP.RAW.ORDERS/CENTS")
    viewer.press("What do I rerun?")
    viewer.root.get_by_label("Bad since").fill("2026-03-03T00:00")
    tasks = viewer(".catalog tbody a")
    expect(tasks).to_have_text(
        ["orders › stage", "orders › sell", "payroll › pay_bonus", "reports › report [0]"]
    )
    assert tasks.last.get_attribute("href").endswith("/tasks/report/mapped/0/plugin/task-lineage")
    words = shlex.split(viewer(".command code").text_content())
    assert words[:5] == ["snowlineage", "rerun", "SHOP.RAW.ORDERS.CENTS", "--since", words[4]]
    assert datetime.fromisoformat(words[4]) == datetime(2026, 3, 3, tzinfo=UTC)
    viewer.press("Graph")
    assert refs("RAW.ORDERS.CENTS > STAGING.ORDERS.AMOUNT") <= viewer.edges()


def test_the_rerun_list_marks_what_a_new_try_would_also_do(visit, own_store, errors):
    store, site = own_store
    warehouse.ran(store, ("d", "r", "t"), warehouse.STAGE)
    state = "name=raw.orders&view=rerun&since=2026-03-01T00:00"
    viewer = visit("explore", state, site)
    expect(viewer(".command")).to_be_visible()
    expect(viewer(".mark, .catalog .banner")).to_have_count(0)

    warehouse.ran(store, ("d", "r", "killed"), warehouse.SELL, at=warehouse.TUESDAY, gap="killed")
    with store.writing() as conn:
        save_dag(conn, "d", (DagTask("t", assets=("orders",)),), warehouse.TUESDAY)
    viewer = visit("explore", state, site)
    expect(viewer(".mark")).to_have_text(["updates Asset orders", "may append to SHOP.MARTS.SALES"])
    expect(card(viewer, "Rerun them").locator(".banner code")).to_have_text(
        ["--allow-appends", "--allow-assets"]
    )
    assert "--allow" not in viewer(".command code").text_content()


def test_the_rerun_list_takes_a_pattern_and_a_time_ago_from_the_address(visit, errors):
    viewer = visit("explore", "name=shop.raw.*&view=rerun&since=3000d")
    expect(viewer(".command code")).to_contain_text("rerun 'shop.raw.*' --since")
    assert {"features › build", "orders › stage"} <= set(viewer("tbody a").all_text_contents())
    expect(viewer.root.get_by_label("Bad since")).not_to_have_value("")


def test_a_name_stays_one_word_in_the_rerun_command(visit, own_store, errors):
    store, site = own_store
    source = ("D", "S", "T", "it's $(x) `y`")
    warehouse.ran(store, ("d", "r", "t"), *warehouse.flows_of([(source, "S.T.C")]))
    viewer = visit("explore", 'view=rerun&since=2026-03-01T00:00&name=D.S.T."it\'s $(x) `y`"', site)
    command = viewer(".command code").text_content()
    assert shlex.split(command)[2] == 'D.S.T."it\'s $(x) `y`"'


def test_a_dropped_table_is_marked_wherever_it_is_offered(tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        rows = [write("OLD", X="A.X"), write("KEPT", X="OLD.X", day=2), drop("OLD", day=4)]
        run(store.url, "load", "-", "--account", "sandbox", input=json_lines(rows))
        get = TestClient(app_for(store.url)).get
        lists = (
            get("/api/v1/search?text=d.s.*").json()["matches"],
            get("/explore/schema?part=D&part=S&account=sandbox").json()["tables"],
            get("/explore/graph?name=kept").json()["datasets"],
        )
    for listed in lists:
        assert [own["name"][-1] for own in listed if own.get("dropped_at")] == ["OLD"]


def test_a_tables_page_names_nothing_that_only_a_hidden_dag_links_it_with(shop):
    def page(*dags):
        client = TestClient(app_for(shop, Reader(frozenset(dags), lambda _: True)))
        return client.get("/explore/table?name=pay.bonuses")

    assert page("payroll", "reports").json()["targets"]["BONUS"]
    assert "COSTS" not in page("payroll").text
    assert page("reports").json()["made_from"] == []


def home(store, dags=None):
    return TestClient(app_for(store.url, Reader(dags, lambda _: True))).get("/explore/home").json()


def schemas(page):
    return {own["name"][1]: own["tables"] for own in page["schemas"]}


def test_the_home_of_a_user_with_few_dags_has_only_their_schemas(store_url):
    with Store.open(store_url) as store:
        warehouse.fill(store)
        before = home(store, frozenset({"reports"}))
        refresh_overview(store, Settings())
        after = home(store, frozenset({"reports"}))
        assert schemas(before) == {"PAY": 1, "REPORTS": 1}
        assert schemas(after) == {"PAY": None, "REPORTS": None}
        assert after.keys() == {"schemas", "sees_all"}
        assert schemas(home(store))["PAY"] == 2


def test_the_home_says_when_the_collector_has_stopped_and_still_lists_every_schema(tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        assert refresh_overview(store, Settings())
        with time_machine.travel(datetime.fromisoformat(home(store)["at"]), tick=False):
            assert not refresh_overview(store, Settings())
        warehouse.fill(store)
        with time_machine.travel(datetime.now(UTC) + timedelta(hours=3)):
            page = home(store)
            assert page["is_stale"]
            assert "PAY" in schemas(page)
            assert refresh_overview(store, Settings())
            assert not home(store)["is_stale"]
