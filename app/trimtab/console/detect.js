// Scores and spans for pasted text.

import { refuse } from "./api.js";
import { verdicts } from "./concepts/corrections.js";
import { detectorChoice } from "./concepts/choosing.js";
import { describeLink } from "./concepts/starting.js";
import { forgetIfStale } from "./memory.js";
import { checkbox, field, form, submit, textarea } from "./ui/controls.js";
import { h } from "./ui/dom.js";
import { counted, lines } from "./ui/format.js";
import { highlighted, spansOf } from "./ui/highlight.js";
import { attempt, latest, reveal } from "./ui/runs.js";
import { card, empty, heading } from "./ui/widgets.js";

const stateIn = (memory) => (memory.detect ??= { text: "", byLine: true, last: null });

/** For a link from a policy's page. */
export function detectWith(memory, policy) {
  stateIn(memory).policy = policy;
}

export async function detectView(context) {
  const state = stateIn(context.memory);
  const [choice] = await Promise.all([
    detectorChoice(context, state),
    forgetIfStale(context.api, state, "last"),
  ]);
  const findings = ({ texts, results }) => {
    const names = Object.keys(results[0]);
    const flagged = results.filter((found) => names.some((name) => found[name].flagged));
    const finding = (found, at) =>
      h(
        "li",
        h("p.text", highlighted(texts[at], spansOf(found, names))),
        h("div.notes", verdicts(context, texts[at], found, names)),
      );
    return card(
      `${flagged.length} of ${counted(texts.length, "text")} flagged`,
      h("ol", results.map(finding)),
    );
  };
  const outcome = h(
    "div.findings",
    { "aria-live": "polite" },
    state.last
      ? findings(state.last)
      : empty("Nothing checked yet", "Paste some text, and press Detect.", describeLink(context)),
  );
  const nextRun = latest(context.api);
  const detect = async () => {
    reveal(outcome, controls);
    const texts = state.byLine ? lines(state.text) : [state.text];
    if (!texts.length) refuse("Give some text.");
    const { results } = await nextRun().json("POST", "detect", { texts, spans: true, ...choice.value() });
    return findings((state.last = { texts, results }));
  };
  const text = { rows: 8, required: true, placeholder: "Only an idiot would miss that penalty." };
  const controls = form(
    () => attempt(outcome, "Reading…", detect),
    field("Text", textarea(state, "text", text)),
    checkbox("Each line is a text of its own", state.byLine, (on) => (state.byLine = on)),
    choice.element,
    h("div.actions", submit("Detect")),
  );
  return [heading("Detect"), h("div.split", card(null, controls), outcome)];
}
