// The API key: asking for one, and what it may do.

import { key } from "./api.js";
import { isExact } from "./concepts/stages.js";
import { conceptsOf } from "./policies/parts.js";
import { field, form, input, submit } from "./ui/controls.js";
import { h } from "./ui/dom.js";
import { card, failure, heading, hint } from "./ui/widgets.js";

/** `pinned` is the key's policy. Only a key that `oversees` may read users' texts or write policies. */
export async function accessOf(api, info) {
  const pinned = info.key?.policy ? await api.get(`policies/${info.key.policy}`) : null;
  const manages = info.key?.scope !== "use";
  const locked = pinned ? conceptsOf(pinned) : [];
  const exact = manages ? (await api.all("concepts")).filter(isExact).map((one) => one.name) : [];
  const mayChange = (concept) => manages && !locked.includes(concept);
  return {
    pinned,
    manages,
    oversees: manages && !pinned,
    mayChange,
    mayTeach: (concept) => mayChange(concept) && !exact.includes(concept),
  };
}

export function keyForm(refusal, onEntered) {
  const state = {};
  const enter = () => {
    key.set(state.secret.trim());
    onEntered();
  };
  const secret = { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" };
  return h(
    "div.narrow",
    heading("This server needs a key"),
    card(
      null,
      form(
        enter,
        field("Key", input(state, "secret", secret), "It is kept in this tab until you close it"),
        submit("Continue"),
      ),
      refusal && failure(refusal),
      hint("To make one, run this on the server: ", h("code", "trimtab keys create NAME --scope manage")),
    ),
  );
}
