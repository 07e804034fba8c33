"""`--to html`, opened from disk."""

import json
import random
from itertools import combinations
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from playwright.sync_api import expect

from airflow_snowlineage.cli.convert import convert
from airflow_snowlineage.formats.csv import edge_rows, write_csv
from airflow_snowlineage.formats.html import to_html
from airflow_snowlineage.formats.json import graph_document
from airflow_snowlineage.formats.mermaid import draw
from airflow_snowlineage.formats.viewer import npm
from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.model import Basis, Sources
from tests.formats.test_mermaid_browser import render as render
from tests.support.shared import REPO
from tests.ui import warehouse
from tests.ui.pages import Viewer

pytestmark = pytest.mark.usefixtures("errors")

MARKUP = ["</script><b>x", "<!--<script>", "&amp;", "{title}", "\"'", "]]>", "\u2028"]


def page_of(graph, title):
    return to_html([graph_document(graph)], title)


@pytest.fixture
def open_file(page, tmp_path):
    def open_file(text, state=""):
        path = tmp_path / "lineage.html"
        path.write_text(text, encoding="utf-8")
        page.goto(f"{path.as_uri()}#{state}")
        page.locator(".toolbar").wait_for()
        return Viewer(page)

    return open_file


def test_the_file_needs_nothing_else(open_file, page):
    graph = build_graph([warehouse.STAGE, warehouse.SELL])
    asked = []
    page.on("request", lambda request: asked.append(request.url.partition(":")[0]))
    viewer = open_file(page_of(graph, "Orders"))
    assert len(viewer.edges()) == len(graph.edges) == 7
    viewer.row("SHOP.MARTS.SALES/REVENUE").click()
    assert len(viewer.edges("[data-lit=upstream]")) == 4
    viewer.press("Only this path")
    assert len(viewer.edges()) == 4
    expect(viewer("button:focus")).to_have_text("Only this path")
    viewer.press("Only this path")
    viewer.press("Clear the selection")

    assert viewer.download("CSV") == write_csv(edge_rows(graph))
    assert viewer.download("Mermaid") == draw(graph).text
    viewer.press("Filters")
    assert json.loads(viewer.download("JSON")) == graph_document(graph)
    viewer.press("Tables")
    assert viewer.download("Mermaid") == draw(graph, "table", show_indirect=True).text
    viewer.press("Mermaid")
    viewer(".picture image").wait_for()
    assert [scheme for scheme in asked if scheme != "blob"] == ["file"]


def test_markup_stays_text(open_file, page):
    pairs = [(("D", "S", name, name), ("D", "S", "T", name)) for name in MARKUP]
    title = "</title><script>alert(1)</script>"
    viewer = open_file(page_of(build_graph(warehouse.flows_of(pairs)), title))
    assert page.title() == viewer("h1").text_content() == title
    assert viewer('.column[data-ref^="D.S.T/"] .name').all_text_contents() == MARKUP
    assert set(MARKUP) <= set(ElementTree.fromstring(viewer.download("SVG")).itertext())


def test_the_awkward_names_case(open_file, shared):
    case = shared / "cases" / "names"
    result = CliRunner().invoke(
        convert, [str(case / "awkward.jsonl"), "--to=html", "--sources=direct"]
    )
    edges = json.loads((case / "awkward.expected.json").read_text())["direct"]
    viewer = open_file(result.stdout, "level=column&unfold=1")
    assert len(viewer.edges()) == len(edges)

    def is_short(name):
        return len(name) < 20 and name.isprintable()

    drawn = set(viewer(".surface .name").all_text_contents())
    names = {name for edge in edges for end in edge for name in end[-2:]}
    assert set(filter(is_short, names)) <= drawn
    ElementTree.fromstring(viewer.download("SVG"))
    for to, label in {"mermaid": "Mermaid", "csv": "CSV"}.items():
        options = [f"--to={to}", "--sources=direct", "--level=column"]
        printed = CliRunner().invoke(convert, [str(case / "awkward.jsonl"), *options])
        lines = [own for own in viewer.download(label).splitlines() if "%% Made from" not in own]
        assert sorted(lines) == sorted(printed.stdout.splitlines())

    viewer.press("Edges")
    listed = set(viewer(".edge-list td b").all_text_contents())
    assert {end[-1] for edge in edges for end in edge if end[-1].isprintable()} <= listed
    expect(viewer(".edge-list td :is(b, small) :not(wbr)")).to_have_count(0)

    viewer.press("Mermaid")
    viewer(".picture image").wait_for()
    assert "<b>markup</b>" in ElementTree.fromstring(viewer.download("SVG")).itertext()


def test_convert_offers_every_view_of_the_sources_and_opens_as_asked(open_file):
    options = ["--to=html", "--sources=direct", "--level=table", "--show-indirect"]
    result = CliRunner().invoke(convert, [str(REPO / "examples/access_history.csv"), *options])
    viewer = open_file(result.stdout)
    assert {"Direct", "Tables"} <= viewer.pressed()
    assert viewer("button:text('Filters')").get_attribute("aria-pressed") == "true"
    viewer.press("Columns")
    for sources in ("Combined", "Direct", "Base"):
        viewer.press(sources)
        options = ["--to=json", f"--sources={sources}"]
        printed = CliRunner().invoke(convert, [str(REPO / "examples/access_history.csv"), *options])
        downloaded = json.loads(viewer.download("JSON"))
        assert "access_history.csv" in downloaded.pop("coverage")["summary"]
        assert downloaded == json.loads(printed.stdout)


def test_a_shortcut_past_a_chain_of_views_is_hidden_as_the_command_hides_it(open_file):
    hops = [("S.T.C", "S.LOW.C"), ("S.LOW.C", "S.TOP.C"), ("S.T.C", "S.TOP.C")]
    edges = [warehouse.edge(*hop, Basis.PARSED) for hop in hops]
    graph = build_graph([warehouse.flow(edges, views=["LOW", "TOP"])])
    viewer = open_file(page_of(graph, "Views"))
    assert len(viewer.edges()) == 2
    assert viewer.download("Mermaid") == draw(graph).text


def test_carried_and_doubtful_edges_and_dropped_tables_explain_themselves(open_file):
    document = graph_document(build_graph([warehouse.BONUS]))
    document["edges"][0]["through"] = ["SHOP.STAGING.SALES"]
    document["edges"][1]["doubt"] = "its table was cloned"
    document["datasets"][0]["dropped_at"] = "2026-03-02T02:00:00Z"
    viewer = open_file(to_html([document], "Bonus"), "select=SHOP.PAY.BONUSES/BONUS")
    assert len(viewer.edges(".carried")) == len(viewer.edges(".doubtful")) == 1
    expect(viewer(".dropped .kind")).to_have_text("DROPPED TABLE")
    for words in ("came through SHOP.STAGING.SALES", "may be false: its table was cloned"):
        expect(viewer(".panel")).to_contain_text(words)
    for edge in document["edges"]:
        edge["selected_path"] = "upstream"
    assert json.loads(viewer.download("JSON")) == document
    assert "|in#32;doubt|" in viewer.download("Mermaid")


def test_a_page_and_its_downloads_say_what_they_cover_and_what_was_cut(open_file, tmp_path):
    def row(day, source, target):
        column = {"objectDomain": "Table", "objectName": f"D.S.{source}", "columnName": "X"}
        written = {"columnName": "X", "directSources": [column], "baseSources": [column]}
        table = {"objectDomain": "Table", "objectName": f"D.S.{target}", "columns": [written]}
        at = f"2026-03-0{day}T02:00:00Z"
        return json.dumps({"QUERY_ID": source, "QUERY_START_TIME": at, "OBJECTS_MODIFIED": [table]})

    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join([row(1, "A", "B"), '{"QUERY_ID": oops}', row(2, "B", "C")]))
    options = [str(path), "--focus=c", "--depth=1"]
    gaps = ["Cut at --depth 1", "1 of the rows could not be read"]
    summary = "Made from rows.jsonl, with queries from 2026-03-01 02:00 to 2026-03-02 02:00 UTC."
    viewer = open_file(CliRunner().invoke(convert, [*options, "--to=html"]).stdout, "select=D.S.B")
    expect(viewer(".coverage summary")).to_contain_text(summary)
    expect(viewer(".tally .upstream")).to_contain_text("none in this graph")
    for gap in gaps:
        expect(viewer(".status")).to_contain_text(gap)
        assert gap in CliRunner().invoke(convert, options).stdout
    for label in ("Mermaid", "SVG", "JSON"):
        text = viewer.download(label)
        assert [words for words in (*gaps, summary) if words not in text] == []

    viewer.download("CSV")
    expect(viewer(".toast")).to_contain_text(gaps[0])

    whole = CliRunner().invoke(convert, [str(path), "--focus=c", "--depth=2"])
    assert "Cut at" not in whole.stdout


def test_downloads_are_named_for_what_they_hold(open_file):
    viewer = open_file(page_of(build_graph([warehouse.BONUS]), "Pay"))
    viewer.download("CSV")
    expect(viewer(".toast")).to_have_text("Downloaded Pay-combined-columns.csv")
    viewer.row("SHOP.PAY.BONUSES/BONUS").click()
    viewer.press("Only this path")
    viewer.press("Tables")
    viewer.download("CSV")
    expect(viewer(".toast")).to_have_text("Downloaded Pay-combined-tables-BONUSES.BONUS-path.csv")


def test_an_svg_keeps_repeated_spaces(open_file, page):
    graph = build_graph(warehouse.flows_of([(("D", "S", "A", "a    b"), ("D", "S", "B", "a b"))]))
    page.set_content(open_file(page_of(graph, "Spaces")).download("SVG"))
    wide, narrow = page.locator("text", has_text="a b").evaluate_all(
        "all => all.map(each => each.getComputedTextLength())"
    )
    assert wide > narrow + 5


@pytest.mark.slow
@pytest.mark.parametrize("level", ["column", "table"])
def test_mermaid_draws_a_download_with_its_path_and_long_names_apart(open_file, render, level):
    one, two, three, other = (f"{'ORDER_ITEMS_' * 11}{n}" for n in range(4))
    pairs = [(one, two), (two, three), (other, three)]
    flows = warehouse.flows_of([(f"S.{a}.C", f"S.{b}.C") for a, b in pairs])
    notice = 'Of %%{init: {"theme": "x"}}%%\nA --> B'
    document = graph_document(build_graph(flows)) | {"coverage": {"notices": [notice]}}
    viewer = open_file(to_html([document], "Long"), f"level={level}&select=SHOP.S.{two}/C")
    drawn = render(viewer.download("Mermaid"))
    blue, orange, faded = "rgb(59, 130, 246)", "rgb(234, 88, 12)", "rgba(139, 148, 158, 0.4)"
    assert drawn["strokes"] == [blue, orange, faded]
    assert len(drawn["boxes"]) == {"column": 5, "table": 4}[level]
    assert "May lack edges" in " ".join(drawn["labels"]["notes"])
    for a, b in combinations(drawn["boxes"], 2):
        is_beside = a["right"] <= b["left"] or b["right"] <= a["left"]
        assert is_beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_back_undoes_a_selection(open_file, page):
    viewer = open_file(page_of(build_graph([warehouse.BONUS]), "Pay"))
    viewer.row("SHOP.PAY.BONUSES/BONUS").click()
    expect(viewer(".panel")).to_be_visible()
    page.go_back()
    assert page.title() == "Pay"
    expect(viewer(".panel")).to_be_hidden()


def test_base_says_why_a_selected_view_is_gone(open_file):
    views = (Sources.COMBINED, Sources.BASE)
    documents = [graph_document(build_graph([warehouse.SELL], view)) for view in views]
    viewer = open_file(to_html(documents, "Sales"), "select=SHOP.STAGING.PAID")
    viewer.press("Base")
    expect(viewer(".status")).to_contain_text("PAID is not in this graph. Base leaves out views")
    viewer.press("Combined")
    expect(viewer(".status")).to_be_empty()
    expect(viewer(".panel h2")).to_have_text("PAID")


def test_the_legend_explains_lines_colours_and_switches_without_hovering(open_file):
    graph = build_graph([warehouse.STAGE, warehouse.SELL])
    viewer = open_file(page_of(graph, "Sales"), "select=SHOP.STAGING.ORDERS/AMOUNT")
    assert {"upstream", "downstream"} <= set(viewer(".legend span").all_text_contents())
    viewer(".key summary").click()
    terms = set(viewer(".key dt").all_inner_texts())
    assert {"recorded", "proven", "unresolved", "both", "Combined", "Base", "Filters"} <= terms
    expect(viewer(".key dd").first).to_be_in_viewport()


def test_an_empty_graph_says_so(open_file):
    expect(open_file(page_of(build_graph([]), "Empty"))(".stage > .empty")).to_have_text(
        "No lineage"
    )


def test_a_file_made_without_the_libraries_lists_its_edges(open_file, monkeypatch, tmp_path):
    monkeypatch.setattr(npm, "VENDOR", tmp_path)
    viewer = open_file(page_of(build_graph([warehouse.BONUS]), "Bonus"))
    expect(viewer(".edge-list tbody tr")).to_have_count(2)


def test_the_licences_travel_with_the_libraries():
    text = page_of(build_graph([]), "Empty")
    assert all(package.stem in text for package in npm.PINNED)
    assert text.count("Permission is hereby granted") >= len(npm.PINNED)


@pytest.mark.parametrize("pair_count", [60, 400], ids=["routed", "crowded"])
def test_data_flows_rightward_and_no_tables_overlap(open_file, pair_count):
    chance = random.Random(0)
    links = chance.sample(
        [(a, b) for a in range(60) for b in range(60) if a // 10 < b // 10], pair_count
    )
    graph = build_graph(warehouse.flows_of([(f"S.T{a}.C", f"S.T{b}.C") for a, b in links]))
    viewer = open_file(page_of(graph, "Layers"))
    measure = "all => all.map(b => [b.parentNode.dataset.ref, b.getBoundingClientRect().toJSON()])"
    places = dict(viewer(".header .band").evaluate_all(measure))
    assert len(viewer.edges()) == pair_count
    for source, target in viewer.edges():
        assert places[source]["right"] < places[target]["left"]
    for a, b in combinations(places.values(), 2):
        assert a["x"] != b["x"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
