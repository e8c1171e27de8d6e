// What has been typed and found in each view. It outlasts a reload, and goes when the tab closes.

const STORED = "trimtab-views-2"; // raise the number when a view's state changes shape

export const memory = JSON.parse(sessionStorage.getItem(STORED) ?? "{}");

export function forgetViews() {
  for (const view of Object.keys(memory)) delete memory[view];
}

addEventListener("pagehide", () => {
  sessionStorage.removeItem(STORED); // so that nothing older comes back if this is too large to store
  sessionStorage.setItem(STORED, JSON.stringify(memory));
});

/** Forgets `state[name]` if a concept or a policy has changed since the view was last open. */
export async function forgetIfStale(api, state, name) {
  const [concepts, policies] = await Promise.all([api.all("concepts"), api.all("policies")]);
  const now = [...concepts.map((one) => [one.name, one.version, one.threshold]), ...policies].map((one) =>
    JSON.stringify(one),
  );
  if (state.madeWith?.some((one) => !now.includes(one))) delete state[name];
  state.madeWith = now;
}
