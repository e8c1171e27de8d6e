"""Put a pile's texts in the order in which their labels would teach most."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from typing import Self

import numpy as np

from trimtab.detection.kinds.learned.features import ngrams, unit_rows

MOST_QUESTIONS = 250
_RANDOM_EVERY = 10
_ENOUGH_FOUND = 30  # positives, from which a doubtful text teaches more than another likely one
_LIKELY_EVERY = 3
_ALIKE = 0.8  # the cosine of two near-duplicates' character n-grams
_COMPARED_CHARACTERS, _COMPARED_ANSWERS = 500, 500


@dataclass(frozen=True)
class Question:
    text: str
    score: float


@dataclass(frozen=True)
class Questions:
    items: list[Question]
    total: int
    """How many of the pile's texts have no label."""

    def without(self, answered: Container[str]) -> Self:
        left = [one for one in self.items if one.text not in answered]
        return type(self)(left, self.total - len(self.items) + len(left))


@dataclass(frozen=True)
class Candidate(Question):
    """An unanswered text."""

    folded: str
    lot: bytes | None
    """Its place in the order of chance, if it is of the random sample."""


def choose(
    candidates: Sequence[Candidate], answered: Sequence[str], found: int, threshold: float
) -> list[Question]:
    """The next questions, after the answers so far have `found` so many positives.

    No two are near-duplicates, and those of an `answered` folded text come last. The turns go on from one
    list to the next, so that a share is random even for a caller who takes only the first of each.
    """
    likely = sorted(candidates, key=lambda one: -one.score)
    doubtful = (
        sorted(likely, key=lambda one: abs(one.score - threshold)) if found >= _ENOUGH_FOUND else likely
    )
    by_lot = sorted((one for one in candidates if one.lot), key=lambda one: one.lot or b"")
    streams = iter(likely), iter(doubtful), chain(by_lot, likely)
    ordered = list(islice(_in_turns(*streams, len(answered)), 2 * MOST_QUESTIONS))
    if not ordered:
        return []
    texts = [*(one.folded for one in ordered), *answered[-_COMPARED_ANSWERS:]]
    features = unit_rows(ngrams([text[:_COMPARED_CHARACTERS] for text in texts]))
    alike = (features[: len(ordered)] @ features.T).toarray() >= _ALIKE
    kept = np.zeros(len(ordered), bool)
    for at in range(len(ordered)):
        kept[at] = not alike[at, : len(ordered)][kept].any()
    stale = alike[:, len(ordered) :].any(axis=1)
    best = sorted(np.flatnonzero(kept), key=stale.__getitem__)[:MOST_QUESTIONS]
    return [Question(ordered[at].text, ordered[at].score) for at in best]


def _in_turns(
    likely: Iterator[Candidate], doubtful: Iterator[Candidate], random: Iterator[Candidate], start: int
) -> Iterator[Candidate]:
    taken = set[str]()
    for turn in count(start + 1):
        stream = random if not turn % _RANDOM_EVERY else likely if turn % _LIKELY_EVERY == 1 else doubtful
        if not (one := next((one for one in stream if one.text not in taken), None)):
            return
        taken.add(one.text)
        yield one
