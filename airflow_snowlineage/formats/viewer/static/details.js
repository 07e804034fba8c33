// The side panel: what is known of the selected table, column or edge.

import { breakable, counted, fill, html, iconButton, moment } from "./dom.js";
import { badges, caveatOf, formulaOf, meaningOf, seen, writersOf } from "./facts.js";
import { carriesData, DIRECTIONS, edgesAt, farEnd, isTable, walk } from "./graph.js";
import { byName, legible, placeOf, spell } from "./names.js";

const MOST_CARDS = 60;

export class Panel {
  element = html("aside", { class: "panel", "aria-label": "Details", hidden: true });
  #shown = "";

  /**
   * @param {Page} page
   * @param {(node: GraphNode | null, to?: GraphNode) => void} select
   */
  constructor(page, select) {
    this.page = page;
    this.select = select;
  }

  /**
   * Says whether the focus was in a panel that has now closed.
   * @param {State} state
   * @param {boolean} hasRoom
   */
  update(state, hasRoom) {
    const { selected, to, between } = state;
    const hadFocus = this.element.contains(document.activeElement);
    const controls = () => [...this.element.querySelectorAll("button")];
    const focusedText = document.activeElement?.textContent;
    this.element.hidden = !selected || !hasRoom;
    if (this.element.hidden) return hadFocus;
    fill(this.element, between ? this.#ofEdges(selected, to, between) : this.#ofNode(state));
    const shown = `${selected.ref} ${to?.ref}`;
    const isSame = shown === this.#shown;
    if (!isSame) this.element.scrollTop = 0;
    this.#shown = shown;
    // The buttons are made anew, so the one that was pressed is found by its words.
    const again = isSame && controls().find((button) => button.textContent === focusedText);
    if (hadFocus) (again || controls()[0]).focus({ preventScroll: true });
    return false;
  }

  /** @param {State} state */
  #ofNode({ selected: node, only, view }) {
    const { table } = node;
    const onclick = () => this.page.address.set({ only: only ? null : "1" });
    const narrow = html(
      "button",
      { "aria-pressed": `${Boolean(only)}`, onclick },
      "Only this path",
    );
    const caution = (...words) => html("p", { class: "caution" }, words);
    const fate = table.renamedTo ? `Renamed to ${legible(table.renamedTo)}` : "Dropped";
    const isReader = table.kind === "reader";
    return [
      this.#heading(isTable(node) ? table.kind : "column", node.label, placeOf(node.end)),
      table.incomplete && caution("Snowflake cut the record short, so edges may be missing."),
      table.droppedAt &&
        caution(`${fate} at `, moment(table.droppedAt), ". What it fed still holds its data."),
      !isReader && this.page.notesFor?.(node),
      html(
        "div",
        { class: "tally" },
        DIRECTIONS.map((direction) => tally(node, direction)),
      ),
      html(
        "div",
        { class: "actions" },
        view === "graph" && narrow,
        !isReader && this.page.actionsFor?.(node),
      ),
      isTable(node) ? this.#tableSections(node) : this.#columnSections(node),
    ];
  }

  #ofEdges(source, target, edges) {
    const cards = edges.slice(0, MOST_CARDS).map((edge) => {
      const ends = [this.#nodeButton(edge.source), this.#nodeButton(edge.target, "→ ")];
      return this.#edgeCard(edge, ends, edges.length === 1 ? meaningOf(edge) : caveatOf(edge));
    });
    const title = `${source.label} → ${target.label}`;
    return [this.#heading(counted(edges.length, "edge"), title, ""), cards, rest(edges.length)];
  }

  #heading(kind, name, place) {
    return html(
      "header",
      {},
      html("div", { class: "eyebrow" }, kind),
      html("h2", {}, breakable(legible(name))),
      html("div", { class: "muted" }, breakable(legible(place))),
      iconButton("close", "Clear the selection", () => this.select(null)),
    );
  }

  /** @param {GraphNode} column */
  #columnSections(column) {
    const cards = (title, edges, direction) => {
      const sorted = edges.toSorted((a, b) => byName(farEnd(a, direction), farEnd(b, direction)));
      return section(title, sorted, (edge) =>
        this.#edgeCard(edge, this.#nodeButton(farEnd(edge, direction)), caveatOf(edge)),
      );
    };
    const {
      indirect = [],
      read = [],
      feeds = [],
    } = Object.groupBy(edgesAt(column, "downstream"), ({ evidence }) =>
      evidence === "indirect" || evidence === "read" ? evidence : "feeds",
    );
    return [
      cards("Comes from", edgesAt(column, "upstream"), "upstream"),
      cards("Feeds", feeds, "downstream"),
      cards("Used in a filter or join by", indirect, "downstream"),
      cards("Read by", read, "downstream"),
    ];
  }

  /** @param {GraphNode} table */
  #tableSections(table) {
    const neighbours = (title, direction) => {
      const others = new Set(edgesAt(table, direction).map((e) => farEnd(e, direction).table));
      const sorted = [...others].sort(byName);
      return section(title, sorted, (other, index) => {
        const [from, to] = direction === "upstream" ? [other, table] : [table, other];
        const place = placeOf(other.end);
        const isFirst = !index || place !== placeOf(sorted[index - 1].end);
        return [
          isFirst && html("h4", {}, legible(place)),
          listButton(other.label, () => this.select(from, to)),
        ];
      });
    };
    const column = (node) => listButton(node.label, () => this.select(node));
    return [
      section("Columns", table.columns, column, Infinity),
      neighbours("Edges from", "upstream"),
      neighbours("Edges to", "downstream"),
    ];
  }

  /** @param {GraphNode} node */
  #nodeButton(node, before = "") {
    return html(
      "button",
      { class: "node", title: spell(node.end), onclick: () => this.select(node) },
      html("b", {}, before, breakable(legible(node.label))),
      html("small", {}, breakable(legible(placeOf(node.end)))),
    );
  }

  /** @param {GraphEdge} edge */
  #edgeCard(edge, ends, words) {
    const { reading } = edge;
    const lines = [
      ["First seen", seen(edge, "first_seen")],
      ["Last seen", seen(edge, "last_seen")],
      ["Retired", seen(edge, "retired_at")],
      ["Written by", edge.facts?.tasks.length && writersOf(edge, this.page.taskUrl)],
      ["Read", reading && counted(reading.queries, "time")],
      ["Last read", reading?.last_read && moment(reading.last_read)],
    ].filter(([, value]) => value);
    const terms = lines.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]);
    return html(
      "article",
      { class: "edge-card" },
      html("div", { class: "ends" }, html("div", {}, ends), badges(edge)),
      formulaOf(edge.facts),
      words && html("p", {}, words),
      terms.length > 0 && html("dl", {}, terms),
    );
  }
}

/**
 * How much is on one side of a node.
 * @param {GraphNode} node
 * @param {Direction} direction
 */
function tally(node, direction) {
  const edges = walk(node, direction);
  const ends = (isCounted) => edges.filter(isCounted).map((edge) => farEnd(edge, direction));
  const tables = (found) => new Set(found.map((end) => end.table)).size;
  const reached = ends(carriesData);
  // In a cycle a node reaches itself, but it is not one of its own sources.
  const fed = reached.filter((end) => end !== node && end.table !== node);
  const columns = isTable(node) ? 0 : new Set(fed.filter((end) => !isTable(end))).size;
  const filters = tables(ends((edge) => edge.evidence === "indirect"));
  const readers = tables(ends((edge) => edge.evidence === "read"));
  const byKind = Map.groupBy(fed, ({ table }) => nounOf(table));
  const kinds = [...new Set(["table", "view", ...byKind.keys()])].filter((own) => byKind.has(own));
  const words = [
    columns && counted(columns, "column"),
    ...kinds.map((kind) => counted(tables(byKind.get(kind)), kind)),
    fed.length < reached.length && "in a cycle",
    filters && `${counted(filters, "table")} by a filter or join`,
    readers && counted(readers, "reader"),
  ].filter(Boolean);
  const parts = words.map((own, index) => [
    html("span", {}, own + (words[index + 1] ? "," : "")),
    " ",
  ]);
  return html(
    "div",
    { class: direction },
    html("b", {}, direction),
    words.length ? parts : "none in this graph",
  );
}

/**
 * A dynamic table is counted as a table, and a materialized view as a view.
 * @param {GraphNode} table
 */
function nounOf({ kind, end }) {
  if (end.space !== "relation") return end.space;
  return kind === "unknown" ? "table" : kind.split(" ").at(-1);
}

function section(title, items, draw, most = MOST_CARDS) {
  if (!items.length) return null;
  const count = html("span", { class: "count" }, `${items.length}`);
  const drawn = items.slice(0, most).map(draw);
  return html("section", {}, html("h3", {}, title, count), drawn, rest(items.length, most));
}

function rest(count, most = MOST_CARDS) {
  return count > most && html("p", { class: "muted" }, `${count - most} more are under Edges.`);
}

function listButton(text, onclick) {
  return html("button", { class: "item", onclick }, html("span", {}, breakable(legible(text))));
}
