// A table's page: what needs attention, its columns, its verdict, its writers and its readers.

import {
  counted,
  fill,
  html,
  moment,
  pagedTable,
  svg,
  turnTo,
} from "../../formats/viewer/static/dom.js";
import { formulaOf, writerName } from "../../formats/viewer/static/facts.js";
import { banner, explanation } from "../../formats/viewer/static/messages.js";
import { askable, legible, placeOf, spell, toRef } from "../../formats/viewer/static/names.js";
import {
  accountNote,
  actorLink,
  ago,
  card,
  entries,
  entry,
  filtered,
  goneBadge,
  note,
  placeLink,
  todayNotice,
  withCoverage,
} from "./parts.js";
import { explainFailure, Feed } from "./server.js";
import { verdictBox } from "./verdict.js";

const MOST_LINKS = 4;
const PAGE_SIZE = 500;

export class TablePage {
  label = "Overview";
  first = true;
  standsAlone = true;
  element = html(
    "div",
    { class: "sheet", tabindex: -1 },
    html("div", { class: "catalog" }, note("Loading…")),
  );
  #feed = new Feed(
    "explore/table",
    (table) => this.#show(table),
    (error) =>
      fill(
        this.element,
        html("div", { class: "empty" }, explanation(explainFailure(error, this.#feed.refresh))),
      ),
    this.element,
  );
  // These two can be slow, so the page does not wait for them.
  #verdict = html("div");
  #verdicts = new Feed(
    "explore/verdict",
    (impact) => this.#showVerdict(impact),
    (error) => this.#showVerdict({ error: error.message }),
    null,
  );
  #unusual = html("div");
  #causes = new Feed(
    "api/v1/why",
    (answer) => fill(this.#unusual, unusualCard(this.address, answer)),
    (error) => {
      const failure = explainFailure(error, this.#causes.refresh);
      fill(this.#unusual, banner({ ...failure, title: "Unusual writes were not checked." }));
    },
    null,
  );
  /** The table that is on screen. */
  #table = null;
  #notice;

  /** @param {import("../../formats/viewer/static/address.js").Address} address */
  constructor(address) {
    this.address = address;
    this.#notice = todayNotice(address);
  }

  update() {
    const [name, account] = [this.address.get("name"), this.address.get("account")];
    if (!this.#feed.follow({ name, account })) this.#followTable();
  }

  #show(answer) {
    this.#table = answer.table;
    turnTo(this.element, this.#page(answer), answer.name);
    this.#followTable();
    this.element.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  #followTable() {
    const table = this.#table;
    if (!table) return;
    const question = { name: askable(table), account: table.account || null };
    const isJudged = ["relation", "stage"].includes(table.space);
    this.#verdict.hidden = !isJudged;
    if (this.#verdicts.follow(isJudged && !this.address.get("as_of") ? question : null))
      this.#showVerdict(null);
    if (this.#causes.follow(isJudged ? question : null)) fill(this.#unusual);
  }

  #showVerdict(impact) {
    const { address } = this;
    const page = { address, account: this.#table.account, retry: this.#verdicts.refresh };
    fill(this.#verdict, verdictBox(impact, page));
  }

  #page(answer) {
    const { address } = this;
    const { table, writers, readers, feeds, days } = answer;
    const account = table.account || null;
    const schema = { schema: toRef({ name: table.name.slice(0, -1), space: "relation" }), account };
    const whyView = { name: askable(table), account, view: "why" };
    const pageLink = (name) => placeLink(address, { name, account, view: "overview" }, name);
    const isView = answer.kind.endsWith("view");
    const isFormer = ({ name }) => answer.former_columns.includes(name);
    const columns = answer.columns.filter((column) => !isFormer(column));
    const former = answer.columns.filter(isFormer);
    const last = (verb, at) => at && html("span", {}, `Last ${verb} `, ago(at));
    // A statement that writes has an edge instead of a read.
    const noRead = feeds.length ? "No other read seen" : "No read seen";
    const holdsFiles = ["stage", "location"].includes(table.space);
    const isCovered = days.count > 0 && !holdsFiles;
    const header = html(
      "header",
      {},
      html(
        "nav",
        {},
        placeLink(address, {}, "Home"),
        table.name.length > 1 && [" / ", placeLink(address, schema, placeOf(table))],
      ),
      html("h2", {}, legible(table.name.at(-1))),
      html(
        "p",
        { class: "about" },
        html("span", { class: "badge" }, answer.kind),
        goneBadge(answer),
        answer.renamed_to && html("span", {}, "Now ", pageLink(answer.renamed_to)),
        answer.tags.map(tagBadge),
        last(isView ? "defined" : "written", answer.last_write) ??
          html("span", {}, "No write seen"),
        feeds.length > 0 && html("span", {}, `Feeds ${counted(feeds.length, "object")}`),
        last("read", answer.last_read) ?? (isCovered && html("span", {}, noRead)),
        accountNote(account),
      ),
    );
    const writer = (own) =>
      entry(
        actorLink(own),
        own.last_write,
        own.owners?.length && `Owner: ${own.owners.join(", ")}`,
      );
    const reader = (own) => entry(actorLink(own), own.last_read, queryCount(own.queries));
    const linked = ({ name, last_seen }) => entry(pageLink(name), last_seen);
    const formerColumn = ({ name, queries, last_read }) =>
      entry(
        placeLink(address, graphOf({ ...table, column: name }, account), name),
        last_read,
        queries > 0 && `${queryCount(queries)} read it before the rebuild.`,
      );
    const clauses = answer.clauses.map(({ text }) => ({ name: text }));
    const clause = ({ name: text }) => html("code", { class: "clause" }, legible(text));
    const why = holdsFiles
      ? "its files can be read from outside Snowflake"
      : "the account's reads are not covered here";
    const noReads = isCovered
      ? `${noRead} on ${counted(days.count, "day")}.`
      : `Not known: ${why}.`;
    const list = (title, items, draw, none, before = null) =>
      card(title, items.length || null, before, items.length ? entries(items, draw) : note(none));
    return html(
      "div",
      { class: "catalog" },
      header,
      this.#notice,
      withCoverage(
        answer.coverage,
        answer.checks.map(checkCard),
        this.#unusual,
        html(
          "div",
          { class: "columns split" },
          columns.length > 0 &&
            card(
              "Columns",
              columns.length,
              this.#columns({ ...answer, columns }),
              answer.cut && note("Some sources are left out. Select a column for all of its own."),
            ),
          html(
            "div",
            {},
            this.#verdict,
            former.length > 0 && list("Left out of the last rebuild", former, formerColumn),
            rowsCard(answer.writes, placeLink(address, whyView, "Why is a number wrong?")),
            list(isView ? "Defined by" : "Written by", writers, writer, "No write seen."),
            answer.made_from.length > 0 && list("Made from", answer.made_from, linked),
            clauses.length > 0 && list("Rows are decided by", clauses, clause),
            list("Used to make", feeds, linked, "No other table on record."),
            list("Read by", readers, reader, noReads, readsChart(answer.reads_by_day)),
          ),
        ),
      ),
    );
  }

  #columns({ table, columns, sources, targets, checks, asked_columns: asked }) {
    const account = table.account || null;
    const toGraph = (end) => graphOf(end, account);
    const toPage = (end) => ({ name: askable(end), account, view: "overview" });
    const links = (ends, stateOf, open) => [
      ends.slice(0, MOST_LINKS).map((end) => {
        // Only this table's own database goes without saying.
        const isNear = end.name.length > 2 && end.name[0] === table.name[0];
        const text = askable({ ...end, name: end.name.slice(isNear ? 1 : 0) });
        return html("div", { title: spell(end) }, placeLink(this.address, stateOf(end), text));
      }),
      ends.length > MOST_LINKS && html("small", {}, open(`and ${ends.length - MOST_LINKS} more`)),
    ];
    const sourcesOf = ({ name }) => (Object.hasOwn(sources, name) ? sources[name] : []);
    const found = checks.flatMap(({ items }) => items);
    const copies = new Map(found.map(({ column, detail }) => [column, detail]));
    const hasTypes = columns.some((column) => column.type);
    const hasSources = columns.some((column) => sourcesOf(column).length);
    const hasTags = columns.some((column) => column.tags.length || column.masking_policy);
    const hasFormulas = columns.some((column) => column.formula);
    const headings = [
      "Column",
      hasTypes && "Type",
      hasSources && "Comes from",
      hasFormulas && "Formula",
      hasTags && "Tags",
    ];
    const cellsOf = (column) => {
      const open = (text) =>
        placeLink(this.address, toGraph({ ...table, column: column.name }), text);
      const uses = [
        links(targets[column.name], toPage, open),
        column.queries > 0 &&
          html("div", { class: "reads" }, `${queryCount(column.queries)} `, ago(column.last_read)),
      ];
      const isUsed = column.queries > 0 || targets[column.name].length > 0;
      return [
        [
          html(asked.includes(column.name) ? "mark" : "b", {}, open(column.name)),
          copies.has(column.name) && [
            " ",
            html("span", { class: "badge gone" }, "unprotected"),
            html("small", {}, legible(copies.get(column.name))),
          ],
          column.comment && html("small", {}, column.comment),
        ],
        hasTypes && html("code", {}, column.type),
        hasSources && links(sourcesOf(column), toGraph, open),
        hasFormulas && [formulaOf(column)],
        hasTags && [
          column.tags.map(tagBadge),
          column.masking_policy &&
            html("span", { class: "badge resolved", title: column.masking_policy }, "masked"),
        ],
        // Only the verdict knows the gaps that could hide a use, so nothing is claimed here.
        isUsed ? uses : html("span", { class: "asks" }, open("Can I drop it?")),
      ];
    };
    // The column that a link names must be on the first page.
    const pageSize =
      PAGE_SIZE +
      Math.max(
        0,
        columns.findIndex(({ name }) => name === asked[0]),
      );
    const draw = (kept) =>
      pagedTable([...headings.filter(Boolean), "Used by"], kept, cellsOf, pageSize);
    return filtered(columns, (column) => column.name, draw, this.address);
  }
}

function graphOf(end, account) {
  return { name: askable(end), account, select: toRef(end) };
}

/** What one of the home's lists says of this table. */
function checkCard({ title, advice, items, at }) {
  const line = ({ column, detail }) =>
    entry(html("span", {}, column && html("b", {}, `${legible(column)}: `), legible(detail), "."));
  const element = card(
    title,
    null,
    html("div", { class: "scrolls" }, items.map(line)),
    html("p", {}, html("b", {}, "What to do: "), advice),
    note("Worked out by the collector ", ago(at), "."),
  );
  element.classList.add("attention");
  return element;
}

/** The table's own unusual writes. "Why?" also has those of the tables above it. */
function unusualCard(address, { name, account, causes }) {
  const findings = causes.flatMap((cause) => [cause, ...cause.follows]);
  const texts = new Set(findings.filter(({ table }) => table === name).map(({ text }) => text));
  if (!texts.size) return null;
  const why = { name, account: account || null, view: "why" };
  const element = card(
    "Unusual writes",
    null,
    [...texts].map((text) => entry(legible(text))),
    placeLink(address, why, "See the cause and what to do"),
  );
  element.classList.add("attention");
  return element;
}

function queryCount(count) {
  return counted(count, "query", "queries");
}

function tagBadge({ name, value }) {
  return html(
    "span",
    { class: "badge parsed", title: name },
    `${name.split(".").at(-1)}: ${value}`,
  );
}

/** A bar for each write, oldest first, over a band for its usual range. */
function rowsCard(latestFirst, whyLink) {
  const writes = latestFirst.toReversed();
  const known = writes.filter(({ rows }) => rows != null);
  if (!known.length) return null;
  const isUnusual = ({ rows, usual }) =>
    rows != null && usual && (rows < usual.low || rows > usual.high);
  const amount = ({ rows, usual }) =>
    (rows == null ? "rows not counted" : counted(rows, "row")) +
    (usual
      ? `, usually ${usual.low.toLocaleString("en")} to ${usual.high.toLocaleString("en")}`
      : "");
  // A very wide range is cut off, or it would flatten the bars.
  const most = Math.max(1, ...known.map(({ rows, usual }) => Math.max(rows, usual?.rows ?? 0)));
  const top = Math.min(2 * most, Math.max(most, ...known.map(({ usual }) => usual?.high ?? 0)));
  const span = (low, high) => {
    const height = Math.max(1, (100 * (Math.min(high, top) - low)) / top);
    return { y: 100 - (100 * low) / top - height, height };
  };
  const bars = writes.map((write, x) => {
    const { at, rows, usual, writer } = write;
    const kind = rows == null ? "gap" : isUnusual(write) && "unusual";
    return svg(
      "g",
      {},
      svg("title", {}, `${moment(at).textContent}, ${writerName(writer)}: ${amount(write)}`),
      usual && svg("rect", { class: "usual", x, width: 1, ...span(usual.low, usual.high) }),
      svg("rect", { class: kind, x: x + 0.25, width: 0.5, ...span(0, rows ?? top) }),
    );
  });
  const unusual = writes.filter(isUnusual).length;
  const label = [
    `The last write: ${amount(writes.at(-1))}.`,
    known.some(({ usual }) => usual) && "The usual range is shaded.",
    unusual && `${counted(unusual, "write is", "writes are")} outside it, in red.`,
    known.length < writes.length && "A dashed bar is a write whose row count is not known.",
  ]
    .filter(Boolean)
    .join(" ");
  const frame = { viewBox: `0 0 ${writes.length} 100`, preserveAspectRatio: "none" };
  const ends = [...new Set([writes[0], writes.at(-1)])].map(({ at }) => moment(at));
  const figure = html(
    "figure",
    { class: "chart rows" },
    html("figcaption", {}, label),
    bars.length > 1 && svg("svg", { ...frame, role: "img", "aria-label": label }, bars),
    html("div", {}, ends),
  );
  return card("Rows for each write", null, figure, whyLink);
}

/** A bar for each day. A day that the store lacks is an outline, since it is not a day with no reads. */
function readsChart(days) {
  const most = Math.max(0, ...days.map(([, count]) => count ?? 0));
  if (!most) return null;
  const bars = days.map(([day, count], index) => {
    const height = count == null ? 40 : Math.max(1, (40 * count) / most);
    const shape = { x: index + 0.1, y: 40 - height, width: 0.8, height };
    const words = `${day}: ${count == null ? "not collected" : queryCount(count)}`;
    return svg(
      "rect",
      { ...shape, class: count == null ? "gap" : !count && "none" },
      svg("title", {}, words),
    );
  });
  const gaps = days.some(([, count]) => count == null) ? " Dashed days were not collected." : "";
  const label = `Queries per day. The busiest day had ${most}.${gaps}`;
  const frame = { viewBox: `0 0 ${days.length} 40`, preserveAspectRatio: "none" };
  const ends = [...new Set([days[0], days.at(-1)])].map(([day]) => html("span", {}, day));
  return html(
    "figure",
    { class: "chart" },
    html("figcaption", {}, label),
    svg("svg", { ...frame, role: "img", "aria-label": label }, bars),
    html("div", {}, ends),
  );
}
