// SVG files that any program can draw: every colour is written out, over a background of its own.

import { svg } from "./dom.js";
import { drawScene, lightScene } from "./drawing.js";
import { legendEntries, sampleLine } from "./facts.js";
import { legible } from "./names.js";
import { buildScene } from "./scene.js";

const PAINT = [
  "fill",
  "fill-opacity",
  "stroke",
  "stroke-width",
  "stroke-opacity",
  "stroke-dasharray",
];
const TYPE = ["fill", "font-family", "font-size", "font-weight", "text-anchor"];
const LEGEND_PITCH = 18;
const CAPTION = { width: 560, line: /\S.{0,84}(?=\s|$)|\S{85}/gu };

/**
 * The graph as it is drawn, with every name in full and a legend.
 * @param {Picture} picture
 * @param {State} state
 */
export function asSvg(picture, state) {
  const scene = buildScene(picture, state);
  const { element, width, height } = drawScene(scene, { inFull: true });
  lightScene(scene, state.lit, state.subject);
  const legend = legendEntries(picture.edges, state.lit).map(({ name, words }, index) =>
    svg(
      "g",
      { transform: `translate(28 ${height + index * LEGEND_PITCH})` },
      sampleLine(name, "M0 0h26"),
      svg("text", { x: 34, y: 4 }, words),
    ),
  );
  const classes = state.lit.size > 0 && "tracing";
  const drawing = svg("svg", { class: "surface" }, svg("g", { class: classes }, element), legend);
  return standalone(drawing, width, height + legend.length * LEGEND_PITCH + 8);
}

/**
 * An SVG file with sentences under its picture.
 * @param {string} text As `standalone` gives it.
 * @param {string[]} notices
 */
export function captioned(text, notices) {
  if (!notices.length) return text;
  const file = new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
  const lines = notices.flatMap((notice) => legible(notice).match(CAPTION.line) ?? []);
  const top = Number(file.getAttribute("height")) + LEGEND_PITCH;
  const width = Math.max(Number(file.getAttribute("width")), CAPTION.width);
  const height = top + lines.length * LEGEND_PITCH;
  for (const element of [file, file.firstElementChild]) {
    element.setAttribute("width", `${width}`);
    element.setAttribute("height", `${height}`);
  }
  file.setAttribute("viewBox", `0 0 ${width} ${height}`);
  const { color, fontFamily } = getComputedStyle(document.body);
  const type = { x: 28, fill: color, "font-family": fontFamily, "font-size": 11 };
  file.append(
    ...lines.map((line, at) => svg("text", { ...type, y: top + at * LEGEND_PITCH }, line)),
  );
  return new XMLSerializer().serializeToString(file);
}

/**
 * @param {Element} drawing An `svg` element that is not in the page.
 * @param {number} width
 * @param {number} height
 */
export function standalone(drawing, width, height) {
  // Styles are computed only in the page.
  drawing.classList.add("offscreen");
  document.body.append(drawing);
  const background = getComputedStyle(document.body).backgroundColor;
  const file = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      width,
      height,
      "aria-roledescription": drawing.getAttribute("aria-roledescription"),
    },
    svg("rect", { width, height, fill: background }),
    [...drawing.children].map(flatten),
  );
  drawing.remove();
  return new XMLSerializer().serializeToString(file);
}

/** Turns `color(srgb …)`, which few programs but browsers know, into `rgb(…)`. */
function plainColour(value) {
  const byte = (share) => Math.round(255 * Number(share));
  return value.replace(
    /^color\(srgb (\S+) (\S+) ([^\s)]+)(?: \/ (\S+))?\)$/,
    (_, red, green, blue, alpha = 1) => `rgba(${[red, green, blue].map(byte)},${alpha})`,
  );
}

function flatten(element) {
  if (element.matches(".reach, .plus, title, style")) return null;
  const style = getComputedStyle(element);
  const copy = svg(element.localName);
  for (const { name, value } of element.attributes) {
    // Refs can hold control characters, which XML forbids.
    const isForThePage = /^(class|style|role|tabindex|aria-.*|data-.*)$/.test(name);
    if (!isForThePage && !value.includes("var(")) copy.setAttribute(name, value);
  }
  const names = element.matches("g") ? [] : element.matches("text, tspan") ? TYPE : PAINT;
  for (const name of names) copy.setAttribute(name, plainColour(style.getPropertyValue(name)));
  if (element.matches("text") && style.whiteSpace === "pre")
    copy.setAttribute("xml:space", "preserve");
  if (style.opacity !== "1") copy.setAttribute("opacity", style.opacity);
  for (const child of element.childNodes)
    copy.append(child instanceof Element ? (flatten(child) ?? "") : child.textContent);
  return copy;
}
