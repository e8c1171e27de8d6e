// A new concept, from a file or from pasted sentences. A file is first tried in a dry run.

import { ApiError } from "./api.js";
import { NAME, NAME_HINT, button, checkbox, field, form, input, submit, textarea } from "./controls.js";
import { fill, h } from "./dom.js";
import { counted, lines, reference } from "./format.js";
import { question } from "./questions.js";
import { attempt, latest } from "./runs.js";
import { hint, warning } from "./widgets.js";

export function uploadForm({ api, info, memory }) {
  const state = (memory.upload ??= { name: "", positives: "", negatives: "", steering: info.writes });
  const name = input(state, "name", NAME);
  const [source, outcome] = [h("div.source"), h("div.outcome", { "aria-live": "polite" })];
  const nextRun = latest(api);
  let file, hints;

  const asForm = (fields) => {
    const data = new FormData();
    for (const [key, values] of Object.entries({ ...hints, ...fields, file })) {
      for (const value of [values].flat()) data.append(key, value);
    }
    return data;
  };
  const send = async (doing, body, onAnswer) => {
    const answered = (more) => {
      // A column for a side leaves no place for a text column or labels.
      if (more.positive_column)
        for (const name of Object.keys(hints)) if (/^text_|label|_from$/.test(name)) delete hints[name];
      Object.assign(hints, more);
      tryFile().then(() => (outcome.querySelector("input, select") ?? learn).focus());
    };
    const ask = (error) =>
      (error instanceof ApiError && question(error.problem, answered)) || Promise.reject(error);
    await attempt(outcome, doing, () => nextRun().json("POST", "concepts", body).then(onAnswer, ask));
  };
  const tryFile = () => send("Reading…", asForm({ name: "trial", dry_run: true }), preview);
  const choose = (chosen) => {
    [file, hints] = [chosen, {}];
    nextRun();
    fill(outcome);
    fill(
      source,
      file
        ? h(
            "p.file",
            h("strong", file.name),
            button("Remove", () => {
              choose(null);
              source.querySelector("input").focus();
            }),
          )
        : sources(state, choose),
    );
    if (!file) return;
    if (!state.name)
      name.value = state.name = file.name
        .replace(/\.\w+$/, "")
        .replace(/[^A-Za-z0-9_.-]+/g, "-")
        .replace(/^[_.-]+/, "")
        .slice(0, 64);
    source.querySelector("button").focus();
    tryFile();
  };
  const upload = () => {
    if (outcome.querySelector(".question")) return outcome.querySelector(".primary").click();
    const negatives = lines(state.negatives);
    const pasted = {
      name: state.name,
      steering: state.steering,
      positives: lines(state.positives),
      ...(negatives.length && { negatives }),
    };
    return send(
      "Sending…",
      file ? asForm({ name: state.name, steering: state.steering }) : pasted,
      (concept) => {
        delete memory.upload;
        location.hash = `concepts/${reference(concept)}`;
      },
    );
  };
  const learn = submit("Learn");
  choose(null);
  return form(
    upload,
    field("Name", name, `${NAME_HINT}. An old name gets a new version`),
    source,
    info.writes &&
      checkbox(
        "Learn to steer by it too, which takes minutes",
        state.steering,
        (on) => (state.steering = on),
      ),
    outcome,
    h("div.actions", learn),
  );
}

function sources(state, onFile) {
  const picker = h("input", { type: "file", onchange: () => onFile(picker.files[0]) });
  const zone = h(
    "label.drop",
    picker,
    h("strong", "Drop a file, or choose one"),
    h("small", "CSV, Excel, JSON, Parquet, text or OneSec XML"),
  );
  for (const kind of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(kind, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", kind === "dragover");
      if (kind === "drop") onFile(event.dataTransfer.files[0]);
    });
  }
  return [
    zone,
    field(
      "Or paste sentences that show it",
      textarea(state, "positives", { rows: 4, required: true }),
      "One a line. Twenty or more are best",
    ),
    field(
      "Sentences that do not",
      textarea(state, "negatives", { rows: 3 }),
      "Leave it empty, and ordinary sentences stand in",
    ),
  ];
}

function preview({ read: [report], examples, warnings }) {
  const side = (count, noun, labels, texts) => [
    h("strong", counted(count, noun), labels.length > 0 && ` (${labels.join(", ")})`),
    h(
      "ul",
      texts.slice(0, 3).map((text) => h("li", text)),
    ),
  ];
  return h(
    "div.preview",
    side(
      report.positives,
      "positive",
      [...report.positive_label, ...report.positive_column],
      examples.positives,
    ),
    report.negatives
      ? side(
          report.negatives,
          "negative",
          [...report.negative_label, ...report.negative_column],
          examples.negatives,
        )
      : hint("There are no negatives, so ordinary sentences will stand in."),
    report.skipped.map((one) =>
      hint(`Skipped ${counted(one.count, "row")} (${one.reason}), the first being row ${one.rows[0]}.`),
    ),
    warnings.map((text) => warning(text)),
  );
}
