// Choose a threshold on the curve of what is caught against false alarms.

import { choiceChart } from "../ui/chart.js";
import { button, field } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { share } from "../ui/format.js";
import { attempt } from "../ui/runs.js";
import { card, hint } from "../ui/widgets.js";
import { pointOf } from "./quality.js";

export function thresholdCard({ change }, concept) {
  const current = pointOf(concept);
  if (!current) return null;
  const others = concept.thresholds.filter((one) => one.threshold !== current.threshold);
  const points = [current, ...others].sort((a, b) => b.threshold - a.threshold);
  const [effect, outcome] = [h("p", { "aria-live": "polite" }), h("div")];
  const slider = h("input", {
    type: "range",
    max: points.length - 1,
    oninput: () => choose(slider.valueAsNumber),
  });
  const chosen = () => points[slider.valueAsNumber];
  const save = () => {
    slider.focus(); // the button will be gone
    attempt(outcome, "Saving…", () => change(concept, { threshold: chosen().threshold }));
  };
  const use = button("Use this threshold", save, { className: "primary" });
  const choose = (index) => {
    slider.value = index;
    const { threshold, recall, false_positive_rate: alarms } = chosen();
    const words = `At ${threshold}${chosen() === current ? ", its threshold now," : ""} it catches ${share(recall)} of the texts that show the concept, and wrongly flags ${share(alarms)} of the others.`;
    slider.setAttribute("aria-valuetext", String(threshold));
    use.hidden = !change || chosen() === current;
    fill(effect, words);
    chart.mark(index);
  };
  const chart = choiceChart(
    "What is caught against false alarms, for each threshold",
    { x: { title: "False alarms, %", min: 0 }, y: { title: "Caught, %", min: 0, max: 100 } },
    points.map((one) => ({ x: 100 * one.false_positive_rate, y: 100 * one.recall })),
    choose,
  );
  choose(points.indexOf(current));
  const advice = "Or click a point. These figures are from sentences that the detector had not seen";
  const live = change && concept.active && hint("A new threshold applies to this version's callers at once.");
  return card(
    "Threshold",
    chart.element,
    field("Catch less or more", slider, advice),
    effect,
    use,
    outcome,
    live,
  );
}
