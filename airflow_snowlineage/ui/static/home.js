// The explorer's home, and the list of a schema's tables.

import { counted, html, icon, pagedTable } from "../../formats/viewer/static/dom.js";
import { link } from "../../formats/viewer/static/host.js";
import { banner } from "../../formats/viewer/static/messages.js";
import { byName, legible, spell, toRef } from "../../formats/viewer/static/names.js";
import { accountNote, actorLink, ago, card, note, placeLink } from "./parts.js";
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
      "Findings",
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
    const count = tables && html("span", { class: "muted" }, counted(tables, "table"));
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
function findingList(address, { count, items, unknown, command }) {
  return [
    items.map((item) => itemLine(address, item, "why")),
    !count && !unknown.length && note("Nothing unusual seen."),
    unknown.map((sentence) => note(sentence)),
    count > 0 && note(html("code", {}, command), " lists them all."),
  ];
}

/** @param {Address} address */
function checkList(address, { title, count, items, unknown, command }) {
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
    unknown.map((sentence) => note(sentence)),
    note(html("code", {}, command), count > items.length ? ` lists all ${count}.` : " says more."),
  );
}

/** @param {Address} address */
function itemLine(address, { text, detail, name, account, dag_id, at }, view = "overview") {
  const state = { name, account: account || null, view };
  const title = name
    ? placeLink(address, state, text)
    : dag_id
      ? link(taskUrl({ dag_id }), {}, legible(text))
      : html("b", {}, legible(text));
  return html(
    "div",
    { class: "entry" },
    title,
    at && ago(at),
    html("small", {}, legible(detail ?? "")),
  );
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
    table.dropped_at
      ? html("span", { class: "badge gone" }, "dropped")
      : (table.kind ?? table.space.replace("relation", "table")),
    table.writer ? ago(table.writer.last_write) : html("span", { class: "muted" }, "no write seen"),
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
      "Tables",
      tables.length,
      tables.length
        ? pagedTable(headings, sorted, cellsOf)
        : note("Nothing is on record in this schema."),
      cut && note("There are more. Search finds them."),
    ),
  );
}
