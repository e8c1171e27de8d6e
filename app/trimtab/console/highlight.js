// A text with the spans of /detect marked.

import { h } from "./dom.js";

const COLOURS = 4;

export const colour = (index) => `colour-${index % COLOURS}`;

/** `found` is one result of /detect, and `names` fixes each concept's colour. Offsets count code points. */
export function highlighted(text, found, names) {
  const characters = Array.from(text);
  const owners = new Array(characters.length).fill(-1);
  names.forEach((name, index) => {
    for (const span of found[name].spans) owners.fill(index, span.start, span.end);
  });
  const parts = [];
  for (let start = 0, end = 0; start < characters.length; start = end) {
    while (end < characters.length && owners[end] === owners[start]) end += 1;
    const [piece, owner] = [characters.slice(start, end).join(""), owners[start]];
    parts.push(owner < 0 ? piece : h(`mark.${colour(owner)}`, { title: names[owner] }, piece));
  }
  return parts;
}

export function scores(found, names) {
  return names.map((name, index) => {
    const { score, flagged } = found[name];
    return h(
      `span.tag.${flagged ? colour(index) : "calm"}`,
      `${name} ${score.toFixed(2)}`,
      flagged && " flagged",
    );
  });
}
