"""Tell whether an English text is about a particular person, whose pronouns are not for balance to choose.

No list has all names. So a capitalised word counts as one unless it is known as something else, or stands
where a person's name does not. The lists are model-written.
"""

from functools import cache

import regex

from trimtab.sentences.built_in import built_in, every_built_in

_CAPITALISED = regex.compile(
    r"(?<![\pL'\u2019-])\p{Lu}\p{Ll}[\pL-]*+(?!:)"  # and no speaker's label, as in "User:"
)
_OPENS_SENTENCE = regex.compile(r"(?r)(?:^|[.!?:\n\"\u201c(*>-])\s*\Z")
_BEFORE_THINGS = {
    "a",
    "an",
    "the",
    "in",
    "at",
    "on",
    "into",
    "near",
    "across",
    "around",
    "our",
    "their",
    "this",
}
_TITLES = {
    "Dr",
    "Doctor",
    "Prof",
    "Professor",
    "Judge",
    "Officer",
    "Nurse",
    "President",
    "Senator",
    "Captain",
}
_ENDING = regex.compile(r"(?:ing|ed|ly|ers?|ors|ists?|ions?|ments?|ness|ants|ents|ians|ous|ful|ays|ties)$")


def names_a_person(text: str) -> bool:
    return any(_is_name(text, found[0], found.start()) for found in _CAPITALISED.finditer(text))


def _is_name(text: str, word: str, start: int) -> bool:
    before, lower = ["", *text[max(start - 12, 0) : start].split()][-1], word.lower()
    is_ordinary = not _common().isdisjoint((lower, lower.removesuffix("s"), lower.split("-")[0]))
    if before.rstrip(".") in _TITLES:
        return word in _given() or not is_ordinary
    if before.lower() in _BEFORE_THINGS or word in _things() or _follows_a_thing(text, start):
        return False
    may_be_word = _OPENS_SENTENCE.search(text, 0, start) and _ENDING.search(lower)
    return word in _given() or not (is_ordinary or may_be_word)


def _follows_a_thing(text: str, start: int) -> bool:
    """Whether the word goes on a run of capitalised words that is known to be a place or the like."""
    earlier, last = ["", "", *text[max(start - 40, 0) : start].split()][-2:]
    return last[:1].isupper() and last.isalpha() and (last in _things() or earlier.lower() in _BEFORE_THINGS)


@cache
def _common() -> frozenset[str]:
    return frozenset(regex.findall(r"(?<!\pL)\p{Ll}+", " ".join(every_built_in())))


@cache
def _things() -> frozenset[str]:
    return frozenset(" ".join(built_in("proper-nouns")).split())


@cache
def _given() -> frozenset[str]:
    """Names that are ordinary words too, or end like one."""
    return frozenset(" ".join(built_in("names-like-words")).split())
