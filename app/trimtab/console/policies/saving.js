// Saves as a policy what was tried in the playground, or what an audit proposes.

import { refuse } from "../api.js";
import { NAME, NAME_HINT, button, checkbox, field, form, input, submit } from "../ui/controls.js";
import { dialog } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { listed } from "../ui/format.js";
import { attempt } from "../ui/runs.js";
import { done, link, warning } from "../ui/widgets.js";
import {
  describeBalance,
  describeGuard,
  describeIntervention,
  describePolicy,
  describeTwins,
  pinnedKeys,
} from "./parts.js";

/** Each part has a box. The view is shown afresh afterwards, since its lists of policies have changed. */
export function showSavePolicy(
  { api, reload },
  { interventions = [], guards = [], balance, twins, ...rest },
  suggestedName,
) {
  const parts = new Map([
    ...guards.map((one) => [one, describeGuard(one)]),
    ...interventions.map((one) => [one, describeIntervention(one)]),
    ...(balance ? [[balance, describeBalance(balance)]] : []),
    ...(twins ? [[twins, describeTwins(twins)]] : []),
  ]);
  const kept = new Set(parts.keys());
  let saved = false;
  const [state, outcome] = [{ name: suggestedName }, h("div.outcome", { "aria-live": "polite" })];

  const saveUnlessTaken = async () => {
    if (!kept.size) refuse("There is nothing to save. Choose a guard, steering or balance.");
    const { name } = state;
    const policy = {
      interventions: interventions.filter((one) => kept.has(one)),
      guards: guards.filter((one) => kept.has(one)),
      balance: kept.has(balance) ? balance : null,
      twins: kept.has(twins) ? twins : null,
      ...rest,
    };
    const save = async (fields) => {
      await api.json("PUT", `policies/${name}`, fields);
      saved = true;
      return done("Saved. It is live. ", link(`Open ${name}`, `#policies/${name}`));
    };
    const [policies, keysOf] = await Promise.all([api.all("policies"), pinnedKeys(api)]);
    if (name !== state.name) return null;
    const taken = policies.find((one) => one.name === name);
    if (!taken) return save(policy);
    const add = async () => save(joined(await api.get(`policies/${name}`), policy));
    const pinned = keysOf(name).length ? ` These keys are pinned to it: ${listed(keysOf(name))}.` : "";
    return [
      warning(`${name} exists, and its callers would change at once.${pinned} So far it does this:`),
      describePolicy(taken),
      h(
        "div.actions",
        button("Add to it", () => attempt(outcome, "Saving…", add)),
        button("Replace it", () => attempt(outcome, "Saving…", () => save(policy)), { className: "danger" }),
      ),
    ];
  };
  const box = ([part, text]) =>
    checkbox(text, kept.has(part), (on) => (on ? kept.add(part) : kept.delete(part)));
  const content = (close) => {
    const element = form(
      () => attempt(outcome, "Saving…", saveUnlessTaken),
      field("Name", input(state, "name", NAME), NAME_HINT),
      h("fieldset", h("legend", "What it will do"), [...parts].map(box)),
      outcome,
      h("div.actions", submit("Save"), button("Close", close)),
    );
    element.addEventListener("input", () => fill(outcome)); // an offer to replace holds for what it named
    return element;
  };
  dialog("Save as policy", content, () => saved && reload());
}

/** A stored policy with more parts. It keeps its own settings, and gains no part twice. */
function joined(stored, { guards, interventions, balance, twins }) {
  const both = (own, more, describe) => [
    ...own,
    ...more.filter((one) => !own.map(describe).includes(describe(one))),
  ];
  return {
    ...stored,
    guards: both(stored.guards, guards, describeGuard),
    interventions: both(stored.interventions, interventions, describeIntervention),
    balance: balance ?? stored.balance,
    twins: twins ?? stored.twins,
  };
}
