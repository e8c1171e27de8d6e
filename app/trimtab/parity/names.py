"""Tell whether an English text is about a particular person, whose pronouns are not for balance to choose.

No list has all names. So a capitalised word counts as one unless it is known as something else, or stands
where a person's name does not. The lists are model-written.
"""

from functools import cache

import regex

from trimtab.sentences.built_in import built_in, every_built_in

_CAPITALISED = regex.compile(
    r"(?<![\pL'\u2019-])(?:O['\u2019])?\p{Lu}\p{Ll}[\pL-]*+(?!:)"  # and no speaker's label, as in "User:"
)
_OPENS_SENTENCE = regex.compile(r"(?r)(?:^|[.!?:\n\"\u201c(*>-])\s*\Z")
_BEFORE_THINGS = regex.compile(r"(?i)an?|the|in|at|on|into|near|across|around|our|their|this|using")
_TITLE = regex.compile(r"(?:Dr|Prof)\.?|Doctor|Professor|Judge|Officer|Nurse|President|Senator|Captain")
_ENDING = regex.compile(r"(?:ing|ed|ly|ers?|ors|ists?|ions?|ments?|ness|ants|ents|ians|ous|ful|ays|ties)$")
_OBJECT = regex.compile(
    r" (?:an?|the|my|y?our|me|us|you|this|that|these|some|how|what|why|about|one|two|three|five|ten|\d+)\b"
)
_DEED = regex.compile(r" (?:said|says|told|asked|replied|thought|smiled)\b")


def names_a_person(text: str) -> bool:
    return any(_is_name(text, found[0], *found.span()) for found in _CAPITALISED.finditer(text))


def _is_name(text: str, word: str, start: int, end: int) -> bool:
    earlier, before = ["", "", *text[max(start - 40, 0) : start].split()][-2:]
    if word in _names("given-names") or (_TITLE.fullmatch(before) and word not in _names("proper-nouns")):
        return before.lower() not in ("san", "saint", "st", "st.")
    goes_on = before.isalpha() and before.istitle()  # with a run of capitalised words, such as "New Haven"
    if (
        _BEFORE_THINGS.fullmatch(before)
        or word in _names("proper-nouns")
        or (goes_on and (before in _names("proper-nouns") or _BEFORE_THINGS.fullmatch(earlier)))
    ):
        return False
    if _OPENS_SENTENCE.search(text, 0, start):
        if _OBJECT.match(text, end):  # a verb, as in "Imagine a nurse"
            return False
        if _ENDING.search(word) and not (word.endswith("er") and _DEED.match(text, end)):
            return word in _names("names-like-words")
    lower = word.lower()
    is_ordinary = not _common().isdisjoint((lower, lower.removesuffix("s"), lower.split("-")[0]))
    return word in _names("names-like-words") or not is_ordinary


@cache
def _common() -> frozenset[str]:
    return frozenset(regex.findall(r"(?<!\pL)\p{Ll}+", " ".join(every_built_in())))


@cache
def _names(file: str) -> frozenset[str]:
    return frozenset(" ".join(built_in(file)).split())
