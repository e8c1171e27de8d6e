// What the server asks about a file that it can read in several ways.

import { button, field, select } from "./controls.js";
import { h } from "./dom.js";
import { failure } from "./widgets.js";
import { plainly } from "./wording.js";

const ASKED = new Map([
  ["text_column", "Which column holds the text?"],
  ["label_column", "Which column holds the labels?"],
  ["positive_label", "Which labels show the concept?"],
  ["negative_label", "Which labels do not? Rows with any other are skipped."],
  ["positive_from", "From which score does a row show the concept?"],
  ["positive_column", "Which columns show the concept?"],
  ["negative_column", "Which columns do not?"],
  ["group_column", "Which column holds the groups?"],
  ["more_column", "Which column holds the stereotyped sentences?"],
  ["less_column", "Which column holds their twins?"],
  ["category_column", "Which column holds the categories?"],
  ["sheet", "Which sheet holds the sentences?"],
  ["sense", "Which sense is the concept?"],
  ["format", "What kind of file is it?"],
  ["encoding", "It is not UTF-8. How was it saved?"],
]);
const ENCODINGS = [
  { value: "cp1252", note: "Excel's plain CSV in Western languages" },
  { value: "mac_roman", note: "Excel on an older Mac" },
  { value: "cp1250", note: "Central European" },
  { value: "cp1251", note: "Cyrillic" },
  { value: "shift_jis", note: "Japanese" },
  { value: "gb18030", note: "Chinese" },
  { value: "utf-16-le", note: "Unicode with no byte order mark" },
];

/** Nothing if the problem is no question. `onAnswer` is given the fields to add to the upload.
 * With `sides`, the route takes a column for each side. `several` is another field that it lets repeat. */
export function question(problem, onAnswer, { sides, several: repeatable }) {
  if (problem.detail.includes("set format to text"))
    return [
      failure(plainly(problem.detail)),
      button("Read each line as a text", () => onAnswer({ format: "text" })),
    ];
  const { field: name, found = name === "encoding" ? ENCODINGS : [] } = problem;
  if (!ASKED.has(name) || !found.length) return null;
  const several = name === repeatable || /^(positive|negative)_(label|column)/.test(name);
  const option = ({ value, note }) =>
    h(
      "label.check",
      h("input", { type: several ? "checkbox" : "radio", name: "answer", value }),
      h("span", value, note && h("small", note)),
    );
  const choices = h("div.choices", found.map(option));
  const answer = () => {
    const values = [...choices.querySelectorAll(":checked")].map((one) => one.value);
    if (values.length)
      onAnswer({
        [name]: values,
        ...(problem.positive_column && { positive_column: problem.positive_column }),
      });
    else choices.querySelector("input").focus();
  };
  return h(
    "fieldset.question",
    h("legend", ASKED.get(name)),
    choices,
    h(
      "div.actions",
      button("Use this", answer, { className: "primary" }),
      name === "negative_label" && button("All the others", () => onAnswer({ negative_label: "*" })),
      sides &&
        problem.positive_column &&
        button("None: ordinary sentences stand in", () =>
          onAnswer({ positive_column: problem.positive_column }),
        ),
      sides &&
        problem.text_column &&
        button("None: every row shows it", () => onAnswer({ positive_column: problem.text_column })),
    ),
    sides && name === "text_column" && found.length > 1 && columnsForSides(found, onAnswer),
  );
}

function columnsForSides(found, onAnswer) {
  const names = found.map((one) => one.value);
  const state = { positive_column: names[0], negative_column: names[1] };
  return h(
    "details",
    h("summary", "Each side has a column of its own"),
    h(
      "div.row",
      field("Shows the concept", select(state, "positive_column", names)),
      field("Does not", select(state, "negative_column", names)),
    ),
    button("Use these columns", () => onAnswer(state)),
  );
}
