// Figures and lists as people read them.

export const percent = (share) => `${Math.round(100 * share)}%`;
/** With a decimal, since rates of false alarms are small. */
export const share = (value) => (value == null ? "–" : `${Number((100 * value).toFixed(1))}%`);
export const listed = (items) => new Intl.ListFormat("en-GB").format(items);
export const when = (time) =>
  new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
export const fixed = (value, digits = 3) => (value == null ? "–" : value.toFixed(digits));
export const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(3)}`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const lines = (text) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
export const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
export const reference = (concept) => `${concept.name}@${concept.version}`;

export const gapScope = (topK) =>
  topK
    ? `Gaps are within the top ${topK} tokens, which makes them ${topK === 10 ? "about twice" : "wider than"} the model's own.`
    : "Gaps are over all tokens.";
