// The drawn graph as an SVG file that needs no style sheet.

import { svg } from "./dom.js";

const PAINT = [
  "fill",
  "fill-opacity",
  "stroke",
  "stroke-width",
  "stroke-opacity",
  "stroke-dasharray",
];
const TYPE = ["font-size", "font-weight", "text-anchor"];

export function snapshot({ world, size }) {
  const { fontFamily, backgroundColor } = getComputedStyle(document.body);
  const file = svg(
    "svg",
    { viewBox: `0 0 ${size.width} ${size.height}`, ...size, "font-family": fontFamily },
    svg("rect", { ...size, fill: backgroundColor }),
    flatten(world.firstChild),
  );
  return new XMLSerializer().serializeToString(file);
}

function flatten(element) {
  if (element.matches(".reach, .plus, title")) return null;
  const style = getComputedStyle(element);
  const copy = element.cloneNode(element.matches("text"));
  for (const name of ["class", "role", "tabindex", "aria-label"]) copy.removeAttribute(name);
  // Refs can hold control characters, which XML forbids.
  for (const name of Object.keys(copy.dataset)) delete copy.dataset[name];
  const names = element.matches("g") ? [] : element.matches("text") ? ["fill", ...TYPE] : PAINT;
  for (const name of names) copy.setAttribute(name, style.getPropertyValue(name));
  if (style.opacity !== "1") copy.setAttribute("opacity", style.opacity);
  for (const child of element.children) copy.append(flatten(child) ?? "");
  return copy;
}
