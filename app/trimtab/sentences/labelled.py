"""A concept is a set of labelled sentences."""

import hashlib
import heapq
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Source: TypeAlias = Literal["upload", "correction", "starter", "model", "description", "teacher"]
MODEL_WRITTEN: tuple[Source, ...] = ("starter", "model")

Labelled: TypeAlias = tuple[str, bool, Source]
"""A sentence's text, whether it is positive, and its source.

An upload may hold millions. Python's garbage collector skips plain tuples of plain values, where it would
walk every `Sentence` in each full collection, and stall the whole server for a second.
"""

NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""Matches what a text may not contain: NUL, which PostgreSQL refuses, and lone surrogates."""


@dataclass(frozen=True, slots=True)
class Sentence:
    """One labelled sentence of a concept."""

    text: str
    positive: bool
    source: Source = "upload"
    used: bool = True
    """Whether the concept is learned from it. False if the sample of a large upload left it out."""
    held_out_score: float | None = None

    @property
    def label(self) -> Literal["positive", "negative"]:
        return "positive" if self.positive else "negative"


def sample(sentences: Sequence[Labelled], among: Sequence[int], most: int) -> list[int]:
    """The positions of at most `most` sentences. A rare class stays whole, and corrections go first."""
    if len(among) <= most:
        return list(among)

    def order(at: int) -> tuple[bool, bytes]:
        return sentences[at][2] != "correction", hashlib.sha256(sentences[at][0].encode()).digest()

    rare, common = sorted(
        ([at for at in among if sentences[at][1] == side] for side in (True, False)), key=len
    )
    kept = heapq.nsmallest(most // 2, rare, key=order)
    return kept + heapq.nsmallest(most - len(kept), common, key=order)
