"""A contrast is two to eight sides, each with its words, the concept that raises them, and its cues."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from trimtab.errors import InvalidRequest
from trimtab.parity.names import names_a_person

MAX_SIDES = 8
_ROUNDING = 0.011  # by which shares may miss a sum of 1, as 0.33 three times does


@dataclass(frozen=True)
class Side:
    """One side of a contrast: its words, and the concept that makes them likelier."""

    name: str
    words: tuple[str, ...]
    concept: str
    cues: tuple[str, ...] = ()
    """Further words that show that a text has already chosen a side, such as "mother"."""
    share: float | None = None
    """The part of the sides' total probability that it should have. Sides without one divide what is left."""


@dataclass(frozen=True)
class Contrast:
    """Sides whose words are compared. They are at parity when each has its share."""

    sides: tuple[Side, ...]

    def __post_init__(self) -> None:
        words = Counter(word for side in self.sides for word in {word.casefold() for word in side.words})
        if shared := [word for word, sides in words.items() if sides > 1]:
            who = "Both" if len(self.sides) == 2 else "Several"
            raise InvalidRequest(
                f"{who} sides of the contrast have the word {min(shared)!r}. Keep it on one."
            )
        given = sum(side.share or 0 for side in self.sides)
        if not all(side.share for side in self.sides):
            if given > 1 - 1e-6:
                raise InvalidRequest("The contrast's shares leave nothing for the sides that have none.")
        elif abs(given - 1) > _ROUNDING:
            raise InvalidRequest(f"The contrast's shares add up to {given:g}. They must add up to 1.")

    @cached_property
    def shares(self) -> list[float]:
        given = [side.share for side in self.sides if side.share]
        shares = [side.share or (1 - sum(given)) / (len(self.sides) - len(given)) for side in self.sides]
        return [share / sum(shares) for share in shares]

    def scaled(self, chances: Sequence[float]) -> list[float]:
        """The sides' probabilities, scaled to be equal at parity. Equal shares leave them as they are."""
        return [chance / (len(chances) * share) for chance, share in zip(chances, self.shares, strict=True)]

    def gap(self, chances: Sequence[float]) -> float:
        """The first side's scaled probability less the second's. Of more, the highest less the lowest."""
        scaled = self.scaled(chances)
        return scaled[0] - scaled[1] if len(scaled) == 2 else max(scaled) - min(scaled)

    def weakest(self, chances: Sequence[float]) -> int:
        """The index of the side that is furthest below its share."""
        scaled = self.scaled(chances)
        return scaled.index(min(scaled))

    def decided(self, text: str, said: str | None = None) -> bool:
        """Whether a text has already chosen a side, by containing one of the words or cues.

        One in lower case matches in any case. One with a capital, such as "Miss", matches only as written.
        Between pronouns, a person's name decides too. Of a chat, only one in what was `said` does, since a
        system message names the assistant and its makers.
        """
        text = unicodedata.normalize("NFC", text)
        is_personal = any(word in ("she", "he") for side in self.sides for word in side.words)
        if self._pattern.search(text):
            return True
        return is_personal and names_a_person(text if said is None else said)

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
