// A picture as CSV and as JSON, in the shapes that the command prints.

import { sideOf } from "./facts.js";
import { carriesData, isTable } from "./graph.js";

const END_CELLS = ["database", "schema", "object", "column", "kind"];
// Where a spreadsheet would start a formula, as in formats/csv.py.
const FORMULA = /(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])/g;

/**
 * @param {Picture} picture
 * @param {Lit} lit
 */
export function asCsv({ edges }, lit) {
  const time = (iso) => iso?.replace("Z", "+00:00");
  /** @type {[(edge: PictureEdge) => any, Record<string, (edge: PictureEdge) => string>][]} */
  const extras = [
    [
      (edge) => edge.facts,
      {
        first_seen: ({ facts }) => time(facts?.first_seen),
        last_seen: ({ facts }) => time(facts?.last_seen),
        tasks: ({ facts }) => facts?.tasks.map(taskKey).join(", "),
      },
    ],
    [(edge) => edge.change, { change: (edge) => edge.change, reason: (e) => e.facts?.reason }],
    [
      ({ source, target }) => source.table.account ?? target.table.account,
      {
        source_account: (edge) => edge.source.table.account,
        target_account: (edge) => edge.target.table.account,
      },
    ],
    [(edge) => edge.through, { through: (edge) => edge.through?.join(", ") }],
    [(edge) => edge.doubt, { doubt: (edge) => edge.doubt }],
    [(edge) => sideOf(edge, lit), { selected_path: (edge) => sideOf(edge, lit) }],
  ];
  const more = extras.flatMap(([has, cells]) => (edges.some(has) ? Object.entries(cells) : []));
  const header = [
    ...["source", "target"].flatMap((end) => END_CELLS.map((cell) => `${end}_${cell}`)),
    "evidence",
    ...more.map(([name]) => name),
  ];
  const rows = edges.map((edge) => [
    ...[edge.source, edge.target].flatMap(endCells),
    edge.evidence,
    ...more.map(([, cellOf]) => cellOf(edge) ?? ""),
  ]);
  return [header, ...rows].map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
}

/** As `task_key` spells it. */
function taskKey({ dag_id, task_id, user, role, label }) {
  const login = user ? user + (role ? ` as ${role}` : "") : "outside Airflow";
  return (dag_id ? `${dag_id}/${task_id}` : login) + (label ? ` (${label})` : "");
}

/** @param {GraphNode} node */
function endCells({ end, table }) {
  const name = end.name.slice(table.account == null ? 0 : 1);
  const [database, schema, ...rest] = [...["", ""].slice(name.length - 1), ...name];
  return [database, schema, rest.join("."), end.column ?? "", table.kind];
}

function csvCell(cell) {
  const text = cell.replace(FORMULA, "'");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/**
 * The answer, with each of its lists of edges cut down to those on screen.
 * @param {Picture} picture
 * @param {Json} answer
 * @param {Lit} lit
 */
export function asJson({ tables, edges }, answer, lit) {
  const { tab, expandable, races, ...document } = answer;
  const endsOf = ({ source, target }) => ({ source: source.end, target: target.end });
  /** @param {PictureEdge} edge */
  const marks = (edge) => ({
    resolved: edge.evidence !== "unresolved",
    evidence: edge.evidence,
    through: edge.through,
    doubt: edge.doubt,
    selected_path: sideOf(edge, lit),
  });
  const factsOf = (isListed) =>
    edges
      .filter((edge) => edge.facts && isListed(edge))
      .map((edge) => ({ ...edge.facts, ...endsOf(edge), evidence: edge.evidence }));
  const changed = (change) => factsOf((edge) => edge.change === change);

  // `show` counts a superseded edge as its own, and `diff` every edge that differs.
  const isOwn = (edge) =>
    carriesData(edge) || (edge.change !== "retired" && edge.change in answer && edge.absent);
  const isWhole = ({ source, target }) => isTable(source) || isTable(target);
  const path = ({ end }) => [...end.name, end.column];
  const own = edges.filter(isOwn);
  const lists = {
    datasets: [...tables]
      .filter(([table]) => table.kind !== "reader")
      .map(([{ end, kind, incomplete, droppedAt, renamedTo, account }, columns]) => ({
        name: end.name,
        space: end.space,
        kind,
        columns: columns.map((column) => column.label),
        incomplete: Boolean(incomplete),
        dropped_at: droppedAt,
        renamed_to: renamedTo,
        account,
      })),
    edges: own
      .filter((edge) => !isWhole(edge))
      .map((edge) => ({ source: path(edge.source), target: path(edge.target), ...marks(edge) })),
    object_edges: own.filter(isWhole).map((edge) => ({ ...endsOf(edge), ...marks(edge) })),
    indirect: edges.filter((edge) => edge.evidence === "indirect").map(endsOf),
    facts: factsOf(isOwn),
    indirect_facts: factsOf((edge) => edge.evidence === "indirect"),
    readers: [
      ...new Set(edges.flatMap(({ parts }) => parts.flatMap((part) => part.reading ?? []))),
    ],
    retired: changed("retired"),
    superseded: changed("superseded"),
    new: changed("new"),
    gone: changed("gone"),
    unconfirmed: changed("unconfirmed"),
  };
  for (const [key, list] of Object.entries(lists)) if (key in document) document[key] = list;
  if (answer.changes) {
    const { before, after } = answer.changes;
    const { new: added, gone, unconfirmed } = lists;
    const differs = edges.some(({ change }) =>
      ["new", "changed", "gone", "unconfirmed"].includes(change),
    );
    document.changes = { before, after, differs, new: added, gone, unconfirmed };
  }
  return `${JSON.stringify(document, null, 2)}\n`;
}
