"""Who gets formulas from the routes, and how the pages show them."""

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from airflow_snowlineage.ui.readers import Reader
from tests.formulas.conftest import world_with_formulas
from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.ui.pages import Viewer
from tests.ui.pages import errors as errors
from tests.ui.serving import app_for, serving

MARKUP = '"<img src=x>"'


@pytest.fixture(scope="module")
def world(tmp_path_factory, running_sandbox):
    url = f"sqlite:///{tmp_path_factory.mktemp('pages')}/store.db"
    with world_with_formulas(url, running_sandbox) as world:
        world.task(
            f"create table src (y varchar, {MARKUP} int)",
            f"create table kpi as select y, sum({MARKUP}) / 777 as total from src "
            "where length(y) > 888 group by y",
            "create view shown as select total * 777 as total from kpi where total > 888",
        )
        world.poll()
        yield world


@pytest.mark.parametrize("table", ["kpi", "shown"])
@pytest.mark.parametrize(
    "route", ["api/v1/upstream", "api/v1/describe", "explore/graph", "explore/table"]
)
@pytest.mark.parametrize("dags", [None, frozenset({"dag"})])
def test_only_those_who_may_read_a_dags_sql_get_its_formulas(world, route, table, dags):
    def ask(may_read):
        reader = Reader(dags, lambda _: may_read)
        with TestClient(app_for(str(world.store.url), reader)) as client:
            reply = client.get(f"/{route}", params={"name": f"{world.database}.s.{table}"})
        assert reply.status_code == 200
        return [" 777" in reply.text, "> 888" in reply.text]

    assert (ask(True), ask(False)) == ([True, True], [False, False])


def test_the_pages_show_formulas_as_text(world, page, errors):
    formula = f"SUM({MARKUP}) / 777"
    with serving(str(world.store.url)) as site:
        page.goto(f"{site}/snowlineage/explore#name={world.database}.S.KPI&view=overview")
        viewer = Viewer(page).loaded()
        expect(viewer("tbody .formula .badge")).to_have_text(["copy", "aggregated"])
        expect(viewer("tbody .formula code")).to_have_text([formula])
        expect(viewer(".clause")).to_have_text(["WHERE LENGTH(y) > 888", "GROUP BY y"])
        expect(viewer(".formula img")).to_have_count(0)

        viewer("tbody td:first-child").get_by_text("TOTAL").click()
        expect(viewer(".edge-card .formula code")).to_have_text([formula, "total * 777"])
        expect(viewer(".formula img")).to_have_count(0)
