// How good a version's detector is, and which of its sentences it doubts.

import { h } from "../ui/dom.js";
import { counted, fixed, percent, reference } from "../ui/format.js";
import { later } from "../ui/runs.js";
import { card, figures, hint, warnings } from "../ui/widgets.js";
import { correctButton } from "./corrections.js";

const DOUBTS = 20;
const VERDICTS = [
  [0.97, "Its detector is very good."],
  [0.9, "Its detector is good."],
  [0.8, "Its detector is fair."],
  [0, "Its detector is weak."],
];

export const pointOf = (concept) =>
  concept.operating_point ?? concept.thresholds.find((one) => one.threshold === concept.threshold);

function verdict(concept) {
  const point = pointOf(concept);
  if (!point) return "It has too few sentences to hold any out, so its quality is unknown.";
  if (concept.warnings.some((text) => text.includes("too small to trust")))
    return "It has too few sentences to tell how good its detector is.";
  const [, words] = VERDICTS.find(([least]) => concept.held_out_auroc >= least);
  return `${words} On sentences that it had not seen, it found ${percent(point.recall)} of those that show the concept, and wrongly flagged ${percent(point.false_positive_rate)} of the others.`;
}

export function qualityCard(concept) {
  return card(
    "Quality",
    h("p", verdict(concept)),
    figures([
      ["Held-out AUROC", fixed(concept.held_out_auroc)],
      ["Threshold", String(concept.threshold)],
      ["Positives", String(concept.detector_positives ?? concept.positives)],
      ["Negatives", String(concept.detector_negatives ?? concept.negatives)],
      ["Version", `${concept.version}${concept.active ? ", in use" : ", not in use"}`],
    ]),
    hint(
      "An AUROC of 0.5 is guessing, and 1 is perfect. ",
      concept.model_written > 0 &&
        `${counted(concept.model_written, "sentence")} here were model-written, so it may do less well on your own text.`,
    ),
    warnings(concept),
  );
}

export function mislabelledCard(context, concept) {
  const item = ({ text, label, held_out_score: score }) => {
    const wasPositive = label === "positive";
    const correction = { concept: concept.name, text, positive: !wasPositive };
    const said = `Labelled as ${wasPositive ? "" : "not "}showing it, but scores ${fixed(score, 2)}`;
    return h(
      "li",
      h("p.text.quoted", text),
      h("div.notes", h("small", said), correctButton(context, correction, "Change its label")),
    );
  };
  const list = async () => {
    const path = `concepts/${reference(concept)}/sentences`;
    const { items } = await context.api.get(path, { order: "mistakes", limit: DOUBTS });
    const doubted = items.filter(
      (one) =>
        one.source !== "model" &&
        one.held_out_score !== null &&
        one.held_out_score >= 0.5 !== (one.label === "positive"),
    );
    if (!doubted.length) return hint("The detector agrees with every label.");
    return [
      hint("A detector that had not seen these disagrees with their labels. Either may be wrong."),
      h("ol.findings.long", { tabIndex: 0 }, doubted.map(item)),
    ];
  };
  return card("Sentences that look mislabelled", later(list));
}
