"""The pages in Chromium, inside a frame with the sandbox of Airflow 3.2, the strictest."""

import json
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from airflow_snowlineage.formats.viewer import npm
from airflow_snowlineage.lineage.model import WHOLE, Basis, Column, Dataset, Edge, Space
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import QueryState
from tests.ui import warehouse
from tests.ui.pages import refs
from tests.ui.serving import serving
from tests.ui.warehouse import SECOND_RUN, WIDE_COLUMNS

pytestmark = pytest.mark.usefixtures("errors")


def test_sources_level_and_filters_change_what_is_drawn(visit):
    viewer = visit("tab", dag_id="orders", task_id="sell", map_index="{MAP_INDEX}")
    assert viewer.edges(".unresolved") == refs("RAW.RATES.RATE > MARTS.SALES.REVENUE")
    customer = "STAGING.ORDERS.CUSTOMER > MARTS.SALES.CUSTOMER"
    viewer.press("Direct")
    viewer.expect_edges(refs(customer, "STAGING.PAID.AMOUNT > MARTS.SALES.REVENUE"))
    viewer.press("Base")
    viewer.expect_edges(
        refs(
            customer,
            "STAGING.ORDERS.AMOUNT > MARTS.SALES.REVENUE",
            "RAW.RATES.RATE > MARTS.SALES.REVENUE",
        )
    )
    viewer.press("Tables")
    viewer.expect_edges(
        {(f"SHOP.{name}", "SHOP.MARTS.SALES") for name in ("STAGING.ORDERS", "RAW.RATES")}
    )

    viewer = visit("tab", dag_id="orders", task_id="stage")
    expect(viewer.row("SHOP.RAW.ORDERS/IS_TEST")).to_have_count(0)
    viewer.press("Filters")
    viewer.expect_edges({("SHOP.RAW.ORDERS/IS_TEST", "SHOP.STAGING.ORDERS")}, ".indirect")


def test_every_export_works_in_a_frame_that_may_not_download(visit):
    viewer = visit("tab", dag_id="payroll", run_id=SECOND_RUN)
    diagram = viewer.download("Mermaid")
    assert diagram.count("-->") == 2
    assert viewer.copied("Copy Mermaid") == diagram
    assert len(json.loads(viewer.download("JSON"))["edges"]) == 2
    assert len(viewer.download("CSV").splitlines()) == 3
    assert {"SALARY", "BONUS"} <= set(ElementTree.fromstring(viewer.download("SVG")).itertext())

    viewer.press("Mermaid")
    viewer(".picture image").wait_for()
    assert viewer(".mermaid-pane pre").text_content() == diagram
    assert "flowchart" in ElementTree.fromstring(viewer.download("SVG")).get("aria-roledescription")


def test_copying_works_without_the_clipboard_api(visit, page):
    page.add_init_script("if (window !== top) delete Navigator.prototype.clipboard")
    assert visit("tab", dag_id="payroll").copied("Copy Mermaid").startswith("flowchart")


def test_links_work_in_a_frame_that_may_not_open_or_leave(visit, page):
    # Answered here, so that nothing is asked of Snowflake's host.
    page.context.route("https://app.snowflake.com/**", lambda route: route.fulfill(body="ok"))
    viewer = visit("tab", "view=queries", dag_id="reports")
    query_id = viewer(".query-list code").text_content()
    with page.context.expect_page() as opened:
        viewer.root.get_by_role("link", name="Open", exact=True).click()
    opened.value.wait_for_url(f"https://app.snowflake.com/acme/main/**/{query_id}/**")

    with page.context.expect_page() as opened:
        viewer.root.get_by_role("link", name="Open in a new tab").click()
    expect(opened.value.locator(".query-list code")).to_have_text(query_id)

    viewer.root.get_by_role("link", name="report [0]").click()
    page.wait_for_url("**/dags/reports/runs/*/tasks/report/mapped/0/plugin/task-lineage")


@pytest.mark.parametrize(
    ("task_id", "words"),
    [
        ("waits", ["ACCESS_HISTORY", "UTC at the latest"]),
        ("fails", ["failed", "wrote nothing"]),
        ("reads", ["only read"]),
        ("killed", ["Edges may be missing", "the task was killed"]),
        ("never_ran", ["Nothing recorded"]),
    ],
)
def test_each_outcome_explains_itself(visit, task_id, words):
    shown = visit("tab", dag_id="troubles", task_id=task_id)("body").inner_text()
    assert not [word for word in words if word not in shown]


def test_a_waiting_tab_fills_in_by_itself(visit, page, own_store):
    store, site = own_store
    warehouse.ran(store, ("orders", "run", "waits"), state=QueryState.PENDING)
    page.clock.install()
    viewer = visit("tab", site=site, dag_id="orders")
    assert not viewer.edges()
    warehouse.ran(store, ("orders", "run", "report"), warehouse.REPORT)
    page.clock.fast_forward("00:30")
    viewer.expect_edges(refs("PAY.BONUSES.BONUS > REPORTS.COSTS.TOTAL"))
    expect(viewer(".banner.waiting")).to_contain_text("at the latest")


def test_a_missing_store_explains_itself_and_can_be_tried_again(visit, errors, tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    with serving(url) as site:
        viewer = visit("tab", site=site, dag_id="reports")
        expect(viewer(".stage > .empty")).to_contain_text("store_conn_id")
        with Store.open(url) as store:
            warehouse.ran(store, ("reports", "run", "report"), warehouse.REPORT)
        viewer.press("Try again")
        viewer.expect_edges(refs("PAY.BONUSES.BONUS > REPORTS.COSTS.TOTAL"))
    assert "503" in errors.pop()


def test_without_the_libraries_the_edges_and_the_text_are_listed(visit, monkeypatch, tmp_path):
    monkeypatch.setattr(npm, "VENDOR", tmp_path)
    viewer = visit("tab", dag_id="payroll")
    expect(viewer(".edge-list tbody tr")).to_have_count(2)
    expect(viewer(".banner")).to_contain_text("snowlineage doctor")
    viewer.press("Mermaid")
    expect(viewer(".mermaid-pane pre")).to_contain_text("SALARY")


def test_a_wide_table_folds_yet_any_column_can_be_found(visit):
    viewer = visit("tab", dag_id="features")
    rows = viewer('.column[data-ref^="SHOP.MARTS.FEATURES/"] .name')
    assert rows.all_text_contents() == WIDE_COLUMNS[:16]
    last = WIDE_COLUMNS[-1]
    viewer.search(f"features.{last}")
    viewer.expect_edges(refs(f"RAW.EVENTS.{last} > MARTS.FEATURES.{last}"), "[data-lit]")
    expect(viewer.row(f"SHOP.MARTS.FEATURES/{last}")).to_be_in_viewport()
    viewer('.fold[data-ref="SHOP.MARTS.FEATURES"]').click()
    expect(rows).to_have_text(WIDE_COLUMNS)


def test_the_explorer_expands_hop_by_hop_and_goes_back(visit, page):
    viewer = visit("explore")
    viewer.search("costs")
    viewer.press("Graph")
    first = refs("PAY.BONUSES.BONUS > REPORTS.COSTS.TOTAL")
    viewer.expect_edges(first)
    viewer.press("Show one more hop upstream of SHOP.PAY.BONUSES")
    second = refs(
        "MARTS.SALES.REVENUE > PAY.BONUSES.BONUS", "PAY.SALARIES.SALARY > PAY.BONUSES.BONUS"
    )
    viewer.expect_edges(first | second)
    # Nothing feeds SALARIES, so it has no button.
    expect(viewer(".plus")).to_have_attribute(
        "aria-label", "Show one more hop upstream of SHOP.MARTS.SALES"
    )
    assert len(viewer.download("CSV").splitlines()) == 4

    page.reload()
    viewer.expect_edges(first | second)
    viewer.search("salaries")
    viewer.expect_edges(refs("PAY.SALARIES.SALARY > PAY.BONUSES.BONUS"))
    page.evaluate("history.back()")
    viewer.expect_edges(first | second)


def test_an_edge_shows_its_evidence_times_and_task(visit):
    viewer = visit("explore", "name=staging.paid")
    viewer(".surface .link.proven").dispatch_event("click")
    shown = viewer(".panel").inner_text()
    for words in ("proven", "2026-03-02 02:01 UTC", "2026-03-03 02:01 UTC", "orders › sell"):
        assert words in shown


def test_a_column_that_is_only_filtered_on_does_not_look_unused(visit):
    viewer = visit("explore")
    viewer.search("is_test")
    viewer.expect_edges({("SHOP.RAW.ORDERS/IS_TEST", "SHOP.STAGING.ORDERS")}, ".indirect")
    expect(viewer(".tally .downstream")).to_contain_text("1 table by a filter or join")


def test_a_view_is_not_counted_as_a_table(visit):
    viewer = visit("explore", "name=staging.orders.amount&select=SHOP.STAGING.ORDERS/AMOUNT")
    expect(viewer(".tally .downstream")).to_contain_text("4 columns, 3 tables, 1 view")


def test_a_near_miss_and_an_earlier_day(visit, errors):
    viewer = visit("explore", "name=staging.orders.custommer")
    assert "404" in errors.pop()
    viewer.press("SHOP.STAGING.ORDERS.CUSTOMER")
    today, monday = (
        refs(f"RAW.ORDERS.{name} > STAGING.ORDERS.CUSTOMER") for name in ("BUYER", "EMAIL")
    )
    viewer.expect_edges(monday, ".retired")
    assert today <= viewer.edges()
    viewer.root.get_by_label("As of").fill("2026-03-02")
    viewer.expect_edges(set(), ".retired")
    assert viewer.edges("[data-lit=upstream]") == monday


def test_the_keyboard_is_enough(visit, page):
    viewer = visit("explore")
    expect(viewer.root.get_by_role("combobox")).to_be_focused()
    page.keyboard.type("pay.bonuses")
    page.keyboard.press("Enter")
    viewer.root.get_by_role("button", name="Graph").press("Enter")
    viewer.row("SHOP.PAY.BONUSES").wait_for()
    for _ in range(20):
        if viewer(".surface:focus").count():
            break
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    expect(viewer.row("SHOP.PAY.BONUSES/BONUS")).to_be_focused()
    page.keyboard.press("Enter")
    viewer.row("SHOP.RAW.ORDERS/CENTS").wait_for()
    page.keyboard.press("ArrowRight")
    expect(viewer.row("SHOP.REPORTS.COSTS/TOTAL")).to_be_focused()
    page.keyboard.press("Escape")
    expect(viewer(".panel")).to_be_hidden()
    page.keyboard.press("/")
    expect(viewer.root.get_by_role("combobox")).to_be_focused()


def test_dragging_pans_without_selecting_and_the_wheel_zooms(visit, page):
    viewer = visit("tab", dag_id="payroll")
    row = viewer.row("SHOP.PAY.BONUSES/BONUS")
    before = row.bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 10)
    page.mouse.down()
    page.mouse.move(before["x"] + 120, before["y"] + 10, steps=3)
    page.mouse.up()
    assert row.bounding_box()["x"] == pytest.approx(before["x"] + 100, abs=1)
    expect(viewer(".panel")).to_be_hidden()
    world = viewer(".stage > .camera .world")
    transform = world.get_attribute("transform")
    page.mouse.wheel(0, -200)
    expect(world).not_to_have_attribute("transform", transform)
    assert row.bounding_box()["width"] > before["width"] * 1.2


def test_the_theme_follows_airflow(visit, page):
    viewer = visit("tab", dag_id="payroll")
    expect(viewer("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.evaluate("document.documentElement.className = 'dark'")
    expect(viewer("body")).to_have_css("background-color", "rgb(22, 29, 45)")


def test_cycles_end_and_a_stage_is_not_the_table_of_its_name(visit, own_store):
    store, site = own_store
    table = warehouse.column("S.A.X").dataset
    stage = Dataset(table.parts, Space.STAGE)
    load = Edge(Column(stage, WHOLE), Column(table, WHOLE), Basis.RECORDED)
    cycle = [("S.A.X", "S.B.X"), ("S.B.X", "S.C.X"), ("S.C.X", "S.A.X"), ("S.C.X", "S.C.X")]
    flows = [warehouse.flow([load, warehouse.edge(*cycle[2])])]
    flows += warehouse.flows_of([*cycle[:2], cycle[3]])
    warehouse.ran(store, ("loops", "run", "task"), *flows)
    viewer = visit("tab", site=site, dag_id="loops")
    viewer.row("SHOP.S.B/X").click()
    wanted = refs(*map(" > ".join, cycle)) | {("stage:SHOP.S.A", "SHOP.S.A")}
    viewer.expect_edges(wanted, "[data-lit]")
    for side in ("upstream", "downstream"):
        expect(viewer(f".tally .{side}")).to_contain_text("2 columns, 2 tables")
    expect(viewer(".tally .upstream")).to_contain_text("2 tables, 1 stage, in a cycle")


def test_awkward_names_survive_the_search_the_panel_and_the_address(visit, page, own_store):
    store, site = own_store
    source = ("D/B", "a&b=c#d", '<img src=x onerror="alert(1)">', "50% + é")
    warehouse.ran(store, ("d", "r", "<b>t</b>"), *warehouse.flows_of([(source, "S.T.C")]))
    viewer = visit("explore", site=site)
    viewer.search("50%")
    expect(viewer(".panel h2")).to_have_text(source[-1])
    page.reload()
    expect(viewer(".panel h2")).to_have_text(source[-1])
    expect(viewer(".panel .edge-card a")).to_have_text("d › <b>t</b>")
    expect(viewer(".surface .link[data-lit]")).to_have_count(1)
    expect(viewer("img")).to_have_count(0)


def test_a_huge_answer_is_cut_with_a_notice_and_can_still_be_traced(visit, own_store):
    store, site = own_store
    pairs = [(f"S.HUB.C{n % 25}", f"S.T{n // 25}.C{n % 25}") for n in range(2100)]
    warehouse.ran(store, ("hub", "run", "task"), *warehouse.flows_of(pairs))
    viewer = visit("explore", "name=s.hub&level=column", site=site)
    expect(viewer(".banner.warning")).to_contain_text("Cut")
    assert len(viewer.edges()) == 2000
    viewer.row("SHOP.S.HUB/C1").click()
    wanted = refs(*(" > ".join(pair) for pair in pairs if pair[0] == "S.HUB.C1"))
    viewer.expect_edges(wanted, "[data-lit]")


def test_a_new_hop_is_brought_into_view(visit, page):
    page.set_viewport_size({"width": 640, "height": 500})
    viewer = visit("explore", "name=pay.bonuses")
    viewer.press("Show one more hop upstream of SHOP.MARTS.SALES")
    expect(viewer.row("SHOP.STAGING.PAID")).to_be_in_viewport(ratio=1)


def test_a_dropped_request_keeps_the_graph_and_is_tried_again(visit, page, errors):
    page.clock.install()
    viewer = visit("tab", dag_id="payroll")
    drawn = viewer.edges()
    page.route("**/tab/graph?*", lambda route: route.abort(), times=1)
    page.clock.fast_forward("02:30")
    expect(viewer(".status")).to_contain_text("out of date")
    assert viewer.edges() == drawn
    assert "ERR_FAILED" in errors.pop()
    page.clock.fast_forward("00:30")
    expect(viewer(".status")).to_be_empty()


def test_back_returns_to_a_shared_view_after_a_reload_and_the_date_follows(visit, page):
    viewer = visit("explore", "name=pay.salaries&sources=nonsense")
    shared = viewer.edges()
    viewer.search("costs.total")
    viewer.row("SHOP.REPORTS.COSTS/TOTAL").wait_for()
    viewer.root.get_by_label("As of").fill("2026-03-04")
    page.reload()
    expect(viewer.root.get_by_label("As of")).to_have_value("2026-03-04")
    page.go_back()
    viewer.expect_edges(shared)
    expect(viewer.root.get_by_label("As of")).to_have_value("")


def test_an_address_with_too_many_expansions_still_draws(visit):
    viewer = visit("explore", "name=pay.salaries" + "".join(f"&upstream=T{n}" for n in range(70)))
    viewer.expect_edges(refs("PAY.SALARIES.SALARY > PAY.BONUSES.BONUS"))


def test_find_takes_the_focus_and_the_arrows_reach_every_source(visit, page):
    viewer = visit("tab", dag_id="payroll")
    for _ in range(2):
        viewer.search("bonuses bonus")
        expect(viewer.row("SHOP.PAY.BONUSES/BONUS")).to_be_focused()
        reached = set()
        for key in ("ArrowLeft", "ArrowLeft", "ArrowDown"):
            page.keyboard.press(key)
            reached.add(viewer(".row:focus").get_attribute("data-ref"))
        assert reached == {"SHOP.MARTS.SALES/REVENUE", "SHOP.PAY.SALARIES/SALARY"}

    viewer.press("Edges")
    viewer(".edge-list [data-ref$='/SALARY']").press("Enter")
    expect(viewer(".edge-list [data-ref$='/SALARY']")).to_be_focused()
    viewer(".menu summary").click()
    page.keyboard.press("Shift+Tab")
    expect(viewer(".menu .popover")).to_be_hidden()


def test_a_path_stays_while_one_of_its_edges_is_selected(visit):
    viewer = visit("tab", "select=SHOP.MARTS.SALES/CUSTOMER&only=1", dag_id="orders")
    path = viewer.edges()
    viewer(".surface .link").first.dispatch_event("click")
    expect(viewer(".panel .eyebrow")).to_have_text("1 edge")
    assert viewer.edges() == path
    assert len(path) == 2


def test_a_hubs_neighbours_are_grouped_by_schema_and_sorted(visit, own_store):
    store, site = own_store
    pairs = [("S.HUB.C", f"{'AB'[n % 2]}.T{n}.C") for n in range(100)]
    warehouse.ran(store, ("hub", "run", "task"), *warehouse.flows_of(pairs))
    viewer = visit("explore", "name=s.hub", site=site)
    assert viewer(".header .name").all_text_contents() == ["HUB", "50 tables", "50 tables"]
    assert len(viewer.download("CSV").splitlines()) == 101
    viewer(".fold").first.click()
    group = viewer.root.get_by_role("group", name="50 tables in SHOP.A")
    expect(group.locator(".member .name")).to_have_text([f"T{n}" for n in range(0, 100, 2)])


def test_names_that_are_alike_can_be_told_apart(visit, own_store):
    store, site = own_store
    long = [f"{'A' * 40}_{middle}_{'Z' * 40}" for middle in ("NET", "GROSS")]
    sources = [("a.b", "C", "T", long[0]), ("a", "b.C", "T", long[1])]
    warehouse.ran(store, ("d", "r", "t"), *warehouse.flows_of([(s, "S.T.C") for s in sources]))
    viewer = visit("tab", "select=SHOP.S.T/C", site=site, dag_id="d")
    assert set(viewer(".surface .place").all_text_contents()) == {'"a.b".C', '"a"."b.C"', "SHOP.S"}
    assert set(long) <= set(viewer(".surface .name").all_text_contents())
    assert set(viewer(".edge-card small").all_text_contents()) == {'"a.b".C.T', '"a"."b.C".T'}


def test_one_name_in_two_accounts_can_be_told_apart_and_followed(visit, own_store):
    store, site = own_store
    for account in ("east", "west"):
        warehouse.ran(store, ("d", "r", account), warehouse.REPORT, account=account)
    viewer = visit("tab", site=site, dag_id="d")
    assert "west,west" in viewer.download("CSV")
    viewer(".column[data-ref*=west][data-ref$=TOTAL]").click()
    link = viewer.root.get_by_role("link", name="Explore across DAGs").get_attribute("href")
    viewer = visit("explore", link.partition("#")[2], site)
    viewer.expect_edges(refs("PAY.BONUSES.BONUS > REPORTS.COSTS.TOTAL"))
    viewer.root.get_by_role("combobox").fill("total")
    places = viewer("[role=option] .muted")
    expect(places).to_have_text([f"SHOP.REPORTS.COSTS in {each}" for each in ("east", "west")])


def test_a_table_opens_with_its_present_columns(visit, own_store):
    store, site = own_store
    before = warehouse.flows_of([("S.A.X", "RAW.ORDERS.ID"), ("S.A.Y", "RAW.ORDERS.OLD")])
    warehouse.ran(store, ("d", "one", "t"), *before)
    now = warehouse.flows_of([("S.A.X", "RAW.ORDERS.ID")])
    warehouse.ran(store, ("d", "two", "t"), *now, warehouse.STAGE, at=warehouse.TUESDAY)
    columns = visit("explore", "name=raw.orders", site)(".column[data-ref*='RAW.ORDERS'] .name")
    assert set(columns.all_text_contents()) == {"ID", "BUYER", "CENTS", "IS_TEST"}
