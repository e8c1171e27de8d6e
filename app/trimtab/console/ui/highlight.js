// A text with stretches marked, such as the spans of /detect.

import { h } from "./dom.js";

/** Hues are a golden angle apart, so no two concepts get the same. */
export const tone = (index) => ({ "--hue": String((250 + 137.5 * index) % 360) });

/** `found` is one result of /detect. The order of `names` fixes each concept's colour. */
export function spansOf(found, names) {
  return names.flatMap((name, index) =>
    (found[name]?.spans ?? []).map(({ start, end }) => ({ start, end, title: name, style: tone(index) })),
  );
}

/** Offsets count code points, and the rest of a mark is its element's. A later mark covers an earlier one. */
export function highlighted(text, marks) {
  const characters = Array.from(text);
  const owners = new Array(characters.length).fill(-1);
  marks.forEach(({ start, end }, index) => owners.fill(index, start, end));
  const parts = [];
  for (let start = 0, end = 0; start < characters.length; start = end) {
    while (end < characters.length && owners[end] === owners[start]) end += 1;
    const [piece, mark] = [characters.slice(start, end).join(""), marks[owners[start]]];
    const { title, style, className = "toned" } = mark ?? {};
    parts.push(mark ? h("mark", { title, style, className }, piece) : piece);
  }
  return parts;
}

export function scoreTag(name, { score, flagged }, index) {
  const text = `${name} ${score.toFixed(2)}${flagged ? " flagged" : ""}`;
  return h(`span.tag.${flagged ? "toned" : "calm"}`, { style: tone(index) }, text);
}
