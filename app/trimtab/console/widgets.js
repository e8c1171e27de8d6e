// What several views show: states, progress and tables.

import { h } from "./dom.js";
import { percent } from "./format.js";

export const hint = (...text) => h("p.hint", text);
export const loading = (text) => h("p.loading", { role: "status" }, text);
export const warning = (...text) => h("p.notice.warning", text);
export const failure = (...text) => h("p.notice.failure", { role: "alert" }, text);
export const empty = (title, ...next) => h("div.empty", h("strong", title), h("p", next));
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const link = (text, href) => h("a", { href }, text);
export const actionLink = (text, href) => h("a.button", { href }, text);

export function heading(title, ...actions) {
  return h("div.heading", h("h1", { tabIndex: -1 }, title), h("div.actions", actions));
}

export function status(job) {
  if (job.status === "running")
    return h("span.running", h("progress", { value: job.progress }), percent(job.progress));
  return h(`span.tag.${job.status}`, job.status);
}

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

export function cannotWrite(info) {
  return empty(
    info.model === "none" ? "This server has no model that writes" : `${info.model} cannot write`,
    "Use it in ",
    link("Detect", "#detect"),
    ", or start the server with another model.",
  );
}
