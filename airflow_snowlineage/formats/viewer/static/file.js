// The page of a self-contained file, which holds its graph in every format.

import { Address } from "./address.js";
import { html } from "./dom.js";
import { Viewer } from "./viewer.js";

const held = JSON.parse(document.getElementById("lineage").textContent);

function heldText(format, { level, indirect }) {
  if (format === "json") return `${JSON.stringify(held.answer, null, 2)}\n`;
  const texts = (indirect && held.texts_with_indirect) || held.texts;
  return format === "csv" ? texts.csv : texts[level];
}

const viewer = new Viewer({
  address: new Address(),
  title: () => document.title,
  textOf: heldText,
});
document.querySelector(".toolbar").prepend(html("h1", {}, document.title));
viewer.show(held.answer, { empty: { title: "No lineage", text: held.answer.explanation } });
