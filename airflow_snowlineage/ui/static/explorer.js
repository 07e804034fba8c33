// The explorer: browse or search for a table or a column, and follow it across every DAG.

import { Address } from "../../formats/viewer/static/address.js";
import { html, iconButton } from "../../formats/viewer/static/dom.js";
import { DIRECTIONS, isTable } from "../../formats/viewer/static/graph.js";
import { tell } from "../../formats/viewer/static/messages.js";
import { askable, fromRef, legible, toRef } from "../../formats/viewer/static/names.js";
import { searchBox } from "../../formats/viewer/static/search.js";
import { sourcesControl } from "../../formats/viewer/static/toolbar.js";
import { Viewer } from "../../formats/viewer/static/viewer.js";
import { homePage, listPage, schemaPage } from "./home.js";
import { RerunPage } from "./rerun.js";
import { ask, explainFailure, Feed, taskUrl } from "./server.js";
import { TablePage } from "./table.js";
import { verdictBox } from "./verdict.js";
import { WhyPage } from "./why.js";

// The server takes 60 steps, and a selected column's path is two of them.
const MOST_EXPANSIONS = 58;

const address = new Address();
const sources = sourcesControl(address);
const day = html("input", {
  type: "date",
  onchange: () => address.set({ as_of: day.value || null }),
});
let answer = null;
/** The verdict on the selection, once it has come. */
let impact = null;

/** The subject, the tables that have been expanded, and the selected column's whole path. */
function question() {
  if (!address.get("name")) return null;
  const steps = (name, direction) =>
    address
      .getAll(name)
      .map(fromRef)
      .filter(Boolean)
      .map((end) => JSON.stringify({ direction, ...end }));
  const step = [
    ...DIRECTIONS.flatMap((way) => steps(way, way)).slice(0, MOST_EXPANSIONS),
    ...DIRECTIONS.flatMap((way) => steps("path", way).slice(0, 1)),
  ];
  const named = ["name", "account", "as_of"].map((key) => [key, address.get(key)]);
  return { ...Object.fromEntries(named), sources: sources.chosen(), step };
}

/** A table opens on its page, unless a graph is what is being looked at. */
function explore(match, view = address.get("name") ? address.get("view") : "overview") {
  const kept = ["sources", "filters", "as_of", "since"].map((key) => [key, address.get(key)]);
  address.go({
    name: askable(match),
    account: (match.account ?? answer?.start.account) || null,
    select: match.column == null ? null : toRef(match),
    view: view === "overview" && match.column != null ? null : view,
    ...Object.fromEntries(kept),
  });
}

/** What was asked about. A pattern stands for all of the names that it fits. */
function subject() {
  const text = address.get("name");
  return text?.includes("*") ? { ...answer.start, text } : answer.start;
}

function expansions(table) {
  return answer.expandable.filter((end) => toRef(end) === table.ref).map((end) => end.direction);
}

function expand(table, direction) {
  if (DIRECTIONS.flatMap((way) => address.getAll(way)).length >= MOST_EXPANSIONS) {
    tell("This graph can grow no further", "Select the table and choose Explore from here.");
  } else address.set({ [direction]: [...address.getAll(direction), table.ref] }, { push: true });
}

function actionsFor(node) {
  const isSubject = node.ref === toRef(answer.start);
  const about = isTable(node) ? "About this table" : "About its table";
  const hops = isTable(node) ? expansions(node) : [];
  return [
    !isSubject && html("button", { onclick: () => explore(node.end) }, "Explore from here"),
    html("button", { onclick: () => explore(node.table.end, "overview") }, about),
    html("button", { onclick: () => explore(node.end, "rerun") }, "What do I rerun?"),
    hops.map((way) => html("button", { onclick: () => expand(node, way) }, `Expand ${way}`)),
  ];
}

async function findNames(text) {
  const found = await ask("api/v1/search", { text });
  const dashboards = found.dashboards.map((label) => ({ name: [label], space: "dashboard" }));
  return { ...found, matches: [...dashboards, ...found.matches] };
}

/** Of the names that the catalog takes, only a dashboard's has a space outside quotes or a URL. */
function isDashboard(name) {
  return /\S \S/.test(name) && !/"|:\/\//.test(name);
}

const search = searchBox({
  label: "Search tables, columns and dashboards",
  find: findNames,
  choose: (match) =>
    match.space === "dashboard" ? address.go({ name: match.name[0], view: "why" }) : explore(match),
  delay: 150,
});
const viewer = new Viewer({
  address,
  taskUrl,
  expansions,
  expand,
  actionsFor,
  search,
  leading: iconButton("home", "Home", () => address.go()),
  views: {
    overview: new TablePage(address),
    why: new WhyPage(address),
    rerun: new RerunPage(address, subject),
  },
  notesFor: () =>
    verdictQuestion() &&
    verdictBox(impact, { address, account: answer.start.account, retry: verdicts.refresh }),
  title: () => answer.start.text,
  // "Can I drop this column?" must show who only filters on it.
  usual: () => ({ indirect: answer?.start.column != null }),
  // A path and its readers stay while an edge or a reader is selected, or that could vanish.
  onSelect: (node, to) =>
    to || node?.kind === "reader"
      ? { of: judged() }
      : { of: null, path: node && !isTable(node) ? node.ref : null },
  sources: sources.element,
  late: html("label", { title: "Lineage as it stood at the end of a day, in UTC" }, "As of", day),
});
const feeds = {
  graph: new Feed("explore/graph", showGraph, fail),
  home: new Feed(
    "explore/home",
    (home) => showPage(listPage(address, home) ?? homePage(address, home)),
    fail,
  ),
  schema: new Feed(
    "explore/schema",
    (found) => showPage(schemaPage(address, fromRef(address.get("schema")).name, found)),
    fail,
  ),
};
const verdicts = new Feed(
  "explore/verdict",
  showVerdict,
  (error) => showVerdict({ error: error.message }),
  null,
);

/** The ref of the column or the table whose verdict and readers are shown. */
function judged() {
  return address.get("of") ?? (address.get("to") ? null : address.get("select"));
}

function verdictQuestion() {
  const end = fromRef(judged());
  const isAsked = end && answer && address.get("name");
  if (!isAsked || !["relation", "stage"].includes(end.space)) return null;
  return { name: askable(end), account: answer.start.account || null };
}

function follow() {
  // Setting the field to what it holds would lose a date that is half typed.
  const asOf = address.get("as_of") ?? "";
  if (day.value !== asOf) day.value = asOf;
  for (const view of ["overview", "rerun"])
    viewer.toolbar.views.buttons.get(view).hidden = isDashboard(address.get("name") ?? "");
  const graph = question();
  const schema = !graph && fromRef(address.get("schema"));
  const questions = {
    graph,
    schema: schema ? { part: schema.name, account: address.get("account") } : null,
    home: graph || schema ? null : { whole: address.get("list") },
  };
  for (const [name, feed] of Object.entries(feeds)) feed.follow(questions[name]);
  followSelection();
}

/** A verdict is about today, so none is asked for an earlier day. */
function followSelection() {
  if (verdicts.follow(address.get("as_of") ? null : verdictQuestion()) && impact) showVerdict(null);
}

function showPage(page) {
  answer = null;
  viewer.explain(page);
  if (document.activeElement === document.body) search.querySelector("input").focus();
}

function showGraph(found) {
  answer = found;
  followSelection();
  draw();
}

function showVerdict(found) {
  impact = found;
  if (answer && viewer.graph) draw();
}

function draw() {
  const shown = impact?.readers ? withReaders(answer, impact) : answer;
  const isBare = !["edges", "object_edges", "indirect", "readers"].some(
    (key) => shown[key]?.length,
  );
  const text = "has no recorded sources or targets. Queries may still read it.";
  const messages = [isBare && { tone: "info", title: legible(answer.start.text), text }];
  viewer.show(shown, { messages });
}

/** With readers on screen, what the answer covers takes in the days of reads. */
function withReaders(graph, { readers, covers: summary }) {
  const { coverage } = graph;
  const notices = coverage.notices.map((each) => (each === coverage.summary ? summary : each));
  return { ...graph, readers, coverage: { ...coverage, summary, notices } };
}

function retry() {
  for (const feed of Object.values(feeds)) feed.refresh();
}

function fail(error) {
  const afresh = html("button", { onclick: () => address.go() }, "Start again");
  const suggestions = error.problem?.suggestions;
  if (!suggestions) {
    const failure = explainFailure(error, retry);
    return viewer.explain({ ...failure, more: failure.more || afresh });
  }
  const accounts = new Set(suggestions.map((match) => match.account));
  const buttons = suggestions.map((match) => {
    const label = legible(match.text) + (accounts.size > 1 ? ` in ${match.account}` : "");
    return html("button", { onclick: () => explore(match) }, label);
  });
  viewer.explain({
    tone: "search",
    title: suggestions.length ? "Which one?" : "No such name",
    text: accounts.size > 1 ? "That name is in more than one account." : error.message,
    more: suggestions.length ? buttons : afresh,
  });
}

address.subscribe(follow);
follow();
