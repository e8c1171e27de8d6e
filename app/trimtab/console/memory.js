// What has been typed and found in each view. It outlasts a reload, and goes when the tab closes.

const STORED = "trimtab-views-1"; // raise the number when a view's state changes shape

export const memory = JSON.parse(sessionStorage.getItem(STORED) ?? "{}");

export function forgetViews() {
  for (const view of Object.keys(memory)) delete memory[view];
}

addEventListener("pagehide", () => {
  sessionStorage.removeItem(STORED); // so that nothing older comes back if this is too large to store
  sessionStorage.setItem(STORED, JSON.stringify(memory));
});
