// A picture as Mermaid text. A file opened from disk has no server to ask, so this follows
// formats/mermaid.py, and a test holds the two to the same bytes.

import { counted } from "./dom.js";
import { sideOf } from "./facts.js";
import { fateOf } from "./graph.js";
import { spell } from "./names.js";

const MERMAID_EDGES = 500;
const MERMAID_CHARACTERS = 50_000;
const GREY = "#8b949e";
const SMALL = "font-size:12px";
const LOOKS = {
  table: ["table", '["', '"]', "#3b82f6"],
  view: ["view", '(["', '"])', "#10b981"],
  "materialized view": ["materialized", '[["', '"]]', "#06b6d4"],
  "dynamic table": ["dynamic", '{{"', '"}}', "#8b5cf6"],
  "external table": ["external", '[\\"', '"\\]', "#84cc16"],
  stream: ["stream", '>"', '"]', "#ec4899"],
  stage: ["stage", '[("', '")]', "#f59e0b"],
  location: ["location", '[/"', '"/]', "#f97316"],
  function: ["function", '[/"', '"\\]', "#d946ef"],
};
const OTHER_LOOK = ["other", '("', '")', GREY];
const ARROW_MEANINGS = {
  unresolved: "dashed: route unknown",
  parsed: "parsed: from view SQL",
  indirect: "dot: filter or join only",
};

const SIDE_LOOKS = {
  upstream: ["#3b82f6", "blue line: upstream"],
  downstream: ["#ea580c", "orange line: downstream"],
  both: ["#8b5cf6", "violet line: both, in a cycle"],
  selected: ["#3b82f6", "blue line: selected"],
};

/**
 * @param {Picture} picture
 * @param {Lit} lit
 * @param {string[]} notices What it covers and what was cut.
 * @param {boolean} hasGaps
 */
export function asMermaid({ tables, edges }, lit, notices, hasGaps) {
  const lines = ["flowchart LR", spacing(tables), ...notices.map(comment)];
  const classes = new Map();
  const styled = (id, name, style) => {
    if (!classes.has(name)) classes.set(name, { style, ids: [] });
    classes.get(name).ids.push(id);
  };
  const shape = (id, text, kind) => {
    const [name, open, close, colour] = LOOKS[kind] ?? OTHER_LOOK;
    styled(id, name, `fill:${colour}33,stroke:${colour}`);
    return id + open + mermaidLabel(text) + close;
  };

  const linked = new Set(edges.flatMap((edge) => [edge.source, edge.target]));
  const ids = new Map();
  [...tables].forEach(([table, columns], number) => {
    const box = `t${number}`;
    const title = spell(table.end) + (table.droppedAt ? ` (${fateOf(table)})` : "");
    ids.set(table, columns.length ? `${box}rows` : box);
    if (columns.length) {
      const [name, , , colour] = LOOKS[table.kind] ?? OTHER_LOOK;
      lines.push(`subgraph ${box}["${mermaidLabel(title)}"]`);
      styled(box, `${name}Box`, `fill:${colour}14,stroke:${colour}`);
      columns.forEach((column, index) => {
        ids.set(column, `${box}c${index}`);
        lines.push(`  ${shape(ids.get(column), column.label, table.kind)}`);
      });
      if (linked.has(table)) {
        lines.push(`  ${box}rows("whole ${mermaidLabel(table.kind)}")`);
        styled(`${box}rows`, "rows", `fill:none,stroke:${GREY},${SMALL}`);
      }
      lines.push("end");
    } else lines.push(shape(box, title, table.kind));
    if (table.incomplete)
      lines.push(`style ${box} stroke:#ef4444,stroke-width:2px,stroke-dasharray:6 4`);
  });
  for (const edge of edges)
    lines.push(`${ids.get(edge.source)} ${arrowOf(edge)} ${ids.get(edge.target)}`);

  const sides = Map.groupBy(lit.size ? edges.keys() : [], (index) => sideOf(edges[index], lit));
  for (const [side, indexes] of sides) {
    const look = side ? `stroke:${SIDE_LOOKS[side][0]},stroke-width:3px` : `stroke:${GREY}66`;
    lines.push(`linkStyle ${indexes.join(",")} ${look}`);
  }
  const selected = [...ids.keys()].find((node) => lit.get(node) === "selected");
  if (selected) {
    const id = ids.get(selected).replace(/rows$/, "");
    lines.push(`style ${id} stroke-width:4px`);
  }

  const all = [...tables.keys()];
  const drawn = new Set(edges.map((edge) => String(edge.evidence)));
  const notes = [
    hasGaps && "May lack edges: see the comments in the source",
    !tables.size && "No lineage",
    ...Object.entries(ARROW_MEANINGS).map(([name, meaning]) => drawn.has(name) && meaning),
    all.some((table) => table.incomplete) && "red: may lack edges",
    selected && "thick border: selected",
    ...Object.entries(SIDE_LOOKS).map(
      ([side, [, meaning]]) => [...sides.keys()].some((own) => own === side) && meaning,
    ),
  ].filter(Boolean);
  const kinds = [...new Set(all.map((table) => table.kind))].filter((kind) => kind !== "table");
  if (kinds.length || notes.length) {
    lines.push('subgraph legend["Legend"]', "  direction LR");
    styled("legend", "legendBox", `fill:none,stroke:${GREY}66`);
    lines.push(...kinds.sort().map((kind, number) => `  ${shape(`kind${number}`, kind, kind)}`));
    if (notes.length) {
      lines.push(`  notes["${notes.join("<br>")}"]`);
      styled("notes", "note", `fill:none,stroke:none,${SMALL}`);
    }
    lines.push("end");
  }
  for (const [name, { style, ids }] of classes)
    lines.push(`classDef ${name} ${style}`, `class ${ids.join(",")} ${name}`);
  return `${lines.join("\n  ")}\n`;
}

/**
 * What to say of a diagram that is past Mermaid's default limits.
 * @param {Picture} picture
 * @param {string} text
 */
export function mermaidWarning({ edges }, text) {
  if (edges.length <= MERMAID_EDGES && text.length <= MERMAID_CHARACTERS) return "";
  return (
    `It has ${counted(edges.length, "edge")} and ${counted(text.length, "character")}, and ` +
    "Mermaid may refuse more than 500 or 50,000. Narrow it, or download the SVG."
  );
}

/** @param {GraphEdge} edge */
function arrowOf({ evidence, change, absent, through, doubt }) {
  const words = [
    ["parsed", "read"].includes(evidence) && evidence,
    change,
    through && `through ${through.join(", ")}`,
    doubt && "in doubt",
  ].filter(Boolean);
  const isDashed = absent || ["parsed", "unresolved", "read"].includes(evidence);
  const arrow = evidence === "indirect" ? "-.-o" : isDashed ? "-.->" : "-->";
  return words.length ? `${arrow}|${mermaidLabel(words.join(", "))}|` : arrow;
}

function spacing(tables) {
  const length = (text) => [...text].length;
  let gap = 50;
  for (const [table, columns] of tables) {
    const widest = Math.max(...columns.map((column) => length(column.label)));
    if (columns.length) gap = Math.max(gap, 10 * (length(spell(table.end)) - widest) - 70);
  }
  const layout = `"nodeSpacing": 32, "rankSpacing": ${gap}, "padding": 10`;
  return `%%{init: {"flowchart": {${layout}}}}%%`;
}

/** A line break would end the comment, and two percent signs could start a directive. */
function comment(notice) {
  return `%% ${notice.replace(/[\0- \x85\u2028\u2029]+/g, " ").replace(/%(?=%)/g, "% ")}`;
}

/** @param {string} name */
function mermaidLabel(name) {
  if (/^(?!.*www\.)[a-z][a-z0-9]*(?:[._][a-z0-9]+)*$/i.test(name)) return name;
  return name
    .replace(/[\0-\x1f]/g, (sign) => String.fromCharCode(0x2400 + sign.charCodeAt(0)))
    .replaceAll("\x7f", "\u2421")
    .replace(/[\x85\u2028\u2029]/g, "\u2424")
    .replace(/^ +| +$| {2,}/g, (spaces) => "\u2423".repeat(spaces.length))
    .replace(/(?<=\ufb02)(?=\u00b0)|(?<=\u00b6)(?=\u00df)/g, "\u2060")
    .replace(
      /[^A-Za-z0-9_\x80-\uffff]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])/g,
      (sign) => `#${sign.charCodeAt(0)};`,
    );
}
