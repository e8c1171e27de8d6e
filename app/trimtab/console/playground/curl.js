// Hands a run of the playground on to a backend, as a command.

import { button } from "../ui/controls.js";
import { dialog } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** The key itself stays out of it. */
export function showCurl({ path, body }, info, title) {
  const fields = Object.entries(body).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  const command = [
    `curl -s ${quoted(new URL(path, location.href).href)}`,
    "-H 'Content-Type: application/json'",
    ...(info.key ? ['-H "Authorization: Bearer $TRIMTAB_KEY"'] : []),
    `-d ${quoted(`{\n    ${fields.join(",\n    ")}}`)}`,
  ].join(" \\\n  ");
  dialog(title, (close) => {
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
