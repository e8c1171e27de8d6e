// A pile's questions as they are asked, and the answers on their way to the server.

import { isPending } from "../api.js";

const AHEAD = 10;

export class Questions {
  texts = [];
  at = 0;
  answers = new Map();
  #unsent = new Map();
  #syncing = Promise.resolve();
  #waiting = null;

  constructor(api, name, onChange) {
    Object.assign(this, { api, name, onChange });
  }

  get current() {
    return this.texts[this.at];
  }

  answer(positive) {
    if (this.current === undefined) return;
    for (const its of [this.answers, this.#unsent]) its.set(this.current, positive);
    this.move(1);
  }

  move(step) {
    this.at = Math.max(0, Math.min(this.at + step, this.texts.length));
    this.furthest = Math.max(this.furthest ?? 0, this.at);
  }

  /** Sends the answers so far, and fetches the questions that follow from them. Fast keys share one turn. */
  sync() {
    this.#waiting ??= this.#syncing.then(() => {
      this.#waiting = null;
      return this.#send().then(() => this.api.signal.aborted || this.#fetch());
    });
    this.#syncing = this.#waiting.catch(() => {});
    return this.#waiting;
  }

  async #send() {
    const sent = [...this.#unsent];
    if (!sent.length) return;
    const side = (wanted) => sent.filter(([, positive]) => positive === wanted).map(([text]) => text);
    const negatives = side(false).length ? side(false) : undefined;
    const body = { name: this.name, base: this.name, positives: side(true), negatives };
    await this.api.lasting().json("POST", "concepts", body);
    for (const [text, positive] of sent) if (this.#unsent.get(text) === positive) this.#unsent.delete(text);
  }

  /** Only questions that nobody has seen are replaced. */
  async #fetch() {
    const limit = Math.min(1000, AHEAD + this.texts.length - this.answers.size);
    const { items } = await this.api.get(`concepts/${this.name}/questions`, { limit });
    const versions = await this.api.all(`concepts/${this.name}/versions`);
    this.concept = versions.find((one) => one.active) ?? versions.at(-1);
    this.learning = versions.some(isPending);
    const seen = this.texts.slice(0, (this.furthest ?? 0) + 1);
    this.texts = [...new Set([...seen, ...items.map((one) => one.text)])].slice(0, seen.length + AHEAD);
    this.ended = this.texts.length === seen.length;
    this.onChange();
  }
}
