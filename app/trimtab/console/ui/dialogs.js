// Modal dialogs.

import { button } from "./controls.js";
import { fill, h, keepFocus } from "./dom.js";
import { attempt } from "./runs.js";
import { hint } from "./widgets.js";

/** `content` is given the way to close it. */
export function dialog(title, content, onClose) {
  const opener = document.activeElement;
  const onclose = () => {
    element.remove();
    keepFocus(opener);
    onClose?.();
  };
  const element = h("dialog", { "aria-label": title, onclose });
  document.querySelector("main").append(
    fill(
      element,
      h("h2", title),
      content(() => element.close()),
    ),
  );
  element.showModal();
}

/** Asks before acting. Each choice has a `label`, what to `act`, and perhaps a `className`. */
export function ask(title, explanation, choices, refusal = "Cancel") {
  dialog(title, (close) => {
    const outcome = h("div");
    const choice = ({ label, act, className }) => {
      const choose = async () => {
        buttons.forEach((one) => (one.disabled = true));
        await attempt(outcome, "One moment…", () => act().then(close));
        buttons.forEach((one) => (one.disabled = false));
        keepFocus(...buttons);
      };
      return button(label, choose, { className });
    };
    const buttons = choices.map(choice);
    return [explanation, outcome, h("div.actions", button(refusal, close), buttons)];
  });
}

/** Asks, deletes what is at `path`, and goes to the view `next`. `loss` says what else goes with it. */
export function deleteButton({ api, reload }, path, what, next, loss = () => null) {
  const act = async () => {
    await api.fetch("DELETE", path);
    go(next, reload);
  };
  const choices = [{ label: "Delete it", act, className: "danger" }];
  return button("Delete", () =>
    ask(`Delete ${what}?`, [loss(), hint("This cannot be undone.")], choices, "Keep it"),
  );
}

/** Shows a view afresh, even if it is the one that is open. */
export function go(view, reload) {
  if (location.hash === `#${view}`) reload();
  else location.hash = view;
}
