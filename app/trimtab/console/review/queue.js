// The unmarked decisions about one concept, fetched a page at a time, and the marks that are given to them.

const PAGE = 50;

export class Queue {
  items = [];
  at = 0;
  #sending = Promise.resolve();

  constructor(api, filters) {
    Object.assign(this, { api, filters, concept: filters.concept });
  }

  get current() {
    return this.items[this.at];
  }

  /** True or false, or undefined if it has none. */
  markOf(decision) {
    return Object.hasOwn(decision.marks, this.concept) ? decision.marks[this.concept].positive : undefined;
  }

  get unmarked() {
    return this.items.filter((one) => this.markOf(one) === undefined).length;
  }

  /** Marked decisions have left the server's list, so only the skipped ones come before the next page. */
  async fetchMore() {
    await this.settled();
    const query = { ...this.filters, marked: false, limit: PAGE, offset: this.unmarked };
    const { items, total } = await this.api.get("decisions", query);
    const seen = new Set(this.items.map((one) => one.id));
    this.items.push(...items.filter((one) => !seen.has(one.id)));
    this.unseen = Math.max(0, total - this.unmarked);
  }

  /** It shows at once and is sent in its turn, so fast keys lose nothing. Undefined takes a mark back. */
  mark(decision, positive) {
    const set = (value) => {
      if (value === undefined) delete decision.marks[this.concept];
      else decision.marks[this.concept] = { positive: value };
    };
    const [earlier, path] = [this.markOf(decision), `decisions/${decision.id}/marks/${this.concept}`];
    const api = this.api.lasting();
    const send = () =>
      positive === undefined ? api.fetch("DELETE", path) : api.json("PUT", path, { positive });
    set(positive);
    const sent = this.#sending.then(send);
    this.#sending = sent.catch(() => set(earlier));
    return sent;
  }

  settled() {
    return this.#sending;
  }
}
