// Lists of concepts and of audits, which go on changing while their jobs run.

import { ApiError, isPending } from "./api.js";

/** Gives the list now, and calls `onChange` whenever what `summary` makes of it changes. */
export async function watchList(api, path, summary, onChange) {
  const first = await api.all(path);
  const poll = async (items) => {
    while (items.some(isPending)) {
      await new Promise((resume) => setTimeout(resume, 1500));
      const before = JSON.stringify(items.map(summary));
      items = await api
        .all(path)
        .catch((error) => (error instanceof ApiError ? items : Promise.reject(error)));
      if (JSON.stringify(items.map(summary)) !== before) onChange(items);
    }
  };
  poll(first).catch((error) => error.name === "AbortError" || Promise.reject(error));
  return first;
}

export const isReady = (concept) => concept.active && concept.calibration !== null;
export const isRanked = (concept) => concept.active && concept.max_k !== null;

export const usability = (concept) => [concept.name, isRanked(concept), isReady(concept)];
