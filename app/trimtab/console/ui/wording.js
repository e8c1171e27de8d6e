// The server writes for programmers. Here its messages become ones for someone who has only this page.

const WORDINGS = [
  // A field's name goes. What follows gets a capital, unless it is plainly a name such as abuse@2.
  [/^[a-z_]+(?:\[\d+\])?(?:\.\S+)?: ([a-z](?=[a-z']*[ ,]))?/, (_, first = "") => first.toUpperCase()],
  [/with sentences\?order=mistakes/, "among the sentences that look mislabelled"],
  [/as negatives with this version as base/, "as sentences that do not show it"],
  [/A new version without a base/, "A version that replaces another"],
  [/Upload it to \/concepts\./, "Choose “One concept” for it."],
  [/ by GET \/concepts\/NAME\/export/, " by Export"],
  [
    /To read that field at every depth, set text_column to '(.*)'\./,
    "To read those too, give $1 as the text's field.",
  ],
  [/, or set activate to false/, ""],
];
const FOR_PROGRAMS = /\b(GET|PUT|POST|PATCH) \/|\b[Ss]et ([a-z]+_[a-z_]+|base|format|header)\b/;

export function plainly(message) {
  const reworded = WORDINGS.reduce((text, [theirs, ours]) => text.replace(theirs, ours), message);
  const sentences = reworded.split(/(?<=\.) (?=[A-Z])/);
  return sentences.filter((sentence) => !FOR_PROGRAMS.test(sentence)).join(" ") || reworded;
}

export function explain({ problem = {}, message }) {
  if (problem.code !== "context_exceeded") return plainly(message);
  const { context_length: most, prompt_tokens: prompt, max_tokens: answer } = problem;
  const limit = `The model takes ${most} tokens, which are words or parts of words`;
  return answer
    ? `The prompt is too long. ${limit}. The prompt has ${prompt}, and the answer may have ${answer}. Shorten either.`
    : `The text is too long. ${limit}.`;
}
