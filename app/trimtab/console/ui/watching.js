// Keeps a page up to date while jobs run, and through a cut in the network.

import { ApiError, isPending, pause } from "../api.js";
import { fill, h } from "./dom.js";
import { attempt } from "./runs.js";
import { card, failure, progressCard, table } from "./widgets.js";
import { explain } from "./wording.js";

const [BUSY, IDLE] = [750, 5000];

/** Gives `onRead` the jobs that `read` finds: now, and again while `goesOn` holds for them. */
export async function watch(api, read, onRead, goesOn = () => true) {
  const poll = async (jobs) => {
    const notice = failure();
    while (goesOn(jobs)) {
      await pause(jobs.some(isPending) ? BUSY : IDLE);
      if (api.signal.aborted) return notice.remove();
      if (document.hidden) continue;
      try {
        onRead((jobs = await read()));
        notice.remove();
      } catch (error) {
        if (api.signal.aborted) return notice.remove();
        if (!(error instanceof ApiError)) throw error;
        const text = error.mayPass
          ? "The server does not answer, so this page may be out of date. It keeps trying."
          : explain(error);
        if (notice.textContent !== text || !notice.isConnected)
          document.querySelector(".heading")?.after(fill(notice, text));
        if (!error.mayPass) return;
      }
    }
  };
  const first = await read();
  onRead(first);
  poll(first);
}

/** `draw`, but only when what `summary` makes of its argument has changed. */
export function onChange(summary, draw) {
  let drawn;
  return (value) => {
    if (drawn !== (drawn = JSON.stringify(summary(value)))) draw(value);
  };
}

/** An element with a table of the jobs at `path`, or with `none`. */
export async function jobList(api, path, headings, row, none) {
  const place = h("div");
  const draw = (jobs) =>
    fill(place, jobs.length ? card(null, table(`All ${path}`, headings, jobs.map(row))) : none);
  const states = (jobs) => jobs.map((job) => [job.id, job.status, job.progress]);
  await watch(api, () => api.all(path), onChange(states, draw));
  return place;
}

/** An element that shows a job's progress, and then what `show` makes of it. */
export async function follow(api, path, doing, show, remedy = () => " Start it again.") {
  const place = h("div.view");
  const draw = ([job]) => {
    if (isPending(job)) return fill(place, progressCard(job, doing));
    if (job.status === "failed") return fill(place, failure(`It failed. ${job.error}`, remedy(job)));
    attempt(
      place,
      "Loading…",
      () => show(job),
      () => draw([job]),
    );
  };
  await watch(
    api,
    async () => [await api.get(path)],
    draw,
    ([job]) => isPending(job),
  );
  return place;
}
