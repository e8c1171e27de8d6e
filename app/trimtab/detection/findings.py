"""What a detector found in a text: its score, and the words that raised it."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias


# Words that raised a text's score. `start` and `end` count code points.
@dataclass(frozen=True)
class Span:
    start: int
    end: int
    text: str
    score: float


class Match(NamedTuple):
    """Some characters of a text, with what they are. A placeholder shows the label."""

    start: int
    end: int
    label: str = "redacted"


@dataclass(frozen=True)
class Finding:
    """One detector's result for one text. `spans` is None if they were not asked for."""

    score: float
    flagged: bool
    spans: list[Span] | None
    text: str = field(default="", compare=False, repr=False)
    """The text, where a guard judges several, and a decision must say which one it is about."""
    matches: Sequence[Match] = field(default=(), compare=False, repr=False)
    """The places of the spans."""


Findings: TypeAlias = dict[int, Finding]
"""What detectors found in a text, by the places that they have in their request."""


def worst(found: Iterable[Findings]) -> Findings:
    """Each detector's highest finding in several texts."""
    highest: Findings = {}
    for findings in found:
        for place, finding in findings.items():
            highest[place] = max(
                highest.get(place, finding), finding, key=lambda one: (one.flagged, one.score)
            )
    return highest


def merged(matches: Iterable[Match]) -> list[Match]:
    """Matches in their order. Those that overlap become one, with the label of the first and longest."""
    joined: list[Match] = []
    for one in sorted(matches, key=lambda one: (one.start, -one.end)):
        if joined and one.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(one.end, joined[-1].end))
        else:
            joined.append(one)
    return joined


def spans(text: str, tokens: Iterable[tuple[tuple[int, int], float]]) -> list[Span]:
    """Whole words around some tokens, given in order as their place and score. Adjacent ones are joined."""
    joined: list[tuple[int, int, float]] = []
    for start, end, score in whole_words(text, tokens):
        if joined and not text[joined[-1][1] : start].strip():
            start, _, earlier = joined.pop()
            score = max(score, earlier)
        joined.append((start, end, score))
    return [Span(start, end, text[start:end], score) for start, end, score in joined]


def whole_words(
    text: str, found: Iterable[tuple[tuple[int, int], float]]
) -> Iterator[tuple[int, int, float]]:
    """Widen each token's offsets to its whole word, without white space. No character is scanned twice."""
    reached = 0
    for (start, end), score in found:
        if trimmed := text[start:end].strip():
            start = text.index(trimmed, start)
            end = start + len(trimmed)
        end = max(end, reached)
        while start > reached and _same_word(text[start - 1], text[start]):
            start -= 1
        while end < len(text) and _same_word(text[end - 1], text[end]):
            end += 1
        reached = end
        yield start, end, score


def _same_word(left: str, right: str) -> bool:
    """Whether two adjacent characters belong to one word.

    Letters of scripts without case never do, because some of those scripts put no spaces between words.
    """
    kinds = unicodedata.category(left), unicodedata.category(right)
    return kinds[1][0] == "M" or all(kind in ("Lu", "Ll", "Lt", "Nd", "Mn", "Cf") for kind in kinds)
