// Files on their way to the server, which may have questions about them, and back from it.

import { ApiError } from "../api.js";
import { button, field, form } from "./controls.js";
import { fill, h } from "./dom.js";
import { counted } from "./format.js";
import { question } from "./questions.js";
import { attempt, latest } from "./runs.js";
import { hint } from "./widgets.js";

export const TABLES = "CSV, Excel, JSON, Parquet or text";

export class FileField {
  element = h("div.source");
  outcome = h("div.outcome", { "aria-live": "polite" });

  /** `onChoose` hears of each file, and of its removal. `questions` are options for `question`. */
  constructor(api, state, formats, onChoose, questions = {}) {
    // It is still there after another view, but a reload cannot keep a file.
    this.chosen = state.chosen ??= { file: null, hints: {}, toJSON() {} };
    Object.assign(this, { nextRun: latest(api), formats, onChoose, questions });
    this.#draw();
  }

  get file() {
    return this.chosen.file;
  }

  /** While a question is open, Enter answers it. */
  form(onSubmit, ...children) {
    const answer = () => this.outcome.querySelector(".question .primary");
    return form(() => (answer() ? answer().click() : onSubmit()), children);
  }

  /** The file as a request's body, with the answers about it so far. */
  body(fields, part = "file") {
    const data = new FormData();
    for (const [name, values] of Object.entries({ ...this.chosen.hints, ...fields, [part]: this.file }))
      for (const value of [values ?? []].flat()) data.append(name, value);
    return data;
  }

  /** Shows what `work` gives. If the server has a question, asks it and then has `work` done again. */
  send(doing, work) {
    const answered = async (more) => {
      const { hints } = this.chosen;
      // A column for a side leaves no place for a text column or labels.
      if (more.positive_column)
        for (const name of Object.keys(hints)) if (/^text_|label|_from$/.test(name)) delete hints[name];
      Object.assign(hints, more);
      await this.send(doing, work);
      const next = this.outcome.querySelector("input, select");
      (next ?? this.outcome.closest("form")?.querySelector(".primary"))?.focus();
    };
    const ask = (error) =>
      (error instanceof ApiError && question(error.problem, answered, this.questions)) ||
      Promise.reject(error);
    return attempt(this.outcome, doing, () => work(this.nextRun()).catch(ask));
  }

  #choose(file) {
    Object.assign(this.chosen, { file, hints: {} });
    this.nextRun();
    fill(this.outcome);
    this.#draw();
    this.element.querySelector("button, input").focus();
    this.onChoose();
  }

  #draw() {
    const remove = button("Remove", () => this.#choose(null));
    const { hints } = this.chosen;
    const onchange = ({ target }) => {
      hints.text_column = target.value.trim() || null;
      this.onChoose();
    };
    const path = h("input", { value: hints.text_column ?? "", autocapitalize: "off", onchange });
    const chosen = () => [
      h("p.file", h("strong", this.file.name), remove),
      h("details", h("summary", "Read another column or field"), field("The text's field", path)),
    ];
    fill(this.element, this.file ? chosen() : this.#dropZone());
  }

  #dropZone() {
    const picker = h("input", { type: "file", onchange: () => this.#choose(picker.files[0]) });
    const zone = h("label.drop", picker, h("strong", "Drop a file, or choose one"), h("small", this.formats));
    for (const kind of ["dragover", "dragleave", "drop"]) {
      zone.addEventListener(kind, (event) => {
        event.preventDefault();
        zone.classList.toggle("over", kind === "dragover");
        if (kind === "drop") this.#choose(event.dataTransfer.files[0]);
      });
    }
    return zone;
  }
}

/** Where a report's row is in its file. A line is no spreadsheet's row, since a cell may have several. */
export function placeIn({ format }, number) {
  return `${format === "xlsx" ? "row" : ["json", "parquet", "onesec"].includes(format) ? "item" : "line"} ${number}`;
}

export const skippedRows = (report) =>
  report.skipped.map((one) =>
    hint(
      `Skipped ${counted(one.count, "row")} (${one.reason}), the first being ${placeIn(report, one.rows[0])}.`,
    ),
  );

/** Buttons that each fetch a `path` of some `type`, and save it under a `name`. */
export function downloads(api, ...files) {
  const outcome = h("div");
  const save = async ({ path, type = "*/*", name }) => {
    const href = URL.createObjectURL(await api.blob(path, type));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  const offer = (file) => file && button(file.label, () => attempt(outcome, "Fetching…", () => save(file)));
  return [h("div.actions", files.map(offer)), outcome];
}
