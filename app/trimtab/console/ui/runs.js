// Work that takes a while: what is shown meanwhile, and what if it fails.

import { ApiError } from "../api.js";
import { button } from "./controls.js";
import { fill, h } from "./dom.js";
import { failure, loading } from "./widgets.js";
import { explain } from "./wording.js";

const SLOW = 8000;

/** Shows in `place` that `work` is under way, and then what it gives, or why it failed.
 * `work` is given a function to call whenever it gets further. */
export async function attempt(place, doing, work, onRetry) {
  const [slow, note] = [h("span", { hidden: true }, " This is taking longer than usual."), loading(doing)];
  let timer;
  const progressed = () => {
    clearTimeout(timer);
    slow.hidden = true;
    timer = setTimeout(() => note.append(Object.assign(slow, { hidden: false })), SLOW);
  };
  fill(place, note);
  progressed();
  try {
    fill(place, await work(progressed));
  } catch (error) {
    if (error.name === "AbortError") return note.remove();
    fill(place, failure(explain(error)), onRetry && button("Try again", onRetry));
    place.firstChild.scrollIntoView({ block: "nearest" });
    if (!(error instanceof ApiError)) throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** An element that fills itself with what `work` gives. */
export function later(work) {
  const place = h("div.view");
  const run = () => attempt(place, "Loading…", work, run);
  run();
  return place;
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

/** On a narrow screen an answer comes below its form, where nobody would see it arrive. */
export function reveal(answer, form) {
  if (answer.offsetTop >= form.offsetTop + form.offsetHeight) answer.scrollIntoView({ block: "start" });
}
