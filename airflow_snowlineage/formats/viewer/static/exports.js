// The Export menu: copy, download and share.

import { html, icon } from "./dom.js";
import { copy, download, host } from "./host.js";

const FILES = {
  mermaid: { label: "Mermaid", suffix: "mmd", type: "text/plain" },
  svg: { label: "SVG", suffix: "svg", type: "image/svg+xml" },
  json: { label: "JSON", suffix: "json", type: "application/json" },
  csv: { label: "CSV", suffix: "csv", type: "text/csv" },
};

/** `textOf(format)` gives a file's text, `title()` its name, and `tell(words)` the outcome. */
export function exportMenu({ formats, textOf, title, tell }) {
  const summary = html("summary", { class: "button" }, icon("download"), "Export");
  const item = (label, work) => {
    const onclick = async () => {
      close();
      try {
        tell(await work());
      } catch (error) {
        tell(error.message);
      }
    };
    return html("button", { class: "item", onclick }, label);
  };
  const copied = async (text) =>
    (await copy(text)) ? "Copied" : "The browser refused the clipboard. Download it instead.";
  const save = async (format) => {
    const { suffix, type } = FILES[format];
    const name = `${title()
      .replace(/[^\p{L}\p{N}_.-]+/gu, "_")
      .slice(0, 120)}.${suffix}`;
    download(name, await textOf(format), type);
    return `Downloaded ${name}`;
  };

  const items = html(
    "div",
    { class: "popover" },
    item("Copy Mermaid", async () => copied(await textOf("mermaid"))),
    item("Copy link", () => copied(host.location.href)),
    html("hr"),
    formats.map((format) => item(`Download ${FILES[format].label}`, () => save(format))),
  );
  const menu = html("details", { class: "menu" }, summary, items);
  function close() {
    menu.open = false;
    summary.focus();
  }
  menu.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    close();
  });
  document.addEventListener("click", ({ target }) => {
    if (!menu.contains(target)) menu.open = false;
  });
  return menu;
}
