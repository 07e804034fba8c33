// Asking our routes, and the addresses of Airflow's own pages.

import { html, segmented } from "../../formats/viewer/static/dom.js";
import { link } from "../../formats/viewer/static/host.js";

const TITLES = {
  bad_input: "This address cannot be used",
  no_store: "No lineage has been recorded yet",
  not_logged_in: "You are logged out",
  store_unavailable: "The lineage store cannot be reached",
};

/** The reply to a GET. A parameter that is null is left out, and an array is repeated. */
export async function ask(route, parameters) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) {
    for (const each of [value ?? []].flat()) query.append(name, each);
  }
  const reply = await fetch(`${route}?${query}`).catch(() => {
    throw new Error("Airflow's API server did not answer.");
  });
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({}));
  const detail = problem.detail ?? `Airflow's API server answered ${reply.status}.`;
  throw Object.assign(new Error(detail[0].toUpperCase() + detail.slice(1)), { problem });
}

/** A viewer's `textOf`, for a route that takes `to`. */
export function textFrom(route, parameters) {
  return async (to, { level, indirect }) => {
    const drawn = { to, level: to === "mermaid" ? level : null, show_indirect: indirect };
    return (await ask(route, { ...parameters(), ...drawn })).text();
  };
}

/**
 * Keep `show` fed with the answer to the question that the address asks, and drop replies that a
 * later question has overtaken. Returns a function that asks again.
 */
export function keepAnswered({ address, route, parameters, show, fail }) {
  let asked;
  let latest;
  async function load() {
    const question = parameters();
    asked = JSON.stringify(question);
    const request = question && ask(route, question).then((reply) => reply.json());
    latest = request;
    document.body.setAttribute("aria-busy", "true");
    const outcome = await Promise.resolve(request).then(
      (answer) => () => show(answer),
      (error) => () => fail(error),
    );
    if (request !== latest) return;
    document.body.setAttribute("aria-busy", "false");
    outcome();
  }
  address.subscribe(() => asked !== JSON.stringify(parameters()) && load());
  load();
  return load;
}

/** What to show for a failed request, as for a viewer's `explain`. */
export function explainFailure({ message, problem }, retry) {
  const again =
    problem?.error === "not_logged_in"
      ? link(airflowUrl(""), { class: "button" }, "Log in")
      : html("button", { onclick: retry }, "Try again");
  return {
    title: TITLES[problem?.error] ?? "Lineage could not be loaded",
    text: message,
    tone: problem?.error === "no_store" ? "info" : "error",
    more: html("div", { class: "actions" }, again),
  };
}

export function sourcesControl(address) {
  const labels = { combined: "Combined", direct: "Direct", base: "Base" };
  const hints = {
    combined: "Base tables, through the views, to what was written",
    direct: "The tables and views that the SQL named",
    base: "The tables under any views",
  };
  const control = segmented("Sources", labels, (sources) => address.set({ sources }));
  for (const [value, button] of control.buttons) button.title = hints[value];
  const press = () => control.press(address.get("sources") ?? "combined");
  address.subscribe(press);
  press();
  return control.element;
}

export function airflowUrl(path) {
  return new URL(`../${path}`, location.href).href;
}

export function taskUrl({ dag_id, run_id, task_id, map_index }) {
  const [dag, run, task] = [dag_id, run_id, task_id].map(encodeURIComponent);
  const mapped = map_index >= 0 ? `/mapped/${map_index}` : "";
  return airflowUrl(`dags/${dag}/runs/${run}/tasks/${task}${mapped}/plugin/task-lineage`);
}
