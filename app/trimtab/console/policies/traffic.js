// What a policy did to its traffic, by day, and what it would have done in shadow.

import { barChart } from "../ui/chart.js";
import { fill, h } from "../ui/dom.js";
import { counted, listed, share } from "../ui/format.js";
import { attempt, latest } from "../ui/runs.js";
import { card, hint, table } from "../ui/widgets.js";

const [DAYS, DAY, EXAMPLES] = [30, 86_400_000, 10];
const total = (counts) => counts.reduce((sum, one) => sum + one.count, 0);
const isFlagged = (one) => one.action !== "passed";
const dayName = (day) =>
  new Date(day).toLocaleString("en", { month: "short", day: "numeric", timeZone: "UTC" });

/** `refresh` counts again, and keeps the old figures in sight meanwhile. */
export function trafficCard({ api }, policy) {
  const [place, outcome, nextRun] = [h("div.view"), h("div"), latest(api)];
  const count = async () => void fill(place, await traffic(nextRun(), policy));
  const refresh = () => attempt(outcome, "Counting…", count, refresh);
  refresh();
  return { element: card("Traffic", place, outcome), refresh };
}

async function traffic(api, policy) {
  const days = Array.from({ length: DAYS }, (_, at) =>
    new Date(Date.now() - (DAYS - 1 - at) * DAY).toISOString().slice(0, 10),
  );
  const query = { policy: policy.name, since: `${days[0]}T00:00:00Z` };
  const [{ items, totals }, spared] = await Promise.all([
    api.get("decisions/counts", query),
    api.get("decisions", { ...query, shadow: true, action: "blocked", limit: EXAMPLES }),
  ]);
  if (!totals.length)
    return hint(
      policy.keep_decisions
        ? "No requests yet."
        : "To see its traffic, fill in “Days to keep its decisions”, and save.",
    );
  const shown = days.slice(
    Math.min(
      DAYS - 7,
      days.findIndex((day) => totals.some((one) => one.day === day)),
    ),
  );
  const series = (label, test) => ({
    label,
    values: shown.map((day) => total(totals.filter((one) => one.day === day && test(one)))),
  });
  const row = ([concept, its]) => [
    concept,
    ...[false, true].map((shadow) =>
      String(total(its.filter((one) => isFlagged(one) && one.shadow === shadow))),
    ),
  ];
  return [
    h(
      "p",
      `${counted(total(totals), "text")} kept from the last ${DAYS} days, ${share(total(totals.filter(isFlagged)) / total(totals))} of them flagged.`,
    ),
    barChart("Texts by day", shown.map(dayName), [
      series("Passed", (one) => !isFlagged(one)),
      series("Flagged", (one) => isFlagged(one) && !one.shadow),
      series("Flagged in shadow", (one) => isFlagged(one) && one.shadow),
    ]),
    table(
      "Flags by guard",
      ["Guard", "Flagged", "In shadow"],
      [...Map.groupBy(items, (one) => one.concept)].map(row),
    ),
    spared.total > 0 && [
      h("h3", `Shadow would have blocked ${counted(spared.total, "text")}`),
      h("ol.findings", spared.items.map(example)),
    ],
  ];
}

function example({ text, concepts }) {
  const causes = Object.keys(concepts).filter((name) => concepts[name].flagged);
  return h("li", h("p.text.quoted", text), h("small", `Flagged by ${listed(causes)}`));
}
