// What is on screen: the part of a graph that the level, the filters and the selection leave.
// The drawing, the list, the footer's count and every export are made from this. No DOM here.

import { isTable, isWritten } from "./graph.js";

/** @type {Evidence[]} */
const BY_STRENGTH = ["recorded", "proven", "parsed", "unresolved", "indirect", "read"];
/** @type {Change[]} */
const ABSENCES = ["unconfirmed", "gone", "superseded", "retired"];

/**
 * @param {import("./graph.js").Graph} graph
 * @param {State} state
 * @returns {Picture}
 */
export function pictureOf(graph, { view, level, indirect, lit, only, selected, subject }) {
  const edges = graph.edges.filter((edge) => {
    if (edge.evidence === "indirect" && !indirect) return false;
    if (edge.shortcut && !edge.change) return false;
    return only ? only.lit.has(edge) : lit.has(edge) || edge.change !== "retired";
  });
  const linked = new Set(edges.flatMap((edge) => [edge.source, edge.target]));
  const isAsked = (node) => linked.has(node) || [selected, only?.node ?? subject].includes(node);
  // Leave out what is in the graph only for an edge that is not drawn.
  const isOwn = (node) =>
    !only && (!node.downstream.length || isWritten(node.table) || node.table === subject);
  // Among drawn tables, a selected column's path still shows.
  const showsPath = view === "graph" && selected && !isTable(selected);
  const hasRow = (column) => level === "column" || (showsPath && lit.has(column));

  const tables = new Map();
  for (const table of graph.tables) {
    const columns = table.columns.filter(
      (column) => isAsked(column) || (column.isListed && isOwn(column)),
    );
    if (columns.length || isAsked(table) || (!table.columns.length && isOwn(table)))
      tables.set(table, columns.filter(hasRow));
  }
  const endOf = (node) => (isTable(node) || hasRow(node) ? node : node.table);
  const merged = mergeEdges(edges, endOf);
  return { tables, edges: level === "table" ? inTableOrder(merged, graph.tables) : merged };
}

/**
 * As the command lists them: by source and target, with filters last.
 * @param {PictureEdge[]} edges
 * @param {GraphNode[]} tables
 */
function inTableOrder(edges, tables) {
  const places = new Map(tables.map((table, index) => [table, index]));
  const apart = (one, other) => places.get(one.table) - places.get(other.table);
  const filters = (edge) => Number(edge.evidence === "indirect");
  return edges.toSorted(
    (a, b) => filters(a) - filters(b) || apart(a.source, b.source) || apart(a.target, b.target),
  );
}

/**
 * @param {GraphEdge[]} edges
 * @param {(node: GraphNode) => GraphNode} endOf
 * @returns {PictureEdge[]}
 */
function mergeEdges(edges, endOf) {
  const keyOf = ({ source, target }, kind) => `${endOf(source).ref} ${endOf(target).ref} ${kind}`;
  const groups = Map.groupBy(edges, (edge) =>
    keyOf(edge, edge.evidence === "indirect" ? "filters" : "feeds"),
  );
  const merged = [];
  for (const parts of groups.values()) {
    const [first] = parts;
    const [source, target] = [endOf(first.source), endOf(first.target)];
    // That one table feeds another says more than that it also filters it.
    const isImplied = first.evidence === "indirect" && source !== first.source;
    if (isImplied && groups.get(keyOf(first, "feeds"))?.some((edge) => !edge.absent)) continue;
    merged.push({ ...first, ...(parts.length > 1 && inCommon(parts)), source, target, parts });
  }
  return merged;
}

/**
 * A link is new or gone only if all its edges are. If some are, it has changed.
 * @param {GraphEdge[]} edges
 * @returns {Change | undefined}
 */
function changeOf(edges) {
  const has = (change) => edges.some((edge) => edge.change === change);
  if (edges.every((edge) => edge.absent)) return ABSENCES.find(has);
  if (has("changed") || has("gone")) return "changed";
  if (has("new")) return has(undefined) || has("unconfirmed") ? "changed" : "new";
  return undefined;
}

/**
 * What can be said of several edges as one.
 * @param {GraphEdge[]} all
 */
export function inCommon(all) {
  const change = changeOf(all);
  const absent = all.every((edge) => edge.absent);
  const edges = all.filter((edge) => (absent ? edge.change === change : !edge.absent));
  const areAll = (key) => edges.every((edge) => edge[key]);
  const known = edges.map((edge) => edge.facts).filter(Boolean);
  const latestFirst = known.toSorted((a, b) => Date.parse(b.last_seen) - Date.parse(a.last_seen));
  const writers = Map.groupBy(
    latestFirst.flatMap((facts) => facts.tasks),
    (task) => [task.dag_id, task.task_id, task.user, task.role].join("\n"),
  );
  const earlier = (a, b) => (Date.parse(b) < Date.parse(a) ? b : a);
  return {
    evidence: BY_STRENGTH.find((evidence) => edges.some((edge) => edge.evidence === evidence)),
    change,
    absent,
    through: areAll("through") ? [...new Set(edges.flatMap((edge) => edge.through))] : undefined,
    doubt: areAll("doubt") ? edges[0].doubt : undefined,
    facts: latestFirst[0] && {
      ...latestFirst[0],
      first_seen: known.map((facts) => facts.first_seen).reduce(earlier),
      tasks: [...writers.values()].map(([latest]) => latest),
    },
  };
}
