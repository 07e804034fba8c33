"""Mermaid itself draws each diagram, and the page's text is compared with the names."""

import json
import random
import re

import pytest

from airflow_snowlineage.exports.reader import Export, read_rows
from airflow_snowlineage.formats.mermaid import draw
from airflow_snowlineage.formats.viewer import npm
from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.model import Column, Dataset, Sources, Space, resolve_name, spell
from airflow_snowlineage.lineage.run_view import Timeline
from airflow_snowlineage.lineage.statements import extract
from tests.formats.graphs import EVERYTHING, column, graph_of, wide
from tests.support.browser import browser  # noqa: F401
from tests.support.shared import REPO, shared_files

pytestmark = pytest.mark.slow

MERMAID_11 = npm.Package(
    "mermaid",
    "11.17.2",
    "sha512-V6K3C8EBdEsPFZXSKMJe6ppQOENxuHARr9GvHX4hh47lAbhMRD9qf4oEK7LoaRQxULMa80/qt5gHO73aCleBBg==",
    ("dist/mermaid.min.js",),
)

# Mermaid 11 writes labels as HTML; newer ones write SVG, with a tspan for each wrapped line.
DRAW = """async text => {
    const name = "diagram" + (window.drawn = (window.drawn ?? 0) + 1);
    document.body.innerHTML = (await mermaid.render(name, text)).svg;
    const labels = {};
    for (const shape of document.querySelectorAll("g.node, g.cluster")) {
        const id = shape.dataset.id ?? shape.id.match(/(?:flowchart-)?([a-z0-9]+)(-\\d+)?$/)[1];
        const lines = [...shape.querySelectorAll("text > tspan")];
        labels[id] = (lines.length ? lines : [shape]).map(line => line.textContent);
    }
    const boxes = [...document.querySelectorAll("g.cluster > rect")]
        .map(box => box.getBoundingClientRect().toJSON());
    const strokes = [...document.querySelectorAll(".flowchart-link")]
        .map(line => getComputedStyle(line.querySelector("path") ?? line).stroke);
    return {labels, boxes, strokes, arrows: document.querySelectorAll(".flowchart-link").length};
}"""


@pytest.fixture(scope="module", params=[MERMAID_11, npm.MERMAID], ids=lambda p: p.version)
def render(request, browser):  # noqa: F811
    script = npm.fetch(request.param, REPO / ".cache" / "npm") / "mermaid.min.js"
    page = browser.new_page(offline=True)
    page.add_script_tag(path=script)
    page.evaluate("mermaid.initialize({startOnLoad: false})")
    yield lambda text: page.evaluate(DRAW, text)
    page.close()


def reads_as(lines, name):
    """A line may have been broken at a space, which is then not drawn."""
    return re.fullmatch(" ?".join(map(re.escape, lines)), name)


def assert_drawn_exactly(render, graph):
    drawn = render(draw(graph, "column", show_indirect=True).text)
    names = {}
    for number, (dataset, columns) in enumerate(graph.columns.items()):
        names[f"t{number}"] = spell(dataset)
        names.update((f"t{number}c{at}", name) for at, name in enumerate(columns))
    labels = {id_: lines for id_, lines in drawn["labels"].items() if re.fullmatch(r"t[\dc]+", id_)}
    assert labels.keys() == names.keys()
    assert {n: labels[id_] for id_, n in names.items() if not reads_as(labels[id_], n)} == {}
    assert drawn["arrows"] == len(graph.edges) + len(graph.indirect)
    return drawn


def graph_in(path):
    timeline = Timeline()
    for row in read_rows(Export(path), pytest.fail):
        timeline.add(extract(row))
    return build_graph((write.flow for write in timeline.writes()), Sources.COMBINED)


@pytest.mark.parametrize("path", shared_files("cases/*/*.jsonl"))
def test_every_case_reads_back(render, path):
    graph = graph_in(path)
    assert_drawn_exactly(render, graph)
    shown = {(*resolve_name(spell(d)), c) for d, names in graph.columns.items() for c in names}
    expected = json.loads(path.with_suffix(".expected.json").read_text())
    assert shown >= {tuple(end) for edge in expected.get("combined", ()) for end in edge}


@pytest.mark.parametrize("path", shared_files("samples/*.jsonl"))
def test_every_sample_reads_back(render, path):
    assert_drawn_exactly(render, graph_in(path))


def test_every_kind_of_edge_is_drawn_and_explained(render):
    notes = " ".join(assert_drawn_exactly(render, EVERYTHING)["labels"]["notes"])
    assert re.findall("dashed|parsed|dot|red", notes) == ["dashed", "parsed", "dot", "red"]


def test_every_kind_of_object_is_drawn(render):
    kinds = ["view", "materialized view", "dynamic table", "external table", "stream", "stage"]
    kinds += ["location", "function", 'odd "kind']
    edges = [(column(kind, "X"), column("T", "X")) for kind in kinds]
    edges += [(column(kind), column("T")) for kind in kinds]
    edges += [(column("T", "X"), column("T", "X"))]
    graph = graph_of(edges, kinds={column(kind).dataset: kind for kind in kinds})
    labels = assert_drawn_exactly(render, graph)["labels"]
    assert [" ".join(labels[f"kind{n}"]) for n in range(len(kinds))] == sorted(kinds)


def test_long_titles_over_short_columns_do_not_collide(render):
    ends = [column(f"INTERMEDIATE_ORDER_ITEMS_WITH_DISCOUNTS_{n}", "ID") for n in range(3)]
    boxes = render(draw(graph_of([(ends[0], ends[1]), (ends[1], ends[2])])).text)["boxes"]
    first, second, third = sorted(boxes, key=lambda box: box["left"])
    assert first["right"] < second["left"] < second["right"] < third["left"]


def test_names_made_of_mermaids_own_syntax_read_back(render):
    pieces = [*"\"'`<>&#;:|[](){}*_~\\$%@!.-=+,/?^", "end", "A", "9", "www.a.io", "a.com", "売"]
    pieces += ["-->", "a b", "<br>", "#35;", "&lt;", "fa:fa-x", "direction TB", "https://a.b"]
    chance = random.Random(1)
    names = {"".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in range(60)}
    names |= {"WWW.A.COM", "A.COM", "X.WWW.Y", "A_B.C_D", "end", "style.x", "class", "v1.0"}
    edges = [
        (Column(Dataset((name,), Space.LOCATION), name), column("T", "X")) for name in sorted(names)
    ]
    assert_drawn_exactly(render, graph_of(edges))


def test_what_a_page_would_swallow_gets_a_stand_in(render):
    stand_ins = {" a  b ": "␣a␣␣b␣", "a\tb\r\n\x01": "a␉b␍␊␁", "ﬂ°1¶ß": "ﬂ\u2060°1¶\u2060ß"}
    graph = graph_of([(column("A", name), column("B", "X")) for name in stand_ins])
    labels = render(draw(graph).text)["labels"]
    assert ["".join(labels[f"t0c{n}"]) for n in range(3)] == list(stand_ins.values())


def test_the_fallback_to_tables_and_the_empty_diagram_are_drawn(render):
    drawn = render(draw(wide(600)).text)
    assert drawn["arrows"] == 1
    assert "600 column edges" in " ".join(drawn["labels"]["notes"])
    assert render(draw(graph_of([])).text)["labels"]["notes"] == ["No lineage"]
