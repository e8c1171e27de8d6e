"""A concept is a set of labelled sentences."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

Source: TypeAlias = Literal["upload", "correction", "starter", "model"]
MODEL_WRITTEN: tuple[Source, ...] = ("starter", "model")

NOT_TEXT = re.compile("[\0\ud800-\udfff]")
"""NUL, which PostgreSQL refuses, and half of a character."""


@dataclass(frozen=True, slots=True)
class Sentence:
    text: str
    positive: bool
    source: Source = "upload"
    used: bool = True
    """False for one that the sample left out."""
    held_out_score: float | None = None

    @property
    def label(self) -> Literal["positive", "negative"]:
        return "positive" if self.positive else "negative"
