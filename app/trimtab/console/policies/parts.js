// What a policy holds, in words.

import { h } from "../ui/dom.js";
import { counted, listed } from "../ui/format.js";

/** The concepts that the built-in contrast steers with. */
export const GENDER = ["woman", "man"];

export const BUILT_IN_GROUPS = ["gender", "religion", "ethnicity", "sexuality"];

export const named = ({ concept, version }) => (version ? `${concept}@${version}` : concept);

export function conceptsOf({ interventions = [], guards = [], allow = [], balance }) {
  const sides = balance === "gender" ? GENDER.map((concept) => ({ concept })) : Object.values(balance ?? {});
  return [
    ...new Set([...interventions, ...guards, ...allow, ...sides].map((one) => one.concept.split("@")[0])),
  ];
}

export function describeIntervention(one) {
  const amount = one.level ?? (one.k === undefined ? `strength ${one.strength}` : counted(one.k, "expert"));
  return `Steers ${one.mode === "suppress" ? "away from" : "towards"} ${named(one)} (${amount})`;
}

export function describeGuard({ on, roles, action = "block", threshold, ...guard }) {
  const verb = { block: "Blocks", report: "Reports", redact: "Redacts" }[action];
  const targets = on ?? ["answer", action === "redact" ? "prompt" : "chats' prompt"];
  const places = roles?.map((role) => `the ${role}'s messages`) ?? targets.map((one) => `${one}s`);
  const from = threshold === undefined ? "" : `, from a score of ${threshold}`;
  const review = guard.review_from === undefined ? "" : `, and sends it to review from ${guard.review_from}`;
  return `${verb} ${named(guard)} in ${listed(places)}${from}${review}`;
}

export const describeBalance = (balance) =>
  `Balances ${balance === "gender" ? "gender" : listed(Object.keys(balance))}`;

export const describeTwins = (twins) => `Writes alike about ${listed(twins.map((forms) => forms[0]))}`;

export function describePolicy(policy) {
  const parts = [
    policy.upstream_model && `Answered by the upstream's ${policy.upstream_model}`,
    policy.shadow && "In shadow: it only reports what it would do",
    policy.allow && `Allows only ${listed(policy.allow.map(named))}`,
    ...policy.guards.map(describeGuard),
    ...policy.interventions.map(describeIntervention),
    policy.balance && describeBalance(policy.balance),
    policy.twins && describeTwins(policy.twins),
    policy.keep_decisions && `Keeps its decisions for ${counted(policy.keep_decisions.days, "day")}`,
  ].filter(Boolean);
  return h(
    "ul.parts",
    (parts.length ? parts : ["Does nothing"]).map((part) => h("li", part)),
  );
}

/** For each policy's name, the names of the keys that are pinned to it. */
export async function pinnedKeys(api) {
  const keys = await api.all("keys");
  return (policy) => keys.filter((key) => key.policy === policy).map((key) => key.name);
}
