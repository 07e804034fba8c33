// The viewer: a toolbar, the graph in one of its views, and a side panel for the selection.
// It draws whatever the address says; every control only changes the address.

import { Canvas } from "./canvas.js";
import { edgeDetails, nodeDetails } from "./details.js";
import { counted, fill, html, segmented } from "./dom.js";
import { edgeList } from "./edges.js";
import { exportMenu } from "./exports.js";
import { legendOf } from "./facts.js";
import { Graph, isTable, trace } from "./graph.js";
import { followTheme } from "./host.js";
import { MermaidPane } from "./mermaid.js";
import { banner, explanation } from "./messages.js";
import { toRef } from "./names.js";
import { buildScene } from "./scene.js";
import { findIn, searchBox } from "./search.js";
import { snapshot } from "./snapshot.js";

// Past these sizes, tables are shown until columns are asked for. Mermaid cannot fold a wide table.
const READABLE_TABLES = 20;
const READABLE_MERMAID_EDGES = 150;
const CAN_DRAW = "dagre" in window;
const CUT = "There is more than can be shown at once. Start from a column, or a single task.";
const NO_LIBRARY =
  "The graph is listed, not drawn, because the drawing libraries were not fetched when this was " +
  "installed. `snowlineage doctor` gives the fix.";

/**
 * A page gives: `address`; `title()`; `textOf(format, {level, indirect})` for Mermaid, JSON and CSV.
 * It may give: `search`, `controls`, `late` and `trailing` (places in the toolbar); `views` ({name:
 * {label, element}}); `indirect()` (whether filters are drawn at first); `taskUrl(task)`;
 * `actionsFor(node)`; `onSelect(node, to)` (more for the address); `expansions(table)` and
 * `expand(table, direction)`.
 */
export class Viewer {
  graph = null;
  #answer = null;
  #empty = null;
  #usualLevel = "column";
  #mermaid = new MermaidPane();
  #list = html("div", { class: "sheet edge-list", tabindex: 0 });
  #message = html("div", { class: "empty" });
  #banners = html("div", { class: "banners", role: "status" });
  #panel = html("aside", { class: "panel", "aria-label": "Details", hidden: true });
  #footer = html("footer");
  #toast = html("div", { class: "toast", role: "status" });

  constructor(page) {
    this.page = page;
    this.address = page.address;
    this.canvas = new Canvas({
      select: this.select,
      // All wide tables at once, or a table would dwarf the one that it is a copy of.
      toggleFold: () => this.address.set({ unfold: this.address.get("unfold") ? null : "1" }),
      expansions: page.expansions ?? (() => []),
      expand: page.expand,
    });
    const extra = Object.entries(page.views ?? {}).map(([name, view]) => [name, view.element]);
    this.panes = {
      graph: this.canvas.element,
      mermaid: this.#mermaid.element,
      edges: this.#list,
      ...Object.fromEntries(extra),
    };
    const stage = html("div", { class: "stage" }, Object.values(this.panes), this.#message);
    const main = html("main", {}, stage, this.#panel);
    fill(document.body, this.#toolbar(), this.#banners, main, this.#footer, this.#toast);

    followTheme(() => this.#update());
    this.address.subscribe(() => this.#update());
    document.addEventListener("keydown", ({ key }) => key === "Escape" && this.select(null));
    this.explain({ title: "Loading…" });
  }

  /**
   * Show an answer. `empty` is what to say, as for `explain`, if it has nothing to draw; `status`
   * is the banner that says the same when it has.
   */
  show(answer, { status, banners = [], empty }) {
    const isSameSubject =
      this.graph?.edges.length && answer.start?.text === this.#answer.start?.text;
    [this.#answer, this.#empty, this.graph] = [answer, empty, new Graph(answer)];
    // A graph that grows under the pointer keeps the level that it began with.
    if (!isSameSubject) {
      const isLarge = answer.datasets.length > READABLE_TABLES && answer.start?.column == null;
      this.#usualLevel = isLarge ? "table" : "column";
    }
    const notes = [
      answer.datasets.length > 0 && status,
      ...banners,
      answer.cut && { tone: "warning", title: "Cut.", text: CUT },
      !CAN_DRAW && { tone: "info", text: NO_LIBRARY },
    ];
    fill(this.#banners, notes.filter(Boolean).map(banner));
    this.#update();
  }

  /** Show words in place of a graph: {title, text, tone, more}. */
  explain(empty) {
    [this.#answer, this.#empty, this.graph] = [null, empty, null];
    fill(this.#banners);
    this.#update();
  }

  select = (node, to) => {
    const only = node && !to ? this.address.get("only") : null;
    this.address.set({ select: node?.ref, to: to?.ref, only, ...this.page.onSelect?.(node, to) });
  };

  tell(words) {
    this.#toast.textContent = words;
    clearTimeout(this.#toast.timer);
    this.#toast.timer = setTimeout(() => fill(this.#toast), 4000);
  }

  #toolbar() {
    const { page, address } = this;
    const extra = Object.entries(page.views ?? {}).map(([name, view]) => [name, view.label]);
    const views = {
      graph: "Graph",
      mermaid: "Mermaid",
      edges: "Edges",
      ...Object.fromEntries(extra),
    };
    if (!CAN_DRAW) delete views.graph;
    this.views = segmented("View", views, (view) => address.set({ view }));
    this.levels = segmented("Level", { column: "Columns", table: "Tables" }, (level) =>
      address.set({ level }),
    );
    const toggle = () => address.set({ filters: this.#state().indirect ? "0" : "1" });
    const hint = "Also show the columns that were only filtered or joined on";
    this.filters = html("button", { title: hint, onclick: toggle }, "Filters");
    this.exports = exportMenu({
      formats: ["mermaid", CAN_DRAW && "svg", "json", "csv"].filter(Boolean),
      textOf: (format) => this.#textOf(format),
      title: page.title,
      tell: (words) => this.tell(words),
    });
    this.find = page.search
      ? null
      : searchBox({
          label: "Find",
          find: (text) => findIn(this.graph, text),
          choose: (end) => this.select(this.graph.nodes.get(toRef(end))),
        });
    return html(
      "div",
      { class: "toolbar" },
      [
        page.search,
        this.views.element,
        page.controls,
        this.levels.element,
        this.filters,
        page.late,
      ],
      html("div", { class: "end" }, this.find, this.exports, page.trailing),
    );
  }

  #state(asView) {
    const { address, graph, page } = this;
    const choice = (name, choices, usual) =>
      choices.has(address.get(name)) ? address.get(name) : usual;
    const node = (ref) => graph?.nodes.get(ref);
    const [selected, to] = [node(address.get("select")), node(address.get("to"))];
    const between = selected && to ? graph.between(selected, to) : null;
    let lit = new Map();
    if (between) lit = new Map(between.map((edge) => [edge, "selected"]));
    else if (selected) lit = trace(selected);
    const view = asView ?? choice("view", this.views.buttons, CAN_DRAW ? "graph" : "edges");
    const mermaidLevel = this.#answer?.edges.length > READABLE_MERMAID_EDGES ? "table" : "column";
    return {
      view,
      level: choice(
        "level",
        this.levels.buttons,
        view === "mermaid" ? mermaidLevel : this.#usualLevel,
      ),
      indirect: address.get("filters")
        ? address.get("filters") === "1"
        : Boolean(page.indirect?.()),
      subject: this.#answer?.start && node(toRef(this.#answer.start)),
      unfolded: Boolean(address.get("unfold")),
      onlyLit: Boolean(selected && !between && address.get("only")),
      reveal: Boolean(selected && !isTable(selected)),
      ...{ selected, to, between, lit },
    };
  }

  #update() {
    const state = this.#state();
    const scene = this.graph && buildScene(this.graph, state);
    const hasGraph = Boolean(scene?.boxes.length);
    const isOwnView = !(state.view in (this.page.views ?? {}));
    const shown = hasGraph || (!isOwnView && this.graph) ? this.panes[state.view] : this.#message;
    for (const pane of [...Object.values(this.panes), this.#message]) pane.hidden = pane !== shown;

    this.#updateToolbar(state, hasGraph, isOwnView);
    // The panel first: the camera must know how much room is left.
    this.#updatePanel(state, isOwnView && state.view !== "mermaid");
    this.#updateFooter(shown === this.panes.graph ? scene.links : []);

    if (shown === this.#message) fill(this.#message, explanation(this.#empty));
    else if (state.view === "graph") this.#draw(scene, state);
    else if (state.view === "edges") this.#listEdges(state);
    else if (state.view === "mermaid") this.#showMermaid();
  }

  /** A control that would change nothing in this view is hidden. */
  #updateToolbar({ view, level, indirect }, hasGraph, isOwnView) {
    this.views.press(view);
    this.levels.press(level);
    this.filters.setAttribute("aria-pressed", indirect);
    const hasFilters = this.graph?.edges.some((edge) => edge.evidence === "indirect");
    const uses = [
      [this.views.element, this.graph],
      [this.page.controls, this.graph && isOwnView],
      [this.levels.element, hasGraph && ["graph", "mermaid"].includes(view)],
      [this.filters, hasFilters && isOwnView],
      [this.find, hasGraph && ["graph", "edges"].includes(view)],
      [this.exports, hasGraph],
    ];
    for (const [control, isUseful] of uses) if (control) control.hidden = !isUseful;
  }

  #draw(scene, state) {
    const framing = [
      this.#answer.sources,
      state.level,
      state.subject?.ref,
      state.onlyLit && state.selected.ref,
    ].join();
    this.canvas.show(scene, { ...state, graph: this.graph, framing });
  }

  #listEdges({ lit, indirect }) {
    const edges = this.graph.edges.filter(
      (edge) => (indirect || edge.evidence !== "indirect") && (!lit.size || lit.has(edge)),
    );
    fill(this.#list, edgeList(edges, { select: this.select, taskUrl: this.page.taskUrl }));
  }

  async #showMermaid() {
    const request = (this.#mermaid.request = this.#textOf("mermaid"));
    try {
      const text = await request;
      if (request === this.#mermaid.request) await this.#mermaid.show(text);
    } catch (error) {
      this.tell(error.message);
    }
  }

  #updatePanel({ selected, to, between, lit, onlyLit, view }, hasRoom) {
    const hadFocus = this.#panel.contains(document.activeElement);
    this.#panel.hidden = !selected || !hasRoom;
    if (selected) {
      const onclick = () => this.address.set({ only: onlyLit ? null : "1" });
      const only = html("button", { "aria-pressed": `${onlyLit}`, onclick }, "Only this path");
      const actions = [view === "graph" && only, this.page.actionsFor?.(selected)];
      const panel = { select: this.select, taskUrl: this.page.taskUrl, actions, lit };
      fill(
        this.#panel,
        between ? edgeDetails(selected, to, between, panel) : nodeDetails(selected, panel),
      );
      this.#panel.scrollTop = 0;
    }
    if (hadFocus)
      (selected ? this.#panel.querySelector("button") : this.canvas.camera.surface).focus();
  }

  #updateFooter(links) {
    const edges = this.graph?.edges.filter((edge) => edge.evidence !== "indirect" && !edge.absent);
    const notices = this.#answer?.coverage?.notices ?? [];
    fill(
      this.#footer,
      edges?.length > 0 &&
        html(
          "div",
          { class: "legend" },
          html("b", {}, counted(edges.length, "edge")),
          legendOf(links),
        ),
      notices.length > 0 && html("p", { class: "notices" }, notices.join(" ")),
    );
  }

  async #textOf(format) {
    if (format !== "svg") return this.page.textOf(format, this.#state("mermaid"));
    if (this.#state().view === "mermaid" && this.#mermaid.drawn) return this.#mermaid.drawn;
    this.address.set({ view: "graph" });
    return snapshot(this.canvas.camera);
  }
}
