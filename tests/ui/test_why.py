"""The route ``why``, the home's findings, a table's chart of rows and the "Why?" view."""

from datetime import UTC, datetime, timedelta
from unittest.mock import patch
from urllib.parse import urlencode

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.pages import count_findings, refresh_overview
from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.jobs import metrics
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Meta, Store, save_meta
from airflow_snowlineage.ui.readers import Reader
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.ui.serving import app_for, serving
from tests.ui.test_catalog import card, home
from tests.usage.rows import read, write

DASHBOARD = "Metabase dashboard 7"


def nights():
    """Last night RAW got half its rows. It feeds KEPT, which only filters what goes into MART."""
    last_night = datetime.now(UTC) - timedelta(hours=2)
    for days in range(30):
        rows = 400 + days % 3 if days else 200
        query = 'SELECT id FROM mart\n-- {"client":"Metabase","dashboardId":7}'
        statements = (
            write("RAW", ID="", user="<b>LOADER") | {"ROWS_INSERTED": rows},
            write("KEPT", ID="RAW.ID") | {"ROWS_INSERTED": rows},
            write("MART", ID="OTHER.ID", where="KEPT.ID") | {"ROWS_INSERTED": rows},
            read("MART.ID", QUERY_TEXT=query),
        )
        for minutes, row in enumerate(statements):
            at = last_night - timedelta(days=days) + timedelta(minutes=minutes)
            yield row | {"QUERY_START_TIME": at.isoformat()}


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    with Store.open(f"sqlite:///{tmp_path_factory.mktemp('morning')}/store.db") as store:
        run(store.url, "load", "-", "--account", "sandbox", input=json_lines(list(nights())))
        refresh_overview(store, Settings())
        yield store


@pytest.fixture(scope="module")
def site(morning):
    with serving(morning.url) as url:
        yield url


def ask(url, dags=None, route="api/v1/why", **query):
    client = TestClient(app_for(url, Reader(dags, lambda _: True)))
    return client.get(f"/{route}", params=query)


@pytest.mark.parametrize("query", [{}, {"name": DASHBOARD}, {"name": "mart", "since": "2d"}])
def test_the_route_answers_as_the_catalog_does(morning, query):
    answer = ask(morning.url, **query).json()
    assert answer["causes"] == to_document(Catalog(morning).why(**query))["causes"]
    assert [own["table"] for own in answer["causes"]] == ["D.S.RAW"]


def test_the_route_explains_a_bad_time(morning):
    assert ask(morning.url, since="Monday").json()["error"] == "bad_input"


def test_a_user_with_few_dags_learns_nothing_of_other_writers(morning, shop):
    dags = frozenset({"reports"})
    assert "D.S." not in ask(morning.url, dags).text
    assert ask(morning.url, dags, name="d.s.mart").status_code == 404
    absent = ask(morning.url, dags, name="Metabase dashboard 8").text
    assert ask(morning.url, dags, name=DASHBOARD).text == absent.replace("d 8", "d 7")
    assert "findings" not in home(morning, dags)
    assert "SALARIES" in ask(shop, None, "explore/why", name="costs").text
    own = ask(shop, dags, "explore/why", name="costs").text
    assert "BONUSES" in own
    assert "SALARIES" not in own


def test_the_home_lists_causes_and_the_gauge_counts_findings(morning):
    [item] = home(morning)["findings"]["items"]
    assert home(morning)["findings"]["count"] == 1
    assert item["detail"].startswith("It got 200 rows at")
    assert item["detail"].endswith(f"{DASHBOARD}.")
    with patch.object(metrics, "Stats") as stats:
        metrics.gauge_findings(count_findings(morning))
    stats.gauge.assert_called_once_with("snowlineage.findings", 3)


def test_an_overview_of_another_form_is_ignored_and_replaced(tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        lists = {"schemas": [], "changes": [], "checks": []}
        with store.writing() as conn:
            save_meta(conn, Meta.OVERVIEW, {"at": datetime.now(UTC), "took": "PT9S", **lists})
        assert "findings" not in home(store)
        assert count_findings(store) is None
        assert refresh_overview(store, Settings())
        assert count_findings(store) == 0


def test_a_dashboard_leads_to_the_cause_its_fix_and_its_chart(visit, errors):
    viewer = visit("explore")
    viewer.search("dashboard 7")
    cause = card(viewer, "Likely cause")
    expect(cause).to_contain_text("D.S.RAW got 200 rows")
    expect(cause).to_contain_text("Written by user <b>LOADER")
    expect(cause.locator(".command code")).to_contain_text("snowlineage rerun D.S.RAW --since")
    expect(viewer.root.get_by_role("button", name="Overview")).to_be_hidden()
    expect(viewer("[data-mark=affected]")).to_have_count(2)
    viewer("[data-mark=cause] .header").click()
    expect(card(viewer, "Unusual writes")).to_contain_text("D.S.RAW got 200 rows")
    chart = viewer.root.get_by_role("img", name="The last write: 200 rows, usually")
    expect(chart.locator("g")).to_have_count(30)
    expect(chart.locator(".unusual")).to_have_count(1)


@pytest.mark.parametrize("view", ["why", "graph"])
def test_a_dashboard_is_drawn_at_the_end_of_its_own_graph(visit, errors, view):
    viewer = visit("explore", urlencode({"name": DASHBOARD, "view": view}))
    expect(viewer(".header .name:visible").filter(has_text=DASHBOARD)).to_have_count(1)


def test_a_table_that_a_cause_reached_shows_its_own_write_and_leads_to_the_cause(visit, errors):
    viewer = visit("explore", "name=mart&view=overview")
    unusual = card(viewer, "Unusual writes")
    expect(unusual.locator(".entry")).to_contain_text(["D.S.MART got 200 rows"])
    unusual.get_by_role("link").click()
    expect(card(viewer, "Likely cause")).to_contain_text("D.S.RAW got 200 rows")


def test_a_cause_leads_to_the_reruns_since_its_time(visit, errors):
    viewer = visit("explore", "name=mart&view=why")
    viewer.root.get_by_role("link", name="See what to rerun").click()
    expect(viewer("h2:visible")).to_have_text("D.S.RAW")
    expect(viewer("tbody tr:visible").first).to_contain_text("Repeat this write by hand")


def test_a_finding_leads_to_its_view_and_a_comment_stays_text(visit, page, errors):
    def comment(route):
        answer = route.fetch().json()
        answer["columns"][0]["comment"] = "<i>The key</i>"
        route.fulfill(json=answer)

    page.route("**/explore/table?*", comment)
    viewer = visit("explore")
    card(viewer, "Unusual writes").get_by_role("link", name="D.S.RAW").click()
    expect(card(viewer, "Likely cause")).to_contain_text("D.S.RAW got 200 rows")
    expect(card(viewer, "Likely cause").locator("li")).to_contain_text(["KEPT", "MART", DASHBOARD])
    expect(viewer("[data-mark=cause] .name")).to_have_text("RAW")
    viewer.press("Overview")
    expect(card(viewer, "Columns")).to_contain_text("<i>The key</i>")
