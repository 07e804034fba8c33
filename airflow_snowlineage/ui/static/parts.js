// What the catalog's pages are made of.

import { hashOf } from "../../formats/viewer/static/address.js";
import { breakable, html, moment, prose } from "../../formats/viewer/static/dom.js";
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

/** A writer or a reader, linked if it is a task. */
export function actorLink(actor) {
  const name = breakable(legible(actor.name));
  return actor.dag_id ? link(taskUrl(actor), {}, name) : html("span", {}, name);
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
