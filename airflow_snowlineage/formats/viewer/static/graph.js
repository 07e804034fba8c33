// A graph document as linked tables, columns and edges, and walks over it. No DOM here.

import { toRef } from "./names.js";

export class Graph {
  tables = [];
  edges = [];
  /** Tables and columns by ref. A table is also the end of the edges of its whole rows. */
  nodes = new Map();
  #edgesByRefs = new Map();

  /** `answer` is a graph's JSON, with or without the catalog's facts and changes. */
  constructor(answer) {
    this.#addDatasets(answer.datasets);
    for (const edge of [...answer.edges, ...answer.object_edges]) this.#addEdge(edge);
    for (const use of answer.indirect) this.#addEdge({ ...use, evidence: "indirect" });
    for (const facts of answer.facts ?? []) this.#annotate(facts, { facts });
    for (const facts of answer.indirect_facts ?? []) {
      this.#annotate({ ...facts, evidence: "indirect" }, { facts });
    }
    for (const facts of answer.retired ?? []) this.#addAbsent(facts, "retired");
    if (answer.changes) this.#addChanges(answer.changes);
  }

  #addChanges(changes) {
    this.#addDatasets(changes.datasets);
    for (const facts of changes.new) this.#annotate(facts, { change: "new" });
    for (const facts of changes.gone) this.#addAbsent(facts, "gone");
    for (const facts of changes.unconfirmed) this.#addAbsent(facts, "unconfirmed");
  }

  #addDatasets(datasets) {
    for (const { name, space, kind, columns, incomplete } of datasets) {
      const table = this.#node({ name, space, column: null });
      table.kind = table.kind === "unknown" ? kind : table.kind;
      table.incomplete ||= incomplete;
      for (const column of columns) this.#node({ name, space, column });
    }
  }

  #node(end) {
    if (Array.isArray(end)) end = this.#endOfPath(end);
    const ref = toRef(end);
    let node = this.nodes.get(ref);
    if (node) return node;
    node = { ref, end, upstream: [], downstream: [] };
    if (end.column == null) {
      Object.assign(node, { table: node, label: end.name.at(-1), kind: "unknown", columns: [] });
      this.tables.push(node);
    } else {
      Object.assign(node, { table: this.#node({ ...end, column: null }), label: end.column });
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

  #addEdge({ source, target, evidence }) {
    const edge = { source: this.#node(source), target: this.#node(target), evidence };
    const key = edgeKey(edge.source.ref, edge.target.ref, evidence);
    if (this.#edgesByRefs.has(key)) return null;
    this.#edgesByRefs.set(key, edge);
    this.edges.push(edge);
    edge.source.downstream.push(edge);
    edge.target.upstream.push(edge);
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

  /** The edges from one node to another. A table stands for all of its columns. */
  between(source, target) {
    return edgesAt(source, "downstream").filter(
      (edge) => edge.target === target || edge.target.table === target,
    );
  }
}

function edgeKey(source, target, evidence) {
  return `${source} ${evidence === "indirect" ? "filters" : "feeds"} ${target}`;
}

export function isTable(node) {
  return node.table === node;
}

export function farEnd(edge, direction) {
  return direction === "upstream" ? edge.source : edge.target;
}

/** A table has the edges of all its columns, and a column shares those of its table's rows. */
export function edgesAt(node, direction) {
  if (isTable(node)) return [node, ...node.columns].flatMap((each) => each[direction]);
  const shared = node.table[direction].filter((edge) => edge.evidence !== "indirect");
  return [...node[direction], ...shared];
}

/** Every node and edge on the paths through `start`, each with the side that it is on. */
export function trace(start) {
  const lit = new Map();
  for (const direction of ["downstream", "upstream"]) {
    const reached = new Set([start]);
    for (const node of reached) {
      for (const edge of edgesAt(node, direction)) {
        const next = farEnd(edge, direction);
        lit.set(edge, direction).set(next, direction);
        // No value passes along a filter, or along an edge that is no longer there.
        if (edge.evidence !== "indirect" && !edge.absent) reached.add(next);
      }
    }
  }
  return lit.set(start, "selected");
}
