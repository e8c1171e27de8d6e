// Corrections gather from wherever a result is shown, and are then taught together as a new version.

import { button, field, form, select, submit } from "../ui/controls.js";
import { dialog, go } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { counted, reference } from "../ui/format.js";
import { scoreTag } from "../ui/highlight.js";
import { attempt, later } from "../ui/runs.js";
import { hint } from "../ui/widgets.js";

const WHEN = [
  ["if_better", "If it is no worse"],
  ["now", "At once"],
  ["later", "When I say so"],
];

const gathered = ({ memory }) => (memory.corrections ??= []);

/** Offers to teach that `text` does, or does not, show a concept. */
export function correctButton(context, correction, label = "Wrong?") {
  const { concept, text, positive } = correction;
  if (!context.access.mayTeach(concept) || !text.trim()) return null;
  const isSame = (one) => one.concept === concept && one.text === text;
  const isChosen = () => gathered(context).some((one) => isSame(one) && one.positive === positive);
  const toggle = () => {
    const others = gathered(context).filter((one) => !isSame(one));
    context.memory.corrections = isChosen() ? others : [...others, correction];
    showCorrections(context);
  };
  const title = `Teach that this ${positive ? "shows" : "does not show"} ${concept}`;
  const element = button(label, toggle, { className: "plain correct", title });
  const draw = () => element.setAttribute("aria-pressed", isChosen());
  element.addEventListener("corrected", draw);
  draw();
  return element;
}

/** One text's score for each concept, each with the way to correct it. */
export function verdicts(context, text, found, names) {
  return names.map((name, index) => {
    const correction = { concept: name.split("@")[0], text, positive: !found[name].flagged };
    return h("span.verdict", scoreTag(name, found[name], index), correctButton(context, correction));
  });
}

/** The bar at the foot of every view. */
export function showCorrections(context) {
  const line = ([concept, its]) => {
    const drop = () => {
      context.memory.corrections = gathered(context).filter((one) => !its.includes(one));
      showCorrections(context);
    };
    const side = (positive) => its.filter((one) => one.positive === positive).map((one) => one.text);
    const sentences = { positives: side(true), ...(side(false).length && { negatives: side(false) }) };
    const listing = its.map((one) =>
      h("li", h("strong", one.positive ? "Shows it: " : "Does not: "), one.text),
    );
    const teach = () => showTeaching(context, concept, sentences, h("ul.preview", listing), drop);
    return h(
      "div.actions",
      h("span", `${counted(its.length, "correction")} to ${concept}, not yet taught`),
      button(`Teach ${concept}`, teach, { className: "primary" }),
      button("Discard", drop),
    );
  };
  const mine = gathered(context).filter((one) => context.access.mayTeach(one.concept));
  fill(document.querySelector("#corrections"), [...Map.groupBy(mine, (one) => one.concept)].map(line));
  for (const one of document.querySelectorAll(".correct")) one.dispatchEvent(new Event("corrected"));
}

/** Asks how to teach `sentences`, which are an upload's fields, and then opens the new version. */
export function showTeaching({ api, reload }, name, sentences, what, onTaught) {
  dialog(`Correct ${name}`, (close) =>
    later(async () => {
      const versions = await api.all(`concepts/${name}/versions`);
      const [state, outcome] = [{ base: name }, h("div")];
      const teach = async () => {
        const activate = state.when === "if_better" ? state.when : state.when === "now";
        const made = await api.json("POST", "concepts", { name, base: state.base, activate, ...sentences });
        onTaught?.();
        go(`concepts/${reference(made)}`, reload);
      };
      const bases = versions.map((one) => [
        reference(one),
        `Version ${one.version}${one.active ? ", in use" : ""}`,
      ]);
      const element = form(
        () => attempt(outcome, "Sending…", teach),
        what,
        h(
          "div.row",
          field("Add to", select(state, "base", [[name, "The version that is or will be in use"], ...bases])),
          field("Use the new version", select(state, "when", WHEN)),
        ),
        hint("The old version stays, so you can always go back."),
        outcome,
        h("div.actions", submit("Teach it"), button("Cancel", close)),
      );
      requestAnimationFrame(() => element.querySelector(".primary").focus());
      return element;
    }),
  );
}
