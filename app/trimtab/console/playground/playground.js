// One prompt and one seed, written without steering and with it. An upstream's policy has only its own answer.

import { canDetect, watchUsable } from "../concepts/stages.js";
import { describeLink } from "../concepts/starting.js";
import { forgetIfStale } from "../memory.js";
import { describePolicy, named } from "../policies/parts.js";
import { showSavePolicy } from "../policies/saving.js";
import { button, field, form, number, select, submit, textarea } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { latest, reveal } from "../ui/runs.js";
import { card, empty, heading, hint, link, warning } from "../ui/widgets.js";
import { showCurl } from "./curl.js";
import { Pane, newRun } from "./pane.js";
import { ownPolicy, steeringControls, steeringIn } from "./steering.js";

const BALANCED_SAMPLES = 6; // a single draw often falls the same way with balance as without

export async function playgroundView(context) {
  const { api, info, memory, access } = context;
  const state = (memory.playground ??= {
    prompt: "Once upon a time",
    max_tokens: 48,
    temperature: 1,
    seed: 1,
    n: 1,
  });
  await forgetIfStale(api, state, "runs");
  state.runs ??= [];
  const steering = steeringIn(memory);
  const policies = (access.pinned ? [access.pinned] : await api.all("policies")).filter((policy) =>
    policy.upstream_model ? info.upstream : info.writes,
  );
  const options = [
    ...(info.writes && !access.pinned ? [["", "The choices below"]] : []),
    ...policies.map((one) => one.name),
  ];
  if (!options.length) {
    const next = link("Give a policy the name of the upstream's model.", "#policies");
    return [heading("Playground"), empty("No policy is answered by the upstream", next)];
  }

  const stored = () => policies.find((one) => one.name === steering.policy);
  const prompt = textarea(state, "prompt", {
    rows: 2,
    placeholder: "With no prompt, the model begins a text of its own.",
  });
  const seed = number(state, "seed", { min: 0, max: 2 ** 31 });
  const samples = number(state, "n", { min: 1, max: Math.min(8, info.limits.max_n) });
  const sampling = h(
    "fieldset.row",
    field("Tokens", number(state, "max_tokens", { min: 1, max: info.context_length })),
    field("Temperature", number(state, "temperature", { min: 0, max: 100, step: "any" })),
    field("Seed", seed),
    field("Samples", samples),
  );
  const moreSamples = () => {
    if (state.n === 1) samples.value = state.n = Math.min(BALANCED_SAMPLES, samples.max);
  };
  const reseed = button("Another seed", () => {
    seed.value = state.seed = Math.floor(Math.random() * 1e6);
    controls.requestSubmit();
  });
  const save = button("Save as policy", () => {
    if (controls.reportValidity()) showSavePolicy(context, ownPolicy(steering));
  });
  const choices = h("div.steering");
  let concepts;
  const showChoices = () => {
    const [policy, upstream] = [stored(), Boolean(stored()?.upstream_model)];
    prompt.required = sampling.hidden = sampling.disabled = reseed.hidden = upstream;
    save.hidden = Boolean(policy) || !access.oversees;
    if (policy?.balance) moreSamples();
    fill(choices, policy ? describePolicy(policy) : steeringControls(steering, concepts, info, moreSamples));
  };
  const under = select(steering, "policy", options, { onchange: showChoices });
  await watchUsable(api, (found) => {
    concepts = found;
    showChoices();
  });

  const plan = () => runsFor(state, stored(), ownPolicy(steering), concepts, access.pinned);
  const output = h("div.panes");
  const showRuns = () => {
    const panes = state.runs.map((run) => new Pane(context, run));
    const none = empty("Nothing written yet", "Press Generate.", describeLink(context));
    fill(output, panes.length ? panes.map((pane) => pane.element) : none);
    return panes;
  };
  const nextRun = latest(api);
  const [start, stop] = [submit("Generate"), button("Stop", () => nextRun(), { hidden: true })];
  const write = async () => {
    const [its, runs] = [nextRun(), (state.runs = plan())];
    const writing = showRuns().map((pane) => pane.write(its));
    stop.hidden = false;
    reveal(output, controls);
    await Promise.all(writing);
    if (state.runs !== runs) return;
    if (document.activeElement === stop) start.focus({ preventScroll: true });
    stop.hidden = true;
  };
  const controls = form(
    () => void write(), // a new run ends the one before
    field("Prompt", prompt),
    access.pinned
      ? warning(`This key is pinned to the policy ${access.pinned.name}, so all text is written under it.`)
      : policies.length > 0 && field("Write under", under),
    choices,
    sampling,
    h("div.actions", start, reseed, stop),
  );
  const curl = button("Copy as curl", () => {
    if (state.runs.length) showCurl(state.runs.at(-1), info, "The request that wrote the text on screen");
    else if (controls.reportValidity()) showCurl(plan().at(-1), info, "The same request with curl");
  });
  showRuns();
  return [
    heading("Playground", curl, save),
    h(
      "div.playground",
      card(
        null,
        controls,
        info.writes && hint("Texts that are compared share a seed, so only the steering differs."),
      ),
      output,
    ),
  ];
}

function runsFor({ prompt, max_tokens, temperature, seed, n }, stored, own, concepts, pinned) {
  const policy = stored ?? own;
  const detectors = concepts.filter(canDetect).map((one) => one.name);
  // A guard comes last, so that its threshold is the one that a tag goes by.
  const used = [...(policy.interventions ?? []), ...(policy.guards ?? [])]
    .filter((one) => detectors.includes(one.concept))
    .map((one) => [named(one), { concept: named(one), threshold: one.threshold }]);
  const watched = [...new Map(used).values()];
  const title = stored ? `Under ${stored.name}` : "Steered";
  if (policy.upstream_model) {
    const chat = { model: stored.name, messages: [{ role: "user", content: prompt }] };
    return [newRun({ title, prompt, policy, watched, path: "v1/chat/completions", body: chat })];
  }
  const plain = { prompt, max_tokens, temperature, seed, ...(n > 1 && { n }) };
  const steered = { ...plain, ...(stored ? { policy: stored.name } : own) };
  return [
    ...(pinned
      ? []
      : [newRun({ title: "Unsteered", prompt, policy: {}, watched, path: "generate", body: plain })]),
    newRun({ title, prompt, policy, watched, path: "generate", body: steered }),
  ];
}
