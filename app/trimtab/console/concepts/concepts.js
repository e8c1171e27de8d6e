// All concepts, beside the forms for new ones.

import { tabs } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { counted, fixed, reference } from "../ui/format.js";
import { onChange, watch } from "../ui/watching.js";
import { card, empty, heading, hint, link, status, table } from "../ui/widgets.js";
import { batchForm } from "./batch.js";
import { importForm } from "./importing.js";
import { descriptionForm, ruleForm } from "./starting.js";
import { uploadForm } from "./upload.js";

export async function conceptsView(context) {
  const { api, access, memory } = context;
  const list = h("div");
  const row = ([concept, ...others]) => {
    const newer = others.find((one) => one.version > concept.version);
    return [
      [
        link(concept.name, `#concepts/${concept.name}`),
        concept.warnings.length > 0 && h("small.doubts", counted(concept.warnings.length, "warning")),
      ],
      [
        status(concept),
        newer &&
          h(
            "small.newer",
            link(`Version ${newer.version}`, `#concepts/${reference(newer)}`),
            status(newer, "not in use"),
          ),
      ],
      fixed(concept.held_out_auroc, 2),
      String(concept.positives + concept.negatives),
    ];
  };
  const draw = (versions) => {
    const rows = [...Map.groupBy(versions, (one) => one.name).values()].map(row);
    fill(
      list,
      rows.length
        ? card(null, table("Concepts", ["Concept", "Status", "AUROC", "Sentences"], rows))
        : empty("No concepts yet", "Teach the model its first from a file, or from a few sentences."),
    );
  };
  const read = async () => [...(await api.all("concepts")), ...(await api.all("concepts", { newest: true }))];
  await watch(
    api,
    read,
    onChange((versions) => versions, draw),
  );
  const adding = access.manages
    ? tabs(memory, "adding", [
        ["One concept", () => uploadForm(context)],
        ...(access.oversees ? [["From a description", () => descriptionForm(context)]] : []),
        ["A rule", () => ruleForm(context)],
        ["Several", () => batchForm(context)],
        ["Import", () => importForm(context)],
      ])
    : hint("This key can only use concepts. To add one, enter a key with the scope manage.");
  return [heading("Concepts"), h("div.split.wide-first", list, card("Teach a concept", adding))];
}
