// One policy: change it, try it, or delete it. A name that no policy has opens an empty one.

import { refuse } from "../api.js";
import { canDetect, isRanked } from "../concepts/stages.js";
import { detectWith } from "../detect.js";
import { writeUnder } from "../playground/steering.js";
import {
  button,
  checkbox,
  checkboxes,
  field,
  form,
  input,
  number,
  select,
  submit,
  textarea,
} from "../ui/controls.js";
import { deleteButton } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { guardEdits } from "../ui/edits.js";
import { listed } from "../ui/format.js";
import { attempt } from "../ui/runs.js";
import { actionLink, card, done, heading, hint, link } from "../ui/widgets.js";
import { chatCard } from "./chat.js";
import {
  BUILT_IN_GROUPS,
  GENDER,
  describeBalance,
  describePolicy,
  describeTwins,
  named,
  pinnedKeys,
} from "./parts.js";
import { guardOf, guardRow, guardRows, interventionOf, interventionRow, interventionRows } from "./rows.js";
import { trafficCard } from "./traffic.js";

const UNJUDGED = [
  ["images", "Images"],
  ["audio", "Sound"],
  ["files", "Files"],
  ["tokens", "Prompts given as tokens"],
  ["logprobs", "Other likely words"],
  ["speech", "Spoken answers"],
  ["tools", "Descriptions of tools"],
  ["system_messages", "System messages of pinned keys"],
];

export async function policyView(context, name) {
  const { api, access, memory } = context;
  const read = async () => (await api.all("policies")).find((one) => one.name === name) ?? null;
  const title = (...actions) => heading(name, link("All policies", "#policies"), actions);
  if (!access.oversees) {
    const stored = await api.get(`policies/${name}`);
    return [title(), card("What it does", describePolicy(stored), trials(context, stored))];
  }
  const [stored, concepts, keysOf] = await Promise.all([read(), api.all("concepts"), pinnedKeys(api)]);
  const keys = keysOf(name);
  if (memory.policy?.name !== name || !same(memory.policy.stored, stored))
    memory.policy = draftOf(name, stored);
  const [draft, outcome] = [memory.policy, h("div", { "aria-live": "polite" })];
  if (draft.justSaved) fill(outcome, done("Saved. It applies from the next request."));
  draft.justSaved = false;
  const isEdited = () => !same(policyOf(draft), policyOf(draftOf(name, stored)));
  guardEdits(
    api.signal,
    () => memory.policy === draft && isEdited(),
    () => delete memory.policy,
  );

  const save = async () => {
    if (!same(await read(), stored))
      refuse(
        "Someone else has changed this policy since you opened it. Reload the page to see it as it is now.",
      );
    const saved = await api.json("PUT", `policies/${name}`, policyOf(draft));
    memory.policy = { ...draftOf(name, saved), justSaved: true };
    await context.reload();
    document.querySelector("main .notice")?.scrollIntoView({ block: "nearest" });
  };
  const undo = () => {
    delete memory.policy;
    context.reload();
  };
  const editor = form(
    () => attempt(outcome, "Saving…", save),
    fields(context, draft, concepts),
    outcome,
    h("div.actions", submit("Save"), button("Discard changes", undo)),
  );
  for (const kind of ["input", "change", "click"])
    editor.addEventListener(kind, ({ target }) => {
      if (!target.matches(".primary") && isEdited()) fill(outcome, hint("Not saved yet."));
    });
  const pins = keys.length
    ? hint(
        `Pinned keys: ${listed(keys)}. They cannot avoid it, and it cannot be deleted until they are revoked.`,
      )
    : hint("No key is pinned to it, so a caller must name it.");
  const traffic = stored && trafficCard(context, stored);
  const loss = () => h("p", "Requests that name it will be refused.");
  return [
    title(stored && !keys.length && deleteButton(context, `policies/${name}`, name, "policies", loss)),
    h(
      "div.split.wide-first",
      card(stored ? "Change it" : "New policy", editor),
      h(
        "div.view",
        card(
          "As saved",
          stored ? [describePolicy(stored), pins, trials(context, stored)] : hint("It is not saved yet."),
        ),
        stored && chatCard(context, stored, traffic.refresh),
      ),
    ),
    traffic?.element,
  ];
}

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

function draftOf(name, stored) {
  const policy = {
    interventions: [],
    guards: [],
    retries: 0,
    allow_unjudged: [],
    ...structuredClone(stored),
  };
  return {
    ...policy,
    name,
    stored,
    interventions: policy.interventions.map(interventionRow),
    guards: policy.guards.map(guardRow),
    days: policy.keep_decisions?.days,
    topics: (policy.allow ?? []).map(named),
    twins: policy.twins ? "stored" : "",
  };
}

function policyOf(draft) {
  const upstream = draft.upstream_model?.trim() || null;
  return {
    interventions: draft.interventions.map(interventionOf),
    guards: draft.guards.map(guardOf),
    balance: draft.balance || null,
    blocked_text: draft.blocked_text || null,
    keep_decisions: draft.days ? { days: draft.days } : null,
    upstream_model: upstream,
    retries: draft.retries,
    allow_unjudged: draft.allow_unjudged.toSorted(),
    allow: draft.topics.toSorted().map((name) => draft.allow?.find((one) => named(one) === name) ?? name),
    twins: draft.twins === "stored" ? draft.stored.twins : draft.twins || null,
    shadow: Boolean(draft.shadow),
  };
}

function fields({ info }, draft, concepts) {
  const [ranked, ready] = [concepts.filter(isRanked), concepts.filter(canDetect).map((one) => one.name)];
  const contrast = draft.stored?.balance ?? "gender";
  const canBalance = info.writes && GENDER.every((name) => ranked.some((one) => one.name === name));
  const others = draft.allow_unjudged.filter((name) => !UNJUDGED.some(([kind]) => kind === name));
  const days = { required: false, min: 0, max: 3650, step: "any" };
  return [
    h("fieldset", h("legend", "Guards"), guardRows(draft.guards, ready)),
    h(
      "details",
      { open: draft.topics.length > 0 },
      h("summary", "Allowed topics"),
      hint("With any ticked, a user's message that is about none of them is refused."),
      checkboxes(
        [...new Set([...ready, ...draft.topics])].map((name) => [name, `Allow ${name}`]),
        draft.topics,
      ),
    ),
    checkbox("Shadow: only report what it would do", Boolean(draft.shadow), (on) => (draft.shadow = on)),
    (ranked.length > 0 || draft.interventions.length > 0) &&
      h("fieldset", h("legend", "Steering"), interventionRows(draft.interventions, ranked)),
    (canBalance || draft.stored?.balance) &&
      checkbox(describeBalance(contrast), Boolean(draft.balance), (on) => (draft.balance = on && contrast)),
    info.writes &&
      field(
        "Write alike, whichever group is named",
        select(draft, "twins", [
          ["", "No"],
          ...(draft.stored?.twins ? [["stored", describeTwins(draft.stored.twins)]] : []),
          ...BUILT_IN_GROUPS,
        ]),
      ),
    field(
      "What a blocked answer says",
      textarea(draft, "blocked_text", { rows: 2, maxLength: 4096 }),
      "Leave it empty to say nothing",
    ),
    field(
      "Days to keep its decisions",
      number(draft, "days", days),
      "Kept texts can be reviewed. Leave it empty to keep none",
    ),
    (info.upstream || draft.upstream_model) && [
      field(
        "The upstream's model",
        input(draft, "upstream_model"),
        `With a name here, ${info.upstream ?? "the upstream"} answers`,
      ),
      field("Further tries for a blocked answer", number(draft, "retries", { min: 0, max: 10 })),
    ],
    h(
      "fieldset",
      h("legend", "Let through unread"),
      checkboxes([...UNJUDGED, ...others], draft.allow_unjudged),
    ),
  ];
}

function trials({ info, memory, access }, policy) {
  if (access.pinned && access.pinned.name !== policy.name) return null;
  return h(
    "div.actions",
    policy.guards.length > 0 &&
      actionLink("Check a text with it", "#detect", () => detectWith(memory, policy.name)),
    (policy.upstream_model ? info.upstream : info.writes) &&
      actionLink("Try it in the playground", "#playground", () => writeUnder(memory, policy.name)),
  );
}
