// A scene as SVG. Each row and link keeps its element, so that lighting a path redraws nothing.

import { counted, svg } from "./dom.js";
import { sideOf, traitsOf } from "./facts.js";
import { fateOf } from "./graph.js";
import { HEADER_HEIGHT, layOut } from "./layout.js";
import { legible, placeOf, spell } from "./names.js";
import { inCommon } from "./picture.js";

const PADDING = 12;
const MIN_WIDTH = 132;
const MAX_WIDTH = 300;
const CROWD = 400;
const FONTS = { title: "600 13px", place: "10.5px", column: "12px", kind: "600 9px" };

/**
 * What each element of a drawing stands for.
 * @type {WeakMap<EventTarget, {row?: Row, link?: Link, table?: GraphNode, direction?: Direction}>}
 */
export const drawnAs = new WeakMap();

/**
 * Lay the scene out and draw it. `expansions` names the sides of a table that get a plus button.
 * @param {Scene} scene
 * @param {{expansions?: Page["expansions"], inFull?: boolean}} options
 */
export function drawScene(scene, { expansions, inFull = false }) {
  const family = getComputedStyle(document.body).fontFamily;
  const rulers = Object.fromEntries(
    Object.entries(FONTS).map(([role, font]) => [role, rulerFor(`${font} ${family}`)]),
  );
  const measure = (text, role) => rulers[role](text);
  setLabels(scene.boxes, measure, inFull ? Infinity : MAX_WIDTH);
  const size = layOut(scene);
  for (const link of scene.links) link.to[link.entersRight ? "fedRight" : "fedLeft"] = true;

  const isCrowded = scene.links.length > CROWD;
  const links = svg(
    "g",
    {},
    scene.links.map((link) => drawLink(link, isCrowded)),
  );
  const boxes = scene.boxes.map((box) => drawBox(box, expansions?.(box.table) ?? []));
  return { element: svg("g", {}, links, boxes), ...size };
}

function rulerFor(font) {
  const context = Object.assign(document.createElement("canvas").getContext("2d"), { font });
  const widths = new Map();
  return (text) => {
    if (!widths.has(text)) widths.set(text, context.measureText(text).width);
    return widths.get(text);
  };
}

/** @param {Box[]} boxes */
function setLabels(boxes, measure, maxWidth) {
  const namesOf = new Map();
  const labels = boxes.flatMap((box) => {
    const { kind, incomplete } = box.table;
    const marks = [incomplete && "incomplete", fateOf(box.table), kind !== "unknown" && kind];
    box.kind = (box.table.mark ?? marks.filter(Boolean).join(" ")).toUpperCase();
    const label = (owner, key, text, font, beside = 0) => {
      const name = legible(text);
      const short = shorten(name, maxWidth - 2 * PADDING - beside, (each) => measure(each, font));
      namesOf.set(short, (namesOf.get(short) ?? new Set()).add(name));
      return { box, owner, key, name, short, font, beside };
    };
    const [title, place] = headingOf(box.table);
    const rows = box.rows.map((row) => {
      if (row.role === "header") return label(row, "label", title, "title");
      return label(row, "label", row.role === "fold" ? foldLabel(row) : row.node.label, "column");
    });
    box.width = MIN_WIDTH;
    return [label(box, "place", place, "place", measure(box.kind, "kind") + 12), ...rows];
  });
  for (const { box, owner, key, name, short, font, beside } of labels) {
    // Names that would be cut to the same text stay whole.
    owner[key] = namesOf.get(short).size > 1 ? name : short;
    const width = measure(owner[key], font) + beside;
    box.width = Math.max(box.width, 2 * Math.ceil(width / 2 + PADDING));
  }
}

/**
 * A name, and the small words above it. A dashboard's are who runs it.
 * @param {GraphNode} table
 */
function headingOf({ label, end, kind, upstream }) {
  const own = kind === "reader" && upstream[0].reading.label;
  return own ? [own, label.slice(own.length + " (".length, -1)] : [label, placeOf(end)];
}

/** @param {Row} row */
function foldLabel({ hidden, box }) {
  if (!hidden) return "Show fewer";
  return `${box.isGroup ? `${hidden} more` : counted(hidden, "more column")} …`;
}

/** Cut from the middle: generated names tend to differ at their ends. */
function shorten(text, room, widthOf) {
  const width = widthOf(text);
  if (width <= room) return text;
  const signs = [...text];
  for (let keep = Math.floor((signs.length * room) / width / 2); keep > 0; keep--) {
    const short = [...signs.slice(0, keep), "…", ...signs.slice(-keep)].join("");
    if (widthOf(short) <= room) return short;
  }
  return "…";
}

function drawLink(link, isCrowded) {
  const classes = ["link", ...traitsOf(inCommon(link.edges)), link.edges.length > 1 && "bundle"];
  const marks = {
    class: classes.filter(Boolean).join(" "),
    "data-source": link.from.node.ref,
    "data-target": link.to.node.ref,
  };
  // A wide, unseen twin makes a thin line easy to click. In a crowd it would only cover others.
  const twin = !isCrowded && svg("path", { class: "reach", d: link.path });
  link.element = twin
    ? svg("g", marks, twin, svg("path", { d: link.path }))
    : svg("path", { ...marks, d: link.path });
  drawnAs.set(link.element, { link });
  return link.element;
}

function drawBox(box, sides) {
  const { width, height, table } = box;
  box.element = svg(
    "g",
    {
      class: `box ${table.incomplete ? "incomplete" : ""} ${table.droppedAt ? "dropped" : ""}`,
      "data-kind": table.kind,
      "data-mark": table.mark,
      transform: `translate(${box.x} ${box.y})`,
      role: "group",
      "aria-label": box.isGroup ? `${table.label} in ${placeOf(table.end)}` : spell(table.end),
    },
    svg("rect", { class: "card", width, height, rx: 7 }),
    box.rows.map(drawRow),
    svg("rect", { class: "outline", width, height, rx: 7 }),
    sides.map((direction) => drawPlus(box, direction)),
  );
  return box.element;
}

function drawRow(row) {
  const { box, node, role, height } = row;
  const name = role === "fold" || (box.isGroup && role === "header") ? row.label : spell(node.end);
  const middle = height / 2;
  row.element = svg(
    "g",
    {
      class: `row ${role}`,
      "data-ref": node.ref,
      transform: `translate(0 ${row.y})`,
      role: "button",
      tabindex: -1,
      "aria-label": name,
    },
    role === "header" ? drawHeader(row) : drawPlainRow(row),
    row.fedLeft && svg("path", { class: "arrow", d: `M-6 ${middle - 3.5}v7l6-3.5z` }),
    row.fedRight &&
      svg("path", { class: "arrow", d: `M${box.width + 6} ${middle - 3.5}v7l-6-3.5z` }),
    (role === "header" || row.label !== node.label) && svg("title", {}, name),
  );
  drawnAs.set(row.element, { row });
  return row.element;
}

function drawPlainRow({ box, height, label }) {
  return [
    svg("rect", { class: "band", width: box.width, height }),
    svg("text", { class: "name", x: PADDING, y: 15 }, label),
  ];
}

function drawHeader({ box, label }) {
  const foot = box.rows.length > 1 ? 0 : 7;
  const [across, down] = [box.width - 14, HEADER_HEIGHT - 7 - foot];
  const outline =
    `M0 7q0-7 7-7h${across}q7 0 7 7v${down}q0 ${foot} ${-foot} ${foot}` +
    `H${foot}q${-foot} 0 ${-foot} ${-foot}z`;
  return [
    svg("path", { class: "band", d: outline }),
    svg("text", { class: "place", x: PADDING, y: 17 }, box.place),
    svg("text", { class: "kind", x: box.width - PADDING + 2, y: 16.5 }, box.kind),
    svg("text", { class: "name", x: PADDING, y: 34 }, label),
  ];
}

function drawPlus(box, direction) {
  const x = direction === "upstream" ? -13 : box.width + 13;
  const label = `Show one more hop ${direction} of ${spell(box.table.end)}`;
  const element = svg(
    "g",
    { class: "plus", transform: `translate(${x} 10)`, role: "button", "aria-label": label },
    svg("title", {}, label),
    svg("circle", { r: 9 }),
    svg("path", { d: "M-4 0h8M0-4v8" }),
  );
  drawnAs.set(element, { table: box.table, direction });
  return element;
}

/**
 * Mark what `lit` holds, and dim the rest. `subject` is what the page was asked about.
 * @param {Scene} scene
 * @param {Lit} lit
 * @param {GraphNode} [subject]
 */
export function lightScene(scene, lit, subject) {
  const mark = (element, side) => {
    if (side) element.setAttribute("data-lit", side);
    else element.removeAttribute("data-lit");
  };
  const litRows = new Map();
  for (const link of scene.links) {
    const side = link.edges.map((edge) => sideOf(edge, lit)).find(Boolean);
    mark(link.element, side);
    if (!side) continue;
    litRows.set(link.from, side).set(link.to, side);
    link.element.parentNode.append(link.element); // SVG has no z-index.
  }
  for (const box of scene.boxes) {
    for (const row of box.rows) {
      const isSelected = row.role !== "fold" && lit.get(row.node) === "selected";
      if (isSelected) litRows.set(row, "selected");
      mark(row.element, litRows.get(row));
    }
    mark(box.element, box.rows.some((row) => litRows.has(row)) && "path");
    const isSingledOut = box.table === subject?.table || lit.get(box.table) === "selected";
    box.element.classList.toggle("subject", isSingledOut);
  }
}
