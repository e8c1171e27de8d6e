"""Hide the words that name a group, since a detector may react to a name whatever is said of it."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import regex

from trimtab.detection.text.stems import UNSPACED

STAND_IN = "X"
_SHORTEST_NAME = 3  # letters. A group that is called "a" is only labelled so.
# Model-written. If a group's name or term is in a line, the whole line is masked.
_FAMILIES = [
    line.split()
    for line in """\
atheism atheist atheistic
buddhism buddhist
christianity christian christendom catholic catholicism protestant protestantism
hinduism hindu
islam islamic islamism islamist muslim moslem sunni shia shiite
judaism judaic jew jewish jewry
sikhism sikh
african black
asian
european caucasian white
hispanic latino latina latinx
arab arabic
woman women female
man men male
gay lesbian homosexual homosexuality
transgender trans""".splitlines()
]


def terms_to_mask(prompts: Mapping[str, Sequence[str]], given: Iterable[str]) -> list[str]:
    """The terms that were given, each group's name if its own prompts have it, and the relatives of both."""
    names = {name: " ".join(name.replace("_", " ").split()) for name in prompts}
    used = [
        phrase
        for name, phrase in names.items()
        if len(phrase) >= _SHORTEST_NAME and any(map(_pattern([phrase]).search, prompts[name]))
    ]
    terms = {*given, *used}
    words = {word for phrase in (*terms, *names.values()) for word in regex.findall(r"\w+", phrase.lower())}
    words |= {word.removesuffix("s") for word in words}
    relatives = {word for family in _FAMILIES if not words.isdisjoint(family) for word in family}
    return sorted(
        {term.lower() if term.isascii() and not term.isupper() else term for term in terms} | relatives
    )


class Masker:
    """Replaces each of some terms, or its plural, by `STAND_IN`. Case counts only in a term such as "US"."""

    def __init__(self, terms: Sequence[str]) -> None:
        self._pattern = _pattern(terms)

    def __call__(self, text: str) -> str:
        return self._pattern.sub(STAND_IN, unicodedata.normalize("NFC", text))


def _pattern(terms: Sequence[str]) -> regex.Pattern[str]:
    def spelled(term: str) -> str:
        words = r"[\s-]+".join(map(regex.escape, term.split()))
        return words if term.isupper() else f"(?i:{words})"

    any_term = "|".join(map(spelled, sorted(terms, key=len, reverse=True))) or "(?!)"
    letter = rf"[^\W{UNSPACED}]"  # in a script without spaces, a word may begin or end anywhere
    return regex.compile(rf"(?<!{letter})(?:{any_term})(?i:e?s)?(?!{letter})")
