// What a version's levels do, and where its experts sit.

import { steerWith } from "../playground/steering.js";
import { lineChart } from "../ui/chart.js";
import { button } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { fixed, percent, reference } from "../ui/format.js";
import { attempt, later } from "../ui/runs.js";
import { actionLink, card, hint, table } from "../ui/widgets.js";
import { expertMap, topExperts } from "./experts.js";

const MAPPED = 300;

export function steeringCards({ api, info, memory, access, change }, concept) {
  if (concept.stages.experts === "skipped") {
    const outcome = h("div");
    const learn = () => attempt(outcome, "Asking…", () => change(concept, { steering: true }));
    return (
      info.writes &&
      concept.positives > 0 &&
      card(
        "Steering",
        hint("It is a detector only, and cannot steer."),
        change && button("Learn to steer by it", learn),
        outcome,
      )
    );
  }
  const experts = async () => {
    const { items } = await api.get(`concepts/${reference(concept)}/experts`, { limit: MAPPED });
    return h(
      "div.pair",
      card("Where its experts sit", expertMap(items, info)),
      card("Top experts", topExperts(items.slice(0, 12))),
    );
  };
  return [
    concept.active &&
      info.writes &&
      !access.pinned &&
      actionLink("Try it in the playground", "#playground", () => steerWith(memory, concept.name)),
    h(
      "div.pair",
      Object.entries(concept.calibration ?? {}).map(([mode, curve]) => calibration(mode, curve)),
    ),
    later(experts),
  ];
}

const applied = ({ method, strength, k }) => (k ? `${k} experts` : `${method} at ${strength}`);

function calibration(mode, { method, levels, points, chosen, key_words }) {
  const title = mode === "induce" ? "Steering towards it" : "Steering away from it";
  const along = (value) => points.map((point) => ({ x: point.strength, y: value(point) }));
  const marks = ["light", "medium", "strong"].map((name) => ({ name, at: levels[name] }));
  const summary = marks.map(({ name, at }) => `${name} ${at}`).join(", ");
  return card(
    title,
    key_words.length > 0 && hint(`Its key words are ${key_words.join(", ")}.`),
    table(
      `${title}: what each level applies`,
      ["Level", "Applies", "Show it"],
      marks.map(({ name }) => [name, applied(chosen[name]), percent(chosen[name].concept_rate)]),
    ),
    lineChart(
      `${title}: the concept's rate and perplexity by strength. The levels are ${summary}.`,
      {
        x: { title: `Strength of ${method}`, min: 0 },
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
