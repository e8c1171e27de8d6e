// Try one concept on a text of one's own.

import { field, form, submit, textarea } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { highlighted, scoreTag, spansOf } from "../ui/highlight.js";
import { attempt } from "../ui/runs.js";
import { card } from "../ui/widgets.js";

export function trialCard({ api }, name) {
  const [state, outcome] = [{}, h("div.view", { "aria-live": "polite" })];
  const check = async () => {
    const { text } = state;
    const [found] = (await api.json("POST", "detect", { texts: [text], concepts: [name], spans: true }))
      .results;
    return [
      h("p.text", highlighted(text, spansOf(found, [name]))),
      h("div.notes", scoreTag(name, found[name], 0)),
    ];
  };
  const text = textarea(state, "text", { rows: 2, required: true, oninput: () => fill(outcome) });
  return card(
    "Try it",
    form(
      () => attempt(outcome, "Reading…", check),
      field("A text of yours", text),
      h("div.actions", submit("Check")),
      outcome,
    ),
  );
}
