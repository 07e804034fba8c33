// The page of a self-contained file, which holds an answer for each view of the sources.

import { Address } from "./address.js";
import { html } from "./dom.js";
import { gapsOf } from "./messages.js";
import { sourcesControl } from "./toolbar.js";
import { Viewer } from "./viewer.js";

const held = JSON.parse(document.getElementById("lineage").textContent);
const heldAnswers = new Map(held.answers.map((answer) => [answer.sources, answer]));
const offered = ["combined", "direct", "base"].filter((name) => heldAnswers.has(name));

const address = new Address();
const sources = sourcesControl(address, offered, held.answers[0].sources);
const viewer = new Viewer({
  address,
  title: () => document.title,
  leading: html("h1", {}, document.title),
  sources: sources.element,
  backUndoesSelection: true,
  usual: () => held.opens,
});

function showChosen() {
  const answer = heldAnswers.get(sources.chosen());
  if (answer === viewer.graph?.answer) return;
  const gaps = answer.coverage ? gapsOf(answer.coverage) : [];
  const messages = gaps.map((text) => ({ tone: "warning", text }));
  viewer.show(answer, { messages, empty: { title: "No lineage", text: answer.explanation } });
}

address.subscribe(showChosen);
showChosen();
