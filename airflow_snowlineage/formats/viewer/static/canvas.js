// The drawn graph, and what clicks and keys do in it.

import { Camera } from "./camera.js";
import { drawScene, lightScene } from "./drawing.js";
import { middleOf } from "./layout.js";
import { Minimap } from "./minimap.js";

const READABLE_SCALE = 0.72;
const HELP =
  "Lineage graph. Arrow keys move between columns and along edges, Enter traces a column, " +
  "and Shift with an arrow key pans.";

export class Canvas {
  camera = new Camera(HELP);
  element = this.camera.element;
  scene = null;
  #minimap = new Minimap(this.camera);
  #drawn = null;
  /** The row last used. It holds its place on the screen when the layout changes. */
  #current = null;

  /** `actions` are select(node, to), toggleFold(), expand(table, direction), expansions(table). */
  constructor(actions) {
    this.actions = actions;
    this.camera.surface.setAttribute("role", "application");
    this.camera.surface.addEventListener("click", (event) => this.#click(event));
    this.camera.surface.addEventListener("keydown", (event) => this.#key(event));
  }

  /** Draw, unless the same is drawn already. A new `framing` starts the camera afresh. */
  show(scene, { graph, lit, selected, subject, framing }) {
    const old = this.#drawn;
    const isSame = old?.graph === graph && this.scene.signature === scene.signature;
    const known = new Set(this.scene?.boxes.map((box) => box.table.ref));
    if (isSame) this.camera.measure();
    else this.#redraw(scene);
    lightScene(this.scene, lit, subject);
    this.camera.surface.classList.toggle("tracing", lit.size > 0);
    this.#minimap.show(this.scene.boxes);

    const row = this.scene.rowOf.get(selected);
    if (old?.framing !== framing) this.#frame(row ?? this.scene.rowOf.get(subject));
    else if (row && (!isSame || selected.ref !== old.selected?.ref)) {
      const rows = this.scene.boxes.flatMap((box) => box.rows);
      const path = rows.filter(({ element }) => element.hasAttribute("data-lit"));
      this.#reveal(row, [...path, ...path.map(({ box }) => box.rows[0])]);
    } else if (!isSame && this.#current) {
      const added = this.scene.boxes.filter((box) => !known.has(box.table.ref));
      this.#reveal(
        this.#current,
        added.flatMap((box) => box.rows),
      );
    }
    this.#drawn = { graph, framing, selected };
  }

  #redraw(scene) {
    const { camera } = this;
    const held = this.#current ?? this.scene?.boxes[0]?.rows[0];
    const hadFocus = camera.surface.contains(document.activeElement);
    const { element, ...size } = drawScene(scene, this.actions.expansions);
    camera.show(element, size);
    this.scene = scene;

    const rows = scene.boxes.flatMap((box) => box.rows);
    const find = (id) => rows.find((row) => row.id === id);
    // Folding moves a table's last row a long way, so there its header is what stays put.
    const before = held?.role === "column" && find(held.id) ? held : held?.box.rows[0];
    const after = before && find(before.id);
    if (after) {
      camera.moveTo(
        camera.x + (before.box.x - after.box.x) * camera.scale,
        camera.y + (middleOf(before) - middleOf(after)) * camera.scale,
      );
    } else camera.fit({ floor: READABLE_SCALE });
    this.#current = (this.#current && after) ?? null;
    if (hadFocus) (this.#current?.element ?? camera.surface).focus({ preventScroll: true });
  }

  #frame(row) {
    const { box, y } = row ?? busiest(this.scene).rows[0];
    const focus = { x: box.x + box.width / 2, y: box.y + (y || Math.min(box.height / 2, 200)) };
    this.camera.fit({ floor: READABLE_SCALE, focus });
    this.#current = row ?? null;
  }

  /** Bring a row into view, with as many of `others` as can still be read. */
  #reveal(row, others = []) {
    const floor = others.length ? READABLE_SCALE : 0;
    this.camera.reveal(boundsOf([row]), boundsOf([row, ...others]), floor);
  }

  #click({ target }) {
    const { row, link, expansion } = target.closest(".row, .link, .plus") ?? {};
    if (row) this.#activate(row);
    else if (link) this.actions.select(link.from.node, link.to.node);
    else if (expansion) {
      this.#current = this.scene.rowOf.get(expansion.table);
      this.actions.expand(expansion.table, expansion.direction);
    } else this.actions.select(null);
  }

  #activate(row) {
    this.#current = row;
    if (row.role === "fold") this.actions.toggleFold();
    else this.actions.select(row.node);
  }

  #key(event) {
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    const { row } = event.target;
    if (row && (event.key === "Enter" || event.key === " ")) this.#activate(row);
    else if (event.key.startsWith("Arrow")) {
      const next = row ? this.#neighbour(row, event.key) : (this.#current ?? this.#inOrder()[0]);
      if (next) {
        this.#current = next;
        next.element.focus({ preventScroll: true });
        this.#reveal(next);
      }
    } else return;
    event.preventDefault();
  }

  /** Up and down pass through every row. Left and right follow an edge, a lit one first. */
  #neighbour(row, key) {
    if (key === "ArrowUp" || key === "ArrowDown") {
      const rows = this.#inOrder();
      return rows[rows.indexOf(row) + (key === "ArrowUp" ? -1 : 1)];
    }
    const [near, far] = key === "ArrowLeft" ? ["to", "from"] : ["from", "to"];
    const ofBox = this.scene.links.filter(
      (link) => link[near].box === row.box && link[far] !== row,
    );
    const ofRow = ofBox.filter((link) => link[near] === row);
    const link = ofRow.find(({ element }) => element.hasAttribute("data-lit")) ?? ofRow[0];
    return link ? link[far] : ofBox[0]?.[far].box.rows[0];
  }

  #inOrder() {
    return this.scene.boxes.toSorted((a, b) => a.x - b.x || a.y - b.y).flatMap((box) => box.rows);
  }
}

function boundsOf(rows) {
  const least = (measure) => Math.min(...rows.map(measure));
  const most = (measure) => Math.max(...rows.map(measure));
  const [x, y] = [least(({ box }) => box.x), least((row) => row.box.y + row.y)];
  const right = most(({ box }) => box.x + box.width);
  return { x, y, width: right - x, height: most((row) => row.box.y + row.y + row.height) - y };
}

function busiest({ boxes, links }) {
  const counts = new Map(boxes.map((box) => [box, 0]));
  for (const { box } of links.flatMap((link) => [link.from, link.to]))
    counts.set(box, counts.get(box) + 1);
  return boxes.reduce((best, box) => (counts.get(box) > counts.get(best) ? box : best));
}
