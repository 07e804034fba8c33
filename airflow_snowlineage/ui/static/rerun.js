// "What do I rerun?": the task instances that read a table's or a column's data since a time.

import {
  breakable,
  counted,
  fill,
  html,
  moment,
  pagedTable,
} from "../../formats/viewer/static/dom.js";
import { writerName } from "../../formats/viewer/static/facts.js";
import { link } from "../../formats/viewer/static/host.js";
import { banner } from "../../formats/viewer/static/messages.js";
import { legible, spell } from "../../formats/viewer/static/names.js";
import {
  actorLink,
  card,
  commandLine,
  filtered,
  note,
  todayNotice,
  withCoverage,
} from "./parts.js";
import { airflowUrl, explainFailure, Feed, taskUrl } from "./server.js";

export class RerunPage {
  label = "Rerun";
  standsAlone = true;
  #title = html("h2");
  #time = html("input", {
    type: "datetime-local",
    onchange: () => this.address.set({ since: this.#time.value || null }),
  });
  #result = html("div");
  #feed = new Feed(
    "explore/reruns",
    (answer) => {
      // The address may say "6h", which the field cannot hold.
      if (!this.#time.value) this.#time.value = answer.since.slice(0, 16);
      fill(this.#result, withCoverage(answer.coverage, rerunList(answer, this.subject())));
    },
    (error) => fill(this.#result, banner(explainFailure(error, this.#feed.refresh))),
    this.#result,
  );

  /**
   * @param {import("../../formats/viewer/static/address.js").Address} address
   * @param {() => Json} subject
   */
  constructor(address, subject) {
    this.address = address;
    this.subject = subject;
    const back = (words, hours) => {
      const since = () => new Date(Date.now() - hours * 3_600_000).toISOString().slice(0, 16);
      return html("button", { onclick: () => address.set({ since: since() }) }, words);
    };
    const form = html("p", { class: "about" }, html("label", {}, "Bad since (UTC) ", this.#time), [
      back("6 hours ago", 6),
      back("A day ago", 24),
      back("A week ago", 168),
    ]);
    const header = html("header", {}, html("nav", {}, "What do I rerun?"), this.#title, form);
    this.element = html(
      "div",
      { class: "sheet", tabindex: -1 },
      html("div", { class: "catalog" }, header, todayNotice(address), this.#result),
    );
  }

  update() {
    const [{ text, account }, since] = [this.subject(), this.address.get("since")];
    this.#title.textContent = legible(text);
    const isNew = this.#feed.follow(since && { name: text, account: account || null, since });
    if (isNew && this.#time.value !== (since ?? "")) this.#time.value = since ?? "";
    if (isNew) fill(this.#result, note("Loading…"));
    if (since) return;
    this.#result.ariaBusy = "false";
    fill(this.#result, note("Pick the time from which its data was wrong."));
  }
}

function rerunList({ reruns, since }, start) {
  if (!reruns.length) {
    const words = note("No write on record has read its data since then.");
    return card("Nothing to rerun on record", null, words);
  }
  const tables = (names) => names.map((name) => html("div", {}, breakable(spelled(name))));
  const hasMarks = reruns.some((task) => marksOf(task).length);
  const cellsOf = ([index, task]) => {
    const mapped = task.map_index >= 0 ? ` [${task.map_name ?? task.map_index}]` : "";
    const name = legible(writerName(task) + mapped);
    return [
      `${index + 1}`,
      task.dag_id
        ? [link(taskUrl(task), {}, name), html("small", {}, "Run ID ", code(task.run_id))]
        : [
            "Repeat this write by hand",
            html("small", {}, "It was not a task: ", actorLink({ ...task, name })),
          ],
      moment(task.at),
      tables(task.read),
      tables(task.wrote),
      hasMarks && marksOf(task),
    ];
  };
  const headings = ["", "What to rerun", "Read the bad data at", "Read", "Wrote"];
  if (hasMarks) headings.push("Warnings");
  const textOf = ([, task]) =>
    [writerName(task), task.run_id, ...[...task.read, ...task.wrote].map(spelled)].join(" ");
  return [
    card(
      `${counted(reruns.length, "rerun")}, in order`,
      null,
      filtered([...reruns.entries()], textOf, (kept) => pagedTable(headings, kept, cellsOf)),
    ),
    reruns.some((task) => task.dag_id) && commandCard(reruns, start, since),
  ];
}

/** What a new try would do besides fixing the data. */
function marksOf(task) {
  const { presumed, possible, reason, blocked, appends, appends_in_doubt, assets } = task;
  const mark = (words, detail) =>
    html("div", { class: "mark" }, html("span", { class: "badge warning" }, words), " ", detail);
  if (blocked) return [mark("do not rerun", breakable(legible(blocked)))];
  const inDoubt = new Set(appends_in_doubt.map(spelled));
  const again = task.ran_again_at && [
    "at ",
    moment(task.ran_again_at),
    ". If that try succeeded and its sources were fixed by then, it needs no rerun.",
  ];
  return [
    ...(again ? [mark("already ran again", again)] : []),
    ...appends
      .map(spelled)
      .map((name) => mark(inDoubt.has(name) ? "may append" : "appends", breakable(`to ${name}`))),
    ...(assets ?? []).map((asset) => mark("updates Asset", breakable(legible(asset)))),
    ...(presumed
      ? [mark("presumed", "Its lineage is pending or incomplete, so an earlier run was used.")]
      : []),
    ...(possible
      ? [mark("possible", "It may have loaded bad rows that were selected or staged before.")]
      : []),
    ...(reason ? [mark("must run too", breakable(legible(reason)))] : []),
  ];
}

/** The options that override a refusal are named, but left for the user to add. */
function commandCard(reruns, start, since) {
  const words = ["snowlineage", "rerun", start.text, "--since", since];
  if (start.account) words.push("--account", start.account);
  const command = [...words, "--url", airflowUrl(""), "--yes"].map(shellWord).join(" ");
  const refusal = (key, harm, option) => {
    const count = reruns.filter((task) => task[key]?.length).length;
    const text = [`${counted(count, "task instance")} ${harm} `, code(option), "."];
    return count > 0 && banner({ tone: "warning", text });
  };
  return card(
    "Rerun them",
    null,
    refusal(
      "appends",
      "could add rows a second time. Delete the bad rows, or check that the SQL is safe to repeat, and add",
      "--allow-appends",
    ),
    refusal(
      "assets",
      "would start the DAGs that wait for an Asset. Nothing is cleared until you add",
      "--allow-assets",
    ),
    commandLine(command),
    note(
      "Fix the source first, and put your Airflow token in ",
      code("AIRFLOW_CLI_TOKEN"),
      ". Each task instance is cleared once those that feed it have succeeded. Without ",
      code("--yes"),
      " the command changes nothing.",
    ),
  );
}

/** @param {string} text */
function code(text) {
  return html("code", {}, legible(text));
}

/** @param {string[]} name */
function spelled(name) {
  return legible(spell({ name, space: "relation" }));
}

/** @param {string} word */
function shellWord(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
