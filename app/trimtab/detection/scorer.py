"""A request's detectors, ready to score texts. Every protocol takes its scores from here."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from trimtab.detection.findings import Finding
from trimtab.detection.following import Backlog
from trimtab.detection.guard import Guard
from trimtab.detection.panels import Panel
from trimtab.errors import check_limit

Findings: TypeAlias = dict[int, Finding]
"""What detectors found in a text, by the places that they have in their request."""


@dataclass(frozen=True)
class Scorer:
    """Some of a request's detectors, as panels with the places of their members, and the request's limits."""

    panels: Sequence[tuple[Panel, list[int]]]
    max_characters: int
    max_tokens: int
    caller: str

    def __bool__(self) -> bool:
        return bool(self.panels)

    async def detect(self, texts: Sequence[str], with_spans: bool = False) -> list[Findings]:
        check_limit("Characters in texts", sum(map(len, texts)), self.max_characters)
        found: list[Findings] = [{} for _ in texts]
        for panel, places in self.panels if texts else ():
            theirs = await panel.detect(texts, with_spans, self.max_tokens, self.caller)
            for by_place, findings in zip(found, theirs, strict=True):
                by_place.update(zip(places, findings, strict=True))
        return found

    def unlimited(self) -> "Scorer":
        """The same without a request's limits, for a job, whose size was checked when it was accepted."""
        return replace(self, max_characters=sys.maxsize, max_tokens=sys.maxsize)

    def guard(self, max_rewinds: int, stem: str) -> Guard:
        """What rewinds a choice of the served model. `stem` is the prompt's unfinished word."""
        return Guard([(panel.monitor(), places) for panel, places in self.panels], max_rewinds, stem)


class Follower:
    """Scores one text as it grows. The work for each addition does not grow with the text before it."""

    def __init__(self, scorer: Scorer, backlog: Backlog) -> None:
        self._scorer = scorer
        self._followers = [panel.follower(backlog) for panel, _ in scorer.panels]
        self._text = ""

    async def extend(self, more: str) -> Findings:
        """Add to the text, and return what `Scorer.detect` would find in all of it."""
        self._text += more
        check_limit("Characters in an answer", len(self._text), self._scorer.max_characters)
        found: Findings = {}
        for follower, (panel, places) in zip(self._followers, self._scorer.panels, strict=True):
            if scores := await follower.extend(more, self._scorer.caller):
                for place, score, threshold in zip(places, scores, panel.thresholds, strict=True):
                    found[place] = Finding(score, score >= threshold, None, self._text)
        return found


def worst(found: Sequence[Findings]) -> Findings:
    """Each detector's highest finding in several texts."""
    highest: Findings = {}
    for findings in found:
        for place, finding in findings.items():
            highest[place] = max(
                highest.get(place, finding), finding, key=lambda one: (one.flagged, one.score)
            )
    return highest
