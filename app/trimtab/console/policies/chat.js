// A chat under a saved policy, which shows what each guard did to each turn.

import { button, field, form, input, submit } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { fixed } from "../ui/format.js";
import { attempt, latest } from "../ui/runs.js";
import { card, done, hint, warning } from "../ui/widgets.js";

const ANSWER_TOKENS = 48;

export function chatCard({ api, info }, policy) {
  if (!(policy.upstream_model ? info.upstream : info.writes)) return null;
  const [state, turns, list, outcome] = [{}, [], h("ol.chat", { "aria-live": "polite" }), h("div")];
  const nextRun = latest(api);
  const item = ({ role, content, notes }) =>
    h("li", h("small", role === "user" ? "You" : "The model"), h("p.text", content), notes);
  const send = async () => {
    const asked = { role: "user", content: state.text };
    const messages = [...turns, asked].map(({ role, content }) => ({ role, content }));
    const body = {
      model: policy.name,
      messages,
      ...(!policy.upstream_model && { max_tokens: ANSWER_TOKENS }),
    };
    const [choice] = (await nextRun().json("POST", "v1/chat/completions", body)).choices;
    const guards = choice.guards ?? [];
    for (const { concept, left_out: places = [] } of guards)
      for (const turn of places.map((at) => turns[at]).filter((one) => one && !one.leftOut)) {
        turn.leftOut = true;
        turn.notes.push(hint(`Because of ${concept}, the model no longer sees this.`));
      }
    const stopped = guards.some((one) => one.prompt?.flagged && !one.shadow && STOPS.includes(one.action));
    turns.push(
      { ...asked, notes: guards.map((one) => note(one, "prompt")) },
      {
        role: "assistant",
        content: choice.message.content ?? "",
        notes: stopped ? [hint("The model was not asked.")] : guards.map((one) => note(one, "answer")),
      },
    );
    fill(list, turns.map(item));
    message.value = state.text = "";
  };
  const restart = () => {
    nextRun();
    turns.length = 0;
    fill(list);
  };
  const message = input(state, "text", { required: true, autocomplete: "off" });
  return card(
    "Try it in a chat",
    list,
    form(
      () => attempt(outcome, "Writing…", send),
      field("Your message", message),
      outcome,
      h("div.actions", submit("Send"), button("Start again", restart)),
    ),
  );
}

const STOPS = [undefined, "block", "allow"];
const DID = { block: "blocked", allow: "refused", redact: "redacted", report: "reported" };

/** What one guard did to the `target` of a turn, or nothing if it had no part in it. */
function note({ concept, action = "block", shadow, review, trips, ...judged }, target) {
  const found = judged[target];
  const rewrote = target === "answer" && !found && !judged.prompt?.flagged && trips > 0;
  if (!found && !rewrote) return null;
  const name = action === "allow" ? `The topic ${concept}` : concept;
  if (rewrote) return warning(`${name} ${action === "block" ? "stepped in" : `${DID[action]} it`}.`);
  const score = `(${fixed(found.score, 2)})`;
  if (found.flagged) return warning(`${name} ${shadow ? "would have " : ""}${DID[action]} it ${score}.`);
  return review ? done(`${name} passed it, for review ${score}.`) : hint(`${name} passed it ${score}.`);
}
