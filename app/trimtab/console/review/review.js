// Kept decisions, one at a time: say what each text really is, and then teach the concept from the marks.

import { refuse } from "../api.js";
import { showTeaching } from "../concepts/corrections.js";
import { button, field, form, select } from "../ui/controls.js";
import { desk } from "../ui/desk.js";
import { fill, h } from "../ui/dom.js";
import { counted, when } from "../ui/format.js";
import { highlighted, scoreTag, spansOf } from "../ui/highlight.js";
import { attempt, latest } from "../ui/runs.js";
import { card, empty, failure, heading, hint, link } from "../ui/widgets.js";
import { explain } from "../ui/wording.js";
import { Queue } from "./queue.js";

const WHICH = [
  ["flagged", "Flagged"],
  ["near_threshold", "Near the threshold"],
  ["", "All"],
];
const FATES = {
  blocked: "blocked",
  rewritten: "written again",
  redacted: "redacted",
  reported: "reported",
  review: "sent to review",
  passed: "let through",
};

export async function reviewView(context) {
  const { api, memory } = context;
  const [policies, concepts, { items: newest }] = await Promise.all([
    api.all("policies"),
    api.all("concepts"),
    api.get("decisions", { limit: 1 }),
  ]);
  if (!newest.length) {
    const keeps = policies.some((one) => one.keep_decisions);
    const next = keeps
      ? "They appear here as requests come in."
      : link("Give a policy some days to keep its decisions.", "#policies");
    return [heading("Review"), empty("No decisions are kept", next)];
  }
  const state = (memory.review ??= { concept: Object.keys(newest[0].concepts)[0].split("@")[0] });
  const [place, nextRun] = [h("div.view"), latest(api)];
  const open = async () => {
    const filters = {
      concept: state.concept,
      ...(state.policy && { policy: state.policy }),
      ...(state.which && { [state.which]: true }),
    };
    const queue = new Queue(nextRun(), filters);
    await attempt(place, "Loading…", () => queue.open().then(() => reviewing(context, queue, open)), open);
    place.querySelector(".desk")?.focus();
  };
  const filters = form(
    open,
    h(
      "div.filters",
      field(
        "Concept",
        select(
          state,
          "concept",
          concepts.map((one) => one.name),
        ),
      ),
      field("Policy", select(state, "policy", [["", "Any"], ...policies.map((one) => one.name)])),
      field("Decisions", select(state, "which", WHICH)),
      h("button", "Show"),
    ),
  );
  await open();
  return [heading("Review"), card(null, filters), place];
}

/** Shows the queue's current decision, and takes the keys for as long as the queue lasts. */
function reviewing(context, queue, lookAgain) {
  const { api, concept } = queue;
  const [shown, outcome, unsaved] = [h("div.view", { "aria-live": "polite" }), h("div"), h("div")];
  const draw = () => {
    const left = `${counted(queue.unmarked + queue.unseen, "decision")} without a mark`;
    fill(
      shown,
      hint(left),
      queue.current
        ? decision(queue)
        : [h("p", "That is the end of the queue."), button("Look again", lookAgain)],
    );
  };
  const move = async (step) => {
    queue.at = Math.max(0, Math.min(queue.at + step, queue.items.length));
    draw();
    if (!queue.current) await attempt(outcome, "Loading…", () => queue.fetchMore().then(draw));
  };
  const mark = (positive) => {
    const one = queue.current;
    if (!one) return;
    // The desk stays where it is, or the next key would mark another text than the one that was read.
    queue.mark(one, positive).catch((error) => {
      const back = () => {
        notice.remove();
        move(queue.items.indexOf(one) - queue.at);
      };
      const words = `The mark for “${one.text.slice(0, 60)}” was not saved. ${explain(error)} `;
      const notice = failure(words, button("Go back to it", back, { className: "plain" }));
      unsaved.append(notice);
      queue.settled().then(draw);
    });
    move(positive === undefined ? 0 : 1);
  };
  const undo = () => {
    const last = queue.items.findLastIndex((one, at) => at <= queue.at && queue.markOf(one) !== undefined);
    if (last < 0) return;
    queue.at = last;
    mark(undefined);
  };
  const teach = () =>
    attempt(outcome, "Counting…", async () => {
      await queue.settled();
      const { total } = await api.get("decisions/marks", { concept, limit: 1 });
      if (!total) refuse("Mark some decisions first.");
      showTeaching(
        context,
        concept,
        { from_marks: true },
        h("p", `It will learn from ${counted(total, "marked decision")}, under any policy.`),
      );
    });
  const actions = [
    { key: "y", label: "It shows it", act: () => mark(true) },
    { key: "n", label: "It does not", act: () => mark(false) },
    { key: "j", label: "Skip", act: () => move(1) },
    { key: "k", label: "Back", act: () => move(-1) },
    { key: "u", label: "Undo", act: undo },
  ];
  if (context.access.mayTeach(concept))
    actions.push({ key: "t", label: "Teach the marks", act: teach, className: "primary" });
  draw();
  return desk(api.signal, "Decision", `Does it show ${concept}?`, actions, unsaved, outcome, shown);
}

function decision(queue) {
  const { text, concepts, target, action, shadow, policy, key, created_at } = queue.current;
  const name = Object.keys(concepts).find((one) => one.split("@")[0] === queue.concept);
  const mark = queue.markOf(queue.current);
  return [
    h("p.text.long", highlighted(text, spansOf(concepts, [name]))),
    h(
      "div.notes",
      scoreTag(name, concepts[name], 0),
      mark !== undefined && h("span.tag.ready", mark ? "Marked: it shows it" : "Marked: it does not"),
    ),
    hint(
      `This ${target} ${shadow ? "would have been" : "was"} ${FATES[action]} under ${policy}${shadow ? " (in shadow)" : ""}${key ? `, for the key ${key}` : ""}, on ${when(created_at)}.`,
    ),
  ];
}
