// One version of a concept, from its first stage to its deletion.

import { isPending } from "../api.js";
import { GENDER } from "../policies/parts.js";
import { showSavePolicy } from "../policies/saving.js";
import { button } from "../ui/controls.js";
import { deleteButton } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { downloads } from "../ui/files.js";
import { reference } from "../ui/format.js";
import { latest } from "../ui/runs.js";
import { onChange, watch } from "../ui/watching.js";
import { actionLink, card, failure, heading, hint, link, progressCard, warning } from "../ui/widgets.js";
import { mislabelledCard, qualityCard } from "./quality.js";
import { steeringCards } from "./steering.js";
import { thresholdCard } from "./threshold.js";
import { trialCard } from "./trial.js";
import { comparisonCard, notInUse, versionsCard } from "./versions.js";

export async function conceptView(context, asked) {
  const { api, access } = context;
  const [name, number] = asked.split("@");
  const [progress, body] = [h("div"), h("div.view")];
  const nextRun = latest(api);

  /** Changes a version, and shows the page as it then is. */
  const change = async (version, fields) => {
    await api.json("PATCH", `concepts/${reference(version)}`, fields);
    await open();
  };
  const page = { ...context, change: access.mayChange(name) && change };
  const drawBody = onChange(
    (versions) => versions.map((one) => ({ ...one, progress: 0 })),
    ([concept, ...versions]) => fill(body, cards(page, concept, versions)),
  );
  let shown;
  const draw = (found) => {
    [shown] = found;
    fill(progress, isPending(found[0]) && progressCard(found[0], doing(found[0])));
    drawBody(found);
  };
  const open = () => {
    const its = nextRun();
    const read = async () => [
      await its.get(`concepts/${asked}`),
      ...(await its.all(`concepts/${name}/versions`)),
    ];
    return watch(its, read, draw, (versions) => versions.some(isPending));
  };
  await open();

  const live = number
    ? "Its callers will get the version before it, or an error if there is none"
    : "Requests that name it will be refused";
  const loss = () => [
    shown.active && warning(`This version is in use. ${live}.`),
    GENDER.includes(name) &&
      warning(
        `Balancing gender and the built-in audit of gender need ${name}. They stop working ${number ? "if no version of it is left" : "without it"}.`,
      ),
  ];
  const what = number ? `version ${number} of ${name}` : `every version of ${name}`;
  const remove = access.mayChange(name) && deleteButton(context, `concepts/${asked}`, what, "concepts", loss);
  const locked =
    access.manages &&
    !access.mayChange(name) &&
    hint(`The policy that this key is pinned to uses ${name}, so the key cannot change it.`);
  return [heading(asked, link("All concepts", "#concepts"), remove), locked, progress, body];
}

function doing({ stages }) {
  if (stages.detector !== "ready") return "Reading its sentences.";
  if (stages.tuning && stages.tuning !== "ready") return "Its detector is ready. Tuning it takes minutes.";
  const next = stages.experts === "ready" ? "Trying strengths" : "Ranking the model's units";
  return `Its detector is ready. ${next}. On a small CPU that takes a minute or more.`;
}

function cards(page, concept, versions) {
  const detects = concept.stages.detector === "ready";
  return [
    concept.status === "failed" &&
      failure(`Its job failed. ${concept.error} Upload the same sentences to try again.`),
    concept.status === "ready" && !concept.active && notInUse(page, concept, versions),
    detects && [
      h(
        "div.pair",
        h("div.view", qualityCard(concept), comparisonCard(concept)),
        thresholdCard(page, concept),
      ),
      h("div.pair", trialCard(page, reference(concept)), page.access.oversees && nextCard(page, concept)),
      page.access.oversees && concept.held_out_auroc !== null && mislabelledCard(page, concept),
    ],
    versions.length > 1 && versionsCard(page, concept, versions),
    concept.status === "ready" && [
      steeringCards(page, concept),
      page.access.oversees && exportCard(page, concept),
    ],
  ];
}

function nextCard(page, { name, unlabelled }) {
  return card(
    "Use it",
    hint("A policy's guard blocks, redacts or reports the texts that it flags."),
    h(
      "div.actions",
      button("Make a policy of it", () => showSavePolicy(page, { guards: [{ concept: name }] }, name)),
      unlabelled > 0 && actionLink("Answer its questions", `#label/${name}`),
    ),
  );
}

function exportCard({ api, info }, concept) {
  const [path, stem] = [`concepts/${reference(concept)}/export`, `${concept.name}-${concept.version}`];
  const vector = { label: "Export for llama.cpp", path: `${path}?format=gguf`, name: `${stem}.gguf` };
  return card(
    "Take it elsewhere",
    hint(
      "Another Trimtab can import the file. It holds this version's sentences, so treat it as you treat them.",
    ),
    downloads(
      api,
      { label: "Export", path, name: `${stem}.trimtab` },
      info.writes && concept.calibration?.induce && vector,
    ),
  );
}
