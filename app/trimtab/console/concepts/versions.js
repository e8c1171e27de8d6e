// A concept's versions: compare them, put one in use, or go back to an earlier one.

import { scanWith } from "../scans/scans.js";
import { button } from "../ui/controls.js";
import { ask } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { counted, fixed, reference, share, when } from "../ui/format.js";
import { actionLink, card, hint, link, table } from "../ui/widgets.js";
import { pointOf } from "./quality.js";

function useButton({ change }, version, versions) {
  if (!change || version.active || version.status !== "ready") return null;
  const active = versions.find((one) => one.active);
  const label = `${version.version < active?.version ? "Roll back to" : "Use"} version ${version.version}`;
  const effect = h(
    "p",
    `Every caller of ${version.name} gets it from the next request${active ? `, in place of version ${active.version}` : ""}.`,
  );
  const act = () => change(version, { active_version: version.version });
  return button(label, () => ask(`${label}?`, effect, [{ label: "Use it", act, className: "primary" }]));
}

export function notInUse(page, concept, versions) {
  return h(
    "div.notice.warning.actions",
    h("span", "This version is not in use."),
    useButton(page, concept, versions),
  );
}

export function versionsCard(page, shown, versions) {
  const active = versions.find((one) => one.active);
  const row = (one) => [
    link(`Version ${one.version}`, `#concepts/${reference(one)}`),
    (one.version !== shown.version && useButton(page, one, versions)) ||
      h(
        `span.tag.${one.active ? "ready" : one.status === "failed" ? "failed" : "calm"}`,
        one.active ? "in use" : one.status,
      ),
    when(one.created_at),
    String(one.positives + one.negatives),
    fixed(one.held_out_auroc),
    share(pointOf(one)?.recall),
    share(pointOf(one)?.false_positive_rate),
  ];
  const rival = shown.active ? versions.findLast((one) => !one.active && one.status === "ready") : active;
  const pair = rival && [rival, shown].sort((a, b) => a.version - b.version);
  const headings = ["Version", "Status", "Made", "Sentences", "AUROC", "Caught", "False alarms"];
  return card(
    "Versions",
    table("Versions", headings, versions.toReversed().map(row)),
    hint("Each is measured on its own sentences. A file of yours compares two on the same texts."),
    pair &&
      page.access.oversees &&
      actionLink(`Compare versions ${pair[0].version} and ${pair[1].version} on a file`, "#scans", () =>
        scanWith(page.memory, pair.map(reference)),
      ),
  );
}

export function comparisonCard({ comparison, version }) {
  if (!comparison) return null;
  const { base, before, after, sentences, no_worse } = comparison;
  const row = (name, one) => [
    name,
    fixed(one.auroc),
    String(one.threshold),
    share(one.recall),
    share(one.false_positive_rate),
  ];
  const earlier = `version ${base.split("@")[1]}`;
  return card(
    `Against ${earlier}`,
    h(
      "p",
      `On the ${counted(sentences, "sentence")} that both have, this version is ${no_worse ? "no worse" : "worse"} at telling them apart, whatever its threshold. The table has each at its own.`,
    ),
    table(
      `Against ${earlier}`,
      ["Version", "AUROC", "At", "Caught", "False alarms"],
      [row(base.split("@")[1], before), row(String(version), after)],
    ),
  );
}
