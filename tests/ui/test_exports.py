"""Every download holds what is on screen."""

import csv
import io
import json
import re
import subprocess
from itertools import product
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.support import needs
from tests.ui import warehouse
from tests.ui.pages import refs
from tests.ui.warehouse import SECOND_RUN

pytestmark = pytest.mark.usefixtures("errors")

GONE = refs("RAW.ORDERS.EMAIL > STAGING.ORDERS.CUSTOMER")


def ref(name, column):
    return ".".join(name) + (f"/{column}" if column else "")


def edges_of_csv(text):
    def end(row, side):
        parts = [row[f"{side}_{part}"] for part in ("database", "schema", "object", "column")]
        return ref(parts[:3], parts[3])

    return {(end(row, "source"), end(row, "target")) for row in csv.DictReader(io.StringIO(text))}


def edges_of_json(text):
    def end(given):
        if isinstance(given, list):
            return ref(given[:-1], given[-1])
        return ref(given["name"], given["column"])

    document = json.loads(text)
    lists = [document[key] for key in ("edges", "object_edges", "indirect")]
    entries = [entry for each in (*lists, document["changes"]["gone"]) for entry in each]
    return {(end(entry["source"]), end(entry["target"])) for entry in entries}


def edges_of_mermaid(text):
    names = dict(re.findall(r'\b(t\d+(?:c\d+)?)[\[(]+"([^"]+)"', text))

    def end(node):
        table, _, column = node.removesuffix("rows").partition("c")
        return names[table] + (f"/{names[node]}" if column else "")

    return {tuple(map(end, ends)) for ends in re.findall(r"(?m)^  (t\w+) -.* (t\w+)$", text)}


def on_screen(viewer, view):
    if view == "graph":
        return viewer.edges()
    if view == "mermaid":
        return edges_of_mermaid(viewer(".mermaid-pane pre").text_content())
    ends = viewer(".edge-list .node").evaluate_all("all => all.map(each => each.dataset.ref)")
    return set(zip(ends[::2], ends[1::2], strict=True))


@pytest.mark.parametrize("view", ["graph", "mermaid", "edges"])
def test_every_download_is_what_is_on_screen(visit, page, view):
    viewer = visit("tab", dag_id="orders", run_id=SECOND_RUN)
    path = "&select=SHOP.STAGING.ORDERS/CUSTOMER&only=1"
    seen = []
    for level, filters, only in product(("column", "table"), "01", ("", path)):
        state = f"view={view}&level={level}&filters={filters}{only}"
        page.evaluate(
            "hash => new Promise(done => {"
            " addEventListener('hashchange', () => setTimeout(done)); location.hash = hash })",
            state,
        )
        shown = on_screen(viewer, view)
        assert edges_of_csv(viewer.download("CSV")) == shown, state
        assert edges_of_json(viewer.download("JSON")) == shown, state
        assert edges_of_mermaid(viewer.download("Mermaid")) == shown, state
        drawn = set(ElementTree.fromstring(viewer.download("SVG")).itertext())
        columns = {end.partition("/")[2] for edge in shown for end in edge} - {""}
        assert drawn & {"EMAIL", "CENTS", "IS_TEST"} == columns & {"EMAIL", "CENTS", "IS_TEST"}
        assert view.title() in viewer.pressed()
        seen.append(frozenset(shown))
    assert [len(each) for each in seen[:3]] == [8, 3, 9]
    assert len(set(seen)) >= 4


def test_changed_edges_are_marked_in_every_file(visit):
    viewer = visit("tab", dag_id="orders", run_id=SECOND_RUN, task_id="stage")
    assert viewer.edges(".gone") == GONE
    rows = csv.DictReader(io.StringIO(viewer.download("CSV")))
    changes = {row["source_column"]: row["change"] for row in rows}
    assert changes == {"BUYER": "new", "EMAIL": "gone", "ID": "", "CENTS": ""}
    assert re.findall(r"\|(\w+)\|", viewer.download("Mermaid")) == ["new", "gone"]
    assert {"new", "gone"} <= set(ElementTree.fromstring(viewer.download("SVG")).itertext())


def test_two_tables_have_one_link_when_some_of_its_edges_changed(visit):
    viewer = visit("tab", "level=table", dag_id="orders", run_id=SECOND_RUN, task_id="stage")
    link = ("SHOP.RAW.ORDERS", "SHOP.STAGING.ORDERS")
    viewer.expect_edges({link})
    assert viewer.edges(".changed") == {link}
    assert [row["change"] for row in csv.DictReader(io.StringIO(viewer.download("CSV")))] == [
        "changed"
    ]
    assert re.findall(r"(?m)^  t\d (.+) t\d$", viewer.download("Mermaid")) == ["-->|changed|"]
    document = json.loads(viewer.download("JSON"))
    changes = document["changes"]
    assert (len(document["object_edges"]), changes["new"], changes["gone"]) == (1, [], [])
    assert changes["differs"]


def test_a_diagram_past_mermaids_limits_comes_with_a_warning(visit, own_store):
    store, site = own_store
    pairs = [(f"S.A.C{n}", f"S.B.C{n}") for n in range(501)]
    warehouse.ran(store, ("d", "r", "t"), *warehouse.flows_of(pairs))
    viewer = visit("tab", site=site, dag_id="d")
    assert viewer.download("Mermaid").count("-->") == 501
    expect(viewer(".toast")).to_contain_text("Mermaid may refuse")


def rendered(text):
    """The picture that librsvg makes of an SVG file."""
    done = subprocess.run(
        [needs.rsvg_convert()], input=text.encode(), capture_output=True, check=True
    )
    return done.stdout


def brightness(colour):
    return sum(map(float, re.findall(r"[\d.]+", colour)[:3])) / 3


@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("view", ["graph", "mermaid"])
def test_another_program_draws_the_lines_and_names_of_an_svg(visit, page, view, theme):
    page.add_init_script("addEventListener('securitypolicyviolation', () => console.error('CSP'))")
    viewer = visit("tab", f"view={view}", dag_id="payroll")
    page.evaluate("theme => document.documentElement.className = theme", theme)
    text = viewer.download("SVG")
    assert "var(" not in text
    root = ElementTree.fromstring(text)
    background = brightness(root[0].get("fill"))
    assert (background < 100) == (theme == "dark")
    [name] = (each for each in root.iter() if each.text == "SALARY")
    assert abs(brightness(name.get("fill")) - background) > 150

    # Each line and each name adds something to the picture.
    whole = rendered(ElementTree.tostring(root, "unicode"))
    lines = [
        each
        for each in root.findall(".//{*}path")
        if each.get("fill") == "none" and each.get("stroke") != "none"
    ]
    assert len(lines) >= 2
    for each in (name, *lines):
        each.set("display", "none")
        assert rendered(ElementTree.tostring(root, "unicode")) != whole
        del each.attrib["display"]
