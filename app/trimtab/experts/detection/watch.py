"""A concept to look for, as it is asked for and as it is applied."""

from dataclasses import dataclass

from trimtab.experts.references import Reference


@dataclass(frozen=True)
class Watch:
    concept: Reference
    threshold: float | None
    """None for the version's own."""


@dataclass(frozen=True)
class Watched:
    name: str
    version: int
    threshold: float
