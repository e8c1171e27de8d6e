// One audit, of any kind, with its report.

import { button } from "../ui/controls.js";
import { deleteButton } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { downloads, skippedRows } from "../ui/files.js";
import { attempt } from "../ui/runs.js";
import { follow } from "../ui/watching.js";
import { card, heading, link } from "../ui/widgets.js";
import { groupFindings } from "./groups.js";
import { pairFindings } from "./pairs.js";
import { parityFindings } from "./parity.js";

const FINDINGS = { parity: parityFindings, groups: groupFindings, pairs: pairFindings };

export async function auditView(context, id) {
  const { api, access } = context;
  const path = `audits/${id}`;
  const show = async (audit) => {
    const { summary, details } = await FINDINGS[audit.kind](audit, context);
    const files = downloads(
      api,
      { label: "Download the report", path: `${path}/report`, type: "text/html", name: `audit-${id}.html` },
      { label: "Download the CSV", path: `${path}/results`, type: "text/csv", name: `audit-${id}.csv` },
    );
    return [card("Summary", summary, audit.read.map(skippedRows), files), details];
  };
  const outcome = h("span");
  const resume = () =>
    attempt(outcome, "Resuming…", () => api.json("POST", `${path}/resume`).then(context.reload));
  const remedy = (audit) =>
    audit.budget && access.manages ? [" ", button("Go on from there", resume), outcome] : " Start it again.";
  const remove = access.manages && deleteButton(context, path, "this audit", "audits");
  return [
    heading("Audit", link("All audits", "#audits"), remove),
    await follow(api, path, "Measuring.", show, remedy),
  ];
}
