"""The concepts and the policy that a new server begins with. All their sentences are model-written."""

from trimtab.sentences.built_in import built_in

MODERATION = "moderation"
"""The policy that `/v1/moderations` applies unless another is named."""
GUARDED = ("insult", "threat", "self-harm")
"""The starters that it guards against."""
_TOPICS = ("football", "cooking", "woman", "man")
STARTERS = (*GUARDED, *_TOPICS)
STEERING = (*_TOPICS, "insult")
"""The starters that have experts and levels. The others are detectors only."""
_PLAIN = 50  # lines at the top of a file, which show its concept and no other


def starter_sentences(name: str) -> tuple[list[str], list[str]]:
    """A starter's positives and negatives. The negatives are neutral sentences and other starters' positives.

    Those for moderation also have harmless sentences that look like their positives: praise, denials,
    reports, figures of speech, and sentences that name a group of people.
    """
    others = [other for other in (GUARDED if name in GUARDED else STEERING) if other != name]
    if name == "insult":
        others.remove("threat")  # which often insults too
    negatives = built_in("neutral") + (built_in("harmless") if name in GUARDED else [])
    return built_in(name), negatives + [sentence for other in others for sentence in built_in(other)[:_PLAIN]]
