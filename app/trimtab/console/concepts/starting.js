// Concepts that need no labelled sentences: a description with a pile, and the kinds that are only configured.

import { refuse } from "../api.js";
import { checkboxes, field, form, input, select, submit, textarea } from "../ui/controls.js";
import { ask } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { FileField, TABLES } from "../ui/files.js";
import { counted, lines, reference } from "../ui/format.js";
import { attempt } from "../ui/runs.js";
import { hint, link, warnings } from "../ui/widgets.js";
import { existing, learnedFrom, nameField } from "./naming.js";

const ENTITIES = [
  ["card", "Card numbers"],
  ["iban", "IBANs"],
  ["email", "Email addresses"],
  ["phone", "Phone numbers"],
  ["ip", "IP addresses"],
  ["secret", "Passwords and keys"],
  ["person", "People's names"],
];

/** For the pages on which a newcomer may arrive. */
export const describeLink = ({ access }) =>
  access.oversees && link("To find something in texts without labels, start from a description.", "#label");

export function descriptionForm({ api, memory }) {
  const state = (memory.describing ??= { name: "", description: "" });
  const post = (its, more) =>
    its.json(
      "POST",
      "concepts",
      source.body({ description: state.description, steering: false, ...more }, "unlabelled"),
    );
  const preview = (trial) =>
    h(
      "div.preview",
      h("strong", `${counted(trial.unlabelled, "text")}, from ${trial.read[0].text_column}`),
      warnings(trial.read[0]),
    );
  const read = () => {
    const trial = { name: "trial", description: "A trial", dry_run: true };
    if (source.file) source.send("Reading…", (its) => post(its, trial).then(preview));
  };
  const source = new FileField(api, state, `Your own texts, without labels. ${TABLES}`, read);
  const start = async (its) => {
    if (!source.file) refuse("Choose a file of your texts, such as an export of comments.");
    const [taken] = await existing(api, [state.name]);
    if (taken) refuse(`${learnedFrom(taken)} Choose another name.`);
    await post(its, { name: state.name });
    delete memory.describing;
    location.hash = `label/${state.name}`;
  };
  read();
  const example = { rows: 2, required: true, placeholder: "Offers to buy or sell an account" };
  return source.form(
    () => source.send("Sending…", start),
    hint("Describe what to find, and then answer yes or no about some of your texts."),
    nameField(state).element,
    field(
      "What to find",
      textarea(state, "description", example),
      "Say what such texts are about, not that they are forbidden",
    ),
    source.element,
    source.outcome,
    h("div.actions", submit("Start labelling")),
  );
}

/** Each kind's title, its controls, and its configuration. */
const KINDS = {
  terms: {
    title: "A list of words or names",
    controls: (state) => field("Terms", textarea(state, "terms", { rows: 5, required: true }), "One a line"),
    value: (state) => lines(state.terms),
  },
  pattern: {
    title: "A pattern",
    controls: (state) =>
      field("Regular expression", input(state, "pattern", { required: true, placeholder: "ORD-[0-9]{8}" })),
    value: (state) => state.pattern,
  },
  entities: {
    title: "Personal data",
    controls: (state) => checkboxes(ENTITIES, state.entities),
    value: (state) => (state.entities.length ? state.entities : refuse("Tick at least one kind of data.")),
  },
  classifier: {
    title: "A public classifier's label",
    controls: (state) => [
      field("Classifier", input(state, "model", { required: true }), "One that this server allows"),
      field("Its label", input(state, "label", { required: true, placeholder: "threat" })),
    ],
    value: ({ model, label }) => ({ model, label }),
  },
};

export function ruleForm({ api, memory }) {
  const state = (memory.rule ??= {
    name: "",
    entities: ["card", "email", "phone"],
    model: "unitary/toxic-bert",
  });
  const [controls, outcome] = [h("div.view"), h("div")];
  const show = () => fill(controls, KINDS[state.kind].controls(state));
  const kinds = Object.entries(KINDS).map(([kind, { title }]) => [kind, title]);
  const kind = select(state, "kind", kinds, { onchange: show });
  const make = async () => {
    const made = await api.json("POST", "concepts", {
      name: state.name,
      [state.kind]: KINDS[state.kind].value(state),
    });
    delete memory.rule;
    location.hash = `concepts/${reference(made)}`;
  };
  const makeUnlessTaken = async () => {
    const [taken] = await existing(api, [state.name]);
    if (!taken) return make();
    if (taken.kind !== state.kind)
      refuse(`${taken.name} exists, and is of another kind. Choose another name.`);
    const effect = hint("Its callers get a version that finds only what you gave here. You can go back.");
    ask(`Replace ${taken.name}?`, effect, [{ label: "Replace it", act: make, className: "danger" }]);
  };
  return form(
    () => attempt(outcome, "Sending…", makeUnlessTaken),
    nameField(state).element,
    field("What it finds", kind),
    show(),
    outcome,
    h("div.actions", submit("Make it")),
  );
}
