// What the catalog's pages are made of.

import { hashOf } from "../../formats/viewer/static/address.js";
import { breakable, counted, fill, html, moment, prose } from "../../formats/viewer/static/dom.js";
import { copyAndTell } from "../../formats/viewer/static/exports.js";
import { host, link } from "../../formats/viewer/static/host.js";
import { banner, gapsOf } from "../../formats/viewer/static/messages.js";
import { legible } from "../../formats/viewer/static/names.js";
import { taskUrl } from "./server.js";

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const SPANS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
];

/** A list of up to this many items needs no filter. */
const FEW = 12;
const MOST_ENTRIES = 200;

/** A titled part of a page. */
export function card(title, count, ...children) {
  const badge = count != null && html("span", { class: "count" }, `${count}`);
  return html("section", { class: "sheet-card" }, html("h3", {}, title, badge), children);
}

export function note(...words) {
  return html("p", { class: "muted" }, words.map(prose));
}

/** A command, with a button that copies it. */
export function commandLine(text) {
  const copy = html("button", { onclick: () => copyAndTell({ text }) }, "Copy");
  return html("div", { class: "command" }, html("code", {}, text), copy);
}

/** One name may be in two accounts. */
export function accountNote(account) {
  return account && html("span", {}, `Account ${legible(account)}`);
}

/**
 * A page's parts, between the gaps in its answer and what that covers.
 * @param {Json} coverage
 */
export function withCoverage(coverage, ...parts) {
  const gaps = gapsOf(coverage).map((text) => banner({ tone: "warning", text }));
  return [gaps, parts, html("footer", {}, coverage.summary)];
}

/**
 * A link to another state of the explorer, which stays in the page.
 * @param {import("../../formats/viewer/static/address.js").Address} address
 * @param {Record<string, string>} state
 * @param {string} text
 */
export function placeLink(address, state, text) {
  const { href } = Object.assign(new URL(host.location.href), { hash: hashOf(state) });
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    address.go(state);
  };
  return html("a", { href, onclick }, breakable(legible(text)));
}

/** A writer or a reader: a link to a task, or else a user and a role. */
export function actorLink(actor) {
  const name = breakable(legible(actor.name));
  if (actor.dag_id) return link(taskUrl(actor), {}, name);
  if (!actor.user) return html("span", {}, name);
  const code = (text) => html("code", {}, legible(text));
  const login = ["user ", code(actor.user), actor.role && [" with role ", code(actor.role)]];
  return html("span", {}, actor.label ? [legible(actor.label), " (", login, ")"] : login);
}

/** One line of a list. */
export function entry(title, at, detail) {
  const more = detail && html("small", {}, detail);
  return html("div", { class: "entry" }, title, at && ago(at), more);
}

/**
 * A list, under a field that narrows it if it is long. With an address, Back keeps the filter.
 * @param {any[]} items
 * @param {(item: any) => string} textOf
 * @param {(items: any[]) => any} draw
 * @param {import("../../formats/viewer/static/address.js").Address} [address]
 */
export function filtered(items, textOf, draw, address) {
  if (items.length <= FEW) return draw(items);
  const [list, count] = [html("div"), html("span", { class: "muted", role: "status" })];
  const field = html("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter the list",
    value: address?.get("match"),
    oninput: show,
  });
  function show(event) {
    const words = field.value.toLowerCase().split(/\s+/);
    const fits = (text) => words.every((word) => text.includes(word));
    const kept = items.filter((item) => fits(textOf(item).toLowerCase()));
    count.textContent = field.value && `${kept.length} of ${items.length}`;
    fill(list, draw(kept));
    if (event) address?.set({ match: field.value || null });
  }
  show();
  return [html("div", { class: "filter" }, field, count), list];
}

/** A short box of named things, which scrolls. */
export function entries(items, draw) {
  return filtered(
    items,
    (item) => item.name,
    (kept) => {
      const left = kept.length - MOST_ENTRIES;
      const rest = left > 0 && note(`Filter to see the other ${counted(left, "name")}.`);
      return html("div", { class: "scrolls" }, kept.slice(0, MOST_ENTRIES).map(draw), rest);
    },
  );
}

/** Says that a name no longer exists, and why. */
export function goneBadge({ dropped_at, renamed_to }) {
  const words = renamed_to ? "renamed " : "dropped ";
  return dropped_at && html("span", { class: "badge gone" }, words, ago(dropped_at));
}

/**
 * Only the graph can go back in time, so every other page says that it does not.
 * @param {import("../../formats/viewer/static/address.js").Address} address
 */
export function todayNotice(address) {
  const element = html("div");
  const more = html("button", { onclick: () => address.set({ as_of: null }) }, "Clear the date");
  const update = () => {
    const text = `"As of ${address.get("as_of")}" applies only to the graph.`;
    const message = { tone: "info", title: "This page shows today.", text, more };
    fill(element, address.get("as_of") && banner(message));
  };
  address.subscribe(update);
  update();
  return element;
}

/**
 * How long ago, with the time itself on hover.
 * @param {string} iso
 */
export function ago(iso) {
  const age = Date.now() - Date.parse(iso);
  const [unit, size] = SPANS.find(([, span]) => age >= span) ?? [];
  const words = unit && new Intl.RelativeTimeFormat("en").format(-Math.floor(age / size), unit);
  const element = moment(iso);
  if (age > -60_000)
    Object.assign(element, { title: element.textContent, textContent: words ?? "just now" });
  return element;
}
