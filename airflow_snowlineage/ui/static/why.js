// "Why is this number wrong?": the likely causes, each with its fix, and the graph above the name.

import { Canvas } from "../../formats/viewer/static/canvas.js";
import { fill, html } from "../../formats/viewer/static/dom.js";
import { writerName } from "../../formats/viewer/static/facts.js";
import { Graph } from "../../formats/viewer/static/graph.js";
import { banner } from "../../formats/viewer/static/messages.js";
import { askable, legible, spell } from "../../formats/viewer/static/names.js";
import { pictureOf } from "../../formats/viewer/static/picture.js";
import { CAN_DRAW } from "../../formats/viewer/static/toolbar.js";
import {
  actorLink,
  card,
  commandLine,
  note,
  placeLink,
  todayNotice,
  withCoverage,
} from "./parts.js";
import { explainFailure, Feed } from "./server.js";

const VERBS = { missing: "Last written by", failed: "The task is" };

export class WhyPage {
  label = "Why?";
  standsAlone = true;
  #title = html("h2");
  #result = html("div");
  #feed = new Feed(
    "explore/why",
    (answer) => this.#show(answer),
    (error) => fill(this.#result, banner(explainFailure(error, this.#feed.refresh))),
    this.#result,
  );
  element = html(
    "div",
    { class: "sheet", tabindex: -1 },
    html(
      "div",
      { class: "catalog why" },
      html("header", {}, html("nav", {}, "Why is this number wrong?"), this.#title),
      this.#result,
    ),
  );
  /** A graph can be framed only while it is on screen, so its drawing may have to wait. */
  #draw = null;

  /** @param {import("../../formats/viewer/static/address.js").Address} address */
  constructor(address) {
    this.address = address;
    this.#result.before(todayNotice(address));
  }

  update() {
    const [name, account] = [this.address.get("name"), this.address.get("account")];
    if (!name) return;
    this.#title.textContent = legible(name);
    if (this.#feed.follow({ name, account })) {
      this.#draw = null;
      fill(this.#result, note("Loading…"));
    }
    this.#draw?.();
  }

  #show(answer) {
    const tone = answer.verdict === "unknown" ? "warning" : "info";
    const causes = answer.causes.map((cause, index) =>
      this.#cause(index ? "Also unusual" : "Likely cause", cause, answer.account),
    );
    const words = causes.length ? causes : banner({ tone, text: answer.summary });
    fill(this.#result, withCoverage(answer.coverage, words, CAN_DRAW && this.#graph(answer)));
    if (!this.element.hidden) this.#draw?.();
  }

  #cause(title, { kind, table, at, text, write, follows, below, dashboards, fix }, account) {
    const { writer } = write;
    const [advice, command] = fix.split(/(snowlineage rerun .*)/s);
    const rerun = { ...overviewOf(table, account), view: "rerun", since: at.slice(0, 16) };
    const effect = ({ table, text }) =>
      html(
        "li",
        {},
        placeLink(this.address, overviewOf(table, account), table),
        legible(text.slice(table.length)),
      );
    const reached = [
      ...[...follows, ...below].map(effect),
      ...dashboards.map((label) => html("li", {}, legible(label))),
    ];
    return card(
      title,
      null,
      banner({ tone: "error", text: [legible(text)] }),
      html(
        "p",
        {},
        `${VERBS[kind] ?? "Written by"} `,
        actorLink({ ...writer, name: writerName(writer) }),
        writer.run_id ? [", run ID ", html("code", {}, legible(writer.run_id)), "."] : ".",
      ),
      write.presumed &&
        note("The task reported this count. The table is the one that its last run wrote."),
      reached.length > 0 && [html("p", {}, "It then reached:"), html("ul", {}, reached)],
      html("p", {}, legible(advice)),
      command && commandLine(command),
      html("p", {}, placeLink(this.address, rerun, "See what to rerun")),
    );
  }

  #graph({ graph: document, causes, account }) {
    const graph = new Graph(document);
    const marks = new Map([
      ...causes.flatMap((cause) => cause.follows.map(({ table }) => [table, "affected"])),
      ...causes.map(({ table }) => [table, "cause"]),
    ]);
    for (const table of graph.tables) table.mark = marks.get(spell(table.end));
    /** @type {State} */
    const state = {
      view: "graph",
      level: "table",
      indirect: true,
      unfolded: false,
      lit: new Map(),
      subject: graph.tables.find((table) => spell(table.end) === causes[0]?.table),
    };
    if (!pictureOf(graph, state).tables.size) return null;
    const canvas = new Canvas({
      select: (node, to) =>
        node &&
        !to &&
        node.kind !== "reader" &&
        this.address.go(overviewOf(askable(node.end), account)),
      toggleFold: () => {
        state.unfolded = !state.unfolded;
        this.#draw();
      },
    });
    this.#draw = () => canvas.show(pictureOf(graph, state), state, graph);
    return card("Upstream", null, canvas.element, note("Select a table for its overview."));
  }
}

function overviewOf(name, account) {
  return { name, account: account || null, view: "overview" };
}
