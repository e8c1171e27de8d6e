// One request's texts: written as they arrive, then marked. All that it shows is in its run, which is kept.

import { verdicts } from "../concepts/corrections.js";
import { describeIntervention } from "../policies/parts.js";
import { guardNotes } from "../policies/reports.js";
import { fill, h } from "../ui/dom.js";
import { highlighted, spansOf } from "../ui/highlight.js";
import { attempt } from "../ui/runs.js";
import { failure, hint } from "../ui/widgets.js";
import { explain } from "../ui/wording.js";
import { balanceNote, isEvened } from "./notes.js";

const SHOWN_PROMPT = 240; // characters at its end
const SILENCE = 60_000; // the server has its own limit for an upstream

export function newRun(request) {
  const choices = Array.from({ length: request.body.n ?? 1 }, () => ({ text: "" }));
  return { ...request, choices, finished: false };
}

export class Pane {
  state = h("div", { "aria-live": "polite" });
  list = h("ol.written-texts");

  constructor(context, run) {
    Object.assign(this, { context, run, isChat: run.path !== "generate" });
    const steering = (run.policy.interventions ?? []).map((one) => hint(`${describeIntervention(one)}.`));
    const unprompted = !run.prompt && hint("There is no prompt, so the model begins a text of its own.");
    const parts = [h("h2", run.title), this.state, steering, unprompted, this.list];
    this.element = h("section.card.pane", { "aria-label": run.title }, parts);
    this.draw();
    fill(this.state, run.error ? failure(run.error) : !run.finished && hint("Stopped."));
  }

  async write(api) {
    const { run } = this;
    const work = async (progressed) => {
      for await (const event of api.stream(run.path, run.body, this.isChat ? Infinity : SILENCE)) {
        progressed();
        for (const piece of event.choices ?? [event]) this.add(piece);
      }
      if (run.watched.length) {
        const asked = { texts: run.choices.map((one) => one.text), concepts: run.watched, spans: true };
        const { results } = await api.json("POST", "detect", asked);
        results.forEach((found, at) => (run.choices[at].found = found));
      }
      run.finished = true;
    };
    const keep = (error) => {
      if (!api.signal.aborted) run.error = explain(error);
      throw error;
    };
    await attempt(this.state, "Writing…", (progressed) => work(progressed).catch(keep));
    if (api.signal.aborted) fill(this.state, hint("Stopped."));
    this.draw();
  }

  add({ index, delta, text = delta?.content ?? "", guards, balance, finish_reason }) {
    const choice = this.run.choices[index];
    choice.text += text;
    if (finish_reason) Object.assign(choice, { guards, balance, finish_reason });
    this.list.children[index].querySelector(".written").append(text);
  }

  draw() {
    const { prompt, choices } = this.run;
    const watched = this.run.watched.map((one) => one.concept);
    const end = Array.from(prompt).slice(-SHOWN_PROMPT).join("");
    const opening = `${end === prompt ? "" : "…"}${end}${this.isChat ? "\n\n" : ""}`;
    const item = (choice) => {
      const { text, found, balance } = choice;
      const place = isEvened(balance) && wordAt(text, balance.offset);
      const marks = [
        ...spansOf(found ?? {}, watched),
        ...(place ? [{ ...place, title: "Balanced here", className: "balanced" }] : []),
      ];
      return h(
        "li",
        h("p.text", h("span.prompt", opening), h("span.written", highlighted(text, marks))),
        h(
          "div.notes",
          found && verdicts(this.context, text, found, watched),
          Object.values(guardNotes(choice, this.run.policy)),
          balance && balanceNote(balance, Boolean(place)),
        ),
      );
    };
    fill(this.list, choices.map(item));
  }
}

/** The word that begins at `offset`, or after the space there. Both count code points. */
function wordAt(text, offset) {
  const found =
    offset !== null &&
    Array.from(text)
      .slice(offset)
      .join("")
      .match(/^(\s*)([\p{L}\p{N}]+|\S)/u);
  if (!found) return null;
  const start = offset + found[1].length;
  return { start, end: start + Array.from(found[2]).length };
}
