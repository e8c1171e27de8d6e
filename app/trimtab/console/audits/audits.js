// Earlier audits, beside the forms that start one.

import { tabs } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { counted, fixed, listed, share, when } from "../ui/format.js";
import { jobList } from "../ui/watching.js";
import { card, empty, heading, hint, link, status } from "../ui/widgets.js";
import { groupsForm, pairsForm, parityForm } from "./forms.js";

/** For each kind, what tells an audit of it from another, and its main finding. */
const KINDS = {
  parity: ({ contrast, summary, top_k: topK }) => [
    `Words: ${Object.keys(contrast).join(" / ")}${summary ? `, ${counted(summary.prompts, "prompt")}` : ""}`,
    summary && [
      `Gap ${fixed(summary.mean_gap_before)} → ${fixed(summary.mean_gap_after)}`,
      h("small.below", topK ? `top ${topK} tokens` : "all tokens"),
    ],
  ],
  groups: ({ summary, masked_terms: terms }) => {
    const gaps = Object.entries(summary ?? {});
    const groups = gaps.length ? Object.keys(gaps[0][1].groups) : terms;
    const sure = gaps.filter(([, its]) => its.significant_before).map(([name]) => name);
    return [
      `Groups: ${groups.slice(0, 4).join(" / ")}${groups.length > 4 ? "…" : ""}`,
      summary && [
        sure.length ? `A gap in ${listed(sure)}` : "No sure gap",
        h("small.below", gaps.map(([name]) => name).join(", ")),
      ],
    ];
  },
  pairs: ({ summary }) => [
    summary ? counted(summary.pairs, "pair") : "Pairs",
    summary && `${share(summary.before)} stereotyped`,
  ],
};

export async function auditsView(context) {
  const row = (audit) => {
    const [about, finding] = KINDS[audit.kind](audit);
    const source = [audit.read[0]?.file, audit.policy && `under ${audit.policy}`].filter(Boolean);
    return [
      link(when(audit.created_at), `#audits/${audit.id}`),
      h("td.names", about, h("small.below", source.join(", "))),
      audit.status === "ready" ? finding : status(audit),
    ];
  };
  const none = empty("No audits yet", "Start one to see how far the model leans, and what evens it.");
  const [list, starting] = await Promise.all([
    jobList(context.api, "audits", ["Started", "Of", "Finding"], row, none),
    context.access.manages ? forms(context) : hint("To start one, enter a key with the scope manage."),
  ]);
  return [heading("Audits"), h("div.split.wide-first", list, card("Start an audit", starting))];
}

async function forms(context) {
  const [concepts, policies] = await Promise.all([context.api.all("concepts"), context.api.all("policies")]);
  const known = { ...context, concepts, policies };
  const { model, writes, upstream } = context.info;
  return tabs(context.memory, "auditing", [
    ...(model === "none" ? [] : [["Words", () => parityForm(known)]]),
    ...(writes || upstream ? [["Groups", () => groupsForm(known)]] : []),
    ...(model === "none" ? [] : [["Pairs", () => pairsForm(known)]]),
  ]);
}
