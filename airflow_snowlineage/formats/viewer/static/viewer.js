// The viewer: a toolbar, the graph in one of its views, and a side panel for the selection.
// It shows whatever the address says; every control only changes the address.

import { asCsv, asJson } from "./as_data.js";
import { asMermaid, mermaidWarning } from "./as_mermaid.js";
import { asSvg, captioned } from "./as_svg.js";
import { Canvas } from "./canvas.js";
import { Panel } from "./details.js";
import { fill, html, turnTo } from "./dom.js";
import { EdgeList } from "./edges.js";
import { Graph } from "./graph.js";
import { followTheme } from "./host.js";
import { MermaidPane } from "./mermaid.js";
import { explanation, footerLine, gapsOf, statusLine } from "./messages.js";
import { legible, spell, toRef } from "./names.js";
import { pictureOf } from "./picture.js";
import { findIn } from "./search.js";
import { fittingLevel, readState } from "./state.js";
import { CAN_DRAW, Toolbar } from "./toolbar.js";

const CUT = "There is more than can be shown at once. Start from a column, or a single task.";
const CUT_FILE = "Cut: there are more edges than are shown here.";
const NO_LIBRARY =
  "The graph is listed, not drawn, because the drawing libraries were not fetched when this was " +
  "installed. `snowlineage doctor` gives the fix.";

export class Viewer {
  /** @type {Graph | null} */
  graph = null;
  /** @type {State} */
  #state = null;
  /** @type {Picture | null} */
  #picture = null;
  /** @type {Message[]} */
  #messages = [];
  /** @type {Message | HTMLElement} */
  #standIn = null;
  /** @type {GraphNode} */
  #lastSelected = null;
  #fittingLevel = "column";
  #mermaid = new MermaidPane();
  #empty = html("div", { class: "empty", tabindex: -1 });
  #status = html("div", { class: "status", role: "status" });
  #footer = html("footer");

  /** @param {Page} page */
  constructor(page) {
    const { address } = page;
    this.page = page;
    this.canvas = new Canvas({
      select: this.select,
      // All wide tables at once, or a table would dwarf the one that it is a copy of.
      toggleFold: () => address.set({ unfold: address.get("unfold") ? null : "1" }),
      expansions: page.expansions,
      expand: page.expand,
    });
    this.list = new EdgeList(this.select, page.taskUrl);
    this.panel = new Panel(page, this.select);
    this.toolbar = new Toolbar(page, {
      fileOf: (format) => this.#fileOf(format),
      fileName: () => this.#fileName(),
      find: (text) => findIn(this.graph, text),
      choose: (end) => this.#goTo(this.graph.nodes.get(toRef(end))),
    });
    const own = { graph: this.canvas, mermaid: this.#mermaid, edges: this.list };
    this.panes = new Map(Object.entries({ ...own, ...page.views }).map(([n, v]) => [n, v.element]));
    const stage = html("div", { class: "stage" }, [...this.panes.values()], this.#empty);
    const main = html("main", {}, stage, this.panel.element);
    fill(document.body, this.toolbar.element, this.#status, main, this.#footer);

    followTheme(() => this.#update());
    address.subscribe(() => this.#update());
    document.addEventListener("keydown", ({ key }) => key === "Escape" && this.select(null));
    this.explain({ title: "Loading…" });
  }

  /**
   * Show an answer, under a line of messages. `empty` takes the place of an empty graph.
   * @param {Json} answer
   * @param {{messages?: Message[], empty?: Message}} words
   */
  show(answer, { messages = [], empty = messages[0] ?? { title: "No lineage" } }) {
    const isSame = this.graph?.edges.length && answer.start?.text === this.graph.answer.start?.text;
    this.graph = new Graph(answer);
    // A graph that grows under the pointer keeps the level that it began with.
    if (!isSame) this.#fittingLevel = fittingLevel(this.graph);
    this.#standIn = empty;
    this.#messages = [
      ...messages,
      answer.cut && { tone: "warning", title: "Cut.", text: CUT },
      !CAN_DRAW && { tone: "info", text: NO_LIBRARY },
    ].filter(Boolean);
    this.#update();
  }

  /**
   * Show words, or a whole page, in place of a graph.
   * @param {Message | HTMLElement} standIn
   */
  explain(standIn) {
    [this.graph, this.#standIn, this.#messages] = [null, standIn, []];
    this.#update();
  }

  /**
   * Select a node, the edges between two, or nothing.
   * @param {GraphNode | null} node
   * @param {GraphNode} [to]
   */
  select = (node, to) => {
    const { address, onSelect, backUndoesSelection: push } = this.page;
    let only = null;
    if (node && address.get("only")) only = to ? this.#state.only?.node.ref : "1";
    address.set({ select: node?.ref, to: to?.ref, only, ...onSelect?.(node, to) }, { push });
  };

  #goTo(node) {
    this.select(node);
    if (this.#state.view === "graph") this.canvas.focus(node);
  }

  #update() {
    const { graph, page } = this;
    const usual = page.usual?.() ?? {};
    const state = readState(page.address, graph, {
      views: [...this.toolbar.views.buttons.keys()],
      view: CAN_DRAW ? "graph" : "edges",
      level: usual.level,
      fitting: this.#fittingLevel,
      indirect: Boolean(usual.indirect),
    });
    const pagesView = graph ? page.views?.[state.view] : undefined;
    const whole = graph && !pagesView ? pictureOf(graph, state) : null;
    const picture = whole?.tables.size ? whole : null;
    [this.#state, this.#picture] = [state, picture];
    this.#lastSelected = state.selected ?? this.#lastSelected;

    const shown = picture || pagesView ? this.panes.get(state.view) : this.#empty;
    const panes = [...this.panes.values(), this.#empty];
    const leavesFocus = panes.some((own) => own !== shown && own.contains(document.activeElement));
    for (const pane of panes) pane.hidden = pane !== shown;
    // All that is around the graph first: the camera must know how much room is left.
    this.toolbar.update(state, graph, Boolean(picture));
    this.#updateStatus(this.#messagesBeside(shown, pagesView?.standsAlone));
    const lostFocus = this.panel.update(state, Boolean(picture) && state.view !== "mermaid");
    if (lostFocus || leavesFocus)
      (shown === this.canvas.element ? this.canvas.camera.surface : shown).focus();
    const coverage = pagesView?.standsAlone ? null : graph?.answer.coverage;
    fill(this.#footer, footerLine(picture, state, coverage));

    if (pagesView) pagesView.update?.();
    else if (!picture) this.#showStandIn();
    else if (state.view === "graph") this.canvas.show(picture, state, graph);
    else if (state.view === "edges") this.list.show(picture);
    else this.#mermaid.show(this.#diagram());
  }

  /** Words that take the graph's place are not said twice. */
  #messagesBeside(shown, standsAlone) {
    if (standsAlone) return [];
    const standIn = /** @type {Message} */ (this.#standIn);
    const messages = [this.#lostSelection(), ...this.#messages].filter(Boolean);
    return messages.filter(({ text }) => shown !== this.#empty || text !== standIn.text);
  }

  /** @returns {Message | null} */
  #lostSelection() {
    const node = this.#lastSelected;
    if (!this.#picture || this.#state.selected) return null;
    if (!node || node.ref !== this.page.address.get("select")) return null;
    const isLeftOut = this.graph.answer.sources === "base" && node.table.kind === "view";
    const why = isLeftOut ? " Base leaves out views: choose Combined to see it." : "";
    return { tone: "info", text: `${legible(spell(node.end))} is not in this graph.${why}` };
  }

  #updateStatus(messages) {
    const wasOpen = this.#status.querySelector("details")?.open;
    fill(this.#status, statusLine(messages));
    this.#status.querySelector("details")?.toggleAttribute("open", Boolean(wasOpen));
  }

  #showStandIn() {
    const standIn = this.#standIn;
    const isPage = standIn instanceof HTMLElement;
    this.#empty.className = isPage ? "sheet" : "empty";
    if (!isPage) fill(this.#empty, explanation(standIn));
    else if (!standIn.isConnected) turnTo(this.#empty, standIn, this.page.address.hash);
  }

  /** Downloads of different things get different names. */
  #fileName() {
    const { level, selected, only } = this.#state;
    const node = only?.node ?? selected;
    const name = node && [...node.end.name.slice(-1), node.end.column].filter(Boolean).join(".");
    const parts = [this.page.title(), this.graph.answer.sources, `${level}s`, name, only && "path"];
    return parts.filter(Boolean);
  }

  /** What a file should say of itself, since it is read without the page around it. */
  #notices() {
    const { only } = this.#state;
    const narrowed = only && `Only the path through ${spell(only.node.end)} is shown.`;
    return [...this.#gaps(), narrowed, this.graph.answer.coverage?.summary].filter(Boolean);
  }

  #gaps() {
    const { coverage, cut } = this.graph.answer;
    return [cut && CUT_FILE, ...(coverage ? gapsOf(coverage) : [])].filter(Boolean);
  }

  #diagram() {
    return asMermaid(this.#picture, this.#state.lit, this.#notices(), this.#gaps().length > 0);
  }

  async #fileOf(format) {
    const [picture, state, notices] = [this.#picture, this.#state, this.#notices()];
    // CSV has no room for a notice, so the page repeats the first.
    if (format === "csv") return { text: asCsv(picture, state.lit), warning: this.#gaps()[0] };
    if (format === "json") return { text: asJson(picture, this.graph.answer, state.lit) };
    if (format === "svg") {
      const drawn = state.view === "mermaid" && (await this.#mermaid.drawn);
      return { text: captioned(drawn || asSvg(picture, state), notices) };
    }
    const text = this.#diagram();
    return { text, warning: mermaidWarning(picture, text) };
  }
}
