// The graph as a list. It needs no library, and suits a screen reader and the browser's Find.

import { html, pagedTable } from "./dom.js";
import { badges, seen, writersOf } from "./facts.js";
import { isTable } from "./graph.js";
import { legible, spell } from "./names.js";

export function edgeList(edges, { select, taskUrl }) {
  const hasFacts = edges.some((edge) => edge.facts);
  const headings = ["Source", "Target", "Evidence"];
  if (hasFacts) headings.push("First and last seen", "Written by");

  const end = (node) =>
    html(
      "button",
      { class: "node", "data-ref": node.ref, onclick: () => select(node) },
      html("small", {}, legible(isTable(node) ? node.kind : spell(node.table.end))),
      html("b", {}, legible(isTable(node) ? spell(node.end) : node.label)),
    );
  return pagedTable(headings, edges, (edge) => {
    const cells = [end(edge.source), end(edge.target), badges(edge)];
    if (hasFacts)
      cells.push([seen(edge, "first_seen"), seen(edge, "last_seen")], writersOf(edge, taskUrl));
    return html(
      "tr",
      {},
      cells.map((cell) => html("td", {}, cell)),
    );
  });
}
