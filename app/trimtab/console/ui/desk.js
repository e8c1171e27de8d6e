// A card that is worked by keyboard: each action has a button and a key.

import { button } from "./controls.js";
import { h } from "./dom.js";

/** Each action has a `key`, a `label` and what to `act`. It takes the keys until `signal` ends. */
export function desk(signal, label, title, actions, ...content) {
  const buttons = actions.map(({ key, label: text, act, className }) =>
    button([text, h("kbd", { "aria-hidden": true }, key)], act, { className, "aria-keyshortcuts": key }),
  );
  const onKey = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    if (event.target.closest("select, input, textarea") || document.querySelector("dialog[open]")) return;
    actions.find((one) => one.key === event.key.toLowerCase())?.act();
  };
  addEventListener("keydown", onKey, { signal });
  const parts = [h("h2", title), h("div.actions", buttons), content];
  return h("section.card.desk", { tabIndex: -1, "aria-label": label }, parts);
}
