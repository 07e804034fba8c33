// The side panel: what is known of the selected table, column or edge.

import { counted, html, iconButton } from "./dom.js";
import { badges, meaningOf, seen, writersOf } from "./facts.js";
import { edgesAt, farEnd, isTable } from "./graph.js";
import { legible, spell } from "./names.js";

const MOST_CARDS = 60;

/** `panel` holds select(node, to), taskUrl, `actions` (elements) and `lit` (the trace). */
export function nodeDetails(node, panel) {
  const { table } = node;
  const place = isTable(node) ? table.end.name.slice(0, -1).join(".") : spell(table.end);
  return [
    heading(isTable(node) ? table.kind : "column", node.label, place, panel),
    table.incomplete &&
      html("p", { class: "caution" }, "Snowflake cut the record short, so edges may be missing."),
    reach(node, panel.lit),
    html("div", { class: "actions" }, panel.actions),
    isTable(node) ? tableSections(node, panel) : columnSections(node, panel),
  ];
}

export function edgeDetails(source, target, edges, panel) {
  const title = `${source.label} → ${target.label}`;
  const cards = edges.slice(0, MOST_CARDS).map((edge) => {
    const ends = [nodeButton(edge.source, panel), nodeButton(edge.target, panel, "→ ")];
    return edgeCard(edge, ends, panel, edges.length === 1);
  });
  return [heading(counted(edges.length, "edge"), title, "", panel), cards, rest(edges.length)];
}

function heading(kind, name, place, { select }) {
  return html(
    "header",
    {},
    html("div", { class: "eyebrow" }, kind),
    html("h2", {}, legible(name)),
    html("div", { class: "muted" }, legible(place)),
    iconButton("close", "Clear the selection", () => select(null)),
  );
}

function reach(node, lit) {
  const tally = (direction) => {
    const ends = [...lit]
      .filter(([edge, side]) => side === direction && edge.source)
      .filter(([edge]) => edge.evidence !== "indirect" && !edge.absent)
      .map(([edge]) => farEnd(edge, direction));
    const columns = new Set(ends.filter((end) => !isTable(end))).size;
    const tables = new Set(ends.map((end) => end.table)).size;
    const words = [!isTable(node) && counted(columns, "column"), counted(tables, "table")];
    const text = tables ? words.filter(Boolean).join(", ") : "none here";
    return html("div", { class: direction }, html("b", {}, direction), text);
  };
  return html("div", { class: "tally" }, tally("upstream"), tally("downstream"));
}

function columnSections(column, panel) {
  const downstream = edgesAt(column, "downstream");
  const isFilter = (edge) => edge.evidence === "indirect";
  const cards = (title, edges, direction) =>
    section(title, edges, (edge) =>
      edgeCard(edge, nodeButton(farEnd(edge, direction), panel), panel),
    );
  return [
    cards("Comes from", edgesAt(column, "upstream"), "upstream"),
    cards(
      "Feeds",
      downstream.filter((edge) => !isFilter(edge)),
      "downstream",
    ),
    cards("Filtered or joined on to write", downstream.filter(isFilter), "downstream"),
  ];
}

function tableSections(table, panel) {
  const neighbours = (title, direction) => {
    const others = new Set(edgesAt(table, direction).map((edge) => farEnd(edge, direction).table));
    return section(title, [...others], (other) => {
      const ends = direction === "upstream" ? [other, table] : [table, other];
      return listButton(spell(other.end), () => panel.select(...ends));
    });
  };
  const column = (node) => listButton(node.label, () => panel.select(node));
  return [
    section("Columns", table.columns, column, Infinity),
    neighbours("Edges from", "upstream"),
    neighbours("Edges to", "downstream"),
  ];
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
  return html("button", { class: "item", onclick }, legible(text));
}

function nodeButton(node, { select }, before = "") {
  const place = node.end.name
    .slice(isTable(node) ? 0 : -2, isTable(node) ? -1 : undefined)
    .join(".");
  const name = [html("b", {}, before, legible(node.label)), html("small", {}, legible(place))];
  return html(
    "button",
    { class: "node", title: spell(node.end), onclick: () => select(node) },
    name,
  );
}

function edgeCard(edge, ends, { taskUrl }, explain = false) {
  const lines = [
    ["First seen", seen(edge, "first_seen")],
    ["Last seen", seen(edge, "last_seen")],
    ["Retired", seen(edge, "retired_at")],
    ["Written by", edge.facts?.tasks.length && writersOf(edge, taskUrl)],
  ].filter(([, value]) => value);
  return html(
    "article",
    { class: "edge-card" },
    html("div", { class: "ends" }, html("div", {}, ends), badges(edge)),
    (explain || edge.absent) && html("p", {}, meaningOf(edge)),
    lines.length > 0 &&
      html(
        "dl",
        {},
        lines.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]),
      ),
  );
}
