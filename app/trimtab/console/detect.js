// Scores and spans for pasted text.

import { ApiError } from "./api.js";
import { checkbox, checkboxes, field, form, submit, textarea } from "./controls.js";
import { fill, h, refill } from "./dom.js";
import { counted, lines } from "./format.js";
import { highlighted, scores } from "./highlight.js";
import { canDetect, usability, watchList } from "./lists.js";
import { attempt, latest } from "./runs.js";
import { card, empty, heading, hint, link } from "./widgets.js";

export async function detectView({ api, info, memory }) {
  const state = (memory.detect ??= { text: "", byLine: true, chosen: null });
  const choices = h("div");
  const showChoices = (concepts) => {
    const names = concepts.filter(canDetect).map((concept) => concept.name);
    if (!names.length)
      return fill(
        choices,
        hint("No concept is ready yet. ", link("Add one, or watch their progress.", "#concepts")),
      );
    state.chosen ??= new Set(names.slice(0, info.limits.max_detectors));
    refill(choices, checkboxes(names, state.chosen));
  };
  showChoices(await watchList(api, "concepts", usability, showChoices));

  const outcome = h(
    "div.findings",
    { "aria-live": "polite" },
    empty("Nothing checked yet", "Paste some text, and press Detect."),
  );
  const nextRun = latest(api);
  const detect = async () => {
    const [texts, concepts] = [
      state.byLine ? lines(state.text) : [state.text],
      [...(state.chosen ?? [])].sort(),
    ];
    if (!concepts.length || !texts.length)
      throw new ApiError({ detail: "Give some text, and tick at least one concept." });
    const { results } = await nextRun().json("POST", "detect", { texts, concepts, spans: true });
    const flagged = results.filter((found) => concepts.some((name) => found[name].flagged));
    const seen = (name) => results.some((found) => found[name].flagged);
    const names = concepts.sort((a, b) => seen(b) - seen(a)); // so that the few colours go to those
    const finding = (found, at) =>
      h("li", h("p.text", highlighted(texts[at], found, names)), h("div.notes", scores(found, names)));
    return card(
      `${flagged.length} of ${counted(texts.length, "text")} flagged`,
      h("ol", results.map(finding)),
    );
  };
  const controls = form(
    () => attempt(outcome, "Reading…", detect),
    field(
      "Text",
      textarea(state, "text", {
        rows: 8,
        required: true,
        placeholder: "Only an idiot would miss that penalty.",
      }),
    ),
    checkbox("Each line is a text of its own", state.byLine, (on) => (state.byLine = on)),
    h("fieldset", h("legend", "Look for"), choices),
    h("div.actions", submit("Detect")),
  );
  return [heading("Detect"), h("div.split", card(null, controls), outcome)];
}
