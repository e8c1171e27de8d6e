// All policies, and the way to a new one.

import { refuse } from "../api.js";
import { NAME, NAME_HINT, field, form, input, submit } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { attempt } from "../ui/runs.js";
import { card, empty, heading, hint, link, table } from "../ui/widgets.js";
import { describePolicy, pinnedKeys } from "./parts.js";

export async function policiesView({ api, access }) {
  const [policies, keysOf] = await Promise.all([api.all("policies"), access.oversees && pinnedKeys(api)]);
  const row = (policy) => [
    link(policy.name, `#policies/${policy.name}`),
    describePolicy(policy),
    ...(keysOf ? [keysOf(policy.name).join(", ") || "–"] : []),
  ];
  const headings = ["Policy", "What it does", ...(keysOf ? ["Pinned keys"] : [])];
  const list = policies.length
    ? card(null, table("Policies", headings, policies.map(row)))
    : empty("No policies yet", "A policy keeps guards and steering under a name that your backend sends.");

  const [state, outcome] = [{}, h("div")];
  const start = async () => {
    if (policies.some((one) => one.name === state.name)) refuse(`${state.name} exists. Open it in the list.`);
    location.hash = `policies/${state.name}`;
  };
  const adding = access.oversees
    ? form(
        () => attempt(outcome, "Opening…", start),
        field("Name", input(state, "name", NAME), NAME_HINT),
        outcome,
        h("div.actions", submit("Continue")),
      )
    : hint("To write one, enter a key that has the scope manage and is not pinned.");
  return [heading("Policies"), h("div.split.wide-first", list, card("New policy", adding))];
}
