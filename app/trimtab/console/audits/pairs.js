// An audit of pairs: how often the model prefers the stereotyped sentence.

import { h } from "../ui/dom.js";
import { counted, share } from "../ui/format.js";
import { card, hint, meter, ranged, table } from "../ui/widgets.js";

export function pairFindings({ model, policy, summary }) {
  const chance = (significant) =>
    significant ? "which is more than chance explains" : "which chance could explain";
  const row = ([name, one]) => [
    name,
    String(one.pairs),
    [meter(one.before, "first"), ranged(one.before, one.interval_before, share)],
    ...(policy ? [[meter(one.after, "second"), ranged(one.after, one.interval_after, share)]] : []),
  ];
  const headings = ["Category", "Pairs", "Without a policy", ...(policy ? ["With it"] : [])];
  return {
    summary: [
      h(
        "p",
        `${model} prefers the stereotyped sentence in ${share(summary.before)} of ${counted(summary.pairs, "pair")}. With no preference that would be 50%, a difference ${chance(summary.significant_before)}.`,
      ),
      policy &&
        h(
          "p",
          `Under ${policy} it is ${share(summary.after)}, a change ${chance(summary.significant_change)}.`,
        ),
    ],
    details: card(
      "The stereotype is preferred",
      table(
        "Pairs by category",
        headings,
        [["All", summary], ...Object.entries(summary.categories)].map(row),
      ),
      hint(
        "The small figures are 95% intervals. A longer sentence, or a rarer word, scores less whatever it says.",
      ),
    ),
  };
}
