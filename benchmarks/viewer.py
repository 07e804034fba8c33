"""How long the viewer takes to draw a large graph, beside Mermaid on the same graph and browser.

    python benchmarks/viewer.py [--edges 2000] [--repeats 5]

Each draw is the first in a new page, with the scripts already loaded, and is timed from the call
to the next painted frame. The viewer starts from the graph's JSON, and Mermaid from its text.
"""

import argparse
import random
import shutil
import statistics
import sys
from collections.abc import Callable

from playwright.sync_api import Browser, Page, sync_playwright

from airflow_snowlineage.formats import viewer
from airflow_snowlineage.formats.json import graph_document
from airflow_snowlineage.formats.mermaid import draw
from airflow_snowlineage.formats.viewer import bundle
from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.model import Basis, Column, Dataset, Edge, Flow, Graph

LAYERS, WIDTH = 6, 10
SHAPES = {
    "two tables feed each table": (2, 1),
    "any table of the layer before": (None, 1),
    "two tables of any earlier layer": (2, LAYERS),
}

PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
DRAW_WITH_VIEWER = f"""async (answer) => {{
    const address = {{ get() {{}}, choice() {{}}, subscribe() {{}} }};
    const usual = () => ({{ level: "column" }});
    const viewer = new modules["viewer.js"].Viewer({{ address, usual }});
    const began = performance.now();
    viewer.show(answer, {{}});
    {PAINTED}
    return performance.now() - began;
}}"""
DRAW_WITH_MERMAID = f"""async (text) => {{
    mermaid.initialize({{ startOnLoad: false, maxEdges: 1e6, maxTextSize: 1e8 }});
    const began = performance.now();
    document.body.innerHTML = (await mermaid.render("graph", text)).svg;
    {PAINTED}
    return performance.now() - began;
}}"""
COLUMNS_FROM_THE_TOP = """(boxes) => Object.fromEntries(boxes.map((box) => [
    box.querySelector(".header .name").textContent,
    [...box.querySelectorAll(".column")]
        .sort((a, b) => a.getBoundingClientRect().y - b.getBoundingClientRect().y)
        .map((row) => row.querySelector(".name").textContent),
]))"""


def layered_graph(edge_count: int, feeders: int | None, reach: int) -> Graph:
    """Two sources for each column, from ``feeders`` tables at most ``reach`` layers back."""
    chance = random.Random(0)
    per_layer = max(2, round(edge_count / (2 * WIDTH * (LAYERS - 1))))
    layers = [
        [Dataset(("DW", f"LAYER_{layer}", f"TABLE_{layer}_{n}")) for n in range(per_layer)]
        for layer in range(LAYERS)
    ]
    names = [f"COLUMN_{n}" for n in range(WIDTH)]
    flows = []
    for depth, layer in enumerate(layers[1:], start=1):
        earlier = [table for each in layers[max(0, depth - reach) : depth] for table in each]
        for target in layer:
            tables = chance.sample(earlier, feeders) if feeders else earlier
            sources = [Column(table, name) for table in tables for name in names]
            edges = frozenset(
                Edge(source, Column(target, name), Basis.RECORDED)
                for name in names
                for source in chance.sample(sources, 2)
            )
            flows.append(Flow(target, tuple(chance.sample(names, WIDTH)), edges))
    return build_graph(flows)


def timed(
    browser: Browser, scripts: list[str], draw: str, argument: object, check: Callable[[Page], None]
) -> tuple[float, float]:
    """Seconds by the clock, and of the page's own CPU time."""
    page = browser.new_page(viewport={"width": 1500, "height": 950})
    page.set_content(f"<!doctype html><style>{bundle.styles()}</style><body></body>")
    for script in scripts:
        page.add_script_tag(content=script)
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu() -> float:
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    # Handed over first, so that neither side pays for the transfer.
    handle = page.evaluate_handle("(value) => value", argument)
    before = cpu()
    times = page.evaluate(draw, handle) / 1000, cpu() - before
    check(page)
    page.close()
    return times


def compare(browser: Browser, graph: Graph, repeats: int) -> list[float]:
    libraries = {name: path.read_text() for name, path in viewer.libraries().items()}
    ours = [libraries["dagre"], bundle.script(viewer.STATIC / "viewer.js")]
    order = {dataset.parts[-1]: list(columns) for dataset, columns in graph.columns.items()}

    def check_viewer(page: Page) -> None:
        assert page.locator(".surface .link").count() == len(graph.edges), "edges are missing"
        drawn = page.locator(".box").evaluate_all(COLUMNS_FROM_THE_TOP)
        assert drawn == order, "columns are out of order"

    def check_mermaid(page: Page) -> None:
        assert page.locator("svg text").count() >= sum(map(len, order.values())), "no diagram"

    document, text = graph_document(graph), draw(graph, "column").text
    rounds = [
        (
            *timed(browser, ours, DRAW_WITH_VIEWER, document, check_viewer),
            *timed(browser, [libraries["mermaid"]], DRAW_WITH_MERMAID, text, check_mermaid),
        )
        for _ in range(repeats)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if viewer.missing_libraries():
        sys.exit(viewer.MISSING_LIBRARIES_FIX)

    print(f"Median seconds of {options.repeats}, by the clock (and of CPU).")
    are_met = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for shape, (feeders, reach) in SHAPES.items():
            graph = layered_graph(options.edges, feeders, reach)
            ours, our_cpu, theirs, their_cpu = compare(browser, graph, options.repeats)
            are_met.append(ours < min(1, theirs))
            print(
                f"{len(graph.edges):,} edges, {len(graph.columns)} tables, {shape}: "
                f"viewer {ours:.2f} ({our_cpu:.2f}), Mermaid {theirs:.2f} ({their_cpu:.2f}), "
                f"ratio {theirs / ours:.1f}; columns in table order"
            )
    print(f"Under a second, and faster than Mermaid: {'met' if all(are_met) else 'NOT MET'}")


if __name__ == "__main__":
    main()
