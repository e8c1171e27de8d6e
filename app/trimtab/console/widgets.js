// What several views show: states, progress, tables and dialogs.

import { ApiError } from "./api.js";
import { button } from "./controls.js";
import { fill, h } from "./dom.js";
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

/** Shows in `place` that `work` is under way, and then what it gives, or why it failed. */
export async function attempt(place, doing, work, onRetry) {
  fill(place, loading(doing));
  try {
    fill(place, await work());
  } catch (error) {
    if (error.name === "AbortError") return;
    fill(place, failure(error.message), onRetry && button("Try again", onRetry));
    if (!(error instanceof ApiError)) throw error;
  }
}

/** Gives an API for each run of something, and ends the requests of the run before. */
export function latest(api) {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return api.until(controller.signal);
  };
}

export function status(job) {
  if (job.status === "running")
    return h("span.running", h("progress", { value: job.progress }), percent(job.progress));
  return h(`span.tag.${job.status}`, job.status);
}

/** Follows a job in `place`, and then shows what `show` makes of it. */
export function follow(place, api, path, waiting, show) {
  const onProgress = (job) => fill(place, card(null, h("div.job", status(job)), hint(waiting(job))));
  const run = () => attempt(place, "Loading…", async () => show(await api.finished(path, onProgress)), run);
  run();
  return place;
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

/** `content` is given the way to close it. */
export function dialog(title, content) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() });
  document.querySelector("main").append(
    fill(
      element,
      h("h2", title),
      content(() => element.close()),
    ),
  );
  element.showModal();
}

export function deleteButton(api, path, what, next) {
  const ask = () =>
    dialog(`Delete ${what}?`, (close) => {
      const outcome = h("div");
      const remove = () =>
        attempt(outcome, "Deleting…", async () => {
          await api.fetch("DELETE", path);
          location.hash = next;
        });
      const choices = [button("Keep it", close), button("Delete it", remove, { className: "danger" })];
      return [hint("This cannot be undone."), outcome, h("div.actions", choices)];
    });
  return button("Delete", ask);
}

export function cannotWrite(info) {
  return empty(
    `${info.model} cannot write`,
    "It is an encoder. Use it in ",
    link("Detect", "#detect"),
    ", or start the server with another model.",
  );
}
