// Choose what to look for in texts: some concepts, or a policy's guards.

import { refuse } from "../api.js";
import { describePolicy } from "../policies/parts.js";
import { checkboxes, field, select } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { hint, link } from "../ui/widgets.js";
import { canDetect, watchUsable } from "./stages.js";

/** It keeps `policy` and `concepts` in `state`, where `versions` may list exact ones to offer too. */
export async function detectorChoice({ api, info, access }, state) {
  const policies = (access.pinned ? [access.pinned] : await api.all("policies")).filter(
    (one) => one.guards.length,
  );
  const place = h("div");
  let names;
  const draw = () => {
    const policy = policies.find((one) => one.name === state.policy);
    const kept =
      policy?.keep_decisions && hint("Texts that you check on the page Detect are kept for review.");
    if (policy) return fill(place, describePolicy(policy), kept);
    if (!names.length)
      return fill(
        place,
        hint("No concept is ready yet. ", link("Add one, or watch their progress.", "#concepts")),
      );
    state.concepts ??= names.slice(0, info.limits.max_detectors);
    fill(place, checkboxes([...(state.versions ?? []), ...names], state.concepts));
  };
  const options = [
    ["", "The concepts below"],
    ...policies.map((one) => [one.name, `The guards of ${one.name}`]),
  ];
  const source = select(state, "policy", options, { onchange: draw });
  await watchUsable(api, (concepts) => {
    names = concepts.filter(canDetect).map((concept) => concept.name);
    draw();
  });
  return {
    element: h("fieldset", policies.length ? field("Look for", source) : h("legend", "Look for"), place),
    names() {
      const guards = policies.find((one) => one.name === state.policy)?.guards;
      return [
        ...new Set((guards?.map((one) => one.concept) ?? state.concepts).map((one) => one.split("@")[0])),
      ];
    },
    value() {
      if (!state.policy && !state.concepts?.length) refuse("Tick at least one concept.");
      return state.policy ? { policy: state.policy } : { concepts: state.concepts.toSorted() };
    },
  };
}
