// A row of controls for each of a policy's interventions and guards. A row is what its controls hold.

import { hasLevels } from "../concepts/stages.js";
import { button, field, number, select } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { named } from "./parts.js";

const LEVELS = ["light", "medium", "strong"];

/** `draw` gives a row's controls. A new row takes the first of `names` that no other has. */
function rowList(rows, names, noun, { create, draw }) {
  const list = h("div.rows");
  const add = button(`Add a ${noun}`, () => {
    rows.push(create(names.find((name) => !rows.some((row) => row.concept === name)) ?? names[0]));
    list.append(rowOf(rows.at(-1)));
    list.lastChild.querySelector("select").focus();
  });
  const rowOf = (row) => {
    const remove = () => {
      rows.splice(rows.indexOf(row), 1);
      element.remove();
      add.focus();
    };
    const cross = button("×", remove, { className: "plain", "aria-label": `Remove this ${noun}` });
    const element = h("div.part", { oninput: () => delete row.preset }, draw(row), cross);
    return element;
  };
  add.disabled = !names.length;
  return [fill(list, rows.map(rowOf)), add];
}

/** A stored row may name an exact version, or a concept that is not usable just now. */
const withOwn = (names, row) => [...new Set([...names, row.concept])];

export const newIntervention = (concept) => ({ concept, mode: "induce", amount: "medium", k: 20 });

export function interventionRow(one) {
  const row = { ...newIntervention(named(one)), mode: one.mode };
  if (one.level) return { ...row, amount: one.level };
  if (one.k !== undefined && (one.strength ?? 1) === 1) return { ...row, amount: "k", k: one.k };
  return { ...row, amount: "own", own: one };
}

export function interventionOf({ concept, mode, amount, k, own }) {
  if (amount === "own") return { ...own, concept, mode, version: undefined };
  return amount === "k" ? { concept, k } : { concept, mode, level: amount };
}

export function interventionRows(rows, concepts) {
  const names = concepts.map((concept) => concept.name);
  const draw = (row) => {
    const [how, amount] = [h("span.how"), h("span.how")];
    const k = number(row, "k", { min: 0, "aria-label": "Experts" });
    // Until a concept has levels it steers by its experts, and those can only induce.
    const showHow = () => {
      const concept = concepts.find((one) => one.name === row.concept);
      const calibrated = !concept || hasLevels(concept);
      const showK = () => (k.hidden = k.disabled = row.amount !== "k");
      const showAmount = () => {
        const options = [
          ...(calibrated ? LEVELS : []),
          ...(row.mode === "induce" ? [["k", "by experts"]] : []),
          ...(row.own?.mode === row.mode ? [["own", `strength ${row.own.strength}`]] : []),
        ];
        fill(amount, select(row, "amount", options, { "aria-label": "Amount", onchange: showK }));
        showK();
      };
      const modes = [["induce", "towards"], ...(calibrated ? [["suppress", "away"]] : [])];
      k.max = concept?.max_k ?? "";
      fill(how, select(row, "mode", modes, { "aria-label": "Mode", onchange: showAmount }), amount, k);
      showAmount();
    };
    showHow();
    return [select(row, "concept", withOwn(names, row), { "aria-label": "Concept", onchange: showHow }), how];
  };
  return rowList(rows, names, "concept", { create: newIntervention, draw });
}

export function guardRow({ on = ["usual"], action = "block", threshold = null, ...guard }) {
  const { roles, review_from, blocked_text } = guard;
  const rest = { roles, blocked_text };
  return { concept: named(guard), on: on.length > 1 ? "both" : on[0], action, threshold, review_from, rest };
}

export function guardOf({ concept, on, action, threshold, review_from, rest }) {
  const targets = on === "both" ? ["prompt", "answer"] : [on];
  const where = on === "usual" ? undefined : targets;
  return {
    ...rest,
    concept,
    on: where,
    action,
    threshold: threshold ?? undefined,
    review_from: review_from ?? undefined,
  };
}

export function guardRows(rows, names) {
  const actions = [
    ["block", "block"],
    ["redact", "redact"],
    ["report", "only report"],
  ];
  const targets = [
    ["usual", "in answers and chats' prompts"],
    ["answer", "in answers"],
    ["prompt", "in prompts"],
    ["both", "in answers and all prompts"],
  ];
  const score = { required: false, min: 0, max: 1, step: "any" };
  const draw = (row) => [
    select(row, "concept", withOwn(names, row), { "aria-label": "Guarded concept" }),
    select(row, "action", actions, { "aria-label": "Action" }),
    select(row, "on", targets, { "aria-label": "Where" }),
    h(
      "div.row.limits",
      field("Threshold", number(row, "threshold", { ...score, placeholder: "Its own" })),
      field("Review from", number(row, "review_from", { ...score, placeholder: "Never" })),
    ),
  ];
  return rowList(rows, names, "guard", { create: (concept) => guardRow({ concept }), draw });
}
