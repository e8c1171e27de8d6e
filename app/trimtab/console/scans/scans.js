// Earlier scans, beside the form that starts one.

import { refuse } from "../api.js";
import { detectorChoice } from "../concepts/choosing.js";
import { field, select, submit } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { FileField, TABLES, skippedRows } from "../ui/files.js";
import { counted, listed, when } from "../ui/format.js";
import { jobList } from "../ui/watching.js";
import { card, empty, heading, hint, link, status, warnings } from "../ui/widgets.js";

const [NONE, ALL] = ["\n", "*"]; // which no column and no concept is called

/** For a link that compares a concept's versions. */
export function scanWith(memory, versions) {
  Object.assign((memory.scan ??= {}), { policy: "", versions, concepts: [...versions] });
}

export async function scansView(context) {
  const row = (scan) => [
    [link(scan.read[0].file, `#scans/${scan.id}`), h("small.below", when(scan.created_at))],
    h("td.names", scan.policy ?? Object.keys(scan.concepts).join(", ")),
    scan.rows.toLocaleString("en"),
    status(scan),
  ];
  const none = empty(
    "No scans yet",
    "Score every row of a file. If it has labels, that also tests the detectors.",
  );
  const [list, starting] = await Promise.all([
    jobList(context.api, "scans", ["File", "Looked for", "Rows", "Status"], row, none),
    scanForm(context),
  ]);
  return [heading("Scans"), h("div.split.wide-first", list, card("Scan a file", starting))];
}

async function scanForm(context) {
  const state = (context.memory.scan ??= {});
  const choice = await detectorChoice(context, state);
  /** Labels that say nothing of whose they are measure one concept, and until that is chosen, none. */
  const post = (api, path) => {
    const { policy, concepts } = choice.value();
    const { label_column: chosen } = source.chosen.hints;
    const shared = path === "scans" && state.shared;
    const labels =
      chosen === NONE || (shared && !state.owner)
        ? { label_column: null, no_labels: true }
        : shared && state.owner !== ALL && { label_column: `${shared}=${state.owner}` };
    return api.json("POST", path, source.body({ policy, concept: concepts, ...labels }));
  };
  const column = (name, none, { columns, read }, onChosen) => {
    const { hints } = source.chosen;
    const own = { value: [hints[name] ?? ""].flat()[0] };
    const onchange = () => {
      hints[name] = own.value || null;
      onChosen?.(hints);
    };
    return select(
      own,
      "value",
      [
        ["", none],
        ...(name === "label_column" ? [[NONE, "No labels"]] : []),
        ...columns.filter((one) => one !== read[0].text_column),
      ],
      {
        onchange,
      },
    );
  };
  const otherLabels = (hints) => {
    for (const name of ["positive_label", "negative_label", "positive_from"]) delete hints[name];
    read();
  };
  const preview = (found) => {
    const [report] = found.read;
    const labels = found.label_columns.length ? listed(found.label_columns) : "None";
    const names = choice.names();
    const [only, ...others] = found.label_columns;
    const isShared =
      names.length > 1 &&
      only &&
      !others.length &&
      !found.warnings.some((one) => one.includes("has no labels for"));
    state.shared = isShared && only;
    return h(
      "div.preview",
      h(
        "strong",
        counted(found.rows, "row"),
        report.text_column && `, with the text in ${report.text_column}`,
      ),
      field(
        "Labels",
        column(
          "label_column",
          source.chosen.hints.label_column ? "Find them" : `As found: ${labels}`,
          found,
          otherLabels,
        ),
        "With labels, the scan measures the detectors",
      ),
      isShared &&
        field(
          `The concept that ${only} is about`,
          select(state, "owner", [["", "None: do not measure"], ...names, [ALL, "Every one"]]),
        ),
      field(
        "Measure apart for each",
        column("slice_column", "Nothing", found),
        "Such as a column of languages or groups",
      ),
      skippedRows(report),
      warnings(found),
      found.warnings.some((one) => one.startsWith("No labels were read")) &&
        hint("To use that column, choose it under Labels. You are then asked what its labels mean."),
    );
  };
  const read = () =>
    source.file && source.send("Reading…", async (api) => preview(await post(api, "scans/preview")));
  const source = new FileField(context.api, state, TABLES, read, { sides: true });
  choice.element.addEventListener("change", read);
  const start = async (api) => {
    if (!source.file) refuse("Choose a file.");
    location.hash = `scans/${(await post(api, "scans")).id}`;
  };
  read();
  return source.form(
    () => source.send("Sending…", start),
    choice.element,
    source.element,
    source.outcome,
    h("div.actions", submit("Scan")),
  );
}
