// One prompt and one seed, written without steering and with it.

import { button, field, form, number, submit, textarea } from "./controls.js";
import { fill, h, refill } from "./dom.js";
import { counted, gapScope, signed } from "./format.js";
import { highlighted, scores } from "./highlight.js";
import { canDetect, usability, watchList } from "./lists.js";
import { showCurl, showSavePolicy } from "./sharing.js";
import { policyOf, steeringControls } from "./steering.js";
import { attempt, latest } from "./runs.js";
import { cannotWrite, card, heading, hint, warning } from "./widgets.js";

const TOP_K = 10; // the server's default, which the playground leaves as it is

export async function playgroundView({ api, info, memory, manages }) {
  if (!info.writes) return [heading("Playground"), cannotWrite(info)];
  const state = (memory.playground ??= {
    prompt: "Once upon a time",
    max_tokens: 48,
    temperature: 1,
    seed: 1,
  });
  const pinned = info.key?.policy;
  const steering = h("div.steering");
  let concepts;
  const showSteering = (found) => {
    concepts = found;
    refill(
      steering,
      pinned
        ? warning(`This key is pinned to the policy ${pinned}, so all text is written under it.`)
        : steeringControls(memory, concepts),
    );
  };
  showSteering(await watchList(api, "concepts", usability, showSteering));

  const policy = () => (pinned ? {} : policyOf(memory));
  const panes = [!pinned && new Pane("Unsteered"), new Pane(pinned ? `Under ${pinned}` : "Steered")];
  const nextRun = latest(api);
  const [start, stop] = [submit("Generate"), button("Stop", () => nextRun(), { hidden: true })];
  const run = async () => {
    const { interventions = [], guards = [] } = policy();
    const named = new Set([...interventions, ...guards].map((one) => one.concept));
    const watched = concepts
      .filter((concept) => canDetect(concept) && named.has(concept.name))
      .map((one) => one.name);
    const its = nextRun();
    stop.hidden = false;
    await Promise.all(
      panes.map((pane, steered) => pane && pane.write(its, { ...state, ...(steered && policy()) }, watched)),
    );
    if (panes.some((pane) => pane.busy)) return;
    if (document.activeElement === stop) start.focus();
    stop.hidden = true;
  };
  const seed = number(state, "seed", { min: 0, max: 2 ** 31 });
  const reseed = () => {
    seed.value = state.seed = Math.floor(Math.random() * 1e6);
    controls.requestSubmit();
  };
  const controls = form(
    () => void run(), // a new run ends the one before
    field("Prompt", textarea(state, "prompt", { rows: 2 })),
    steering,
    h(
      "div.row",
      field("Tokens", number(state, "max_tokens", { min: 1, max: info.context_length })),
      field("Temperature", number(state, "temperature", { min: 0, max: 100, step: "any" })),
      field("Seed", seed),
    ),
    h("div.actions", start, button("Another seed", reseed), stop),
  );
  const sharing = [
    button("Copy as curl", () => controls.reportValidity() && showCurl({ ...state, ...policy() }, info)),
    manages &&
      !pinned &&
      button("Save as policy", () => controls.reportValidity() && showSavePolicy(api, policy())),
  ];
  return [
    heading("Playground", sharing),
    h(
      "div.playground",
      card(null, controls),
      h(
        "div.panes",
        panes.map((pane) => pane && pane.element),
      ),
    ),
  ];
}

class Pane {
  constructor(title) {
    this.text = h("p.text", hint("Press Generate. Both texts use one seed, so only the steering differs."));
    this.notes = h("div.notes", { "aria-live": "polite" });
    this.element = h("section.card.pane", { "aria-label": title }, h("h2", title), this.text, this.notes);
  }

  async write(api, body, watched) {
    const written = h("span.written");
    fill(this.text, h("span.prompt", body.prompt), written);
    this.busy = api;
    await attempt(this.notes, "Writing…", async () => {
      let last;
      for await (last of api.stream(body)) written.append(last.text);
      if (!watched.length) return notes(last);
      const [text, found] = [written.textContent, h("div.notes")];
      await attempt(found, "Marking…", async () => {
        const { results } = await api.json("POST", "detect", {
          texts: [text],
          concepts: watched,
          spans: true,
        });
        fill(written, highlighted(text, results[0], watched));
        return scores(results[0], watched);
      });
      api.signal.throwIfAborted();
      return [found, notes(last)];
    });
    if (this.busy !== api) return;
    this.busy = null;
    if (api.signal.aborted) fill(this.notes, hint("Stopped."));
  }
}

function notes({ guards = [], balance, finish_reason, interventions }) {
  const amount = (one) =>
    one.k === undefined ? `${one.method} at ${one.strength}` : counted(one.k, "expert");
  return [
    guards.map((one) =>
      h(`span.tag.${one.trips ? "failed" : "calm"}`, `guard ${one.concept}: ${counted(one.trips, "trip")}`),
    ),
    finish_reason === "content_filter" && warning("A guard found no clean way on, so the text ends early."),
    interventions.map((one) =>
      hint(
        `${one.mode === "induce" ? "Induced" : "Suppressed"} ${one.concept}@${one.version} with ${amount(one)}.`,
      ),
    ),
    balance?.applied &&
      hint(
        `Balanced with ${balance.concept}: the gap went from ${signed(balance.gap_before)} to ${signed(balance.gap_after)}. ${gapScope(TOP_K)}`,
      ),
    balance?.applied === false && hint(`Balance changed nothing (${balance.reason.replaceAll("_", " ")}).`),
  ];
}
