// The Queries view of a tab: every statement that was sent, and what became of it.

import { html, icon, moment, pagedTable } from "../../formats/viewer/static/dom.js";
import { link } from "../../formats/viewer/static/host.js";
import { taskUrl } from "./server.js";

const STATE_MEANINGS = {
  pending: "Waiting for its row in ACCESS_HISTORY",
  partial: "Waiting for more of its child statements",
  resolved: "Snowflake's record of it has been read",
  no_lineage: "It wrote nothing",
  failed: "It failed, so it wrote nothing",
  rolled_back: "Its transaction was rolled back",
  expired: "Its row is overdue. If it still comes, it will be used",
};

export function queryList({ queries, attempts, counts, scope, run_id }) {
  const states = Object.entries(counts).filter(([, count]) => count > 0);
  const total = states.reduce((sum, [, count]) => sum + count, 0);
  const summary = html(
    "p",
    { class: "summary" },
    run_id && !scope.run_id && html("span", {}, "Latest run with queries: ", html("b", {}, run_id)),
    states.map(([state, count]) => stateBadge(state, `${count} `)),
    total > queries.length && `The first ${queries.length} are listed.`,
    !total && "No queries are on record.",
  );
  const gaps = attempts
    .filter((attempt) => attempt.gap)
    .map((attempt) =>
      html(
        "p",
        { class: "banner warning" },
        icon("warning"),
        `${attemptName(attempt)}: ${attempt.gap}`,
      ),
    );
  const byTag = attempts.filter((attempt) => attempt.by_tag).map(attemptName);
  if (byTag.length) {
    gaps.push(html("p", { class: "summary" }, `Found only by QUERY_TAG: ${byTag.join("; ")}`));
  }
  const headings = ["Task", "Query ID", "Started", "State", "Snowsight"];
  return [summary, gaps, queries.length > 0 && pagedTable(headings, queries, queryRow)];
}

function queryRow(query) {
  const snowsight = query.snowsight_url
    ? link(query.snowsight_url, { newTab: true }, "Open", icon("outside"))
    : html("small", {}, "Linked once the account has been visited");
  return [
    link(taskUrl(query), {}, attemptName(query)),
    [
      html("code", {}, query.query_id),
      query.sql && html("details", {}, html("summary", {}, "SQL"), html("pre", {}, query.sql)),
    ],
    moment(query.started_at),
    [stateBadge(query.state), html("small", {}, query.reason || STATE_MEANINGS[query.state])],
    snowsight,
  ];
}

function stateBadge(state, before = "") {
  const attributes = { class: `badge ${state}`, title: STATE_MEANINGS[state] };
  return html("span", attributes, before + state.replaceAll("_", " "));
}

function attemptName({ task_id, map_index, try_number }) {
  return (
    task_id +
    (map_index >= 0 ? ` [${map_index}]` : "") +
    (try_number > 1 ? `, try ${try_number}` : "")
  );
}
