// What a policy's guards did to one choice, in words.

import { counted, fixed, listed } from "../ui/format.js";
import { done, hint, warning } from "../ui/widgets.js";

const DID = { block: "blocked", redact: "redacted", report: "reported" };

const isTopic = (report) => report.action === "allow";
const stopsPrompt = ({ prompt, shadow, action = "block" }) =>
  prompt?.flagged && !shadow && ["block", "allow"].includes(action);

/** The notes for its `prompt`, and for its `answer`. The reports come in the order of the policy's guards. */
export function guardNotes({ guards: reports = [], finish_reason }, policy) {
  const guards = reports
    .filter((one) => !isTopic(one))
    .map((one, at) => ({ ...policy.guards?.[at], ...one }));
  const answer = (guard) =>
    guard.answer?.flagged || !retries(guard) ? verdict(guard, "answer") : retried(guard, finish_reason);
  return {
    prompt: [...guards.map((guard) => verdict(guard, "prompt")), topicNote(reports.filter(isTopic))],
    answer: reports.some(stopsPrompt) ? [hint("The model was not asked.")] : guards.map(answer),
  };
}

function verdict(guard, target) {
  const { concept, action = "block", shadow, review_from: reviewFrom = Infinity } = guard;
  const found = guard[target];
  // A guard that reads the served model's answer as it is written gives no score.
  if (!found) return target === "answer" && readsAnswers(guard) && hint(`${concept} passed the answer.`);
  const what = `the ${target} (${fixed(found.score, 2)})`;
  const did = (verb) => `${concept} ${shadow ? "would have " : ""}${verb} ${what}`;
  if (found.flagged) return warning(`${did(DID[action])}.`);
  return found.score >= reviewFrom ? done(`${did("sent")} to review.`) : hint(`${concept} passed ${what}.`);
}

const readsAnswers = ({ on = ["answer"], roles = ["assistant"] }) =>
  on.includes("answer") && roles.includes("assistant");

const retries = ({ trips, prompt }) => trips - Boolean(prompt?.flagged);

function retried(guard, finishReason) {
  const times = retries(guard) === 1 ? "once" : counted(retries(guard), "time");
  return warning(
    finishReason === "content_filter"
      ? `${guard.concept} found no clean way on, so the text ends early.`
      : `${guard.concept} stepped in ${times}, and the model wrote something else.`,
  );
}

/** Topics decide together: one is enough to let a prompt in. */
function topicNote(reports) {
  const topics = reports.filter((one) => one.prompt);
  if (!topics.length) return null;
  const [{ prompt, shadow }] = topics;
  const scores = listed(topics.map((one) => `${one.concept} ${fixed(one.prompt.score, 2)}`));
  return prompt.flagged
    ? warning(`The prompt is off topic, so it ${shadow ? "would have been" : "was"} refused (${scores}).`)
    : hint(`The allowed topics let the prompt in (${scores}).`);
}
