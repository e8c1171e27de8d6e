// Answer a concept's questions about its pile, by keyboard, while its estimate moves.

import { showSavePolicy } from "../policies/saving.js";
import { button } from "../ui/controls.js";
import { desk } from "../ui/desk.js";
import { fill, h } from "../ui/dom.js";
import { counted, share } from "../ui/format.js";
import { attempt } from "../ui/runs.js";
import { follow } from "../ui/watching.js";
import { card, done, empty, failure, figures, heading, hint, link, ranged } from "../ui/widgets.js";
import { explain } from "../ui/wording.js";
import { Questions } from "./questions.js";
import { trialCard } from "./trial.js";

const ESTIMATED = [
  ["Texts that show it", "prevalence"],
  ["Caught", "recall"],
  ["Flags that are right", "precision"],
  ["False alarms", "false_positive_rate"],
];

export async function labellingListView({ api }) {
  const piled = (await api.all("concepts")).filter((one) => one.unlabelled);
  const item = (one) => h("li", link(one.name, `#label/${one.name}`), h("small", one.description));
  const start = link("Start one from a description and a file of your texts.", "#concepts");
  return [
    heading("Label"),
    piled.length ? card(null, h("ol.findings", piled.map(item))) : empty("No concept has questions", start),
  ];
}

export async function labellingView(context, name) {
  const show = (concept) => labelling(context, concept);
  return [
    heading(`Label ${name}`, link("Its page", `#concepts/${name}`)),
    await follow(context.api, `concepts/${name}`, "Reading your texts.", show),
  ];
}

async function labelling(context, { name, description }) {
  const [shown, measured, outcome] = [h("div.view", { "aria-live": "polite" }), h("div.view"), h("div")];
  const draw = () => {
    const { current, answers, concept } = questions;
    const answer = answers.get(current);
    fill(
      shown,
      current === undefined
        ? hint(questions.ended ? "There are no more questions." : "Choosing the next questions…")
        : h("p.text.long", current),
      answer !== undefined && hint(`You answered ${answer ? "yes" : "no"}. Answer again to change that.`),
    );
    fill(measured, progress(concept));
  };
  const onFailure = (error) => {
    const retry = () => attempt(outcome, "Saving…", () => questions.sync());
    fill(
      outcome,
      failure(`Your last answers are not saved yet. ${explain(error)}`),
      button("Try again", retry),
    );
  };
  const questions = new Questions(context.api, name, draw);
  const then = (act) => () => {
    act();
    draw();
    questions.sync().then(() => fill(outcome), onFailure);
  };
  await questions.sync();
  const actions = [
    { key: "y", label: "Yes", act: then(() => questions.answer(true)) },
    { key: "n", label: "No", act: then(() => questions.answer(false)) },
    { key: "s", label: "Skip", act: then(() => questions.move(1)) },
    { key: "u", label: "Undo", act: then(() => questions.move(-1)) },
  ];
  const policy = { guards: [{ concept: name }] };
  return h(
    "div.split.wide-first",
    desk(context.api.signal, "Question", description ?? `Does it show ${name}?`, actions, outcome, shown),
    h(
      "div.view",
      card(
        "So far",
        measured,
        button("Make a policy of it", () => showSavePolicy(context, policy)),
      ),
      trialCard(context, name),
    ),
  );
}

function progress({ estimate, unlabelled }) {
  if (!estimate)
    return hint(
      `Your ${counted(unlabelled, "text")} can be measured after two answers of yes and ten of no.`,
    );
  const { positives, negatives, enough_answers: enough, intervals } = estimate;
  return [
    enough
      ? done("You can stop: more answers would add little.")
      : hint("More answers will still help. This says when to stop."),
    figures(ESTIMATED.map(([title, field]) => [title, ranged(estimate[field], intervals[field], share)])),
    hint(`From ${counted(positives + negatives, "answer")}. The small figures are 95% intervals.`),
  ];
}
