// A concept from a file or from pasted sentences. A file is first tried in a dry run.

import { NAME, checkbox, field, submit, textarea } from "../ui/controls.js";
import { ask } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { FileField, skippedRows } from "../ui/files.js";
import { counted, lines, reference } from "../ui/format.js";
import { hint, warnings } from "../ui/widgets.js";
import { existing, learnedFrom, nameField } from "./naming.js";
import { describeLink } from "./starting.js";

export function uploadForm(context) {
  const { api, info, memory } = context;
  const state = (memory.upload ??= { name: "", positives: "", negatives: "", steering: info.writes });
  const name = nameField(state);
  const pasted = h(
    "fieldset.stack",
    field(
      "Or paste sentences that show it",
      textarea(state, "positives", { rows: 4 }),
      "One a line. Twenty or more are best",
    ),
    field(
      "Sentences that do not",
      textarea(state, "negatives", { rows: 3 }),
      "Leave it empty, and ordinary sentences stand in",
    ),
  );
  const [positives, negatives] = pasted.querySelectorAll("textarea");
  pasted.addEventListener("input", () => (positives.required = !negatives.value.trim()));
  positives.required = !negatives.value.trim();

  const showFile = () => {
    pasted.hidden = pasted.disabled = Boolean(source.file);
    name.suggest(source.file?.name.replace(/\.\w+$/, ""));
    const trial = (its) =>
      its.json(
        "POST",
        "concepts",
        source.body({ name: state.name?.match(`^${NAME.pattern}$`) ? state.name : "trial", dry_run: true }),
      );
    if (source.file) source.send("Reading…", (its) => trial(its).then(preview));
  };
  const source = new FileField(api, state, "CSV, Excel, JSON, Parquet, text or OneSec XML", showFile, {
    sides: true,
  });
  const learn = async (more) => {
    const fields = { name: state.name, ...more };
    const typed = {
      positives: lines(state.positives),
      ...(state.negatives.trim() && { negatives: lines(state.negatives) }),
    };
    const concept = await api.json(
      "POST",
      "concepts",
      source.file ? source.body(fields) : { ...fields, ...typed },
    );
    delete memory.upload;
    location.hash = `concepts/${reference(concept)}`;
  };
  const upload = async () => {
    const afresh = () => learn({ steering: state.steering });
    const [taken] = await existing(api, [state.name]);
    if (!taken) return afresh();
    const add = () => learn({ base: taken.name });
    const choice = `${learnedFrom(taken)} You can add yours to those, or replace it with a version that knows only yours.`;
    ask(
      `Add to ${taken.name}?`,
      [h("p", choice), hint("Either way its callers get the new version, and you can go back.")],
      [
        { label: "Add them", act: add, className: "primary" },
        { label: "Replace it", act: afresh, className: "danger" },
      ],
    );
  };
  showFile();
  return source.form(
    () => source.send("Sending…", upload),
    hint("Give examples of it. ", describeLink(context)),
    name.element,
    source.element,
    pasted,
    info.writes &&
      checkbox(
        "Learn to steer by it too, which takes minutes",
        state.steering,
        (on) => (state.steering = on),
      ),
    source.outcome,
    h("div.actions", submit("Learn")),
  );
}

function preview({ read: [report], examples, ...trial }) {
  const side = (noun, texts) => {
    const labels = [...report[`${noun}_label`], ...report[`${noun}_column`]];
    return [
      h("strong", counted(report[`${noun}s`], noun), labels.length > 0 && ` (${labels.join(", ")})`),
      h(
        "ul",
        texts.slice(0, 3).map((text) => h("li", text)),
      ),
    ];
  };
  return h(
    "div.preview",
    side("positive", examples.positives),
    report.negatives
      ? side("negative", examples.negatives)
      : hint("There are no negatives, so ordinary sentences will stand in."),
    skippedRows(report),
    warnings(trial),
  );
}
