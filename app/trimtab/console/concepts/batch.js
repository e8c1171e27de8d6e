// Several concepts from one file: one for each column of labels, or for each label in one column.

import { refuse } from "../api.js";
import { NAME, checkbox, field, input, submit } from "../ui/controls.js";
import { ask } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { FileField, TABLES } from "../ui/files.js";
import { counted } from "../ui/format.js";
import { attempt } from "../ui/runs.js";
import { hint } from "../ui/widgets.js";
import { existing, learnedFrom } from "./naming.js";

export function batchForm({ api, memory, access, reload }) {
  const state = (memory.batch ??= { policy: "" });
  const outcome = h("div");
  let found = [];

  const read = async (its) => {
    const { items } = await its.json(
      "POST",
      "concepts/batch",
      source.body({ dry_run: true, unnamed: "concept" }),
    );
    const byColumn = new Set(items.map((one) => one.read[0].label_column)).size === items.length;
    found = items.map(({ name, positives, negatives, read: [report] }) => ({
      name,
      wanted: true,
      field: byColumn ? "label_column" : "positive_label",
      label: byColumn ? report.label_column : report.positive_label[0],
      counts: `${counted(positives, "positive")}, ${counted(negatives, "negative")}`,
    }));
    return h("fieldset.preview", h("legend", "Make a concept of"), found.map(choice));
  };
  const showFile = () => {
    found = [];
    if (source.file) source.send("Reading…", read);
  };
  const source = new FileField(api, state, TABLES, showFile, { several: "label_column" });
  const upload = async () => {
    const wanted = found.filter((one) => one.wanted);
    if (!wanted.length) refuse("Choose a file with labels, and tick at least one of them.");
    const fields = {
      [wanted[0].field]: wanted.map((one) => `${one.label}=${one.name}`),
      policy: state.policy || null,
    };
    const learn = async () => {
      await api.json("POST", "concepts/batch", source.body(fields));
      delete memory.batch;
      reload();
    };
    const taken = await existing(
      api,
      wanted.map((one) => one.name),
    );
    if (!taken.length) return learn();
    const explanation = [
      taken.map((one) => h("p", learnedFrom(one))),
      hint("A replacement knows only this file. You can go back, or give the new concepts other names."),
    ];
    ask(`Replace ${counted(taken.length, "concept")}?`, explanation, [
      { label: "Replace", act: learn, className: "danger" },
    ]);
  };
  showFile();
  return source.form(
    () => attempt(outcome, "Sending…", upload),
    hint("Each column of labels, or each label in one column, becomes a detector."),
    source.element,
    source.outcome,
    access.oversees &&
      field(
        "Policy to guard with them",
        input(state, "policy", { ...NAME, required: false }),
        "A new one is made, and one that exists gains the guards. It may be empty",
      ),
    outcome,
    h("div.actions", submit("Learn them")),
  );
}

function choice(one) {
  const name = input(one, "name", { ...NAME, "aria-label": `Name for ${one.label}` });
  const want = (on) => (name.disabled = !(one.wanted = on));
  return h("div.row", checkbox(h("span", one.label, h("small.below", one.counts)), true, want), name);
}
