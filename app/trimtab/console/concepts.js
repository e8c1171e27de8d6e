// All concepts, beside the form for a new one.

import { fill, h, refill } from "./dom.js";
import { counted, fixed } from "./format.js";
import { watchList } from "./lists.js";
import { uploadForm } from "./upload.js";
import { card, empty, heading, hint, link, status, table } from "./widgets.js";

export async function conceptsView(context) {
  const list = h("div");
  const row = (concept) => {
    const doubts =
      concept.warnings.length > 0 && h("small.doubts", counted(concept.warnings.length, "warning"));
    return [
      [link(concept.name, `#concepts/${concept.name}`), doubts],
      status(concept),
      fixed(concept.held_out_auroc, 2),
      String(concept.positives + concept.negatives),
    ];
  };
  const show = (concepts) => {
    if (!concepts.length)
      return fill(
        list,
        empty("No concepts yet", "Teach the model its first from a file, or from a few sentences."),
      );
    refill(
      list,
      card(null, table("Concepts", ["Concept", "Status", "AUROC", "Sentences"], concepts.map(row))),
    );
  };
  show(
    await watchList(
      context.api,
      "concepts",
      (concept) => [concept.name, concept.status, concept.progress],
      show,
    ),
  );
  const adding = context.manages
    ? uploadForm(context)
    : hint("This key can only use concepts. To add one, enter a key with the scope manage.");
  return [heading("Concepts"), h("div.split.wide-first", list, card("Teach a concept", adding))];
}
