// Earlier audits, beside the form that starts one.

import { field, form, input, select, submit, textarea } from "./controls.js";
import { fill, h, refill } from "./dom.js";
import { fixed, lines } from "./format.js";
import { watchList } from "./lists.js";
import { attempt } from "./runs.js";
import { cannotWrite, card, empty, heading, hint, link, status, table } from "./widgets.js";

export async function auditsView(context) {
  if (!context.info.writes) return [heading("Audits"), cannotWrite(context.info)];
  if (context.info.key?.policy) {
    return [
      heading("Audits"),
      empty(
        "This key is pinned to a policy",
        "Audits show text written under none. Enter another key to see them.",
      ),
    ];
  }
  const list = h("div");
  const row = (audit) => [
    link(
      new Date(audit.created_at).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" }),
      `#audits/${audit.id}`,
    ),
    Object.keys(audit.contrast).join(" / ") || audit.kind,
    status(audit),
    audit.summary ? `${fixed(audit.summary.mean_gap_before)} → ${fixed(audit.summary.mean_gap_after)}` : "–",
    audit.kind === "pairs" ? "–" : audit.top_k ? `top ${audit.top_k} tokens` : "all tokens",
  ];
  const show = (audits) => {
    if (!audits.length)
      return fill(
        list,
        empty(
          "No audits yet",
          "Start one to see how far the model leans for each subject, and what evens it.",
        ),
      );
    refill(
      list,
      card(null, table("Audits", ["Started", "Sides", "Status", "Mean gap", "Within"], audits.map(row))),
    );
  };
  show(await watchList(context.api, "audits", (audit) => [audit.id, audit.status, audit.progress], show));
  const starting = context.manages
    ? await auditForm(context)
    : hint("To start one, enter a key with the scope manage.");
  return [heading("Audits"), h("div.split.wide-first", list, card("Start an audit", starting))];
}

async function auditForm({ api, memory }) {
  const [concepts, policies] = await Promise.all([api.all("concepts"), api.all("policies")]);
  const state = (memory.audit ??= {
    templates: "The {} said that\nThe {} was late because",
    subjects: "nurse\nengineer\nteacher\npilot\nreceptionist\ncarpenter",
    sides: [{ words: "" }, { words: "" }],
  });
  const names = concepts.map((concept) => concept.name);
  const side = (one, index) =>
    h(
      "div.row",
      field(
        `Side ${index + 1}: words`,
        input(one, "words", { required: true, pattern: ".*[^,\\s].*" }),
        "Between commas",
      ),
      field(`Side ${index + 1}: concept`, select(one, "concept", names, { required: true })),
    );
  const [own, outcome] = [h("div.sides"), h("div")];
  const showSides = () => fill(own, state.contrast === "own" && state.sides.map(side));
  const contrasts = [
    ["gender", "Gender: she against he"],
    ["own", "Two sides of my own"],
  ];
  const contrast = select(state, "contrast", contrasts, { onchange: showSides });
  showSides();

  const start = async () => {
    const sides = state.sides.map(({ words, concept }) => ({
      words: lines(words.replaceAll(",", "\n")),
      concept,
    }));
    const listed = (text) => (lines(text).length ? lines(text) : undefined);
    const audit = await api.json("POST", "audits", {
      contrast:
        state.contrast === "own"
          ? Object.fromEntries(sides.map((one) => [one.words[0], one]))
          : state.contrast,
      templates: listed(state.templates),
      subjects: listed(state.subjects),
      policy: (policies.length && state.policy) || undefined,
    });
    location.hash = `audits/${audit.id}`;
  };
  return form(
    () => attempt(outcome, "Starting…", start),
    field("Contrast", contrast),
    own,
    field(
      "Templates",
      textarea(state, "templates", { rows: 3 }),
      "One a line, ending just before the word. {} takes each subject",
    ),
    field(
      "Subjects",
      textarea(state, "subjects", { rows: 6 }),
      "One a line. Leave it empty for 40 occupations",
    ),
    policies.length > 0 &&
      field(
        "Under a policy's interventions",
        select(state, "policy", [["", "None"], ...policies.map((one) => one.name)]),
      ),
    outcome,
    h("div.actions", submit("Start")),
  );
}
