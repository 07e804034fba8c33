"""One table of cases holds the store's search and the viewer's Find to the same rule."""

import pytest
from playwright.sync_api import expect

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.formats.html import to_html
from airflow_snowlineage.formats.json import graph_document
from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.model import resolve_name
from airflow_snowlineage.store.database import Store
from tests.ui import warehouse
from tests.ui.pages import Viewer

pytestmark = pytest.mark.usefixtures("errors")

AMOUNT, DAILY = "DW.MARTS.ORDERS.AMOUNT", "DW.MARTS.DAILY_ORDERS.AMOUNT"
LOWER, NET = 'DW.MARTS.ORDERS."amount"', 'DW.MARTS."Net Sales"."net.eur"'
EMAIL, OLD_EMAIL = "DW.CRM.PEOPLE.EMAIL", "DW.A_CRM.PEOPLE.EMAIL"
BOUNCED, SAID = "DW.CRM.LEADS.BOUNCED_EMAIL", 'DW.CRM.LEADS."say ""hi"""'
CUSTOMER, ID = "DW.RAW.EVENTS.CUSTOMER_ID", "DW.RAW.CUSTOMERS.ID"
NAMES = [AMOUNT, DAILY, LOWER, NET, EMAIL, OLD_EMAIL, BOUNCED, SAID, CUSTOMER, ID]
FLOWS = warehouse.flows_of([(resolve_name(name), ("X", "X", "X", "X")) for name in NAMES])
CASES = {
    AMOUNT: [AMOUNT, LOWER, DAILY],
    "amount": [DAILY, AMOUNT, LOWER],
    'orders."amount"': [LOWER, AMOUNT, DAILY],
    '"DW"."MARTS"."ORDERS"': ["DW.MARTS.ORDERS", "DW.MARTS.DAILY_ORDERS"],
    "marts.orders amount": [LOWER, AMOUNT, DAILY],
    NET: [NET],
    SAID: [SAID],
    "net sales": ['DW.MARTS."Net Sales"'],
    "crm email": [EMAIL, OLD_EMAIL, BOUNCED],
    "dw crm people email": [EMAIL, OLD_EMAIL],
    "dw.email": [OLD_EMAIL, EMAIL, BOUNCED],
    "raw.customer_id": [CUSTOMER],
    "customer id": [CUSTOMER, ID],
    "raw.events.": [CUSTOMER],
    "crm.*.*mail": [BOUNCED, EMAIL],
    "email crm": [],
    ".": [],
}


@pytest.fixture
def viewer(page, tmp_path):
    path = tmp_path / "lineage.html"
    path.write_text(to_html([graph_document(build_graph(FLOWS))], "Names"), encoding="utf-8")
    page.goto(path.as_uri())
    return Viewer(page)


@pytest.fixture
def store(tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        yield store


def found_in(store, text, limit=50):
    return [match.name for match in Catalog(store).search(text, limit=limit).matches]


def test_search_ranks_the_cases(store):
    warehouse.ran(store, ("d", "r", "t"), *FLOWS)
    assert {text: found_in(store, text) for text in CASES} == CASES


def test_find_ranks_the_cases(viewer):
    def found(text):
        viewer.root.get_by_role("combobox").fill(text)
        viewer.page.evaluate("new Promise(done => setTimeout(done, 20))")
        places = viewer("[role=option] .muted").all_text_contents()
        labels = viewer("[role=option] b").all_text_contents()
        return [(*resolve_name(place), own) for place, own in zip(places, labels, strict=True)]

    wanted = {text: list(map(resolve_name, names)) for text, names in CASES.items()}
    assert {text: found(text) for text in CASES} == wanted


def test_search_reaches_the_last_table_of_a_large_schema(store):
    pairs = [(f"WAREHOUSE.A{n}_ORDERS.C", "S.T.C") for n in range(20)]
    warehouse.ran(
        store, ("d", "r", "t"), *warehouse.flows_of([*pairs, ("WAREHOUSE.ORDERS.EMAIL", "S.T.C")])
    )
    assert found_in(store, "warehouse email", 3) == ["SHOP.WAREHOUSE.ORDERS.EMAIL"]
    assert found_in(store, "warehouse.orders", 3)[0] == "SHOP.WAREHOUSE.ORDERS"


def test_the_enter_that_confirms_japanese_input_picks_nothing(viewer):
    field = viewer.root.get_by_role("combobox")
    field.fill(AMOUNT)
    expect(viewer("[role=option]")).to_have_count(3)
    field.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    assert field.input_value() == AMOUNT
    field.press("Enter")
    expect(viewer(".panel header .muted")).to_have_text("DW.MARTS.ORDERS")
