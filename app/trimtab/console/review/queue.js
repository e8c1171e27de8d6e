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

  /** The latest marks come before the first text, so that they can be seen and changed after a reload too. */
  async open() {
    const [{ items }, { items: marks }] = await Promise.all([
      this.api.get("decisions", { ...this.filters, marked: true, limit: 10 * PAGE }),
      this.api.get("decisions/marks", { concept: this.concept, limit: 10 * PAGE }),
    ]);
    const byId = new Map(items.map((one) => [one.id, one]));
    this.items = marks.flatMap((mark) => byId.get(mark.decision_id) ?? []).reverse();
    this.at = this.items.length;
    await this.fetchMore();
  }

  /** Others mark and add decisions too, so no offset can be trusted: it reads on until it meets new ones. */
  async fetchMore() {
    await this.settled();
    for (let offset = 0, limit = PAGE; ; offset += limit, limit = 20 * PAGE) {
      const { items, total } = await this.api.get("decisions", {
        ...this.filters,
        marked: false,
        limit,
        offset,
      });
      const seen = new Set(this.items.map((one) => one.id));
      const fresh = items.filter((one) => !seen.has(one.id));
      this.items.push(...fresh);
      this.unseen = Math.max(0, total - this.unmarked);
      if (fresh.length || offset + limit >= total) return;
    }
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
