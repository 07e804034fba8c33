// The page's state, kept after the # of its address and of Airflow's, so that it can be shared.

import { host } from "./host.js";

export class Address {
  #values = new URLSearchParams((location.hash || host.location.hash).slice(1));
  #listeners = [];

  constructor() {
    this.#write();
    for (const frame of new Set([window, host])) {
      const adopt = () => this.#adopt(frame.location.hash);
      frame.addEventListener("hashchange", adopt);
      addEventListener("pagehide", () => frame.removeEventListener("hashchange", adopt));
    }
  }

  get(name) {
    return this.#values.get(name);
  }

  getAll(name) {
    return this.#values.getAll(name);
  }

  /** Null removes a value. With `push`, the Back button returns to the state before. */
  set(changes, { push = false } = {}) {
    for (const [name, value] of Object.entries(changes)) {
      this.#values.delete(name);
      for (const each of [value ?? []].flat()) this.#values.append(name, each);
    }
    this.#write(push);
    for (const listener of this.#listeners) listener();
  }

  subscribe(listener) {
    this.#listeners.push(listener);
  }

  #adopt(hash) {
    const values = new URLSearchParams(hash.slice(1));
    if (`${values}` === `${this.#values}`) return;
    this.#values = values;
    this.set({});
  }

  #write(push = false) {
    const hash = `${this.#values}`.replaceAll("%2F", "/").replaceAll("%3A", ":");
    for (const frame of new Set([window, host])) {
      const url = Object.assign(new URL(frame.location), { hash });
      const method = push && frame === window ? "pushState" : "replaceState";
      if (url.href !== frame.location.href) frame.history[method](frame.history.state, "", url);
    }
  }
}
