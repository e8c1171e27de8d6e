// The name of a new concept, which may already be another's.

import { NAME, NAME_HINT, field, input } from "../ui/controls.js";
import { counted } from "../ui/format.js";

/** `suggest` names it after a file, unless the name has been typed. */
export function nameField(state) {
  const control = input(state, "name", NAME);
  const suggest = (stem = "") => {
    if (state.name && state.name !== state.suggested) return;
    const name = stem.replace(/[^A-Za-z0-9_.-]+/g, "-").replace(/^[_.-]+/, "");
    control.value = state.name = state.suggested = name.slice(0, NAME.maxLength);
  };
  return { element: field("Name", control, NAME_HINT), suggest };
}

/** The versions that are in use under any of these names. */
export async function existing(api, names) {
  return (await api.all("concepts")).filter((concept) => names.includes(concept.name));
}

export function learnedFrom({ name, version, positives, negatives }) {
  return `${name} exists: its version ${version} has ${counted(positives + negatives, "sentence")}.`;
}
