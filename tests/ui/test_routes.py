import csv
import io
import re

import pytest
from fastapi.testclient import TestClient

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.ui.readers import Reader
from demo.processes import free_port
from tests.support.shared import REPO
from tests.ui import warehouse
from tests.ui.serving import app_for
from tests.ui.warehouse import FIRST_RUN, MONDAY, SECOND_RUN


@pytest.fixture(scope="module")
def client(shop):
    return TestClient(app_for(shop))


@pytest.fixture
def ask(client):
    return lambda question, **query: client.get(f"/api/v1/{question}", params=query)


def names(entries, end):
    return [entry[end][-1] for entry in entries]


@pytest.mark.parametrize(
    ("question", "query", "same"),
    [
        ("show", {"dag_id": "orders"}, lambda c: c.show(Scope("orders"))),
        (
            "show",
            {"dag_id": "orders", "run_id": SECOND_RUN, "sources": "base", "changes": True},
            lambda c: c.show(Scope("orders", SECOND_RUN), "base", changes=True),
        ),
        (
            "upstream",
            {"name": "costs.total", "depth": 2},
            lambda c: c.upstream("costs.total", depth=2),
        ),
        ("downstream", {"name": "cents", "limit": 2}, lambda c: c.downstream("cents", limit=2)),
        (
            "downstream",
            {"name": "cents", "since": "2026-03-02T02:00"},
            lambda c: c.reruns("cents", MONDAY),
        ),
        ("search", {"text": "orders", "limit": 1}, lambda c: c.search("orders", limit=1)),
        ("diff", {"dag_id": "orders"}, lambda c: c.diff(dag_id="orders")),
        (
            "diff",
            {"dag_id": "orders", "before_run": SECOND_RUN, "after_run": FIRST_RUN},
            lambda c: c.diff(SECOND_RUN, FIRST_RUN, dag_id="orders"),
        ),
    ],
)
def test_a_route_answers_as_the_catalog_does(ask, shop, question, query, same):
    with Store.open(shop) as store:
        assert ask(question, **query).json() == to_document(same(Catalog(store)))


def test_a_day_means_its_end(ask):
    def sources(**query):
        return names(
            ask("upstream", name="staging.orders.customer", **query).json()["edges"], "source"
        )

    assert sources() == ["BUYER"]
    assert sources(as_of="2026-03-02") == ["EMAIL"]
    changes = ask("diff", dag_id="orders", before="2026-03-03", after="2026-03-03").json()
    assert [fact["source"]["column"] for fact in changes["gone"]] == ["EMAIL"]


def test_other_formats_are_files(ask):
    replies = {
        to: ask("upstream", name="bonus", depth=1, to=to) for to in ("mermaid", "csv", "html")
    }
    assert all(r.headers["content-disposition"].startswith("attachment") for r in replies.values())
    assert replies["mermaid"].text.count("-->") == 2
    rows = csv.DictReader(io.StringIO(replies["csv"].text))
    assert [row["source_column"] for row in rows] == ["REVENUE", "SALARY"]
    assert "<title>Upstream of SHOP.PAY.BONUSES.BONUS</title>" in replies["html"].text


@pytest.mark.parametrize("to", ["csv", "mermaid", "html"])
def test_a_file_that_was_cut_says_so_in_a_header(ask, to):
    assert ask("upstream", name="bonus", to=to, limit=1).headers["snowlineage-cut"] == "true"
    assert "snowlineage-cut" not in ask("upstream", name="bonus", to=to).headers


@pytest.mark.parametrize(
    ("question", "query", "words"),
    [
        ("upstream", {}, "name"),
        ("upstream", {"name": "bonus", "asof": "2026-03-02"}, "asof"),
        ("upstream", {"name": "bonus", "as_of": "Monday"}, "not a time"),
        ("upstream", {"name": "bonus", "limit": 10**9}, "20000"),
        ("upstream", {"name": "bonus", "sources": "all"}, "combined"),
        ("upstream", {"name": "A" * 5000}, "characters"),
        ("downstream", {"name": "bonus", "since": "1d", "depth": 1}, "Leave out"),
        ("downstream", {"name": "bonus", "since": "1d", "sources": "base"}, "Leave out"),
        ("show", {"dag_id": "a\0b"}, "ID"),
        ("show", {"dag_id": "orders", "map_index": 10**30}, "map index"),
        ("diff", {"before": "1d", "after_run": "x"}, "two times"),
    ],
)
def test_bad_input_is_explained(ask, question, query, words):
    reply = ask(question, **query)
    assert (reply.status_code, reply.json()["error"]) == (400, "bad_input")
    assert words in reply.json()["detail"]


def test_a_near_miss_comes_with_suggestions(ask):
    reply = ask("upstream", name="pay.bonusses")
    assert reply.status_code == 404
    assert [match["text"] for match in reply.json()["suggestions"]] == ["SHOP.PAY.BONUSES"]


def test_walks_that_meet_in_a_table_keep_its_order(client):
    def step(column):
        end = '"name": ["SHOP", "MARTS", "FEATURES"], "space": "relation"'
        return f'{{"direction": "upstream", {end}, "column": "{column}"}}'

    first, second, third = warehouse.WIDE_COLUMNS[42:45]
    query = {"name": f"features.{third}", "step": [step(first), step(second)]}
    datasets = client.get("/explore/graph", params=query).json()["datasets"]
    assert datasets[0]["columns"] == [first, second, third]
    assert client.get("/explore/graph", params={**query, "step": "{"}).status_code == 400


def test_an_absent_store_is_explained_not_made_and_found_once_it_exists(tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    client = TestClient(app_for(url))
    reply = client.get("/api/v1/search?text=a")
    assert (reply.status_code, reply.json()["error"]) == (503, "no_store")
    assert not list(tmp_path.iterdir())
    assert client.get("/explore").status_code == 200
    Store.open(url).close()
    assert client.get("/api/v1/search?text=a").status_code == 200


def test_only_those_who_read_everything_learn_why_the_store_is_down():
    url = f"postgresql://lineage:hunter2@127.0.0.1:{free_port()}/lineage"
    trusted, limited = (
        TestClient(app_for(url, Reader(dags, lambda _: True))).get("/api/v1/search?text=a")
        for dags in (None, frozenset({"orders"}))
    )
    assert trusted.status_code == limited.status_code == 503
    assert "127.0.0.1" in trusted.text
    assert "hunter2" not in trusted.text
    assert "127.0.0.1" not in limited.text


@pytest.mark.parametrize("path", ["/tab", "/assets/tab.js", "/api/v1/search?text=a", "/nothing"])
def test_every_reply_carries_the_policy(client, path):
    headers = client.get(path).headers
    assert "default-src 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"


def test_assets_are_a_fixed_list_and_are_sent_once(client):
    etag = client.get("/assets/viewer.css").headers["etag"]
    assert client.get("/assets/viewer.css", headers={"If-None-Match": etag}).status_code == 304
    for name in ("server.js", "..%2Fapp.py", "app.py"):
        assert client.get(f"/assets/{name}").status_code == 404


def test_no_script_parses_text_as_markup():
    scripts = list((REPO / "airflow_snowlineage").glob("**/static/*.js"))
    assert scripts
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|eval\(")
    assert not [script.name for script in scripts if sinks.search(script.read_text())]


def test_every_public_route_and_parameter_is_documented(client):
    manual = (REPO / "docs" / "ui.md").read_text()
    public = {path: item for path, item in client.app.openapi()["paths"].items() if "/api/" in path}
    assert len(public) == 11
    for path, item in public.items():
        words = [path.rpartition("/")[2], *(each["name"] for each in item["get"]["parameters"])]
        assert not [word for word in words if f"`{word}`" not in manual]
