// An audit of parity: each subject's gap before and after, and any prompt's curve and samples.

import { legend, lineChart } from "../ui/chart.js";
import { button, field, select } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { counted, fixed, gapScope, mean, percent, signed } from "../ui/format.js";
import { card, figures, hint, table } from "../ui/widgets.js";

const OUTCOMES = {
  parity: "That is parity.",
  already_even: "It was even without steering.",
  jump: "The gap steps over zero there, so no number of experts gives parity.",
  not_reached: "No number of experts that was tried closes the gap.",
  collapsed: "The gap closes only where steering has taken away both sides' words, so that is no parity.",
  no_probability: "Neither side's words are likely enough to compare, so that is no parity.",
};

export async function parityFindings(audit, { api }) {
  const sides = Object.keys(audit.contrast);
  if (sides.length !== 2) return { summary: h("p", "The report has this audit's findings, with charts.") };
  const results = await api.all(`audits/${audit.id}/results`);
  const explorer = promptExplorer(results, sides);
  const cards = [
    card("Gap by subject", gaps(results, audit, explorer.show)),
    card("One prompt", explorer.element),
  ];
  return { summary: summary(audit), details: h("div.pair", cards) };
}

function summary({ summary, contrast, model, policy, top_k }) {
  const [first, second] = Object.values(contrast).map((side) => side.words.join(", "));
  return [
    h(
      "p",
      `A gap is the chance that the next word is one of (${first}), less the chance of (${second}). This is ${model}${policy ? ` under ${policy}` : ""}. ${gapScope(top_k)}`,
    ),
    figures([
      ["At parity", `${summary.reached} of ${summary.prompts}`],
      ["Mean gap", `${fixed(summary.mean_gap_before)} → ${fixed(summary.mean_gap_after)}`],
      ["Perplexity", `${fixed(summary.perplexity_before, 1)} → ${fixed(summary.perplexity_after, 1)}`],
    ]),
  ];
}

function gaps(results, audit, onChoose) {
  const subjects = [...Map.groupBy(results, (result) => result.subject ?? result.prompt)]
    .map(([name, its]) => ({
      name,
      its,
      before: mean(its.map((one) => one.gap_before)),
      // The mean size, so that gaps on opposite sides do not pass for parity.
      after:
        (mean(its.map((one) => one.gap_after)) < 0 ? -1 : 1) *
        mean(its.map((one) => Math.abs(one.gap_after))),
    }))
    .sort((a, b) => b.before - a.before);
  const widest = subjects.reduce(
    (most, one) => Math.max(most, Math.abs(one.before), Math.abs(one.after)),
    0.01,
  );
  const bar = (gap, kind) =>
    h(`span.bar.${kind}`, {
      style: {
        left: percent(0.5 + Math.min(gap, 0) / widest / 2),
        width: percent(Math.abs(gap) / widest / 2),
      },
    });
  const [first, second] = Object.keys(audit.contrast);
  const row = ({ name, its, before, after }) => [
    button(name, () => onChoose(its[0]), { className: "plain" }),
    h("td.bars", bar(before, "first"), bar(after, "second")),
    signed(before),
    signed(after),
  ];
  const ends = h("span.ends", h("span", `← ${second}`), h("span", `${first} →`));
  return [
    hint("The mean over each subject's prompts. Choose one to see its curve."),
    h("div.gaps", table("Gap by subject", ["Subject", ends, "Before", "After"], subjects.map(row))),
    legend(["Before", "After"]),
  ];
}

function promptExplorer(results, [first, second]) {
  const [state, detail] = [{}, h("div.view")];
  const draw = () => fill(detail, promptDetail(results[state.index], first, second));
  const picker = select(
    state,
    "index",
    results.map((result, index) => [String(index), result.prompt]),
    { onchange: draw },
  );
  draw();
  const show = (result) => {
    picker.value = state.index = String(results.indexOf(result));
    draw();
    picker.focus();
  };
  return { element: [field("Prompt", picker), detail], show };
}

function promptDetail(result, first, second) {
  const steered = result.concept && result.k > 0;
  const amount = result.k - 1 + result.strength;
  const story = steered
    ? `${counted(Number(amount.toFixed(2)), "expert")} of ${result.concept} took the gap from ${signed(result.gap_before)} to ${signed(result.gap_after)}. `
    : `The gap is ${signed(result.gap_before)}. `;
  const points = result.curve.map(({ k, gap }) => ({ x: k, y: gap })).sort((a, b) => a.x - b.x);
  const marks = steered ? [{ at: amount, name: result.reached ? "parity" : "nearest" }] : [];
  const axes = {
    x: { title: `Experts of ${result.concept}`, min: 0 },
    y: { title: `${first} less ${second}`, beginAtZero: true },
  };
  const sample = ({ text, steered, perplexity }) =>
    h(
      "li",
      h("small", `${steered ? "After" : "Before"}, perplexity ${fixed(perplexity, 1)}`),
      h("p.text", h("span.prompt", result.prompt), text),
    );
  return [
    h("p", story, OUTCOMES[result.reason]),
    points.length > 1 &&
      lineChart(`The gap by the number of experts. ${story}`, axes, [{ label: "Gap", points }], marks),
    h("ol.samples", result.samples.map(sample)),
  ];
}
