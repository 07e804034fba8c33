// Words for the reader: a banner above a graph, or an explanation in place of one.

import { html, icon } from "./dom.js";

const TONE_ICONS = { info: "info", waiting: "clock", warning: "warning", error: "warning" };

export function banner({ tone, title, text }) {
  const words = html("span", {}, title && html("b", {}, `${title} `), text);
  return html("p", { class: `banner ${tone}` }, icon(TONE_ICONS[tone]), words);
}

export function explanation({ title, text, tone, more }) {
  return [
    tone && html("div", { class: `sign ${tone}` }, icon(TONE_ICONS[tone] ?? tone)),
    html("h2", {}, title),
    text && html("p", {}, text),
    more,
  ];
}
