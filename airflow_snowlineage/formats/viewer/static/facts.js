// The words for what is known of an edge, shared by the legend, the side panel and the edge list.

import { html, icon, moment, popover, svg } from "./dom.js";
import { link } from "./host.js";
import { legible } from "./names.js";

const MEANINGS = {
  recorded: "Snowflake recorded this source for this column.",
  proven: "A step through a view. A write that read this column of the view proves it.",
  parsed: "A step through a view, read from the view's SQL. No recorded write proves it.",
  unresolved: "Snowflake recorded this base table column, but not which views it came through.",
  indirect: "The column was only filtered or joined on. None of its values were written.",
  read: "A query read this, and wrote nothing that Snowflake recorded.",
  carried: "The data came through a table that has since been refilled or dropped.",
  doubtful: "This edge may be false.",
  new: "The earlier run did not have this edge.",
  changed: "Some of the column edges between these tables are new or gone.",
  gone: "The earlier run had this edge, and this run does not.",
  unconfirmed: "The earlier run had this edge. This run has not shown it, but it may not be gone.",
  superseded: "Only an earlier try wrote this edge. A later try wrote the same table without it.",
  retired: "No longer current: its target has since been replaced, emptied or dropped.",
};
const SIDES = {
  upstream: "Blue: what the selection comes from.",
  downstream: "Orange: what the selection feeds.",
  both: "Violet: both upstream and downstream of the selection, in a cycle.",
};
export const SOURCES = {
  combined: ["Combined", "Base tables, then the views over them, then what was written."],
  direct: ["Direct", "Only the tables and views that the SQL named."],
  base: ["Base", "Only the tables under any views."],
};
export const FILTERS = "Also shows columns that were only used to filter or join.";
const WORDS = { indirect: "filter or join", doubtful: "in doubt", superseded: "earlier try" };
const LINE_WORDS = {
  recorded: "from Snowflake's record",
  parsed: "from a view's SQL",
  unresolved: "route unknown",
};

/**
 * The names under which an edge is styled and explained.
 * @param {Partial<GraphEdge>} edge
 */
export function traitsOf({ evidence, change, through, doubt }) {
  return [evidence, through && "carried", doubt && "doubtful", change].filter(Boolean);
}

/** @param {GraphEdge} edge */
export function badges(edge) {
  return traitsOf(edge).map((name) =>
    html("span", { class: `badge ${name}`, title: MEANINGS[name] }, WORDS[name] ?? name),
  );
}

/**
 * Why an edge is not a plain one. Empty when it is.
 * @param {GraphEdge} edge
 */
export function caveatOf({ change, absent, through, doubt, facts }) {
  const since = through?.length === 1 ? "has" : "have";
  return [
    through &&
      `It came through ${legible(through.join(", "))}, which ${since} since been refilled or dropped.`,
    doubt && `It may be false: ${doubt.replace(/\.$/, "")}.`,
    absent && MEANINGS[change],
    facts?.reason && `${facts.reason}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {GraphEdge} edge */
export function meaningOf(edge) {
  const sentences = [
    MEANINGS[edge.evidence],
    edge.change === "new" && MEANINGS.new,
    caveatOf(edge),
  ];
  return sentences.filter(Boolean).join(" ");
}

/**
 * Each kind of line that is drawn. A proven step is drawn as a recorded edge is.
 * @param {PictureEdge[]} edges
 * @param {Lit} lit
 */
export function legendEntries(edges, lit) {
  /** @type {Set<string>} */
  const drawn = new Set(edges.flatMap((edge) => (edge.absent ? edge.change : traitsOf(edge))));
  const words = { ...WORDS, ...LINE_WORDS };
  if (drawn.delete("proven")) drawn.add("recorded");
  for (const edge of edges) drawn.add(sideOf(edge, lit));
  return Object.keys({ ...MEANINGS, ...SIDES })
    .filter((name) => drawn.has(name))
    .map((name) => ({ name, words: words[name] ?? name }));
}

/**
 * On which side of the selection an edge is, if it is on its path.
 * @param {PictureEdge} edge
 * @param {Lit} lit
 */
export function sideOf({ parts }, lit) {
  return parts.map((part) => lit.get(part)).find(Boolean);
}

/** A piece of line in the style of a legend's entry. */
export function sampleLine(name, d) {
  return svg("path", { class: `link ${name}`, "data-lit": name in SIDES && name, d });
}

function sample(name) {
  return svg("svg", { width: 24, height: 10, "aria-hidden": "true" }, sampleLine(name, "M1 5h22"));
}

/**
 * @param {PictureEdge[]} edges
 * @param {Lit} lit
 */
export function legendOf(edges, lit) {
  return legendEntries(edges, lit).map(({ name, words }) =>
    html("span", { title: MEANINGS[name] ?? SIDES[name] }, sample(name), words),
  );
}

/**
 * A box that explains the kinds of edge that are here, the colours of a path, and the switches.
 * @param {PictureEdge[]} edges
 */
export function keyOf(edges) {
  /** @type {Set<string>} */
  const here = new Set(edges.flatMap((edge) => [edge, ...edge.parts]).flatMap(traitsOf));
  const lines = Object.entries({ ...MEANINGS, ...SIDES })
    .filter(([name]) => here.has(name) || name in SIDES)
    .map(([name, meaning]) => [[sample(name), WORDS[name] ?? name], meaning]);
  const terms = [...lines, ...Object.values(SOURCES), ["Filters", FILTERS]].map(
    ([term, meaning]) => [html("dt", {}, term), html("dd", {}, meaning)],
  );
  return popover("key", html("summary", {}, icon("info"), "Legend"), html("dl", {}, terms)).element;
}

/**
 * Whether a column is copied or computed, and its formula. Nothing if its SQL is not known.
 * @param {Pick<Facts, "formula" | "derivation">} [facts]
 */
export function formulaOf({ formula, derivation } = {}) {
  if (!formula) return null;
  const code = derivation !== "copy" && html("code", {}, legible(formula));
  return html("div", { class: "formula" }, html("span", { class: "badge" }, derivation), code);
}

/**
 * An Airflow task, or else a Snowflake user and role. Either may have a label.
 * @param {Json} writer
 */
export function writerName({ dag_id, task_id, user, role, label }) {
  const names = [user && `user ${user}`, role && `role ${role}`].filter(Boolean);
  const login = names.join(" with ") || "outside Airflow";
  return (dag_id ? `${dag_id} › ${task_id}` : login) + (label ? ` (${label})` : "");
}

/** A reader goes by its label first, if it has one. */
export function readerName({ label, ...who }) {
  return label ? `${label} (${writerName(who)})` : writerName(who);
}

/**
 * Who wrote an edge. A task is linked where `taskUrl` is given.
 * @param {GraphEdge} edge
 * @param {Page["taskUrl"]} taskUrl
 */
export function writersOf({ facts }, taskUrl) {
  return (facts?.tasks ?? []).map((task) => {
    const name = legible(writerName(task));
    const isLinked = taskUrl && task.dag_id;
    return html("div", {}, isLinked ? link(taskUrl(task), { title: task.run_id }, name) : name);
  });
}

/**
 * @param {GraphEdge} edge
 * @param {"first_seen" | "last_seen" | "retired_at"} which
 */
export function seen({ facts }, which) {
  return facts?.[which] && moment(facts[which]);
}
