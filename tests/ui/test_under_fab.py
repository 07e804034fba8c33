"""Chromium against Airflow's API server: FAB's login and rules, a path prefix, and PostgreSQL."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import pytest
import requests
from playwright.sync_api import expect

from airflow_snowlineage.catalog.pages import refresh_overview
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from tests.support.airflow import AirflowUnderTest
from tests.support.postgres import airflow_uri
from tests.ui import warehouse
from tests.ui.pages import Viewer, log_in, refs
from tests.ui.serving import app_for
from tests.ui.warehouse import FIRST_RUN, SECOND_RUN
from tests.usage import people

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
STAGE = refs(
    "RAW.ORDERS.ID > STAGING.ORDERS.ORDER_ID",
    "RAW.ORDERS.CENTS > STAGING.ORDERS.AMOUNT",
    "RAW.ORDERS.BUYER > STAGING.ORDERS.CUSTOMER",
)
SELL = refs(
    "STAGING.ORDERS.AMOUNT > STAGING.PAID.AMOUNT",
    "STAGING.PAID.AMOUNT > MARTS.SALES.REVENUE",
    "RAW.RATES.RATE > MARTS.SALES.REVENUE",
    "STAGING.ORDERS.CUSTOMER > MARTS.SALES.CUSTOMER",
)
GONE = refs("RAW.ORDERS.EMAIL > STAGING.ORDERS.CUSTOMER")
# Only `payroll` knows these. `reports` reads PAY.BONUSES, so that name is no secret.
SECRETS = ("payroll", "pay_bonus", "SALARIES", "SALARY")


class AirflowWithFab(AirflowUnderTest):
    def prepare(self):
        super().prepare()
        self.run("python", HERE / "fab_users.py", self.password)


@pytest.fixture(scope="module")
def store(postgres):
    with Store.open(postgres.new_database()) as store:
        warehouse.fill(store)
        refresh_overview(store, Settings())
        yield store


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, store):
    env = {
        "AIRFLOW__CORE__AUTH_MANAGER": (
            "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
        ),
        "AIRFLOW__FAB__AUTH_RATE_LIMITED": "false",
        "AIRFLOW__SNOWLINEAGE__STORE_CONN_ID": "lineage",
        "AIRFLOW_CONN_LINEAGE": airflow_uri(store.url),
    }
    with AirflowWithFab(
        tmp_path_factory.mktemp("airflow"),
        dags_folder=HERE / "dags" / "listed",
        env=env,
        components=("api-server",),
        prefix="/team/airflow",
    ) as airflow:
        for run_id in (FIRST_RUN, SECOND_RUN):
            airflow.trigger("orders", dag_run_id=run_id)
        # A run is older than its statements, or they would be those of a deleted run.
        with closing(sqlite3.connect(airflow.home / "airflow.db", timeout=60)) as db, db:
            db.execute("UPDATE dag_run SET created_at = '2026-03-01 00:00:00.000000'")
        yield airflow


def client(airflow, user=None):
    session = requests.Session()
    session.trust_env = False
    if user:
        login = {"username": user, "password": airflow.password}
        token = session.post(f"{airflow.url}/auth/token", json=login).json()["access_token"]
        session.headers["Authorization"] = f"Bearer {token}"
    return lambda path, **query: session.get(f"{airflow.url}/snowlineage/{path}", params=query)


def open_tab(page, route):
    page.locator(f"a[href$='/plugin/{route}']").click()
    return Viewer(page, framed=True).loaded()


def test_each_tab_is_reached_by_clicking(airflow, page, errors):
    log_in(page, errors, airflow.url, "admin", airflow.password)
    page.get_by_role("link", name="Dags", exact=True).first.click()
    page.get_by_role("link", name="orders", exact=True).click()
    open_tab(page, "dag-lineage").expect_edges(STAGE | SELL)

    page.locator("a[href$='/dags/orders/runs']").first.click()
    page.locator("table a[href*='/runs/manual']").first.click()
    viewer = open_tab(page, "run-lineage")
    viewer.expect_edges(STAGE | SELL | GONE)
    assert viewer.edges(".gone") == GONE
    assert viewer.edges(".new") == refs("RAW.ORDERS.BUYER > STAGING.ORDERS.CUSTOMER")

    page.get_by_role("link", name="Task Instances").click()
    page.locator("table a[href$='/tasks/sell']").first.click()
    viewer = open_tab(page, "task-lineage")
    viewer.expect_edges(SELL)
    assert len(json.loads(viewer.download("JSON"))["edges"]) == len(SELL)

    page.goto(f"{airflow.url}/dags/orders/tasks/stage")
    open_tab(page, "task-current-lineage").expect_edges(STAGE)


def test_a_column_is_traced_across_dags_shared_and_followed_to_its_task(airflow, page, errors):
    log_in(page, errors, airflow.url, "admin", airflow.password)
    page.get_by_role("link", name="Lineage").click()
    viewer = Viewer(page, framed=True).loaded()
    viewer.search("staging.orders")
    viewer.press("Graph")
    viewer.row("SHOP.STAGING.ORDERS/AMOUNT").click()
    onward = refs(
        "STAGING.ORDERS.AMOUNT > STAGING.PAID.AMOUNT",
        "STAGING.PAID.AMOUNT > MARTS.SALES.REVENUE",
        "MARTS.SALES.REVENUE > PAY.BONUSES.BONUS",
        "PAY.BONUSES.BONUS > REPORTS.COSTS.TOTAL",
    )
    viewer.expect_edges(onward, "[data-lit=downstream]")

    shared = page.context.new_page()
    shared.goto(viewer.copied("Copy link"))
    viewer = Viewer(shared, framed=True)
    viewer.expect_edges(onward, "[data-lit=downstream]")

    viewer.root.get_by_role("link", name="orders › stage").click()
    shared.wait_for_url("**/tasks/stage/plugin/task-lineage")
    viewer.expect_edges(STAGE | GONE)

    viewer.row("SHOP.STAGING.ORDERS/AMOUNT").click()
    viewer.root.get_by_role("link", name="Explore across DAGs").click()
    viewer.expect_edges(onward, "[data-lit=downstream]")


def test_a_shared_address_survives_login_and_back_and_reload_keep_the_view(airflow, page):
    def submit_login():
        page.locator("input[name=username]").fill("admin")
        page.locator("input[name=password]").fill(airflow.password)
        page.locator("input[name=password]").press("Enter")

    shared = refs("PAY.SALARIES.SALARY > PAY.BONUSES.BONUS")
    page.goto(f"{airflow.url}/plugin/lineage#name=SHOP.PAY.SALARIES&level=column")
    submit_login()
    viewer = Viewer(page, framed=True)
    viewer.expect_edges(shared)

    viewer.search("is_test")
    viewer.row("SHOP.RAW.ORDERS/IS_TEST").wait_for()
    page.reload()
    viewer.row("SHOP.RAW.ORDERS/IS_TEST").wait_for()
    page.go_back()
    viewer.row("SHOP.PAY.SALARIES/SALARY").wait_for()

    page.get_by_role("link", name="Lineage", exact=True).first.click()
    expect(viewer(".home")).to_be_visible()
    page.go_back()
    viewer.expect_edges(shared)

    page.context.clear_cookies()
    viewer.press("Base")
    viewer.root.get_by_role("link", name="Log in").click()
    submit_login()
    viewer.expect_edges(shared)
    assert "Base" in viewer.pressed()


def test_the_awkward_names_case_shows_as_text(airflow, store, shared, page, errors):
    edges = json.loads((shared / "cases/names/awkward.expected.json").read_text())["direct"]
    warehouse.ran(store, ("names", FIRST_RUN, "write"), *warehouse.flows_of(edges))
    log_in(page, errors, airflow.url, "admin", airflow.password)
    page.goto(f"{airflow.url}/dags/names/plugin/dag-lineage#level=column&unfold=1")
    viewer = Viewer(page, framed=True).loaded()
    expect(viewer(".surface .link")).to_have_count(len(edges))
    names = {name for edge in edges for end in edge for name in end[-2:]}
    short = {name for name in names if len(name) < 20 and name.isprintable()}
    assert "<b>markup</b>" in short <= set(viewer(".surface .name").all_text_contents())

    page.get_by_role("link", name="Lineage", exact=True).first.click()
    viewer.root.get_by_role("combobox").fill("<b>markup")
    viewer.root.get_by_role("option").filter(has_text="<b>markup</b>").first.click()
    viewer.press("Graph")
    expect(viewer(".surface .name").filter(has_text="<b>markup</b>").first).to_be_visible()
    expect(viewer("b").get_by_text("markup", exact=True)).to_have_count(0)


def test_anonymous_users_get_nothing(airflow, shop):
    get = client(airflow)
    paths = [route.path.replace("{name}", "tab.js") for route in app_for(shop).routes]
    assert len(paths) >= 9
    for path in paths:
        reply = get(path.lstrip("/"))
        assert (path, reply.status_code, reply.json()["error"]) == (path, 401, "not_logged_in")
    assert get("docs").status_code == get("openapi.json").status_code == 404


QUESTIONS = [
    ("api/v1/downstream", {"name": "SHOP.RAW.ORDERS.CENTS"}),
    ("api/v1/downstream", {"name": "SHOP.RAW.ORDERS", "since": "2026-03-01"}),
    ("api/v1/downstream", {"name": "SHOP.RAW.ORDERS", "to": "csv"}),
    ("api/v1/upstream", {"name": "SHOP.REPORTS.COSTS.TOTAL"}),
    ("api/v1/upstream", {"name": "SHOP.REPORTS.COSTS", "to": "html"}),
    ("api/v1/upstream", {"name": "SHOP.PAY.SALARIS"}),
    ("api/v1/search", {"text": "sal"}),
    ("api/v1/diff", {"before": "2026-03-01"}),
    ("explore/graph", {"name": "SHOP.PAY.BONUSES"}),
    ("explore/home", {}),
    ("explore/schema", {"part": ["SHOP", "PAY"], "account": warehouse.ACCOUNT}),
    ("explore/table", {"name": "SHOP.PAY.BONUSES"}),
    ("explore/reruns", {"name": "SHOP.RAW.ORDERS", "since": "2026-03-01"}),
    ("tab/graph", {"dag_id": "payroll", "sources": "base"}),
]


def test_a_hidden_dag_in_the_middle_of_a_path_stays_hidden(airflow):
    admin, analyst = client(airflow, "admin"), client(airflow, "analyst")
    for path, query in QUESTIONS:
        seen = admin(path, **query).text
        assert any(word in seen for word in (*SECRETS, "COSTS,TOTAL")), (path, query)
        reply = analyst(path, **query)
        assert reply.status_code in {200, 404}
        secrets = [word for word in SECRETS if word not in query.values()]
        assert not [word for word in secrets if word in reply.text], (path, query)

    # Both ends are theirs to see, but not that the one leads to the other.
    assert "COSTS" not in analyst("api/v1/downstream", name="SHOP.RAW.ORDERS").text
    assert "SALES" not in analyst("api/v1/upstream", name="SHOP.REPORTS.COSTS").text
    verdict = analyst("explore/verdict", name="SHOP.MARTS.SALES.REVENUE").json()
    assert (verdict["verdict"], verdict["readers"]) == ("unknown", [])
    hidden, absent = (analyst("api/v1/show", dag_id=dag).text for dag in ("payroll", "nothing"))
    assert hidden.replace("payroll", "nothing") == absent


def test_leave_to_read_each_dag_is_not_leave_to_read_what_has_none(airflow):
    # `features` is in the store but not in Airflow, as is a DAG that was deleted.
    def finds(user):
        return client(airflow, user)("api/v1/search", text="FEATURES").json()["matches"]

    assert finds("admin")
    assert not finds("auditor")
    assert client(airflow, "auditor")("api/v1/search", text="SALARIES").json()["matches"]


def test_sql_is_only_for_those_who_may_read_the_logs(airflow):
    def sql(user):
        shown = client(airflow, user)("api/v1/show", dag_id="orders", task_id="stage").json()
        return [query["sql"] for query in shown["queries"]]

    assert sql("admin") == ["SELECT '<i>key</i>'"]
    assert sql("analyst") == [None]


def test_the_explorer_stops_at_a_hidden_dag(airflow, page):
    # Airflow's own home page is refused much for this user, so the console is not judged.
    log_in(page, [], airflow.url, "analyst", airflow.password)
    # An address that an admin shared, with a hidden table expanded.
    state = {"name": "SHOP.MARTS.SALES.REVENUE", "downstream": "SHOP.PAY.SALARIES"}
    page.goto(f"{airflow.url}/plugin/lineage#{urlencode(state)}")
    viewer = Viewer(page, framed=True)
    viewer.expect_edges(
        refs(
            "RAW.ORDERS.CENTS > STAGING.ORDERS.AMOUNT",
            "STAGING.ORDERS.AMOUNT > STAGING.PAID.AMOUNT",
            "STAGING.PAID.AMOUNT > MARTS.SALES.REVENUE",
            "RAW.RATES.RATE > MARTS.SALES.REVENUE",
        )
    )
    expect(viewer(".plus")).to_have_count(0)


def test_readers_tags_and_verdicts_are_for_those_who_may_read_every_dag(airflow, store):
    people.fill(store)
    people.check_permissions(client(airflow, "admin"), client(airflow, "analyst"))
    assert client(airflow, "auditor")("api/v1/unused").status_code == 403
