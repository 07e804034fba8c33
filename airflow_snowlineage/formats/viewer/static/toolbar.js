// The viewer's controls. Each only changes the address.

import { html, segmented } from "./dom.js";
import { exportMenu } from "./exports.js";
import { FILTERS, SOURCES } from "./facts.js";
import { searchBox } from "./search.js";

export const CAN_DRAW = "dagre" in window;

export class Toolbar {
  /**
   * @param {Page} page
   * @param {{fileOf: any, fileName: any, find: any, choose: any}} actions
   */
  constructor(page, { fileOf, fileName, find, choose }) {
    const { address } = page;
    const own = (isFirst) =>
      Object.entries(page.views ?? {})
        .filter(([, view]) => Boolean(view.first) === isFirst)
        .map(([name, view]) => [name, view.label]);
    const graph = CAN_DRAW ? [["graph", "Graph"]] : [];
    const labels = [...own(true), ...graph, ["mermaid", "Mermaid"], ["edges", "Edges"]];
    this.page = page;
    this.views = segmented("View", Object.fromEntries([...labels, ...own(false)]), (view) =>
      address.set({ view }, { push: true }),
    );
    this.levels = segmented("Level", { column: "Columns", table: "Tables" }, (level) =>
      address.set({ level }),
    );
    const onclick = () => address.set({ filters: this.filters.ariaPressed === "true" ? "0" : "1" });
    this.filters = html("button", { title: FILTERS, onclick }, "Filters");
    const formats = ["mermaid", CAN_DRAW && "svg", "json", "csv"].filter(Boolean);
    this.exports = exportMenu(formats, fileOf, fileName);
    this.find = page.search ? null : searchBox({ label: "Find", find, choose });
    this.element = html(
      "div",
      { class: "toolbar" },
      [page.leading, page.search, this.views.element, page.sources, this.levels.element],
      [this.filters, page.late],
      html("div", { class: "end" }, this.find, this.exports, page.trailing),
    );
  }

  /**
   * A control that would change nothing in this view is hidden.
   * @param {State} state
   * @param {import("./graph.js").Graph | null} graph
   * @param {boolean} hasPicture
   */
  update({ view, level, indirect }, graph, hasPicture) {
    this.views.press(view);
    this.levels.press(level);
    this.filters.ariaPressed = `${indirect}`;
    const isOfGraph = !(view in (this.page.views ?? {}));
    const hasFilters = graph?.edges.some((edge) => edge.evidence === "indirect");
    /** @type {[HTMLElement, any][]} */
    const uses = [
      [this.views.element, graph],
      [this.page.sources, graph && isOfGraph],
      [this.page.late, this.page.address.get("as_of") ? isOfGraph : graph && isOfGraph],
      [this.levels.element, hasPicture],
      [this.filters, hasFilters && isOfGraph],
      [this.find, hasPicture && view !== "mermaid"],
      [this.exports, hasPicture],
    ];
    for (const [control, isUseful] of uses) if (control) control.hidden = !isUseful;
  }
}

/**
 * The switch between the views of the sources. `chosen()` is the one that the address asks for.
 * @param {import("./address.js").Address} address
 */
export function sourcesControl(address, offered = Object.keys(SOURCES), usual = offered[0]) {
  const labels = Object.fromEntries(offered.map((name) => [name, SOURCES[name][0]]));
  const control = segmented("Sources", labels, (sources) => address.set({ sources }));
  for (const [name, button] of control.buttons) button.title = SOURCES[name][1];
  const chosen = () => address.choice("sources", offered) ?? usual;
  address.subscribe(() => control.press(chosen()));
  control.press(chosen());
  return { element: control.element, chosen };
}
