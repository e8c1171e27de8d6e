"""The concepts and the policy that a new server begins with. All their sentences are model-written."""

from importlib import resources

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
    negatives = _read("neutral") + (_read("harmless") if name in GUARDED else [])
    return _read(name), negatives + [sentence for other in others for sentence in _read(other)[:_PLAIN]]


def background_sentences() -> list[str]:
    """Ordinary sentences in many styles and languages. They are weak negatives for every detector.

    They come singly, and again in paragraphs, so that a detector does not take length for its concept.
    """
    sentences = _read("neutral") + _read("everyday")
    paragraphs = len(sentences) // 4
    return sentences + [" ".join(sentences[start::paragraphs]) for start in range(paragraphs)]


def varied_sentences() -> list[str]:
    """Single sentences on many subjects, in all the voices that a concept's positives may have."""
    return _read("neutral") + _read("everyday") + _read("voices")


def _read(name: str) -> list[str]:
    file = resources.files("trimtab.concepts") / "starter_sentences" / f"{name}.txt"
    return file.read_text(encoding="utf-8").splitlines()
