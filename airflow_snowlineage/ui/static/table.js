// A table's page: its columns, who writes it, and who reads it.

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
import { explanation } from "../../formats/viewer/static/messages.js";
import { askable, legible, placeOf, spell, toRef } from "../../formats/viewer/static/names.js";
import { accountNote, actorLink, ago, card, note, placeLink, withCoverage } from "./parts.js";
import { explainFailure, Feed } from "./server.js";

const MOST_LINKS = 4;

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
    (table) => turnTo(this.element, this.#page(table), table.name),
    (error) =>
      fill(
        this.element,
        html("div", { class: "empty" }, explanation(explainFailure(error, this.#feed.refresh))),
      ),
    this.element,
  );

  /** @param {import("../../formats/viewer/static/address.js").Address} address */
  constructor(address) {
    this.address = address;
  }

  update() {
    this.#feed.follow({ name: this.address.get("name"), account: this.address.get("account") });
  }

  #page(answer) {
    const { address } = this;
    const { table, writers, readers, feeds, days } = answer;
    const account = table.account || null;
    const schema = { schema: toRef({ name: table.name.slice(0, -1), space: "relation" }), account };
    const whyView = { name: askable(table), account, view: "why" };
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
        answer.dropped_at &&
          html("span", { class: "badge gone" }, "dropped ", ago(answer.dropped_at)),
        answer.tags.map(tagBadge),
        last("written", answer.last_write) ?? html("span", {}, "No write seen"),
        feeds.length > 0 && html("span", {}, `Feeds ${counted(feeds.length, "table")}`),
        last("read", answer.last_read) ?? (isCovered && html("span", {}, noRead)),
        accountNote(account),
      ),
    );
    const entry = (title, at, detail) =>
      html("div", { class: "entry" }, title, at && ago(at), detail && html("small", {}, detail));
    const writer = (own) =>
      entry(
        actorLink(own),
        own.last_write,
        own.owners?.length && `Owner: ${own.owners.join(", ")}`,
      );
    const reader = (own) => entry(actorLink(own), own.last_read, queryCount(own.queries));
    const linked = ({ name, last_seen }) =>
      entry(placeLink(address, { name, account, view: "overview" }, name), last_seen);
    const clause = ({ text }) => html("code", { class: "clause" }, legible(text));
    const why = holdsFiles
      ? "its files can be read from outside Snowflake"
      : "the account's reads are not covered here";
    const noReads = isCovered
      ? `${noRead} on ${counted(days.count, "day")}.`
      : `Not known: ${why}.`;
    const list = (title, items, draw, none, before = null) =>
      card(
        title,
        items.length || null,
        before,
        items.length ? html("div", { class: "scrolls" }, items.map(draw)) : note(none),
      );
    return html(
      "div",
      { class: "catalog" },
      header,
      withCoverage(
        answer.coverage,
        html(
          "div",
          { class: "columns split" },
          answer.columns.length > 0 &&
            card(
              "Columns",
              answer.columns.length,
              this.#columns(answer),
              answer.cut && note("Some sources are left out. Select a column for all of its own."),
            ),
          html(
            "div",
            {},
            rowsCard(answer.writes, placeLink(address, whyView, "Why is a number wrong?")),
            list("Written by", writers, writer, "No write seen."),
            answer.made_from.length > 0 && list("Made from", answer.made_from, linked),
            answer.clauses.length > 0 && list("Rows are decided by", answer.clauses, clause),
            list("Used to make", feeds, linked, "No other table on record."),
            list("Read by", readers, reader, noReads, readsChart(answer.reads_by_day)),
          ),
        ),
      ),
    );
  }

  #columns({ table, columns, sources, targets }) {
    const account = table.account || null;
    const toGraph = (end) => ({ name: askable(end), account, select: toRef(end) });
    const toPage = (end) => ({ name: askable(end), account, view: "overview" });
    const links = (ends, stateOf) => [
      ends.slice(0, MOST_LINKS).map((end) => {
        // Only this table's own database goes without saying.
        const isNear = end.name.length > 2 && end.name[0] === table.name[0];
        const text = askable({ ...end, name: end.name.slice(isNear ? 1 : 0) });
        return html("div", { title: spell(end) }, placeLink(this.address, stateOf(end), text));
      }),
      ends.length > MOST_LINKS && html("small", {}, `and ${ends.length - MOST_LINKS} more`),
    ];
    const sourcesOf = ({ name }) => (Object.hasOwn(sources, name) ? sources[name] : []);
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
    return pagedTable([...headings.filter(Boolean), "Used by"], columns, (column) => {
      const open = (text) =>
        placeLink(this.address, toGraph({ ...table, column: column.name }), text);
      const uses = [
        links(targets[column.name], toPage),
        column.queries > 0 &&
          html("div", { class: "reads" }, `${queryCount(column.queries)} `, ago(column.last_read)),
      ];
      const isUsed = column.queries > 0 || targets[column.name].length > 0;
      return [
        [html("b", {}, open(column.name)), column.comment && html("small", {}, column.comment)],
        hasTypes && html("code", {}, column.type),
        hasSources && links(sourcesOf(column), toGraph),
        hasFormulas && [formulaOf(column)],
        hasTags && [
          column.tags.map(tagBadge),
          column.masking_policy &&
            html("span", { class: "badge resolved", title: column.masking_policy }, "masked"),
        ],
        // Only the verdict knows the gaps that could hide a use, so nothing is claimed here.
        isUsed ? uses : html("span", { class: "asks" }, open("Can I drop it?")),
      ];
    });
  }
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
    known.length < writes.length && "Dashed writes were not counted.",
  ]
    .filter(Boolean)
    .join(" ");
  const frame = { viewBox: `0 0 ${writes.length} 100`, preserveAspectRatio: "none" };
  const ends = [...new Set([writes[0], writes.at(-1)])].map(({ at }) => moment(at));
  const figure = html(
    "figure",
    { class: "chart rows" },
    html("figcaption", {}, label),
    svg("svg", { ...frame, role: "img", "aria-label": label }, bars),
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
  const label = `Queries by day, at most ${most}.${gaps}`;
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
