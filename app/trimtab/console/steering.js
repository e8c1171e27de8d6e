// The playground's interventions, guards and balance.

import { button, checkbox, checkboxes, number, select } from "./controls.js";
import { fill, h } from "./dom.js";
import { canDetect, hasLevels, isRanked } from "./lists.js";
import { hint, link } from "./widgets.js";

const LEVELS = ["light", "medium", "strong"];

function stateIn(memory) {
  return (memory.steering ??= { rows: null, guards: new Set(), balance: false });
}

const newRow = (concept) => ({ concept, mode: "induce", amount: "medium", k: 20 });

/** For a link from a concept's page. */
export function steerWith(memory, name) {
  stateIn(memory).rows = [newRow(name)];
}

export function policyOf(memory) {
  const { rows, guards, balance } = stateIn(memory);
  const interventions = (rows ?? []).map(({ concept, mode, amount, k }) =>
    amount === "k" ? { concept, k } : { concept, mode, level: amount },
  );
  return {
    ...(interventions.length && { interventions }),
    ...(guards.size && { guards: [...guards].map((concept) => ({ concept })) }),
    ...(balance && { balance: "gender" }),
  };
}

export function steeringControls(memory, concepts) {
  const state = stateIn(memory);
  const usable = concepts.filter(isRanked);
  const names = usable.map((concept) => concept.name);
  const ready = concepts.filter(canDetect).map((concept) => concept.name);
  const hasGender = names.includes("woman") && names.includes("man");
  state.balance &&= hasGender;
  state.rows &&= state.rows.filter((row) => names.includes(row.concept));
  const guards = h(
    "fieldset",
    h("legend", "Guard against"),
    checkboxes(ready, state.guards),
    !ready.length && hint("A concept can guard once its detector is ready."),
  );
  if (!names.length)
    return [
      hint("No concept can steer yet. ", link("Add one, or watch their progress.", "#concepts")),
      guards,
    ];
  state.rows ??= [newRow(names.includes("football") ? "football" : names[0])];

  const list = h("div.interventions");
  const add = button("Add a concept", () => {
    state.rows.push(
      newRow(names.find((name) => !state.rows.some((row) => row.concept === name)) ?? names[0]),
    );
    list.append(rowOf(state.rows.at(-1)));
    list.lastChild.querySelector("select").focus();
  });
  const rowOf = (row) => {
    const remove = () => {
      state.rows.splice(state.rows.indexOf(row), 1);
      element.remove();
      add.focus();
    };
    const element = interventionRow(row, usable, remove);
    return element;
  };
  return [
    h("fieldset", h("legend", "Steer"), fill(list, state.rows.map(rowOf)), add),
    guards,
    hasGender &&
      checkbox("Balance gender: draw the first pronoun evenly", state.balance, (on) => (state.balance = on)),
  ];
}

/** Until a concept has levels it steers by its experts, and those can only induce. */
function interventionRow(row, concepts, onRemove) {
  const how = h("span.how");
  const k = number(row, "k", { min: 0, "aria-label": "Experts" });
  const showHow = () => {
    const concept = concepts.find((one) => one.name === row.concept);
    const showAmount = () => {
      const options = [
        ...(hasLevels(concept) ? LEVELS : []),
        ...(row.mode === "induce" ? [["k", "k experts"]] : []),
      ];
      const showK = () => (k.hidden = k.disabled = row.amount !== "k");
      fill(amount, select(row, "amount", options, { "aria-label": "Amount", onchange: showK }));
      showK();
    };
    const amount = h("span.how");
    const modes = hasLevels(concept) ? ["induce", "suppress"] : ["induce"];
    k.max = concept.max_k;
    fill(how, select(row, "mode", modes, { "aria-label": "Mode", onchange: showAmount }), amount, k);
    showAmount();
  };
  const names = concepts.map((one) => one.name);
  const concept = select(row, "concept", names, { "aria-label": "Concept", onchange: showHow });
  showHow();
  return h(
    "div.intervention",
    concept,
    how,
    button("×", onRemove, { className: "plain", "aria-label": "Remove this concept" }),
  );
}
