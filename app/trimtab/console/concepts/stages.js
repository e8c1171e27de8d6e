// What a concept can be used for so far.

import { onChange, watch } from "../ui/watching.js";

const has = (stage) => (concept) => concept.active && concept.stages[stage] === "ready";
export const canDetect = has("detector");
export const isRanked = has("experts");
export const hasLevels = has("levels");

/** It finds what it was given, and learns from no sentences. */
export const isExact = ({ kind }) => ["terms", "pattern", "entities"].includes(kind);

/** Gives `draw` the concepts now, and whenever one comes, goes or can do more. */
export function watchUsable(api, draw) {
  const uses = (concept) => [concept.name, canDetect(concept), isRanked(concept), hasLevels(concept)];
  return watch(
    api,
    () => api.all("concepts"),
    onChange((concepts) => concepts.map(uses), draw),
  );
}
