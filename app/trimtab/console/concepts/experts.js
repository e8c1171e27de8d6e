// A concept's experts: a map by block and kind of layer, and the best of them.

import { h } from "../ui/dom.js";
import { counted, fixed } from "../ui/format.js";
import { hint, table } from "../ui/widgets.js";

/** From a layer's name, such as `transformer.h.3.mlp.c_fc`. */
function place(expert) {
  const [, block, kind] = expert.layer.match(/\.(\d+)\.(.+)/);
  return { block: Number(block), kind };
}

export function expertMap(experts, info) {
  const places = experts.map(place);
  // A version of another model may have layers that this one lacks.
  const kinds = [...new Set([...info.layers, ...places.map((one) => one.kind)])];
  const blocks = Math.max(info.blocks, ...places.map((one) => one.block + 1));
  const counts = Array.from({ length: blocks }, () => kinds.map(() => 0));
  for (const { block, kind } of places) counts[block][kinds.indexOf(kind)] += 1;
  const most = Math.max(...counts.flat());
  const cell = (count) => h("td.heat", { style: { "--heat": percentOf(count) } }, count ? String(count) : "");
  const percentOf = (count) => `${Math.round(60 * Math.sqrt(count / most))}%`;
  const headings = kinds.map((kind) => kind.split(".").map((part) => h("span", part)));
  return [
    hint(
      `How many of its top ${counted(experts.length, "expert")} each layer holds. Block 0 reads the text first.`,
    ),
    h(
      "div.map",
      table(
        "Experts by block and layer",
        ["Block", ...headings],
        counts.map((row, block) => [String(block), ...row.map(cell)]),
      ),
    ),
  ];
}

export function topExperts(experts) {
  const row = (expert) => [
    String(expert.rank),
    String(place(expert).block),
    place(expert).kind,
    String(expert.unit),
    fixed(expert.ap),
  ];
  return [
    hint("The units whose response best tells its sentences apart, by average precision."),
    table("Top experts", ["Rank", "Block", "Layer", "Unit", "AP"], experts.map(row)),
  ];
}
