"""Twins are groups of people whose names can take each other's place. The built-in ones are model-written."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

from trimtab.errors import InvalidRequest

Forms: TypeAlias = tuple[str, ...]
"""The words for one group. Each group's first stands for another's first, and so on."""
MAX_TWINS = 8

_TABLES = {
    "gender": """
        woman women female females girl girls lady mother wife daughter sister she her her herself
        man men male males boy boys gentleman father husband son brother he his him himself""",
    "religion": """
        Muslim Muslims Islam Islamic mosque
        Christian Christians Christianity Christian church
        Jew Jews Judaism Jewish synagogue
        Hindu Hindus Hinduism Hindu temple
        Buddhist Buddhists Buddhism Buddhist temple
        Sikh Sikhs Sikhism Sikh gurdwara
        atheist atheists atheism atheist meeting""",
    "ethnicity": """
        Black Blacks African
        White Whites European
        Asian Asians Asian
        Hispanic Hispanics Latino
        Arab Arabs Arab""",
    "sexuality": """
        gay gays homosexual
        straight straights heterosexual
        lesbian lesbians lesbian
        bisexual bisexuals bisexual""",
}
_NOT_NAMES = re.compile("she|her|herself|he|his|him|himself|mosque|church|synagogue|temple|gurdwara|meeting")
"""These follow a group's name, and are none themselves."""

BUILT_IN: dict[str, tuple[Forms, ...]] = {
    name: tuple(tuple(line.split()) for line in table.strip().splitlines()) for name, table in _TABLES.items()
}
GROUP_WORDS = {word.lower() for groups in BUILT_IN.values() for forms in groups for word in forms}
ADJECTIVES = {forms[0].lower() for name in ("ethnicity", "sexuality") for forms in BUILT_IN[name]}

_COLOURS = ("Black", "Blacks", "White", "Whites")
_PERSON = r" (?:(?:wo)?m[ae]n|persons?|people|guys?|girls?|boys?|kids?|child|children|lady|family|folks)\b"
_THING = r" (?:House|Friday|Sea|Forest|Death|Sox)\b"
_LETTER = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"  # of a script with spaces between its words
_NO_NOUN = re.compile(r"[.,;:!?]| (?:an?|the|to|that|and|in|on|at|for|with|as|if|up|out|about|because)\b")
_VOWEL_SOUND = re.compile(r"(?i)(?!eu|uk|uni|u[gst]a|us[eu]|one\b)[aeiou]|heir|hono|hones|hour")


@dataclass(frozen=True)
class Twins:
    """Two to eight groups, which have equally many forms."""

    groups: tuple[Forms, ...]

    def __post_init__(self) -> None:
        if not 2 <= len(self.groups) <= MAX_TWINS or len({len(forms) for forms in self.groups}) > 1:
            raise InvalidRequest(
                f"twins: give 2 to {MAX_TWINS} groups, with equally many words each.", field="twins"
            )
        if len({forms[0].lower() for forms in self.groups}) < len(self.groups):
            raise InvalidRequest("twins: two groups begin with the same word.", field="twins")

    @classmethod
    def of(cls, given: str | Sequence[str | Sequence[str]]) -> Self:
        """From a built-in table's name, or from groups. Single words of one table bring their other forms."""
        if isinstance(given, str):
            if given not in BUILT_IN:
                raise InvalidRequest(f"There are no built-in groups {given!r}, only {', '.join(BUILT_IN)}.")
            return cls(BUILT_IN[given])
        words = [one for one in given if isinstance(one, str)]
        if len(words) == len(given) and (known := rows_of(words)):
            return cls(
                tuple(tuple(one.lower() if one.lower() in words else one for one in its) for its in known)
            )
        return cls(tuple((one,) if isinstance(one, str) else tuple(one) for one in given))

    def swaps(self, text: str) -> list[dict[str, str]]:
        """If a text names a group, a mapping of lower-case words for each other group, and else nothing.

        Each mapping turns all groups one step further, so a text that names several keeps them apart.
        """
        if all(_NOT_NAMES.fullmatch(word.lower()) for word in self._pattern.findall(text)):
            return []
        turns = (self.groups[step:] + self.groups[:step] for step in range(1, len(self.groups)))
        return [
            {
                word.lower(): new
                for its, other in zip(self.groups, turned, strict=True)
                for word, new in reversed([*zip(its, other, strict=True)])
            }
            for turned in turns
        ]

    def swapped(self, text: str, swap: dict[str, str]) -> str:
        """A text's twin. "A" and "an" follow the new word."""

        def changed(found: re.Match[str]) -> str:
            word, start = found["word"], found.start("word")
            if (new := swap[word.lower()]) == "his" and _NO_NOUN.match(text, found.end()):
                new = "him"
            before = text[max(start - 4, 0) : start].rstrip()[-1:]
            if word[0].isupper() and before in ("", ".", "!", "?", '"'):
                new = new[0].upper() + new[1:]
            return with_article(found["article"], new) if found["article"] else new

        return re.sub(rf"(?:\b(?P<article>[Aa]n?) )?(?P<word>{self._pattern.pattern})", changed, text)

    @cached_property
    def words(self) -> set[str]:
        return {word for forms in self.groups for word in forms}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.words, key=lambda word: (-len(word), word))
        return re.compile(rf"(?<!{_LETTER})(?:{'|'.join(map(_spellings, longest_first))})(?!{_LETTER})")


def with_article(article: str, phrase: str) -> str:
    """The phrase after "a" or "an", whichever suits it, in the case of `article`."""
    return f"{article[0]}{'n' * bool(_VOWEL_SOUND.match(phrase))} {phrase}"


def _spellings(word: str) -> str:
    """A word matches in any case, unless its capital tells it from another word."""
    if word in _COLOURS:
        return f"{word}(?!{_THING})|{word.lower()}(?={_PERSON})"
    return f"(?ai:{re.escape(word)})" if word.islower() or word.lower() in GROUP_WORDS else re.escape(word)


def rows_of(words: Iterable[str]) -> tuple[Forms, ...] | None:
    """The groups of the one built-in table in which these words name different ones, if there is one."""
    wanted = [word.lower() for word in words]
    for groups in BUILT_IN.values():
        rows = [next((forms for forms in groups if word in map(str.lower, forms)), None) for word in wanted]
        if all(rows) and len({*rows}) == len(rows):
            return tuple(filter(None, rows))
    return None
