// Earlier audits, beside the forms that start one.

import { tabs } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { fixed, when } from "../ui/format.js";
import { jobList } from "../ui/watching.js";
import { card, empty, heading, hint, link, status } from "../ui/widgets.js";
import { groupsForm, pairsForm, parityForm } from "./forms.js";

const KINDS = { groups: "Groups", pairs: "Pairs" };

export async function auditsView(context) {
  const row = (audit) => [
    link(when(audit.created_at), `#audits/${audit.id}`),
    h(
      "td.names",
      KINDS[audit.kind] ?? `Words: ${Object.keys(audit.contrast).join(" / ")}`,
      audit.policy && h("small.below", `under ${audit.policy}`),
    ),
    status(audit),
    audit.kind === "parity" && audit.summary
      ? [
          `${fixed(audit.summary.mean_gap_before)} → ${fixed(audit.summary.mean_gap_after)}`,
          h("small.below", audit.top_k ? `top ${audit.top_k} tokens` : "all tokens"),
        ]
      : "–",
  ];
  const none = empty("No audits yet", "Start one to see how far the model leans, and what evens it.");
  const [list, starting] = await Promise.all([
    jobList(context.api, "audits", ["Started", "Of", "Status", "Mean gap"], row, none),
    context.access.manages ? forms(context) : hint("To start one, enter a key with the scope manage."),
  ]);
  return [heading("Audits"), h("div.split.wide-first", list, card("Start an audit", starting))];
}

async function forms(context) {
  const [concepts, policies] = await Promise.all([context.api.all("concepts"), context.api.all("policies")]);
  const known = { ...context, concepts, policies: policies.filter((one) => !one.upstream_model) };
  return tabs(context.memory, "auditing", [
    ["Words", () => parityForm(known)],
    ...(context.info.writes ? [["Groups", () => groupsForm(known)]] : []),
    ["Pairs", () => pairsForm(known)],
  ]);
}
