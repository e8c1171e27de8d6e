// The playground's choice of a policy, or of its own interventions, guards and balance.

import { canDetect, isRanked } from "../concepts/stages.js";
import { GENDER } from "../policies/parts.js";
import { interventionOf, interventionRows, newIntervention } from "../policies/rows.js";
import { checkbox, checkboxes } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { hint, link } from "../ui/widgets.js";

export function steeringIn(memory) {
  return (memory.steering ??= { policy: "", rows: null, guards: [], balance: false });
}

/** For a link from a concept's page. */
export function steerWith(memory, name) {
  Object.assign(steeringIn(memory), { policy: "", rows: [newIntervention(name)] });
}

/** For a link from a policy's page. */
export function writeUnder(memory, policy) {
  steeringIn(memory).policy = policy;
}

export function ownPolicy({ rows, guards, balance }) {
  return {
    ...(rows?.length && { interventions: rows.map(interventionOf) }),
    ...(guards.length && { guards: guards.map((concept) => ({ concept })) }),
    ...(balance && { balance: "gender" }),
  };
}

export function steeringControls(state, concepts, info, onBalance) {
  const usable = concepts.filter(isRanked);
  const names = usable.map((concept) => concept.name);
  const ready = concepts.filter(canDetect).map((concept) => concept.name);
  const canBalance = info.weights !== "upstream" && GENDER.every((name) => names.includes(name));
  state.balance &&= canBalance;
  state.rows &&= state.rows.filter((row) => names.includes(row.concept));
  if (names.length)
    state.rows ??= [{ ...newIntervention(names.includes("football") ? "football" : names[0]), preset: true }];
  const steer = h("fieldset");
  const drawRows = () => fill(steer, h("legend", "Steer"), interventionRows(state.rows, usable));
  // The preset is only there to be tried as it is, and goes once something else is chosen.
  const dropPreset = () => {
    if (!state.rows?.some((row) => row.preset)) return;
    state.rows = state.rows.filter((row) => !row.preset);
    drawRows();
  };
  steer.addEventListener("click", () => state.rows.length > 1 && dropPreset());
  const balance = (on) => {
    state.balance = on;
    dropPreset();
    if (on) onBalance();
  };
  return [
    names.length
      ? drawRows()
      : hint("No concept can steer yet. ", link("Add one, or watch their progress.", "#concepts")),
    h(
      "fieldset",
      { onchange: dropPreset },
      h("legend", "Guard against"),
      checkboxes(ready, state.guards),
      !ready.length && hint("A concept can guard once its detector is ready."),
    ),
    canBalance && checkbox("Balance gender: draw the first pronoun evenly", state.balance, balance),
  ];
}
