// Work that takes a while: what is shown meanwhile, and what if it fails.

import { ApiError } from "./api.js";
import { button } from "./controls.js";
import { fill, h } from "./dom.js";
import { card, failure, hint, loading, status } from "./widgets.js";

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

/** Follows a job in `place`, and then shows what `show` makes of it. */
export function follow(place, api, path, waiting, show) {
  const onProgress = (job) => fill(place, card(null, h("div.job", status(job)), hint(waiting(job))));
  const run = () => attempt(place, "Loading…", async () => show(await api.finished(path, onProgress)), run);
  run();
  return place;
}
