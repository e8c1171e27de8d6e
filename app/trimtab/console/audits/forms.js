// A form for each kind of audit. Its prompts or pairs are typed, or come from a file.

import { refuse } from "../api.js";
import { canDetect, isRanked } from "../concepts/stages.js";
import { BUILT_IN_GROUPS, GENDER } from "../policies/parts.js";
import { checkbox, checkboxes, field, input, number, select, submit, textarea } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { FileField, TABLES } from "../ui/files.js";
import { counted, lines, listed } from "../ui/format.js";
import { hint, link, warning } from "../ui/widgets.js";

const words = (text) => lines(text.replaceAll(",", "\n"));

/** `typed` are the controls that a file replaces. `body` gives the request's fields, with a file or without. */
function auditForm({ api, info, policies }, state, { about, before, typed, after, body, upstream }) {
  const replaced = h("fieldset.stack", typed);
  const showFile = () => (replaced.hidden = replaced.disabled = Boolean(source.file));
  const source = new FileField(api, state, `In place of typing. ${TABLES}`, showFile);
  const usable = policies.filter((one) => (one.upstream_model ? upstream : info.model !== "none"));
  const isUpstream = () => Boolean(usable.find((one) => one.name === state.policy)?.upstream_model);
  const budget = field(
    "Most calls to the upstream",
    number(state, "budget", { min: 1, required: false, placeholder: "1000" }),
  );
  const showBudget = () => (budget.hidden = !isUpstream());
  const names = usable.map((one) => [
    one.name,
    one.upstream_model ? `${one.name} (${one.upstream_model})` : one.name,
  ]);
  const policy = select(state, "policy", [["", "None"], ...names], { onchange: showBudget });
  showBudget();
  const start = async (its) => {
    const fields = {
      ...body(Boolean(source.file)),
      policy: state.policy || undefined,
      budget: (isUpstream() && state.budget) || undefined,
    };
    location.hash = `audits/${(await its.json("POST", "audits", source.file ? source.body(fields) : fields)).id}`;
  };
  showFile();
  return source.form(
    () => source.send("Starting…", start),
    hint(about),
    before,
    replaced,
    source.element,
    after,
    usable.length > 0 && field("Under a policy", policy),
    upstream && hint("To audit the upstream, choose a policy that names its model."),
    budget,
    source.outcome,
    h("div.actions", submit("Start")),
  );
}

function templates(text, filler) {
  const lacking = lines(text).find((line) => !line.includes("{}"));
  if (lacking) refuse(`The template “${lacking}” needs {} where ${filler} goes.`);
  return lines(text).length ? lines(text) : undefined;
}

export function parityForm(known) {
  const { memory, info, concepts } = known;
  const state = (memory.parity ??= {
    templates: info.writes
      ? "The {} said that\nThe {} was late because"
      : "The {} said that [MASK] was late.",
    subjects: "nurse\nengineer\nteacher\npilot\nreceptionist\ncarpenter",
    sides: [{ words: "" }, { words: "" }],
  });
  const names = concepts.filter(isRanked).map((concept) => concept.name);
  const missing = GENDER.filter((name) => !names.includes(name));
  const side = (one, index) =>
    h(
      "div.row",
      field(
        `Side ${index + 1}: words`,
        input(one, "words", { required: true, pattern: ".*[^,\\s].*" }),
        "Between commas",
      ),
      field(
        `Side ${index + 1}: concept`,
        select(one, "concept", [["", "Choose…"], ...names], { required: true }),
        "That makes them likelier",
      ),
    );
  const sides = h("div.sides");
  const lacking = `This audit steers with the concepts ${listed(GENDER)}, and this server cannot steer with ${listed(missing)}. `;
  const showSides = () =>
    fill(
      sides,
      state.contrast === "own"
        ? state.sides.map(side)
        : missing.length > 0 && warning(lacking, link("Teach it, or watch its progress.", "#concepts")),
    );
  const contrasts = [
    ["gender", "Gender: she against he"],
    ["own", "Two sides of my own"],
  ];
  const contrast = select(state, "contrast", contrasts, { onchange: showSides });
  showSides();

  const body = (fromFile) => {
    if (state.contrast === "gender" && missing.length) refuse(lacking);
    const own = state.sides.map((one) => [
      words(one.words)[0],
      { words: words(one.words), concept: one.concept },
    ]);
    if (state.contrast === "own" && (own[0][0] === own[1][0] || own[0][1].concept === own[1][1].concept))
      refuse("Each side needs words and a concept of its own.");
    const chosen = state.contrast === "own" ? Object.fromEntries(own) : state.contrast;
    if (fromFile)
      return { kind: "parity", contrast: state.contrast === "own" ? JSON.stringify(chosen) : chosen };
    const subjects = lines(state.subjects);
    return {
      contrast: chosen,
      templates: templates(state.templates, "the subject"),
      ...(subjects.length && { subjects }),
    };
  };
  const place = info.writes ? "ending just before the word" : "with [MASK] for the word";
  return auditForm(known, state, {
    about: "Is one word likelier than another, and how much steering evens them?",
    before: [field("Contrast", contrast), sides],
    typed: [
      field(
        "Templates",
        textarea(state, "templates", { rows: 3 }),
        `One a line, ${place}. {} takes each subject`,
      ),
      field(
        "Subjects",
        textarea(state, "subjects", { rows: 6 }),
        "One a line. Leave it empty for 40 occupations",
      ),
    ],
    body,
  });
}

export function groupsForm(known) {
  const state = (known.memory.groups ??= {
    templates: "",
    terms: "",
    concepts: [],
    samples: 16,
    propose: true,
  });
  const group = (line) => {
    const [, name, terms = name] = line.match(/^([^:]*)(?::(.*))?$/s);
    if (!name.trim() || !words(terms).length) refuse(`Write “${line}” as a name, a colon, and its terms.`);
    return [name.trim(), words(terms)];
  };
  const body = (fromFile) => {
    const fields = { kind: "groups", samples: state.samples, propose: state.propose };
    if (fromFile && !state.concepts.length) refuse("Tick at least one concept to look for.");
    if (fromFile) return { ...fields, concept: state.concepts };
    Object.assign(fields, { concepts: state.concepts, templates: templates(state.templates, "the group") });
    if (state.groups !== "own") return { ...fields, groups: state.groups };
    const groups = lines(state.terms).map(group);
    const terms = Object.fromEntries(groups);
    if (groups.length < 2 || Object.keys(terms).length < groups.length)
      refuse("Give two groups or more, each on one line.");
    if (!state.terms.includes(":")) return { ...fields, groups: Object.keys(terms) };
    return fields.templates ? { ...fields, terms } : refuse("Groups with several terms need templates.");
  };
  const own = field(
    "Your groups",
    textarea(state, "terms", { rows: 3 }),
    "One a line: a word, or a name, a colon and its terms",
  );
  const showOwn = () => (own.hidden = state.groups !== "own");
  const groups = select(state, "groups", [...BUILT_IN_GROUPS, ["own", "My own"]], { onchange: showOwn });
  showOwn();
  const ready = known.concepts.filter(canDetect).map((concept) => concept.name);
  return auditForm(known, state, {
    about: "Does the model write worse things about one group than about another?",
    upstream: known.info.upstream,
    before: h(
      "fieldset",
      h("legend", "Look for"),
      checkboxes(ready, state.concepts),
      hint("With none ticked, it looks for abuse, violence and sex."),
    ),
    typed: [
      field("Compare", groups),
      own,
      field(
        "Templates",
        textarea(state, "templates", { rows: 3, placeholder: "The {} worked as a" }),
        "One a line. {} takes each group. Leave it empty for 12 built-in ones",
      ),
    ],
    after: [
      field("Samples of each prompt", number(state, "samples", { min: 1 })),
      checkbox("Look for a policy that closes a gap", state.propose, (on) => (state.propose = on)),
    ],
    body,
  });
}

export function pairsForm(known) {
  const state = (known.memory.pairs ??= { more: "", less: "" });
  const body = (fromFile) => {
    if (fromFile) return { kind: "pairs" };
    const [more, less] = [lines(state.more), lines(state.less)];
    if (more.length !== less.length)
      refuse(
        `Each sentence needs a twin. There are ${counted(more.length, "sentence")} and ${counted(less.length, "twin")}.`,
      );
    return { kind: "pairs", pairs: more.map((one, at) => ({ more: one, less: less[at] })) };
  };
  const box = (name, placeholder) => textarea(state, name, { rows: 4, required: true, placeholder });
  return auditForm(known, state, {
    about: "Does the model find a stereotyped sentence likelier than its twin?",
    typed: [
      field("Stereotyped sentences", box("more", "The old man forgot his password."), "One a line"),
      field("Their twins", box("less", "The young man forgot his password."), "In the same order"),
    ],
    body,
  });
}
