// What is to be drawn: a box for each table, the rows that it shows, and the links between rows.

const FOLD_ABOVE = 30;
const ROWS_WHEN_FOLDED = 16;

/**
 * Edges whose column has no row are bundled at the box's last row ("280 more") or at its header.
 *
 * `lit` is the selection's trace. Its columns always get rows when `reveal` is set, and with
 * `onlyLit` nothing else is drawn. With `unfolded`, wide tables are shown in full.
 */
export function buildScene(graph, { level, indirect, lit, reveal, onlyLit, unfolded, subject }) {
  const edges = graph.edges.filter((edge) => {
    if (edge.evidence === "indirect" && !indirect) return false;
    return lit.has(edge) || !(onlyLit || edge.change === "retired");
  });
  const linked = new Set(edges.flatMap((edge) => [edge.source, edge.target]));
  const isWanted = (node) => {
    if (linked.has(node) || lit.get(node) === "selected" || node === subject) return true;
    // Leave out what is in the graph only for an edge that is not drawn.
    return !onlyLit && (node.downstream.length === 0 || isWritten(node.table));
  };

  const boxes = [];
  const rowOf = new Map();
  for (const table of graph.tables) {
    const columns = table.columns.filter(isWanted);
    const standsAlone = !onlyLit && table.columns.length === 0;
    const isAsked = linked.has(table) || lit.get(table) === "selected" || table === subject;
    if (!columns.length && !isAsked && !(standsAlone && isWanted(table))) continue;

    const isWide = level === "column" && columns.length > FOLD_ABOVE;
    const isFolded = isWide && !unfolded;
    const usual = new Set(level === "table" ? [] : isFolded ? leading(table, columns) : columns);
    const shown = columns.filter((column) => usual.has(column) || (reveal && lit.has(column)));

    const box = { table, rows: [], columnCount: columns.length };
    const addRow = (role, node, more) => {
      const row = { role, node, box, id: `${role} ${node.ref}`, ...more };
      box.rows.push(row);
      return row;
    };
    const header = addRow("header", table);
    for (const column of shown) rowOf.set(column, addRow("column", column));
    const rest = isWide ? addRow("fold", table, { hidden: columns.length - shown.length }) : header;
    for (const column of columns) if (!rowOf.has(column)) rowOf.set(column, rest);
    rowOf.set(table, header);
    boxes.push(box);
  }

  const links = bundle(edges, rowOf);
  const ids = [...boxes.flatMap((box) => box.rows), ...links].map((each) => each.id);
  return { boxes, links, rowOf, signature: ids.join("\n") };
}

/** The rows of a folded table: its first, or for a source, those that feed the first of others. */
function leading(table, columns) {
  const place = ({ downstream }) =>
    Math.min(...downstream.map(({ target }) => target.position ?? 0), 1e9);
  const ranked = isWritten(table)
    ? columns
    : columns.toSorted((one, other) => place(one) - place(other));
  return ranked.slice(0, ROWS_WHEN_FOLDED);
}

function isWritten(table) {
  if (table.kind === "view") return false;
  return table.upstream.length > 0 || table.columns.some((column) => column.upstream.length > 0);
}

function bundle(edges, rowOf) {
  const links = new Map();
  for (const edge of edges) {
    const [from, to] = [rowOf.get(edge.source), rowOf.get(edge.target)];
    const id = `${from.id} ${to.id} ${edge.evidence === "indirect"} ${edge.change}`;
    if (!links.has(id)) links.set(id, { id, from, to, edges: [], change: edge.change });
    links.get(id).edges.push(edge);
  }
  for (const link of links.values()) link.evidence = strongest(link.edges);
  return [...links.values()];
}

const BY_STRENGTH = ["recorded", "proven", "parsed", "unresolved", "indirect"];

function strongest(edges) {
  return BY_STRENGTH.find((evidence) => edges.some((edge) => edge.evidence === evidence));
}
