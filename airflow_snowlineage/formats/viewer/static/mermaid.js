// The Mermaid artifact: its text, and the picture that Mermaid draws from it.

import { Camera } from "./camera.js";
import { fill, html, svg } from "./dom.js";
import { loadLibrary } from "./host.js";

const LIMITS = { maxEdges: 5000, maxTextSize: 1_000_000 };

export class MermaidPane {
  #camera = new Camera("The Mermaid diagram. Arrow keys pan; plus and minus zoom.");
  #picture = html("div", { class: "picture" });
  #source = html("pre", { tabindex: 0, "aria-label": "Mermaid text" });
  #wanted = null;
  #url = null;
  element = html("div", { class: "mermaid-pane" }, this.#picture, this.#source);
  /** The picture as SVG text, once there is one. */
  drawn = null;

  async show(text) {
    const theme = document.documentElement.dataset.theme === "dark" ? "dark" : "default";
    const wanted = `${theme}\n${text}`;
    if (wanted === this.#wanted) return;
    [this.#wanted, this.drawn] = [wanted, null];
    this.#source.textContent = text;
    this.#say("Drawing…");

    const mermaid = await loadLibrary("mermaid");
    this.#picture.hidden = !mermaid;
    if (!mermaid) return;
    try {
      mermaid.initialize({ startOnLoad: false, securityLevel: "strict", theme, ...LIMITS });
      const { svg: drawn } = await mermaid.render("lineage", text);
      if (wanted === this.#wanted) this.#hang(drawn);
    } catch (error) {
      this.#say(`Mermaid could not draw this: ${error.message}`);
    }
  }

  #say(words) {
    fill(this.#picture, html("p", { class: "empty muted" }, words));
  }

  /** As an image, in which nothing can run, and whose styles need no hole in our policy. */
  #hang(drawn) {
    const [, , width, height] = /viewBox="([^"]+)"/.exec(drawn)[1].split(" ").map(Number);
    if (this.#url) URL.revokeObjectURL(this.#url);
    this.#url = URL.createObjectURL(new Blob([drawn], { type: "image/svg+xml" }));
    this.drawn = drawn;
    const image = svg("image", { href: this.#url, x: 16, y: 16, width, height });
    fill(this.#picture, this.#camera.element);
    this.#camera.show(image, { width: width + 32, height: height + 32 });
    this.#camera.fit({ floor: 0.3 });
  }
}
