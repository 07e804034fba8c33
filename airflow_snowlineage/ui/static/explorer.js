// The explorer: find a table or a column, and follow it across every DAG.

import { Address } from "../../formats/viewer/static/address.js";
import { html } from "../../formats/viewer/static/dom.js";
import { isTable } from "../../formats/viewer/static/graph.js";
import { askable, fromRef, legible, toRef } from "../../formats/viewer/static/names.js";
import { searchBox } from "../../formats/viewer/static/search.js";
import { Viewer } from "../../formats/viewer/static/viewer.js";
import { ask, explainFailure, keepAnswered, sourcesControl, taskUrl, textFrom } from "./server.js";

const EXPLORE = "explore/graph";
const DIRECTIONS = ["upstream", "downstream"];
const WELCOME = {
  tone: "search",
  title: "Follow a column across every DAG",
  text:
    "Search for a table or a column. Click a column to light its whole path, upstream and " +
    "downstream; click an edge to see its evidence and the task that wrote it.",
};

const address = new Address();
let answer = null;

/** The subject, the tables that have been expanded, and the selected column's whole path. */
function question() {
  if (!address.get("name")) return null;
  const followed = fromRef(address.get("path"));
  const step = DIRECTIONS.flatMap((direction) =>
    [...address.getAll(direction).map(fromRef), followed]
      .filter(Boolean)
      .map((end) => JSON.stringify({ direction, ...end })),
  );
  const named = ["name", "account", "sources", "as_of"].map((key) => [key, address.get(key)]);
  return { ...Object.fromEntries(named), step };
}

function explore(match) {
  const afresh = {
    upstream: null,
    downstream: null,
    path: null,
    to: null,
    only: null,
    level: null,
  };
  const select = match.column == null ? null : toRef(match);
  const account = match.account ?? answer?.start.account;
  address.set(
    { ...afresh, name: askable(match), account: account || null, select },
    { push: true },
  );
}

function expansions(table) {
  return answer.expandable.filter((end) => toRef(end) === table.ref).map((end) => end.direction);
}

function expand(table, direction) {
  address.set({ [direction]: [...address.getAll(direction), table.ref] }, { push: true });
}

function actionsFor(node) {
  const isSubject = node.ref === toRef(answer.start);
  const hops = isTable(node) ? expansions(node) : [];
  return [
    !isSubject && html("button", { onclick: () => explore(node.end) }, "Explore from here"),
    hops.map((way) => html("button", { onclick: () => expand(node, way) }, `Expand ${way}`)),
  ];
}

const day = html("input", {
  type: "date",
  onchange: () => address.set({ as_of: day.value || null }),
});
const viewer = new Viewer({
  address,
  taskUrl,
  expansions,
  expand,
  actionsFor,
  title: () => answer.start.text,
  textOf: textFrom(EXPLORE, question),
  // "Can I drop this column?" must show who only filters on it.
  indirect: () => answer?.start.column != null,
  // The path stays while an edge of it is selected, or that edge could vanish.
  onSelect: (node, to) => (to ? {} : { path: node && !isTable(node) ? node.ref : null }),
  search: searchBox({
    label: "Search tables and columns",
    find: async (text) => (await ask("api/v1/search", { text })).json(),
    choose: explore,
    delay: 150,
  }),
  controls: sourcesControl(address),
  late: html("label", { title: "Lineage as it stood at the end of a day, in UTC" }, "As of", day),
});

const reload = keepAnswered({ address, route: EXPLORE, parameters: question, show, fail });

function show(found) {
  answer = found;
  if (document.activeElement !== day) day.value = address.get("as_of") ?? "";
  if (!answer) {
    viewer.explain(WELCOME);
    document.querySelector(".search input").focus();
    return;
  }
  const isBare = !["edges", "object_edges", "indirect"].some((list) => answer[list].length);
  const bare = "No edge is on record, which does not show that it is unused: see the note below.";
  viewer.show(answer, {
    banners: [isBare && { tone: "info", title: legible(answer.start.text), text: bare }],
  });
}

function fail(error) {
  const suggestions = error.problem?.suggestions;
  if (!suggestions) return viewer.explain(explainFailure(error, reload));
  const accounts = new Set(suggestions.map((match) => match.account));
  const buttons = suggestions.map((match) => {
    const label = legible(match.text) + (accounts.size > 1 ? ` in ${match.account}` : "");
    return html("button", { onclick: () => explore(match) }, label);
  });
  viewer.explain({
    tone: "search",
    title: suggestions.length ? "Which one?" : "No such name",
    text: error.message,
    more: html("div", { class: "actions" }, buttons),
  });
}
