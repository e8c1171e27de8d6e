// Take what the playground does to a backend: as a command, or as a policy.

import { NAME, NAME_HINT, button, field, form, input, submit } from "./controls.js";
import { fill, h } from "./dom.js";
import { dialog } from "./dialogs.js";
import { attempt } from "./runs.js";
import { hint, warning } from "./widgets.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** The key itself stays out of it. */
export function showCurl(body, info) {
  const fields = Object.entries(body).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  const command = [
    `curl -s ${quoted(new URL("generate", location.href).href)}`,
    "-H 'Content-Type: application/json'",
    ...(info.key ? ['-H "Authorization: Bearer $TRIMTAB_KEY"'] : []),
    `-d ${quoted(`{\n    ${fields.join(",\n    ")}}`)}`,
  ].join(" \\\n  ");
  dialog("The same request with curl", (close) => {
    const outcome = h("p.hint", { role: "status" }, "It is selected, ready to copy.");
    // There is no clipboard over plain HTTP, except from this machine.
    navigator.clipboard?.writeText(command).then(
      () => fill(outcome, "It is on the clipboard."),
      () => {},
    );
    const shown = h("pre", { tabIndex: 0, onfocus: () => getSelection().selectAllChildren(shown) }, command);
    return [shown, outcome, h("div.actions", button("Close", close))];
  });
}

export function showSavePolicy(api, policy) {
  dialog("Save as policy", (close) => {
    const [state, outcome] = [{}, h("div.outcome", { "aria-live": "polite" })];
    const saveUnlessTaken = async (name) => {
      if (!(await api.all("policies")).some((one) => one.name === name)) return save(name);
      const replace = button("Replace it", () => attempt(outcome, "Saving…", () => save(name)), {
        className: "danger",
      });
      return [warning(`${name} exists, and its callers would change at once.`), replace];
    };
    const save = async (name) => {
      await api.json("PUT", `policies/${name}`, policy);
      return h(
        "p.notice",
        "Saved. Send ",
        h("code", `"policy": "${name}"`),
        ", or name it as the model under /v1.",
      );
    };
    return form(
      () => attempt(outcome, "Saving…", () => saveUnlessTaken(state.name)),
      hint("It keeps the concepts, guards and balance, and not the prompt or the sampling."),
      field("Name", input(state, "name", NAME), NAME_HINT),
      outcome,
      h("div.actions", submit("Save"), button("Close", close)),
    );
  });
}
