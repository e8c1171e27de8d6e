// How good a version's detector is, and which of its sentences it doubts.

import { h } from "../ui/dom.js";
import { counted, fixed, reference, share } from "../ui/format.js";
import { later } from "../ui/runs.js";
import { card, figures, hint, warnings } from "../ui/widgets.js";
import { correctButton } from "./corrections.js";
import { isExact } from "./stages.js";

const DOUBTS = 20;
const VERDICTS = [
  [0.97, "Its detector is very good."],
  [0.9, "Its detector is good."],
  [0.8, "Its detector is fair."],
  [0, "Its detector is weak."],
];

export const pointOf = (concept) =>
  concept.operating_point ?? concept.thresholds.find((one) => one.threshold === concept.threshold);

function verdict({ estimate, held_out_auroc: auroc, warnings: warned }) {
  if (!estimate)
    return "Its quality is unknown. To measure it, give it 10 of your own sentences on each side.";
  const within = (name) => `${share(estimate[name])} (${estimate.intervals[name].map(share).join(" to ")})`;
  const words = warned.some((text) => text.includes("too small to trust"))
    ? "It has too few sentences to tell how good its detector is."
    : VERDICTS.find(([least]) => auroc >= least)[1];
  const right =
    estimate.precision === null
      ? ""
      : ` If ${share(estimate.prevalence)} of texts show it, ${within("precision")} of its flags are right.`;
  return `${words} On sentences that it had not seen, it found ${within("recall")} of those that show the concept, and wrongly flagged ${within("false_positive_rate")} of the others.${right}`;
}

export function qualityCard(concept) {
  const version = ["Version", `${concept.version}${concept.active ? ", in use" : ", not in use"}`];
  if (isExact(concept))
    return card(
      "Quality",
      h("p", `It finds its ${concept.kind} exactly, and scores a text 0 or 1.`),
      figures([version]),
      hint("To change it, make a rule of the same name."),
      warnings(concept),
    );
  return card(
    "Quality",
    h("p", verdict(concept)),
    figures([
      ["Held-out AUROC", fixed(concept.held_out_auroc)],
      ["Threshold", String(concept.threshold)],
      ["Positives", String(concept.detector_positives ?? concept.positives)],
      ["Negatives", String(concept.detector_negatives ?? concept.negatives)],
      version,
    ]),
    hint(
      "An AUROC of 0.5 is guessing, and 1 is perfect. ",
      concept.model_written > 0 &&
        `${counted(concept.model_written, "sentence")} here were model-written, and count for none of these figures.`,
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
