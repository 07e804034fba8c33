"""From a running task to its tab: all of Airflow, with its default login, against the sandbox."""

import pytest
from playwright.sync_api import expect

from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.store.store import Store
from tests.support.airflow import running_airflow
from tests.support.shared import REPO
from tests.ui.pages import Viewer, log_in

pytestmark = pytest.mark.slow

WRITTEN = {
    ("HELLO.SHOP.ORDER_TOTALS/CUSTOMER", "HELLO.SHOP.INVOICES/BILLED_TO"),
    ("HELLO.SHOP.ORDER_TOTALS/TOTAL", "HELLO.SHOP.INVOICES/TAX"),
    ("HELLO.SHOP.ORDER_TOTALS/TOTAL", "HELLO.SHOP.INVOICES/GROSS"),
}


def test_the_operators_link_opens_a_tab_that_waits_and_then_draws(tmp_path, page, errors):
    store = tmp_path / "store.db"
    Store.open(f"sqlite:///{store}").close()
    with Sandbox(lag=3600) as sandbox:
        env = {
            **sandbox.environment(),
            "AIRFLOW_CONN_SNOWFLAKE_DEFAULT": sandbox.airflow_connection(),
            "AIRFLOW__SNOWLINEAGE__POLL_INTERVAL": "3",
            "AIRFLOW__SNOWLINEAGE__STORE_PATH": str(store),
        }
        with running_airflow(tmp_path, [REPO / "dags" / "hello_lineage.py"], env) as airflow:
            run_id = airflow.trigger("hello_lineage", dag_run_id="manual+1")
            log_in(page, errors, airflow.url, airflow.user, airflow.password)
            links = "/dags/hello_lineage/dagRuns/manual%2B1/taskInstances/bill/links"
            airflow.wait_for(
                lambda: airflow.api("GET", links)["extra_links"]["Lineage"], "the link"
            )

            page.goto(f"{airflow.url}/dags/hello_lineage/runs/manual%2B1/tasks/bill/details")
            link = page.locator(f"a[href^='{airflow.url}'][href$='/plugin/task-lineage']")
            page.goto(link.get_attribute("href"))
            viewer = Viewer(page, framed=True)
            expect(viewer(".stage > .empty")).to_contain_text("to appear in ACCESS_HISTORY, until")

            sandbox.set_lag(0)
            assert airflow.wait("hello_lineage", run_id) == "success"
            viewer.press("Direct")
            viewer.expect_edges(WRITTEN)
            viewer.press("Queries")
            expect(viewer(".query-list td .badge.resolved")).to_have_count(1)
            page.goto("about:blank")  # Or its next poll would fail on the console.
