// "Can I drop this?", as the side panel and a table's page answer it.

import { html, prose } from "../../formats/viewer/static/dom.js";
import { writerName } from "../../formats/viewer/static/facts.js";
import { actorLink, entries, entry, placeLink } from "./parts.js";

/** @typedef {import("../../formats/viewer/static/address.js").Address} Address */

const VERDICTS = {
  used: ["error", "It is in use"],
  no_use_seen: ["resolved", "No use seen"],
  unknown: ["warning", "Not known"],
};

/**
 * @param {Json} impact The reply, an `error`, or nothing while it is on its way.
 * @param {{address: Address, account: string, retry: () => void}} page
 */
export function verdictBox(impact, { address, account, retry }) {
  if (address.get("as_of")) {
    const clear = html("button", { onclick: () => address.set({ as_of: null }) }, "Clear the date");
    return box("", "Not for a past date", html("p", {}, "This is answered only for today."), clear);
  }
  if (!impact) return box("", "Checking…");
  if (impact.error) {
    const again = html("button", { onclick: retry }, "Try again");
    return box("", "Not known", html("p", {}, prose(impact.error)), again);
  }
  const { verdict, summary, notices, counted } = impact;
  const [tone, words] = VERDICTS[verdict];
  const why = verdict === "used" ? [] : [...notices];
  const reason = verdict === "unknown" && why.shift();
  // The home may list such a table as leading to no reader, and "in use" would contradict that.
  const onlyFeeds = counted.tables.length > 0 && !counted.readers.length;
  const paragraph = (sentence) => html("p", {}, prose(sentence));
  return box(
    tone,
    onlyFeeds ? "Other objects depend on it" : words,
    paragraph(summary.replace(/^(Used|Unknown): (.)/, (_, __, first) => first.toUpperCase())),
    reason && paragraph(reason),
    countedLists(counted, address, account),
    why.length > 0 &&
      html("details", {}, html("summary", {}, "What this rests on"), why.map(paragraph)),
  );
}

function box(tone, words, ...children) {
  const question = html("div", { class: "eyebrow" }, "Can I drop this?");
  return html("div", { class: `verdict ${tone}` }, question, html("b", {}, words), children);
}

/** Everything that the summary counts, by name. */
function countedLists({ tables, writers, readers, tasks }, address, account) {
  const table = ({ name, kind }) =>
    entry([
      placeLink(address, { name, account: account || null, view: "overview" }, name),
      html("span", { class: "muted" }, kind),
    ]);
  const actor = (own) => entry(actorLink(own));
  const list = (title, items, draw) =>
    items.length > 0 &&
    html("details", {}, html("summary", {}, `${title} (${items.length})`), entries(items, draw));
  const named = tasks.map((task) => ({ ...task, name: writerName(task) }));
  return [
    list("Tables, views and stages", tables, table),
    list("Writers outside Airflow", writers, actor),
    list("Readers", readers, actor),
    list("Tasks", named, actor),
  ];
}
