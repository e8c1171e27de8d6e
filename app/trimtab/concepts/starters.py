"""The concepts that a new server begins with. All their sentences are model-written."""

from importlib import resources

STARTERS = ("football", "cooking", "woman", "man", "insult")


def starter_sentences(name: str) -> tuple[list[str], list[str]]:
    """A starter's positives and negatives. The negatives are neutral sentences and the other starters'."""
    others = [other for other in ("neutral", *STARTERS) if other != name]
    return _read(name), [sentence for other in others for sentence in _read(other)]


def _read(name: str) -> list[str]:
    file = resources.files("trimtab.concepts") / "starter_sentences" / f"{name}.txt"
    return file.read_text(encoding="utf-8").splitlines()
