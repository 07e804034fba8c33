// The words for what is known of an edge, shared by the legend, the side panel and the edge list.

import { html, moment, svg } from "./dom.js";
import { link } from "./host.js";

const MEANINGS = {
  recorded: "Snowflake recorded this source for this column.",
  proven: "A hop through a view, which Snowflake's record proves.",
  parsed: "A hop through a view, read from the view's definition. Snowflake did not record it.",
  unresolved: "Snowflake recorded this base source, but its way through the views is not known.",
  indirect: "The column was only filtered or joined on. None of its values were written.",
  new: "The run before did not have this edge.",
  gone: "The run before had this edge, and this run does not.",
  unconfirmed: "The run before had this edge. This run has not shown it, but it may not be gone.",
  retired: "No longer current: its target has since been replaced, emptied or dropped.",
};
const WORDS = { indirect: "filter or join" };

export function badges({ evidence, change }) {
  return [evidence, change]
    .filter(Boolean)
    .map((name) =>
      html("span", { class: `badge ${name}`, title: MEANINGS[name] }, WORDS[name] ?? name),
    );
}

export function meaningOf({ evidence, change, facts }) {
  return [MEANINGS[evidence], MEANINGS[change], facts?.reason].filter(Boolean).join(" ");
}

/** A sample of each kind of line that is drawn. A proven hop is drawn as a recorded edge is. */
export function legendOf(links) {
  const drawn = new Set(links.flatMap(({ evidence, change }) => [evidence, change]));
  const words = { ...WORDS, recorded: drawn.has("proven") ? "recorded or proven" : "recorded" };
  if (drawn.delete("proven")) drawn.add("recorded");
  return Object.keys(MEANINGS)
    .filter((name) => drawn.has(name))
    .map((name) => {
      const line = svg("path", { class: `link ${name}`, d: "M1 5h22" });
      const sample = svg("svg", { width: 24, height: 10, "aria-hidden": "true" }, line);
      return html("span", { title: MEANINGS[name] }, sample, words[name] ?? name);
    });
}

/** The tasks that wrote an edge, linked where `taskUrl` is given. */
export function writersOf({ facts }, taskUrl) {
  return (facts?.tasks ?? []).map((task) => {
    if (task.dag_id == null) return html("div", {}, "Not an Airflow task");
    const name = `${task.dag_id} › ${task.task_id}`;
    return html("div", {}, taskUrl ? link(taskUrl(task), { title: task.run_id }, name) : name);
  });
}

export function seen({ facts }, which) {
  return facts?.[which] && moment(facts[which]);
}
