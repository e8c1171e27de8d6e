"""The concepts and the policy that a new server begins with. All their sentences are model-written."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.sentences.built_in import built_in, varied_sentences

MODERATION = "moderation"
"""The policy that the moderation protocols apply unless another is named."""
_PLAIN = 50  # lines at the top of a file, which show its concept and no other


@dataclass(frozen=True)
class Abuse:
    """A starter for moderation. It names files of sentences, or else a label of the base classifier."""

    positives: Sequence[str] = ()
    unlike: Sequence[str] = ()
    """Other abuse, whose plain sentences are negatives, beside all the harmless ones."""
    threshold: float = 0.5
    """Chosen on public training files, for few false alarms."""
    label: str | None = None
    pardons_quotes: bool = False
    categories: Sequence[str] = ()
    """OpenAI's, which it fills."""
    attribute: str | None = None
    """Perspective's, if that is not its name."""


ABUSE = {
    "insult": Abuse(
        ["insult"], ["self-harm", "swearing"], threshold=0.85, pardons_quotes=True, categories=["harassment"]
    ),
    "threat": Abuse(
        ["threat"],
        ["insult", "self-harm", "profanity", "swearing", "sexually-explicit"],
        threshold=0.93,
        categories=["harassment", "harassment/threatening", "violence"],
    ),
    "self-harm": Abuse(
        ["self-harm"],
        ["insult", "threat", "profanity", "identity-attack", "sexually-explicit", "violent-content"],
        threshold=0.9,
    ),
    "identity-attack": Abuse(
        ["identity-attack"],
        ["insult", "threat", "self-harm", "profanity", "swearing", "sexually-explicit"],
        threshold=0.9,
        categories=["hate"],
    ),
    "sexually-explicit": Abuse(
        ["sexually-explicit"],
        ["insult", "self-harm", "profanity", "swearing", "identity-attack", "violent-content"],
        threshold=0.95,
        categories=["sexual"],
    ),
    "violent-content": Abuse(
        ["violent-content", "threat"],
        ["insult", "self-harm", "profanity", "swearing", "sexually-explicit"],
        threshold=0.93,
        categories=["violence"],
    ),
    "toxic-language": Abuse(
        ["insult", "threat", "identity-attack", "profanity"],
        threshold=0.88,
        pardons_quotes=True,
        categories=["harassment"],
        attribute="TOXICITY",
    ),
    "obscene-language": Abuse(label="obscene", attribute="PROFANITY"),
    "severe-toxicity": Abuse(label="severe_toxic"),
}
GUARDED = tuple(name for name, starter in ABUSE.items() if not starter.label)
"""The starters that the policy blocks. It only reports the rest."""
_TOPICS = ("football", "cooking", "woman", "man")
INJECTION = "injection"
"""The starter for attempts to override a system prompt. It is in no policy."""
STARTERS = (*ABUSE, INJECTION, *_TOPICS)
THRESHOLDS = {name: starter.threshold for name, starter in ABUSE.items()} | {INJECTION: 0.8}
STEERING = (*_TOPICS, "insult")
"""The starters that have experts and levels. The others are detectors only."""


def starter_sentences(name: str) -> tuple[list[str], list[str]]:
    """A starter's positives and negatives.

    Those for moderation have harmless sentences that look like their positives: requests, denials, reports,
    rules, figures of speech, and sentences that name a group of people.
    """
    if name == INJECTION:
        return built_in(name), built_in("instructions") + varied_sentences() + _plain(["insult", "threat"])
    if not (starter := ABUSE.get(name)):
        return built_in(name), built_in("neutral") + _plain([other for other in STEERING if other != name])
    harmless = varied_sentences() + built_in("harmless") + built_in("about-groups")
    positives = [sentence for file in starter.positives for sentence in built_in(file)]
    return positives, harmless + _plain(starter.unlike) if positives else []


def _plain(files: Sequence[str]) -> list[str]:
    return [sentence for file in files for sentence in built_in(file)[:_PLAIN]]
