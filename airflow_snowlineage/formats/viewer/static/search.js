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
      match.dropped_at &&
        html("span", { class: "badge gone" }, match.renamed_to ? "renamed" : "dropped"),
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
    // These keys belong to an input method. Safari says so only with the key code.
    if (event.isComposing || event.keyCode === 229) return;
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
 * Search among the nodes of a graph that is already here. The rule is that of `search` in
 * lineage/lookup.py, and one table of cases tests both.
 * @param {import("./graph.js").Graph} graph
 * @param {string} text
 */
export function findIn(graph, text, most = 50) {
  const bare = text.replace(/^@/, "");
  const typed = bare.match(/(?:"[^"]*"?|[^\s."])+|\./g) ?? [];
  const pieces = typed.map(folded).filter(Boolean);
  const words = pieces.filter((piece) => piece !== ".");
  const asShown = typed.map((own) => (own.includes('"') ? own : own.toUpperCase())).join("");
  const isPattern = bare.replace(/"[^"]*"/g, "").includes("*") && !bare.includes("://");
  const isMatch = (end) => (isPattern ? fitsPattern(end, bare) : holdsPieces(end, pieces));
  const keyOf = (end) =>
    [...fitsOf(end, words, asShown), end.column == null].map((fit) => Number(!fit)).join("") +
    spell(end);
  const found = [...graph.nodes.values()]
    .filter(({ end }) => words.length && isMatch(end))
    .map(({ end }) => ({ end, key: keyOf(end) }))
    .sort((one, other) => Number(one.key > other.key) - Number(one.key < other.key));
  return { matches: found.slice(0, most).map(({ end }) => end), cut: found.length > most };
}

function folded(text) {
  return text.replaceAll('"', "").toUpperCase();
}

/** @param {End} end */
function partsOf({ name, column }) {
  return (column == null ? name : [...name, column]).map(folded);
}

function holds(name, pieces) {
  let from = 0;
  return pieces.every((piece) => {
    const at = name.indexOf(piece, from);
    from = at + piece.length;
    return at >= 0;
  });
}

/** A dot at the end asks for all the columns of the table that is named before it. */
function holdsPieces(end, pieces) {
  const parts = partsOf(end);
  const last = pieces.at(-1) === "." ? -2 : -1;
  const isOwn = end.column == null || parts.at(last).includes(pieces.at(last));
  return isOwn && holds(parts.join("."), pieces);
}

function fitsPattern(end, text) {
  const parts = partsOf(end).reverse();
  const patterns = folded(text).split(".").reverse();
  return patterns.every(
    (pattern, index) =>
      index < parts.length && holds(`\0${parts[index]}\0`, `\0${pattern.trim()}\0`.split("*")),
  );
}

/** The ways in which a name can fit what was typed, the best first. */
function fitsOf(end, words, asShown) {
  const outer = partsOf(end);
  const own = outer.pop().replaceAll(" ", "_");
  const endings = words.map((_, start) => words.slice(start).join("_").replaceAll(" ", "_"));
  const isExact = endings.includes(own);
  return [
    `.${spell(end)}`.endsWith(`.${asShown}`),
    isExact && words.slice(0, endings.indexOf(own)).every((word) => outer.includes(word)),
    isExact,
    words.length > 1 && words.includes(folded(end.name.at(-1))),
    endings.some((ending) => own.startsWith(ending)),
    `_${own}`.includes(`_${endings.at(-1)}`),
  ];
}
