// Lists of concepts and of audits, which go on changing while their jobs run.

import { ApiError, isPending, pause } from "./api.js";
import { failure } from "./widgets.js";

/** Gives the list now, and calls `onChange` whenever what `summary` makes of it changes. */
export async function watchList(api, path, summary, onChange) {
  const first = await api.all(path);
  const poll = async (items) => {
    let notice;
    while (items.some(isPending)) {
      await pause(1500);
      const before = JSON.stringify(items.map(summary));
      try {
        items = await api.all(path);
        notice?.remove();
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (api.signal.aborted || notice?.isConnected) continue;
        notice = failure(`This page may be out of date. ${error.message}`);
        document.querySelector(".heading")?.after(notice);
      }
      if (JSON.stringify(items.map(summary)) !== before) onChange(items);
    }
  };
  poll(first).catch((error) => error.name === "AbortError" || Promise.reject(error));
  return first;
}

const has = (stage) => (concept) => concept.active && concept.stages[stage] === "ready";
export const canDetect = has("detector");
export const isRanked = has("experts");
export const hasLevels = has("levels");

export const usability = (concept) => [
  concept.name,
  canDetect(concept),
  isRanked(concept),
  hasLevels(concept),
];
