"""From a running task to its tab: all of Airflow, with its default login, against the sandbox."""

import json
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from demo.local_airflow import run_path
from tests.support.airflow import running_airflow
from tests.support.shared import REPO
from tests.ui.pages import Viewer, log_in

pytestmark = pytest.mark.slow

WRITTEN = {
    ("HELLO.SHOP.ORDER_TOTALS/CUSTOMER", "HELLO.SHOP.INVOICES/BILLED_TO"),
    ("HELLO.SHOP.ORDER_TOTALS/TOTAL", "HELLO.SHOP.INVOICES/TAX"),
    ("HELLO.SHOP.ORDER_TOTALS/TOTAL", "HELLO.SHOP.INVOICES/GROSS"),
}
FROM_A, FROM_B, BROKEN = (
    f"CREATE OR REPLACE TABLE d.s.t AS SELECT x FROM d.s.{source}" for source in ("a", "b", "none")
)
A, B = ({(f"D.S.{source}/X", "D.S.T/X")} for source in "AB")


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("live")


@pytest.fixture(scope="module")
def store(folder):
    with Store.open(f"sqlite:///{folder}/store.db") as store:
        yield store


@pytest.fixture(scope="module")
def airflow(sandbox, folder, store):
    env = {
        **sandbox.environment(),
        "AIRFLOW_CONN_SNOWFLAKE_DEFAULT": sandbox.airflow_connection(),
        "AIRFLOW__SNOWLINEAGE__POLL_INTERVAL": "3",
        "AIRFLOW__SNOWLINEAGE__STORE_PATH": str(folder / "store.db"),
        "NIGHTLY_PLAN": str(folder / "plan.json"),
    }
    dags = [REPO / "dags" / "hello_lineage.py", Path(__file__).parent / "dags" / "live"]
    with running_airflow(folder, dags, env) as airflow:
        yield airflow


def test_a_tab_tells_the_truth_on_later_runs(airflow, sandbox, store, folder, page, errors):
    for sql in ("DATABASE d", "SCHEMA d.s", "TABLE d.s.a (x INT)", "TABLE d.s.b (x INT)"):
        sandbox.execute(f"CREATE {sql}")
    account = Account("sandbox", "snowflake://sandbox", "snowflake_default", sandbox.connect)
    settings = Settings(poll_interval=timedelta(0))
    viewer = Viewer(page, framed=True)
    status = viewer(".status .banner").first

    def plan(*tries):
        (folder / "next.json").write_text(json.dumps(tries))
        (folder / "next.json").replace(folder / "plan.json")

    def open_tab(run_id):
        page.goto(f"{airflow.url}/dags/nightly/runs/{quote(run_id)}/plugin/run-lineage")
        viewer.loaded()

    def finish(run_id):
        airflow.wait("nightly", run_id)
        run_poll(store, account, settings)
        open_tab(run_id)

    def run(run_id, *tries):
        plan(*tries)
        finish(airflow.trigger("nightly", dag_run_id=run_id))

    log_in(page, errors, airflow.url, airflow.user, airflow.password)
    run("first", FROM_A)
    assert viewer.edges() == A
    expect(status).to_contain_text("Not compared.")

    plan()
    open_tab(airflow.trigger("nightly", dag_run_id="unchanged"))
    expect(viewer("body")).to_contain_text("Waiting for")
    plan(FROM_A)
    airflow.wait("nightly", "unchanged")
    run_poll(store, account, settings)
    viewer.expect_edges(A, ":not(.unconfirmed)")  # With no reload.
    expect(status).to_contain_text('Unchanged. The same edges as run "first".')

    run("failed", BROKEN)
    expect(status).to_contain_text('Failed. 1 statement of task "load" failed')
    assert viewer.edges(".unconfirmed") == A

    run("retried", BROKEN, FROM_A)
    assert viewer.edges(":not(.new)") == A
    expect(status).to_contain_text('Unchanged. The same edges as run "unchanged".')

    plan(FROM_B)
    clear = {"dag_run_id": "retried", "only_failed": False, "dry_run": False}
    airflow.api("POST", "/dags/nightly/clearTaskInstances", json=clear)
    finish("retried")
    expect(status).to_contain_text("Changed: 1 edge new, 1 edge gone")
    assert (viewer.edges(".new"), viewer.edges(".superseded")) == (B, A)

    run("same", [FROM_B, BROKEN])
    expect(status).to_contain_text("Failed.")
    assert viewer.edges() == viewer.edges(":not(.new)") == B

    airflow.api("DELETE", run_path("nightly", "same"))
    run("same", FROM_A)
    assert (viewer.edges(".new"), viewer.edges(".gone")) == (A, B)
    expect(status).to_contain_text('compared with run "retried"')

    # The hook refuses an empty statement in Python, so Snowflake sees no failure.
    run("raised", "")
    expect(status).to_contain_text('Task "load" failed in Airflow')
    assert viewer.edges(".unconfirmed") == A

    run("after", FROM_A)
    expect(status).to_contain_text('Unchanged. The same edges as run "same".')

    plan(FROM_B)
    airflow.api("POST", "/dags/nightly/clearTaskInstances", json=clear | {"dag_run_id": "raised"})
    finish("raised")
    open_tab("after")
    expect(status).to_contain_text('Unchanged. The same edges as run "same".')

    airflow.api("DELETE", run_path("nightly", "raised"))
    page.goto(f"{airflow.url}/dags/nightly/plugin/dag-lineage")
    expect(status).to_contain_text('From a deleted run: 1 edge last written by run "raised".')


def test_the_operators_link_opens_a_tab_that_waits_and_then_draws(airflow, sandbox, page, errors):
    sandbox.set_lag(3600)
    run_id = airflow.trigger("hello_lineage", dag_run_id="manual+1")
    log_in(page, errors, airflow.url, airflow.user, airflow.password)
    links = "/dags/hello_lineage/dagRuns/manual%2B1/taskInstances/bill/links"
    airflow.wait_for(lambda: airflow.api("GET", links)["extra_links"]["Lineage"], "the link")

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
