// The explorer's home, the whole of each of its lists, and the list of a schema's tables.

import { counted, html, icon, pagedTable } from "../../formats/viewer/static/dom.js";
import { link } from "../../formats/viewer/static/host.js";
import { banner } from "../../formats/viewer/static/messages.js";
import { byName, legible, spell, toRef } from "../../formats/viewer/static/names.js";
import {
  accountNote,
  actorLink,
  ago,
  card,
  entry,
  filtered,
  goneBadge,
  note,
  placeLink,
} from "./parts.js";
import { taskUrl } from "./server.js";

/** @typedef {import("../../formats/viewer/static/address.js").Address} Address */

const spelled = (name) => spell({ name, space: "relation" });

/**
 * @param {Address} address
 * @param {Json} home
 */
export function homePage(address, home) {
  const browse = card("Browse", null, schemaList(address, home.schemas));
  if (!home.sees_all) {
    const scope = note("Only what the DAGs that you may read have touched is listed.");
    return html("div", { class: "catalog home" }, html("div", {}, browse, scope));
  }
  const missing = note("The collector works this out. It has not run yet.");
  const stale = {
    tone: "warning",
    title: "Collection is behind.",
    text: "Is the collector DAG on?",
  };
  const asOf = home.at && note("Worked out by the collector ", ago(home.at), ".");
  const checks = home.checks?.map((check) => checkList(address, check));
  return html(
    "div",
    { class: "catalog home columns" },
    browse,
    card("Needs attention", null, home.is_stale && banner(stale), checks ?? missing, asOf),
    card(
      "Unusual writes",
      home.findings?.count || null,
      home.findings ? findingList(address, home.findings) : note("Not known yet."),
      asOf?.cloneNode(true),
    ),
  );
}

/** @param {Address} address */
function schemaList(address, schemas) {
  if (!schemas.length) return note("No lineage is on record yet. Run a DAG that uses Snowflake.");
  const hasAccounts = schemas.some(({ account }) => account !== schemas[0].account);
  const databases = Map.groupBy(schemas, ({ account, name }) =>
    legible(spelled(name.slice(0, 1)) + (hasAccounts ? ` in ${account}` : "")),
  );
  const line = ({ account, name, tables }) => {
    const state = { schema: toRef({ name, space: "relation" }), account: account || null };
    const count = tables && html("span", { class: "muted" }, counted(tables, "object"));
    return html("li", {}, placeLink(address, state, spelled(name.slice(-1))), count);
  };
  return [...databases].map(([database, own]) =>
    html(
      "details",
      { class: "fold", open: schemas.length <= 30 || databases.size === 1 },
      html(
        "summary",
        {},
        icon("down"),
        html("b", {}, database),
        html("span", { class: "muted" }, counted(own.length, "schema")),
      ),
      html("ul", {}, own.map(line)),
    ),
  );
}

/**
 * One line for each likely cause.
 * @param {Address} address
 */
function findingList(address, findings) {
  const { count, items, unknown, command } = findings;
  return [
    items.map((item) => itemLine(address, item, "why")),
    !count && !unknown.length && note("Nothing unusual seen."),
    unknown.map((sentence) => note(sentence)),
    count > items.length && wholeListLink(address, findings, `Show all ${count}`),
    count > 0 && commandNote(command),
  ];
}

/** A list goes by the command that prints it. */
function keyOf({ command }) {
  return command.split(" ").at(-1);
}

/** @param {Address} address */
function wholeListLink(address, check, words) {
  return html("p", {}, placeLink(address, { list: keyOf(check) }, words));
}

function commandNote(command) {
  return note("In a terminal, run ", html("code", {}, command), " for details.");
}

/**
 * The whole of the list that the address names, if it names one.
 * @param {Address} address
 * @param {Json} home
 */
export function listPage(address, { findings, checks = [], at }) {
  const check = [findings, ...checks].find((own) => own && keyOf(own) === address.get("list"));
  if (!check) return null;
  const { title, count, items, unknown, advice, command } = check;
  const view = check === findings ? "why" : "overview";
  const cellsOf = (item) => [itemLink(address, item, view), legible(item.detail ?? "")];
  const draw = (kept) => pagedTable(["Name", "What was found"], kept, cellsOf);
  const isCut = count > items.length;
  return html(
    "div",
    { class: "catalog" },
    html(
      "header",
      {},
      html("nav", {}, placeLink(address, {}, "Home")),
      html("h2", {}, title),
      html("p", { class: "about" }, html("span", {}, "Worked out by the collector ", ago(at))),
    ),
    advice && banner({ tone: "info", title: "What to do:", text: advice }),
    card(
      check === findings ? "Likely causes" : "Found",
      items.length,
      filtered(items, ({ text, detail = "" }) => `${text} ${detail}`, draw, address),
      isCut && note(`These are the first of ${count}.`),
      unknown.map((sentence) => note(sentence)),
      commandNote(command),
    ),
  );
}

/** @param {Address} address */
function checkList(address, check) {
  const { title, count, items, unknown, advice, command } = check;
  const [tone, words] = count
    ? ["warning", `${count}`]
    : unknown.length
      ? ["", "not known"]
      : ["resolved", "none seen"];
  return html(
    "details",
    { class: "fold", open: count > 0 && count <= 3 },
    html(
      "summary",
      {},
      icon("down"),
      html("b", {}, title),
      html("span", { class: `badge ${tone}` }, words),
    ),
    items.map((item) => itemLine(address, item)),
    count > items.length && wholeListLink(address, check, `Show all ${count}`),
    count > 0 && advice && note(advice),
    unknown.map((sentence) => note(sentence)),
    commandNote(command),
  );
}

/** @param {Address} address */
function itemLine(address, item, view = "overview") {
  return entry(itemLink(address, item, view), item.at, legible(item.detail ?? ""));
}

/** @param {Address} address */
function itemLink(address, { text, name, account, dag_id }, view) {
  if (name) return placeLink(address, { name, account: account || null, view }, text);
  return dag_id ? link(taskUrl({ dag_id }), {}, legible(text)) : html("b", {}, legible(text));
}

/**
 * @param {Address} address
 * @param {string[]} schema
 * @param {Json} answer
 */
export function schemaPage(address, schema, { tables, cut }) {
  const hasReads = tables.some((table) => table.last_read);
  const headings = ["Name", "Kind", "Last written", "By", ...(hasReads ? ["Last read"] : [])];
  const cellsOf = (table) => [
    placeLink(
      address,
      { name: table.text, account: table.account || null, view: "overview" },
      table.name.at(-1),
    ),
    goneBadge(table) ?? table.kind ?? table.space.replace("relation", "table"),
    table.writer
      ? [table.kind?.endsWith("view") && "defined ", ago(table.writer.last_write)]
      : html("span", { class: "muted" }, "no write seen"),
    table.writer ? actorLink(table.writer) : "",
    hasReads && (table.last_read ? ago(table.last_read) : ""),
  ];
  const sorted = tables.toSorted((one, other) => byName({ end: one }, { end: other }));
  return html(
    "div",
    { class: "catalog" },
    html(
      "header",
      {},
      html("nav", {}, placeLink(address, {}, "Home")),
      html("h2", {}, legible(spelled(schema))),
      html("p", { class: "about" }, accountNote(address.get("account"))),
    ),
    card(
      "Objects",
      tables.length,
      tables.length
        ? filtered(
            sorted,
            (table) => table.name.at(-1),
            (kept) => pagedTable(headings, kept, cellsOf),
            address,
          )
        : note("Nothing is on record in this schema."),
      cut && note("There are more. Search finds them."),
    ),
  );
}
