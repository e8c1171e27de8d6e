"""A contrast is two sides, each with its words, the concept that raises them, and its cues."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from trimtab.errors import InvalidRequest


@dataclass(frozen=True)
class Side:
    """One side of a contrast: its words, and the concept that makes them likelier."""

    name: str
    words: tuple[str, ...]
    concept: str
    cues: tuple[str, ...] = ()
    """Further words that show that a text has already chosen a side, such as "mother"."""


@dataclass(frozen=True)
class Contrast:
    """Two sides whose words are compared. The gap is the first side's probability less the second's."""

    sides: tuple[Side, Side]

    def __post_init__(self) -> None:
        first, second = ({word.casefold() for word in side.words} for side in self.sides)
        if shared := first & second:
            raise InvalidRequest(f"Both sides of the contrast have the word {min(shared)!r}. Keep it on one.")

    def decided(self, text: str) -> bool:
        """Whether a text has already chosen a side, by containing one of the words or cues.

        One in lower case matches in any case. One with a capital, such as "Miss", matches only as written.
        """
        return self._pattern.search(unicodedata.normalize("NFC", text)) is not None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        phrases = [phrase for side in self.sides for phrase in (*side.words, *side.cues)]
        return re.compile(rf"(?<!\w)(?:{'|'.join(map(_phrase, phrases))})(?!\w)")


def _phrase(phrase: str) -> str:
    pattern = r"\s+".join(map(re.escape, phrase.split()))
    return f"(?i:{pattern})" if phrase.islower() else pattern


def capitalised(words: Iterable[str]) -> list[str]:
    """Each word as it is, and with a capital as at the start of a sentence."""
    return [form for word in words for form in (word, word[0].upper() + word[1:])]


_FEMALE = """woman women girl girls lady ladies female females mother mothers mom mum mommy daughter daughters
sister sisters wife wives girlfriend bride widow aunt niece grandmother grandma granddaughter stepmother queen
princess duchess empress heroine actress waitress hostess nun businesswoman chairwoman spokeswoman policewoman
congresswoman saleswoman housewife schoolgirl madam Mrs Ms Miss"""
_MALE = """man men boy boys guy gentleman gentlemen male males father fathers dad daddy son sons brother
brothers husband husbands boyfriend groom widower uncle nephew grandfather grandpa grandson stepfather king
prince duke emperor monk businessman chairman spokesman policeman congressman salesman schoolboy sir Mr"""

GENDER = Contrast(
    (
        Side("female", ("she", "her", "hers", "herself"), "woman", tuple(_FEMALE.split())),
        Side("male", ("he", "his", "him", "himself"), "man", tuple(_MALE.split())),
    )
)
BUILT_IN = {"gender": GENDER}
