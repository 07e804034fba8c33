// A graph document as linked tables, columns and edges, and walks over it. No DOM here.

import { readerName } from "./facts.js";
import { spell, toRef } from "./names.js";

/** @type {Direction[]} */
export const DIRECTIONS = ["upstream", "downstream"];

export class Graph {
  /** @type {GraphNode[]} */
  tables = [];
  /** @type {GraphEdge[]} */
  edges = [];
  /**
   * Tables and columns by ref. A table is also the end of the edges of its whole rows.
   * @type {Map<string, GraphNode>}
   */
  nodes = new Map();
  /** @type {Map<string, GraphEdge>} */
  #edgesByRefs = new Map();

  /** @param {Json} answer A graph's JSON, with or without the catalog's facts and changes. */
  constructor(answer) {
    this.answer = answer;
    this.#addDatasets(answer.datasets);
    for (const edge of [...answer.edges, ...answer.object_edges]) this.#addEdge(edge);
    for (const use of answer.indirect) this.#addEdge({ ...use, evidence: "indirect" });
    for (const facts of answer.facts ?? []) this.#annotate(facts, { facts, ...marksOf(facts) });
    for (const facts of answer.indirect_facts ?? []) {
      this.#annotate({ ...facts, evidence: "indirect" }, { facts });
    }
    for (const facts of answer.retired ?? []) this.#addAbsent(facts, "retired");
    if (answer.changes) this.#addChanges(answer.changes);
    // The answer of `diff` lists every edge that differs as one of its own.
    for (const change of ["new", "gone", "unconfirmed", "superseded"]) {
      for (const facts of answer[change] ?? [])
        this.#annotate(facts, { facts, change, absent: change !== "new" });
    }
    this.#addReaders(answer.readers ?? []);
  }

  #addChanges(changes) {
    this.#addDatasets(changes.datasets);
    for (const facts of changes.new) this.#annotate(facts, { change: "new" });
    for (const facts of changes.gone) this.#addAbsent(facts, "gone");
    for (const facts of changes.unconfirmed) this.#addAbsent(facts, "unconfirmed");
  }

  #addDatasets(datasets) {
    for (const { name, space, kind, columns, incomplete, account, ...gone } of datasets) {
      const table = this.#node({ name, space, column: null });
      table.kind = table.kind === "unknown" ? kind : table.kind;
      table.incomplete ||= incomplete;
      table.droppedAt ??= gone.dropped_at;
      table.renamedTo ??= gone.renamed_to;
      table.account ??= account;
      for (const column of columns) this.#node({ name, space, column }).isListed = true;
    }
  }

  /** A reader is drawn as the end of a path, from those of the columns it read that are here. */
  #addReaders(readings) {
    const tables = new Map(this.tables.map((table) => [spell(table.end), table]));
    for (const reading of readings) {
      const table = tables.get(reading.dataset);
      if (!table) continue;
      const read = table.columns.filter((column) => reading.columns.includes(column.label));
      const target = { name: [readerName(reading)], space: "reader", column: null };
      for (const { end } of read.length ? read : [table]) {
        const edge = this.#addEdge({ source: end, target, evidence: "read" });
        if (!edge) continue;
        edge.reading = reading;
        edge.target.kind = "reader";
      }
    }
  }

  /** @param {End | string[]} given */
  #node(given) {
    const end = Array.isArray(given) ? this.#endOfPath(given) : given;
    const ref = toRef(end);
    let node = this.nodes.get(ref);
    if (node) return node;
    const label = end.column ?? end.name.at(-1);
    node = { ref, end, label, table: null, upstream: [], downstream: [] };
    if (end.column == null) {
      Object.assign(node, { table: node, kind: "unknown", columns: [] });
      this.tables.push(node);
    } else {
      node.table = this.#node({ ...end, column: null });
      node.position = node.table.columns.push(node);
    }
    this.nodes.set(ref, node);
    return node;
  }

  /** The ends of column edges are bare paths, which do not say their dataset's space. */
  #endOfPath(path) {
    const endIn = (space) => ({ name: path.slice(0, -1), space, column: path.at(-1) });
    const spaces = ["relation", "stage", "function", "location"];
    return endIn(spaces.find((space) => this.nodes.has(toRef(endIn(space)))) ?? "relation");
  }

  #addEdge(entry) {
    const [source, target] = [this.#node(entry.source), this.#node(entry.target)];
    const key = edgeKey(source.ref, target.ref, entry.evidence);
    if (this.#edgesByRefs.has(key)) return null;
    /** @type {GraphEdge} */
    const edge = { source, target, evidence: entry.evidence, ...marksOf(entry) };
    if (entry.shortcut) edge.shortcut = true;
    this.#edgesByRefs.set(key, edge);
    this.edges.push(edge);
    source.downstream.push(edge);
    target.upstream.push(edge);
    return edge;
  }

  #addAbsent(facts, change) {
    const edge = this.#addEdge(facts);
    if (edge) Object.assign(edge, { facts, change, absent: true });
  }

  #annotate({ source, target, evidence }, more) {
    const edge = this.#edgesByRefs.get(edgeKey(toRef(source), toRef(target), evidence));
    if (edge) Object.assign(edge, more);
  }

  /**
   * The edges from one node to another. A table stands for all of its columns.
   * @param {GraphNode} source
   * @param {GraphNode} target
   */
  between(source, target) {
    return edgesAt(source, "downstream").filter(
      (edge) => edge.target === target || edge.target.table === target,
    );
  }
}

function edgeKey(source, target, evidence) {
  return `${source} ${evidence === "indirect" ? "filters" : "feeds"} ${target}`;
}

function marksOf({ through, doubt }) {
  const spelled = (name) => (Array.isArray(name) ? spell({ name, space: "relation" }) : name);
  return { ...(through?.length && { through: through.map(spelled) }), ...(doubt && { doubt }) };
}

/** @param {GraphNode} node */
export function isTable(node) {
  return node.table === node;
}

/** @param {GraphNode} table */
export function isWritten(table) {
  if (table.kind === "view") return false;
  return table.upstream.length > 0 || table.columns.some((column) => column.upstream.length > 0);
}

/**
 * No value passes along a filter, to a reader, or along an edge that is no longer there.
 * @param {GraphEdge} edge
 */
export function carriesData({ evidence, absent }) {
  return evidence !== "indirect" && evidence !== "read" && !absent;
}

/**
 * @param {GraphEdge} edge
 * @param {Direction} direction
 */
export function farEnd(edge, direction) {
  return direction === "upstream" ? edge.source : edge.target;
}

/**
 * A table has the edges of all its columns, and a column shares those of its table's rows.
 * @param {GraphNode} node
 * @param {Direction} direction
 * @returns {GraphEdge[]}
 */
export function edgesAt(node, direction) {
  if (isTable(node)) return [node, ...node.columns].flatMap((each) => each[direction]);
  const shared = node.table[direction].filter((edge) => edge.evidence !== "indirect");
  return [...node[direction], ...shared];
}

/**
 * Every edge on one side of `start`.
 * @param {GraphNode} start
 * @param {Direction} direction
 */
export function walk(start, direction) {
  /** @type {Set<GraphEdge>} */
  const edges = new Set();
  const reached = new Set([start]);
  for (const node of reached) {
    for (const edge of edgesAt(node, direction)) {
      edges.add(edge);
      if (carriesData(edge)) reached.add(farEnd(edge, direction));
    }
  }
  return [...edges];
}

/**
 * Every node and edge on the paths through `start`. In a cycle, one is on both sides.
 * @param {GraphNode} start
 */
export function trace(start) {
  /** @type {Lit} */
  const lit = new Map();
  for (const direction of DIRECTIONS) {
    for (const edge of walk(start, direction)) {
      for (const each of [edge, farEnd(edge, direction)])
        lit.set(each, (lit.get(each) ?? direction) === direction ? direction : "both");
    }
  }
  return lit.set(start, "selected");
}

/**
 * What became of a table whose name no longer exists, or nothing.
 * @param {GraphNode} table
 */
export const fateOf = ({ droppedAt, renamedTo }) =>
  droppedAt && (renamedTo ? "renamed" : "dropped");
