// A chat under a saved policy, which shows what each guard did to each turn.

import { button, field, form, input, submit } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { attempt, latest } from "../ui/runs.js";
import { card, hint } from "../ui/widgets.js";
import { guardNotes } from "./reports.js";

const ANSWER_TOKENS = 48;

/** `onTurn` hears of each answer. */
export function chatCard({ api, info }, policy, onTurn) {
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
    for (const { concept, shadow, left_out: places = [] } of choice.guards ?? [])
      for (const turn of places.map((at) => turns[at]).filter((one) => one && !one.leftOut)) {
        turn.leftOut = true;
        turn.notes.push(
          hint(`Because of ${concept}, the model ${shadow ? "would no longer see" : "no longer sees"} this.`),
        );
      }
    const notes = guardNotes(choice, policy);
    turns.push(
      { ...asked, notes: notes.prompt },
      { role: "assistant", content: choice.message.content ?? "", notes: notes.answer },
    );
    fill(list, turns.map(item));
    message.value = state.text = "";
    onTurn();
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
