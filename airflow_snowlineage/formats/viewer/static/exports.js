// The Export menu: copy, download and share.

import { html, icon, popover } from "./dom.js";
import { copy, download, host } from "./host.js";
import { tell } from "./messages.js";

const FILES = {
  mermaid: { label: "Mermaid", suffix: "mmd", type: "text/plain" },
  svg: { label: "SVG", suffix: "svg", type: "image/svg+xml" },
  json: { label: "JSON", suffix: "json", type: "application/json" },
  csv: { label: "CSV", suffix: "csv", type: "text/csv" },
};

/**
 * @param {string[]} formats
 * @param {(format: string) => Promise<{text: string, warning?: string}>} fileOf
 * @param {() => string[]} nameParts
 */
export function exportMenu(formats, fileOf, nameParts) {
  const item = (label, work) => {
    const onclick = () => {
      menu.close();
      work().catch((error) => tell(error.message));
    };
    return html("button", { class: "item", onclick }, label);
  };
  const save = async (format) => {
    const { suffix, type } = FILES[format];
    // Each part is cut on its own, so that a long title leaves room for the rest.
    const parts = nameParts().map((part) => part.replace(/[^\p{L}\p{N}_.-]+/gu, "_").slice(0, 80));
    const name = `${parts.join("-")}.${suffix}`;
    const { text, warning } = await fileOf(format);
    download(name, text, type);
    tell(`Downloaded ${name}`, warning);
  };
  const menu = popover(
    "menu",
    html(
      "summary",
      { class: "button", title: "Export" },
      icon("download"),
      html("span", {}, "Export"),
    ),
    item("Copy Mermaid", async () => copyAndTell(await fileOf("mermaid"))),
    item("Copy link", () => copyAndTell({ text: host.location.href })),
    html("hr"),
    formats.map((format) => item(`Download ${FILES[format].label}`, () => save(format))),
  );
  return menu.element;
}

/** @param {{text: string, warning?: string}} file */
export async function copyAndTell({ text, warning }) {
  if (await copy(text)) tell("Copied", warning);
  else tell("The browser refused the clipboard.");
}
