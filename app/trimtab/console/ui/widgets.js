// What several views show: states, progress and tables.

import { h } from "./dom.js";
import { percent } from "./format.js";
import { plainly } from "./wording.js";

export const hint = (...text) => h("p.hint", text);
export const loading = (text) => h("p.loading", { role: "status" }, text);
export const done = (...text) => h("p.notice", text);
export const warning = (...text) => h("p.notice.warning", text);
export const warnings = (job) => job.warnings.map((text) => warning(plainly(text)));
export const failure = (...text) => h("p.notice.failure", { role: "alert" }, text);
export const empty = (title, ...next) =>
  h(
    "div.empty",
    h("strong", title),
    next.map((one) => one && h("p", one)),
  );
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const link = (text, href) => h("a", { href }, text);
export const actionLink = (text, href, onclick) => h("a.button", { href, onclick }, text);

export function heading(title, ...actions) {
  return h("div.heading", h("h1", { tabIndex: -1 }, title), h("div.actions", actions));
}

export function status(job, ready = "ready") {
  if (job.status === "running")
    return h("span.running", h("progress", { value: job.progress }), percent(job.progress));
  return h(`span.tag.${job.status}`, job.status === "ready" ? ready : job.status);
}

export function progressCard(job, doing) {
  const waiting = "It is waiting its turn. If it stays so, check that a worker is running.";
  const words = job.status === "queued" ? waiting : `${doing} It goes on if you leave.`;
  return card(null, h("div.job", status(job)), hint(words));
}

/** A figure, with its interval if it has one. */
export function ranged(value, interval, format) {
  return [format(value), interval && h("small.below", `${format(interval[0])} to ${format(interval[1])}`)];
}

export const meter = (filled, tone) => h(`span.meter.${tone}`, { style: { "--filled": filled } });

export function table(label, headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  const body = h(
    "tbody",
    rows.map(([first, ...rest]) => h("tr", h("th", { scope: "row" }, first), rest.map(cell))),
  );
  return h("div.scroll", { tabIndex: 0, role: "region", "aria-label": label }, h("table", head, body));
}

const cell = (content) => (content instanceof HTMLTableCellElement ? content : h("td", content));

export function figures(pairs) {
  return h(
    "dl.figures",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}
