// A concept from the file that Export made, here or on another server.

import { refuse } from "../api.js";
import { submit } from "../ui/controls.js";
import { ask } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { FileField } from "../ui/files.js";
import { reference } from "../ui/format.js";
import { existing, learnedFrom, nameField } from "./naming.js";

export function importForm({ api, memory }) {
  const state = (memory.importing ??= { name: "" });
  const name = nameField(state);
  const suggest = () => name.suggest(source.file?.name.replace(/(-\d+)?( \(\d+\))?\.\w+$/, ""));
  const source = new FileField(api, state, "An exported concept, whose name ends in .trimtab", suggest);
  const add = async (activate) => {
    const concept = await api.json("POST", "concepts/import", source.body({ name: state.name, activate }));
    delete memory.importing;
    location.hash = `concepts/${reference(concept)}`;
  };
  const upload = async () => {
    if (!source.file) refuse("Choose a file.");
    const [taken] = await existing(api, [state.name]);
    if (!taken) return add(true);
    ask(`Import into ${taken.name}?`, h("p", `${learnedFrom(taken)} The file becomes its next version.`), [
      { label: "Import it, and decide later", act: () => add(false), className: "primary" },
      { label: "Use it at once", act: () => add(true), className: "danger" },
    ]);
  };
  return source.form(
    () => source.send("Sending…", upload),
    source.element,
    name.element,
    source.outcome,
    h("div.actions", submit("Import it")),
  );
}
