// Words for the reader: a line of status, a line of coverage, and an explanation in place of a graph.

import { counted, html, icon, popover, prose } from "./dom.js";
import { keyOf, legendOf } from "./facts.js";
import { carriesData } from "./graph.js";

const TONE_ICONS = { info: "info", waiting: "clock", warning: "warning", error: "warning" };
const toast = html("div", { class: "toast", role: "status" });
let toastTimer = 0;

/** Say how an action went. A warning stays for longer. */
export function tell(words, warning = "") {
  toast.textContent = warning ? `${words}. ${warning}` : words;
  if (!toast.isConnected) document.body.append(toast);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), warning ? 15_000 : 4000);
}

/**
 * @param {Message} message
 * @param {"p" | "summary"} tag
 */
export function banner({ tone, title, text, more }, tag = "p", after = null) {
  const words = html("span", { class: "words" }, title && html("b", {}, `${title} `), prose(text));
  return html(tag, { class: `banner ${tone}` }, icon(TONE_ICONS[tone]), words, more, after);
}

/**
 * One message in full, or the first of several in one line that opens to show them all.
 * @param {Message[]} messages
 */
export function statusLine(messages) {
  if (!messages.length) return null;
  const rest = messages.slice(1);
  if (!rest.length) return banner(messages[0]);
  const count = html("span", { class: "count" }, `${rest.length} more`);
  const first = banner(messages[0], "summary", [count, icon("down")]);
  return html(
    "details",
    {},
    first,
    rest.map((message) => banner(message)),
  );
}

/** @param {Message} message */
export function explanation({ title, text, tone, more }) {
  return [
    tone && html("div", { class: `sign ${tone}` }, icon(TONE_ICONS[tone] ?? tone)),
    html("h2", {}, title?.replace(/[.:]$/, "")),
    text && html("p", {}, prose(text)),
    more && html("div", { class: "actions" }, more),
  ];
}

/**
 * The count of what is on screen, the legend, and what the answer covers.
 * @param {Picture | null} picture
 * @param {State} state
 * @param {Json} coverage
 */
export function footerLine(picture, { view, lit }, coverage) {
  const edges = picture?.edges ?? [];
  const count = html("b", {}, counted(edges.filter(carriesData).length, "edge"));
  return [
    edges.length > 0 &&
      html("div", { class: "legend" }, count, view === "graph" && legendOf(edges, lit)),
    edges.length > 0 && keyOf(edges),
    coverageLine(coverage),
  ];
}

/** @param {Json} coverage */
function coverageLine(coverage) {
  if (!coverage?.notices.length) return null;
  const words = html("span", { class: "words" }, coverage.summary ?? coverage.notices.join(" "));
  const notices = coverage.notices.map((notice) => html("p", {}, prose(notice)));
  // The summary alone would read as if nothing were missing.
  const gaps = coverage.summary ? gapsOf(coverage).length : 0;
  const count = gaps > 0 && html("span", { class: "badge warning" }, counted(gaps, "caveat"));
  return popover("coverage", html("summary", {}, count, words, icon("info")), notices).element;
}

/**
 * What may be missing from an answer.
 * @param {Json} coverage
 * @returns {string[]}
 */
export function gapsOf({ notices, summary }) {
  return notices.filter((notice) => notice !== summary);
}
