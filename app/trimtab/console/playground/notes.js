// What guards and balance did to a text, in words.

import { counted, listed, percent } from "../ui/format.js";
import { done, hint } from "../ui/widgets.js";

const UNBALANCED = {
  cue_in_prompt: "The prompt already shows who is meant, so balance left the text alone.",
  cue_in_text: "The text showed who is meant before any of the words came, so balance left it alone.",
  no_probability: "None of the balanced words came up, so there was nothing to even.",
};

export function guardNotes({ guards = [], finish_reason }, fromUpstream) {
  return guards.map(({ concept, trips, action, prompt, answer }) => {
    const guard = `The guard against ${concept}`;
    if (action === "report" && (prompt?.flagged || answer?.flagged))
      return done(`${guard} found it in the ${prompt?.flagged ? "prompt" : "answer"}, and only reports it.`);
    if (action === "redact") return trips ? done(`${guard} redacted it.`) : hint(`${guard} found nothing.`);
    if (prompt?.flagged) return done(`${guard} stopped the prompt.`);
    if (!trips) return hint(`${guard} found nothing.`);
    if (fromUpstream) return done(`${guard} stopped the answer.`);
    if (finish_reason === "content_filter")
      return done(`${guard} found no clean way on, so the text ends early.`);
    return done(
      `${guard} stepped in ${trips === 1 ? "once" : counted(trips, "time")}, and the model wrote something else.`,
    );
  });
}

export const isEvened = (balance) => ["parity", "already_even"].includes(balance?.reason);

export function balanceNote({ reason, before, after }, boxed) {
  if (!isEvened({ reason })) return hint(UNBALANCED[reason] ?? "Balance could not even the sides here.");
  const chances = (sides) =>
    listed(Object.entries(sides).map(([side, chance]) => `${side} ${percent(chance)}`));
  return hint(
    `At the ${boxed ? "boxed" : "balanced"} word, the chances were ${chances(before)}. With balance they were ${chances(after)}.`,
  );
}
