// Modal dialogs.

import { button } from "./controls.js";
import { fill, h } from "./dom.js";
import { attempt } from "./runs.js";
import { hint } from "./widgets.js";

/** `content` is given the way to close it. */
export function dialog(title, content) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() });
  document.querySelector("main").append(
    fill(
      element,
      h("h2", title),
      content(() => element.close()),
    ),
  );
  element.showModal();
}

export function deleteButton(api, path, what, next) {
  const ask = () =>
    dialog(`Delete ${what}?`, (close) => {
      const outcome = h("div");
      const remove = () =>
        attempt(outcome, "Deleting…", async () => {
          await api.fetch("DELETE", path);
          location.hash = next;
        });
      const choices = [button("Keep it", close), button("Delete it", remove, { className: "danger" })];
      return [hint("This cannot be undone."), outcome, h("div.actions", choices)];
    });
  return button("Delete", ask);
}
