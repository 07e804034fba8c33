// The Lineage tab of a DAG, a run, a task or a task instance.

import { Address } from "../../formats/viewer/static/address.js";
import { counted, fill, html, icon } from "../../formats/viewer/static/dom.js";
import { host, link } from "../../formats/viewer/static/host.js";
import { askable } from "../../formats/viewer/static/names.js";
import { Viewer } from "../../formats/viewer/static/viewer.js";
import { queryList } from "./queries.js";
import {
  airflowUrl,
  explainFailure,
  keepAnswered,
  sourcesControl,
  taskUrl,
  textFrom,
} from "./server.js";

const REFRESH_MS = 20_000;
const SHOW = "api/v1/show";
const STATUSES = {
  unknown: { tone: "info", title: "Nothing recorded" },
  waiting: { tone: "waiting", title: "Lineage is on its way" },
  incomplete: { tone: "warning", title: "Incomplete" },
  failed: { tone: "error", title: "Nothing was written" },
  empty: { tone: "info", title: "Nothing to draw" },
  ready: { tone: "info", title: "Nothing to draw" },
};

// Airflow leaves a placeholder that has no value, such as {MAP_INDEX}, as it is.
const scope = Object.fromEntries(
  [...new URLSearchParams(location.search)].filter(
    ([name, value]) => value !== `{${name.toUpperCase()}}`,
  ),
);
const address = new Address();
const question = () => ({
  ...scope,
  sources: address.get("sources"),
  changes: Boolean(scope.run_id),
});
const queries = html("div", { class: "sheet query-list", tabindex: 0 });

const ownTab = link(
  location.href,
  {
    newTab: true,
    class: "button plain",
    title: "Open in a new tab",
    "aria-label": "Open in a new tab",
  },
  icon("outside"),
);
address.subscribe(() => (ownTab.href = location.href));

const viewer = new Viewer({
  address,
  taskUrl,
  title: () => Object.values(scope).join("-"),
  textOf: textFrom(SHOW, question),
  controls: sourcesControl(address),
  trailing: host !== window && ownTab,
  views: { queries: { label: "Queries", element: queries } },
  actionsFor(node) {
    const state = new URLSearchParams({ name: askable(node.end), select: node.ref });
    return link(airflowUrl(`plugin/lineage#${state}`), { class: "button" }, "Explore across DAGs");
  },
});

let shownText = null;
let refresher = null;
const reload = keepAnswered({ address, route: SHOW, parameters: question, show, fail });

function show(answer) {
  clearTimeout(refresher);
  if (["waiting", "unknown"].includes(answer.status)) refreshLater();
  // A refresh that brings nothing new must not move the focus or the scroll.
  if (JSON.stringify(answer) === shownText) return;
  shownText = JSON.stringify(answer);

  const status = { ...STATUSES[answer.status], text: answer.explanation };
  const seeQueries = html(
    "button",
    { onclick: () => address.set({ view: "queries" }) },
    "See the queries",
  );
  fill(queries, queryList(answer));
  viewer.show(answer, {
    status: answer.status !== "ready" && { ...status, title: null },
    banners: [changesBanner(answer.changes)],
    empty: {
      ...status,
      more: answer.queries.length > 0 && html("div", { class: "actions" }, seeQueries),
    },
  });
}

function fail(error) {
  shownText = null;
  viewer.explain(explainFailure(error, reload));
}

function refreshLater() {
  refresher = setTimeout(() => (document.hidden ? refreshLater() : reload()), REFRESH_MS);
}

function changesBanner(changes) {
  if (!changes?.differs) return null;
  const badges = ["new", "gone", "unconfirmed"]
    .filter((kind) => changes[kind].length > 0)
    .map((kind) =>
      html("span", { class: `badge ${kind}` }, `${counted(changes[kind].length, "edge")} ${kind}`),
    );
  return {
    tone: "info",
    title: "Changed",
    text: [`since the run before, ${changes.before}: `, badges],
  };
}
