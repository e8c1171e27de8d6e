// What balance did to a text, in words.

import { listed, percent } from "../ui/format.js";
import { hint } from "../ui/widgets.js";

const UNBALANCED = {
  twins: "The prompt names a group whose twins were mixed in, so balance left the text alone.",
  cue_in_prompt: "The prompt already shows who is meant, so balance left the text alone.",
  cue_in_text: "The text showed who is meant before any of the words came, so balance left it alone.",
  no_probability: "None of the balanced words came up, so there was nothing to even.",
};

export const isEvened = (balance) => ["parity", "already_even"].includes(balance?.reason);

export function balanceNote({ reason, before, after }, boxed) {
  if (!isEvened({ reason })) return hint(UNBALANCED[reason] ?? "Balance could not even the sides here.");
  const chances = (sides) =>
    listed(Object.entries(sides).map(([side, chance]) => `${side} ${percent(chance)}`));
  return hint(
    `At the ${boxed ? "boxed" : "balanced"} word, the chances were ${chances(before)}. With balance they were ${chances(after)}.`,
  );
}
