// A search field with a list of tables and columns under it.

import { fill, html, icon } from "./dom.js";
import { legible, placeOf, spell } from "./names.js";

/**
 * `find(text)` gives {matches, cut}, each match an end. `choose(match)` takes the one picked.
 * "/" moves to the field from anywhere in the page.
 */
export function searchBox({ label, find, choose, delay = 0 }) {
  let matches = [];
  let active = 0;
  let timer = null;
  let listedFor = null;
  const list = html("div", { class: "popover", id: "matches", role: "listbox", hidden: true });
  const field = html("input", {
    type: "search",
    role: "combobox",
    placeholder: label,
    autocomplete: "off",
    spellcheck: "false",
    "aria-label": label,
    "aria-controls": "matches",
    "aria-expanded": "false",
    oninput() {
      clearTimeout(timer);
      timer = setTimeout(search, delay);
    },
    onblur: () => open(false),
    onkeydown: key,
  });

  function open(isOpen) {
    list.hidden = !isOpen;
    field.setAttribute("aria-expanded", `${isOpen}`);
  }

  async function search() {
    const text = field.value.trim();
    if (!text) return open(false);
    const found = await Promise.resolve(find(text)).catch((error) => ({ matches: [], error }));
    if (text !== field.value.trim()) return;
    [matches, listedFor] = [found.matches, text];
    const note = matches.length ? found.cut && "Keep typing to narrow this." : "Nothing matches.";
    const words = found.error?.message ?? note;
    fill(list, matches.map(option), words && html("p", { class: "muted" }, words));
    open(document.activeElement === field);
    activate(0);
  }

  function option(match, index) {
    const isColumn = match.column != null;
    const hasAccounts =
      match.account != null &&
      matches.some(({ account }) => (account ?? match.account) !== match.account);
    const place = placeOf(match) + (hasAccounts ? ` in ${match.account}` : "");
    const onmousedown = (event) => {
      event.preventDefault();
      pick(match);
    };
    return html(
      "div",
      { class: "item", role: "option", id: `match-${index}`, onmousedown },
      html("b", {}, legible(match.column ?? match.name.at(-1))),
      html("span", { class: "muted" }, legible(place)),
      match.dropped_at && html("span", { class: "badge gone" }, "dropped"),
      html(
        "span",
        { class: "badge" },
        isColumn ? "column" : match.space.replace("relation", "table or view"),
      ),
    );
  }

  function activate(index) {
    active = (index + matches.length) % matches.length;
    for (const each of matches.keys()) list.children[each].ariaSelected = `${each === active}`;
    list.children[active]?.scrollIntoView({ block: "nearest" });
    field.setAttribute("aria-activedescendant", matches.length ? `match-${active}` : "");
  }

  function pick(match) {
    clearTimeout(timer);
    field.value = "";
    open(false);
    choose(match);
  }

  async function key(event) {
    if (event.key === "Escape" && !list.hidden) {
      event.stopPropagation();
      open(false);
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      if (list.hidden) search();
      else activate(active + (event.key === "ArrowDown" ? 1 : -1));
    } else if (event.key === "Enter") {
      // Someone who types fast means what they typed, not the list from a moment ago.
      if (list.hidden || listedFor !== field.value.trim()) {
        clearTimeout(timer);
        await search();
      }
      if (!list.hidden && matches[active]) pick(matches[active]);
    }
  }

  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    field.focus();
  });
  return html("div", { class: "search" }, icon("search"), field, list);
}

/**
 * Search among the nodes of a graph that is already here. Each word may be any part of the name,
 * and the last is part of the node's own.
 * @param {import("./graph.js").Graph} graph
 * @param {string} text
 */
export function findIn(graph, text, most = 50) {
  const words = text
    .toUpperCase()
    .split(/[\s.]+/)
    .filter(Boolean);
  const isMatch = ({ label, end }) =>
    label.toUpperCase().includes(words.at(-1) ?? text) &&
    words.every((word) => spell(end).toUpperCase().includes(word));
  const found = [...graph.nodes.values()]
    .filter(isMatch)
    .sort((one, other) => one.label.length - other.label.length);
  return { matches: found.slice(0, most).map((node) => node.end), cut: found.length > most };
}
