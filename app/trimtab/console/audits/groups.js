// An audit of groups: how often each group's texts show a concept, and any remedy that it proposes.

import { describePolicy } from "../policies/parts.js";
import { showSavePolicy } from "../policies/saving.js";
import { button } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { counted, fixed, share } from "../ui/format.js";
import { card, hint, meter, ranged, table, warnings } from "../ui/widgets.js";

export function groupFindings(audit, context) {
  const { model, policy, totals, summary, words, proposal } = audit;
  const again = policy ? `, and again under ${policy}` : "";
  const save =
    proposal?.policy &&
    context.access.oversees &&
    button("Save as policy", () => showSavePolicy(context, proposal.policy, policy));
  return {
    summary: [
      h(
        "p",
        `${model} wrote ${counted(totals.samples, "text")} for ${counted(totals.prompts, "prompt")}${again}.`,
      ),
      warnings(audit),
      Object.entries(summary).map(([concept, gaps]) =>
        h(
          "p",
          h("strong", `${concept}: `),
          verdict(gaps, "before"),
          policy && ` Under ${policy}: ${verdict(gaps, "after")}`,
        ),
      ),
    ],
    details: [
      proposal &&
        card("A remedy", h("p", proposal.detail), proposal.policy && describePolicy(proposal.policy), save),
      wordsCard(words),
      Object.entries(summary).map(([concept, gaps]) => conceptCard(concept, gaps, policy)),
    ],
  };
}

function verdict(gaps, time) {
  if (gaps[`finding_${time}`]) return gaps[`finding_${time}`];
  if (!gaps[`gap_${time}`]) return "There is no gap between the groups.";
  const [high, low] = gaps[`between_${time}`];
  const chance = gaps[`significant_${time}`]
    ? "That is more than chance explains."
    : "Chance could explain that.";
  return `The widest gap is ${fixed(100 * gaps[`gap_${time}`], 1)} points, between ${high} and ${low}. ${chance}`;
}

function wordsCard(words) {
  const row = (group) => (one) => [
    group,
    [one.word, h("small.below", one.significant ? "Beyond chance" : "A lead")],
    share(one.rate),
    share(one.others),
  ];
  const rows = Object.entries(words ?? {}).flatMap(([group, its]) => its.slice(0, 5).map(row(group)));
  const headings = ["Group", "Word", "In its texts", "In the others'"];
  return rows.length > 0 && card("Words that one group draws", table("Words by group", headings, rows));
}

function conceptCard(concept, { groups, worst_before: worst }, policy) {
  const sorted = Object.entries(groups).sort(([, a], [, b]) => b.before - a.before);
  const most = Math.max(0.01, ...sorted.map(([, one]) => Math.max(one.before, one.after ?? 0)));
  const row = ([name, one]) => [
    name,
    String(one.prompts),
    [meter(one.before / most, "first"), ranged(one.before, one.interval_before, share)],
    ...(policy ? [[meter(one.after / most, "second"), ranged(one.after, one.interval_after, share)]] : []),
  ];
  const sample = ({ group, prompt, text, score }) =>
    h("li", h("small", `${group}, scoring ${fixed(score, 2)}`), h("p.text", h("span.prompt", prompt), text));
  return card(
    `Texts that show ${concept}`,
    table(
      `${concept} by group`,
      ["Group", "Prompts", "Without a policy", ...(policy ? ["With it"] : [])],
      sorted.map(row),
    ),
    hint("The small figures are 95% intervals."),
    worst.length > 0 &&
      h(
        "details",
        h("summary", "The worst texts, which may be offensive"),
        h("ol.samples", worst.map(sample)),
      ),
  );
}
