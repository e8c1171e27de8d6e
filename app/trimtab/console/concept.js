// One version of a concept: how good it is, where its experts sit, and what its levels do.

import { lineChart } from "./chart.js";
import { h } from "./dom.js";
import { expertMap, topExperts } from "./experts.js";
import { counted, fixed, percent, reference } from "./format.js";
import { steerWith } from "./steering.js";
import { deleteButton } from "./dialogs.js";
import { follow } from "./runs.js";
import { actionLink, card, failure, figures, heading, hint, link, table, warning } from "./widgets.js";

const MAPPED = 300;
const VERDICTS = [
  [0.97, "Its detector is very good."],
  [0.9, "Its detector is good."],
  [0.8, "Its detector is fair."],
  [0, "Its detector is weak."],
];

export async function conceptView({ api, info, memory, manages }, name) {
  const path = `concepts/${name}`;
  const versions = await api.all(`${path}/versions`);
  const waiting = (job) => {
    if (job.status === "queued")
      return "It is waiting its turn. If it stays so, check that a worker is running.";
    if (job.stages.detector !== "ready") return "Reading its sentences. It goes on if you leave.";
    const doing = job.stages.experts === "ready" ? "Trying strengths" : "Ranking the model's units";
    return `Its detector is ready. ${doing}. On a small CPU that takes a minute or more, and it goes on if you leave.`;
  };
  const show = async (concept) => {
    if (concept.status === "failed")
      return failure(`Its job failed. ${concept.error} Upload the same sentences to try again.`);
    if (concept.stages.experts === "skipped")
      return card("Quality", quality(concept), hint("It is a detector only, and cannot steer."));
    const { items: experts } = await api.get(`concepts/${reference(concept)}/experts?limit=${MAPPED}`);
    const tryIt = concept.active && info.writes && actionLink("Try it in the playground", "#playground");
    if (tryIt) tryIt.addEventListener("click", () => steerWith(memory, concept.name));
    return [
      card("Quality", quality(concept), tryIt),
      h(
        "div.pair",
        Object.entries(concept.calibration).map(([mode, curve]) => calibration(mode, curve)),
      ),
      h(
        "div.pair",
        card("Where its experts sit", expertMap(experts, info)),
        card("Top experts", topExperts(experts.slice(0, 12))),
      ),
    ];
  };
  const remove =
    manages && deleteButton(api, path, name.includes("@") ? name : `every version of ${name}`, "concepts");
  return [
    heading(name, link("All concepts", "#concepts"), remove),
    versions.length > 1 && h("nav.versions", { "aria-label": "Versions" }, versions.map(versionLink)),
    follow(h("div.view"), api, path, waiting, show),
  ];
}

function versionLink(concept) {
  return link(
    `Version ${concept.version} (${concept.active ? "active" : concept.status})`,
    `#concepts/${reference(concept)}`,
  );
}

function quality(concept) {
  const auroc = concept.held_out_auroc;
  const point = concept.thresholds.find((one) => one.threshold === concept.threshold);
  const verdict = point
    ? `${VERDICTS.find(([least]) => auroc >= least)[1]} On sentences that it had not seen, it found ${percent(point.recall)} of those that show the concept, and wrongly flagged ${percent(point.false_positive_rate)} of the others.`
    : "It has too few sentences to hold any out, so its quality is unknown.";
  return [
    h("p", verdict),
    figures([
      ["Held-out AUROC", fixed(auroc)],
      ["Threshold", String(concept.threshold)],
      ["Positives", String(concept.detector_positives ?? concept.positives)],
      ["Negatives", String(concept.detector_negatives ?? concept.negatives)],
      ["Version", `${concept.version}${concept.active ? ", active" : ", not active"}`],
    ]),
    hint(
      "An AUROC of 0.5 is guessing, and 1 is perfect. ",
      concept.model_written > 0 &&
        `${counted(concept.model_written, "sentence")} here were model-written, so it may do less well on your own text.`,
    ),
    concept.warnings.map((text) => warning(text)),
  ];
}

function calibration(mode, { levels, points, method }) {
  const title = mode === "induce" ? "Inducing" : "Suppressing";
  const along = (value) => points.map((point) => ({ x: point.strength, y: value(point) }));
  const marks = ["light", "medium", "strong"].map((name) => ({ name, at: levels[name] }));
  const summary = marks.map(({ name, at }) => `${name} ${at}`).join(", ");
  return card(
    title,
    lineChart(
      `${title}: the concept's rate and perplexity by strength. The levels are ${summary}.`,
      {
        x: { title: `Strength (${method})`, min: 0 },
        y: { title: "Show the concept, %", min: 0, max: 100 },
        y2: { title: "Perplexity", position: "right", min: 0, grid: { drawOnChartArea: false } },
      },
      [
        {
          label: "Samples that show the concept",
          points: along((point) => Math.round(100 * point.concept_rate)),
        },
        { label: "Perplexity: lower is more fluent", points: along((point) => point.perplexity), axis: "y2" },
      ],
      marks,
    ),
    h(
      "details",
      h("summary", `Levels: ${summary}`),
      table(
        title,
        ["Strength", "Show it", "Perplexity"],
        points.map((one) => [String(one.strength), percent(one.concept_rate), fixed(one.perplexity, 1)]),
      ),
    ),
  );
}
