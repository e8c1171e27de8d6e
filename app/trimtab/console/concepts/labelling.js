// Answer a concept's questions about its pile, by keyboard, while its estimate moves.

import { showSavePolicy } from "../policies/saving.js";
import { button } from "../ui/controls.js";
import { desk } from "../ui/desk.js";
import { fill, h } from "../ui/dom.js";
import { counted, share } from "../ui/format.js";
import { follow } from "../ui/watching.js";
import { card, done, failure, figures, heading, hint, link, ranged } from "../ui/widgets.js";
import { explain } from "../ui/wording.js";
import { Questions } from "./questions.js";
import { descriptionForm } from "./starting.js";
import { trialCard } from "./trial.js";

const LOOK_AGAIN = 750; // milliseconds, while answers are being learned
const ESTIMATED = [
  ["Texts that show it", "prevalence"],
  ["Caught", "recall"],
  ["Flags that are right", "precision"],
  ["False alarms", "false_positive_rate"],
];

export async function labellingListView(context) {
  const piled = (await context.api.all("concepts")).filter((one) => one.unlabelled);
  const item = (one) => h("li", link(one.name, `#label/${one.name}`), h("small", one.description));
  return [
    heading("Label"),
    h(
      "div.pair",
      card("Start from a description", descriptionForm(context)),
      piled.length > 0 && card("Go on labelling", h("ol.findings", piled.map(item))),
    ),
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
    const yeses = [...answers.values()].filter(Boolean).length;
    fill(
      shown,
      current === undefined
        ? hint(questions.ended ? "There are no more questions." : "Choosing the next questions…")
        : h("p.text.long", current),
      answer !== undefined && hint(`You answered ${answer ? "yes" : "no"}. Answer again to change that.`),
    );
    fill(
      measured,
      progress(concept),
      answers.size > 0 && hint(`On this visit: ${yeses} yes, ${answers.size - yeses} no.`),
    );
  };
  const questions = new Questions(context.api, name, draw);
  let timer;
  const onSynced = () => {
    fill(outcome);
    clearTimeout(timer);
    if (questions.learning && !context.api.signal.aborted) timer = setTimeout(sync, LOOK_AGAIN);
  };
  const onFailure = (error) =>
    fill(
      outcome,
      failure(`Your last answers may not be saved yet. ${explain(error)}`),
      button("Try again", sync),
    );
  const sync = () => questions.sync().then(onSynced, onFailure);
  const then = (act) => () => {
    act();
    draw();
    sync();
  };
  await questions.sync().then(onSynced);
  const actions = [
    { key: "y", label: "Yes", act: then(() => questions.answer(true)) },
    { key: "n", label: "No", act: then(() => questions.answer(false)) },
    { key: "s", label: "Skip", act: then(() => questions.move(1)) },
    { key: "u", label: "Undo", act: then(() => questions.move(-1)) },
  ];
  const policy = { guards: [{ concept: name }] };
  return h(
    "div.split.wide-first",
    desk(
      context.api.signal,
      "Question",
      description ? `Does the text fit “${description}”?` : `Does it show ${name}?`,
      actions,
      outcome,
      shown,
    ),
    h(
      "div.view",
      card(
        "So far",
        measured,
        button("Make a policy of it", () => showSavePolicy(context, policy, name)),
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
      : hint("More answers will still help. You will be told here when to stop."),
    figures(ESTIMATED.map(([title, field]) => [title, ranged(estimate[field], intervals[field], share)])),
    hint(`From ${counted(positives + negatives, "answer")}. The small figures are 95% intervals.`),
  ];
}
