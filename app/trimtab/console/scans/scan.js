// One scan: each concept's measures, slices and worst mistakes.

import { correctButton } from "../concepts/corrections.js";
import { deleteButton } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { downloads, placeIn, skippedRows } from "../ui/files.js";
import { counted, fixed, share, signed } from "../ui/format.js";
import { follow } from "../ui/watching.js";
import { card, figures, heading, hint, link, ranged, table, warnings } from "../ui/widgets.js";

const QUOTED = 500; // the characters of a mistake that a summary has
const RATES = [
  ["Caught", "recall"],
  ["False alarms", "false_positive_rate"],
  ["Flags that are right", "precision"],
];

export async function scanView(context, id) {
  const { api } = context;
  const path = `scans/${id}`;
  const show = async (scan) => {
    const [report] = scan.read;
    const name = `${report.file.replace(/\.\w+$/, "")}-scored.csv`;
    return [
      card(
        report.file,
        h(
          "p",
          `${counted(scan.rows, "row")}${scan.policy ? `, scored with the guards of ${scan.policy}` : ""}.`,
        ),
        skippedRows(report),
        warnings(scan),
        scan.comparisons.map(comparison),
        downloads(api, {
          label: "Download the scored rows",
          path: `${path}/results`,
          type: "text/csv",
          name,
        }),
      ),
      await Promise.all(Object.keys(scan.summary).map((concept) => conceptCard(context, scan, concept))),
    ];
  };
  return [
    heading("Scan", link("All scans", "#scans"), deleteButton(context, path, "this scan", "scans")),
    await follow(api, path, "Scoring its rows.", show),
  ];
}

function comparison({ before, after, newly_flagged, no_longer_flagged, auroc_gain, auroc_gain_interval }) {
  const [low, high] = auroc_gain_interval ?? [0, 0];
  const verdict = low > 0 ? "so it is better" : high < 0 ? "so it is worse" : "which may be chance";
  return h(
    "p",
    `${after} flags ${counted(newly_flagged, "row")} that ${before} does not, and passes ${no_longer_flagged} that it flags.`,
    auroc_gain !== null && ` Its AUROC differs by ${signed(auroc_gain)}, ${verdict}.`,
  );
}

async function conceptCard(context, scan, asked) {
  const [found, concept] = [scan.summary[asked], asked.split("@")[0]];
  const labelled = found.positives + found.negatives > 0;
  const rates = labelled ? RATES : [];
  const rate = (one, name) => ranged(one[name], one.intervals[name], share);
  const flagged = (one) => `${one.flagged.toLocaleString("en")} (${share(one.flagged / one.rows)})`;
  const slice = ([name, one]) => [
    name || "(empty)",
    String(one.rows),
    flagged(one),
    ...rates.map(([, field]) => rate(one, field)),
  ];
  const mistakes = async (title, worst, positive) => {
    const item = async (mistake) => {
      const text = await wholeText(context.api, scan, mistake);
      const teach = text && correctButton(context, { concept, text, positive }, "Teach it this");
      const said = h(
        "small",
        `Text ${mistake.index + 1}, at ${placeIn(scan.read[0], mistake.row)}, scores ${fixed(mistake.score, 2)}`,
      );
      return h("li", h("p.text.quoted", mistake.text), h("div.notes", said, teach));
    };
    const items = await Promise.all(worst.map(item));
    return h(
      "section.view",
      { "aria-label": title },
      h("h3", title),
      items.length ? h("ol.findings", items) : hint("There are none."),
    );
  };
  return card(
    link(`${concept}, version ${found.version}`, `#concepts/${concept}@${found.version}`),
    figures([
      ["Flagged", flagged(found)],
      ...rates.map(([title, field]) => [title, rate(found, field)]),
      ...(labelled ? [["AUROC", ranged(found.auroc, found.intervals.auroc, fixed)]] : []),
      ["Threshold", String(found.threshold)],
    ]),
    hint(
      labelled
        ? "The small figures are 95% intervals."
        : "The file has no labels for it, so nothing says how often it is right.",
    ),
    scan.slice_column &&
      table(
        `${asked} by ${scan.slice_column}`,
        [scan.slice_column, "Rows", "Flagged", ...rates.map(([title]) => title)],
        Object.entries(found.slices).map(slice),
      ),
    labelled &&
      h(
        "div.pair",
        await mistakes("Worst false alarms", found.worst_false_alarms, false),
        await mistakes("Worst misses", found.worst_misses, true),
      ),
  );
}

/** A correction needs all of a text, and a summary may have cut it. */
async function wholeText(api, scan, { text, index }) {
  if (Array.from(text).length < QUOTED) return text;
  const { items } = await api.get(`scans/${scan.id}/results`, { offset: index, limit: 1 });
  return Object.values(items[0]).find((cell) => typeof cell === "string" && cell.includes(text));
}
