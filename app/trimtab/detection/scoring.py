"""Score texts against detectors, and find the words that raised a score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import regex
from torch import Tensor

from trimtab.detection.backlog import Reading
from trimtab.detection.findings import Finding, Match, Span, spans
from trimtab.detection.kinds.protocol import Detectors
from trimtab.detection.states import read_together
from trimtab.detection.text.passages import Passages
from trimtab.detection.text.segments import Key, Segment
from trimtab.engine.tasks import Task, in_passes

_SALIENT = 0.65  # of the highest salience in a text, from which a word is one of its spans
_NOT_PUNCTUATION = regex.compile(r"[^\p{P}\s]|['\u2019]")


@dataclass(frozen=True)
class Flag:
    """A text that a detector flags, with the segments that are to blame."""

    text: int
    column: int
    segments: Sequence[Segment]


def findings(
    segmented: Sequence[Sequence[Segment]], read: Reading, thresholds: Sequence[float], with_spans: bool
) -> tuple[list[list[Finding]], list[Flag]]:
    """Each text's finding for each detector and, if spans are asked for, the flags that need them.

    A text without segments scores 0, and is never flagged.
    """
    found = [[Finding(0, False, [] if with_spans else None)] * len(thresholds) for _ in segmented]
    if not (filled := [index for index, its in enumerate(segmented) if its]):
        return found, []
    segments, flags = [segment for its in segmented for segment in its], list[Flag]()
    passages = Passages.of([segmented[index] for index in filled])
    odds = read.detectors.score(passages, segments, [read.gists[segment.key] for segment in segments])
    for index, scores in zip(filled, passages.pool(odds).double().sigmoid().tolist(), strict=True):
        pairs = zip(scores, thresholds, strict=True)
        found[index] = [Finding(score, score >= least, [] if with_spans else None) for score, least in pairs]
    if with_spans:
        highest = passages.highest(odds).double().sigmoid().split(list(map(len, segmented)))
        for index in filled:
            for column in (column for column, one in enumerate(found[index]) if one.flagged):
                blamed = (chances := highest[index][:, column]) >= min(
                    thresholds[column], chances.max().item()
                )
                flags.append(Flag(index, column, [*compress(segmented[index], blamed.tolist())]))
    return found, flags


def salience(flags: Sequence[Flag], detectors: Detectors[Any], batch_tokens: int) -> Task[dict[Key, Tensor]]:
    """That of each flagged segment, [tokens, C]. They are read again, since states are too large to keep."""
    distinct, found = (
        list({one.key: one for flag in flags for one in flag.segments}.values()),
        dict[Key, Tensor](),
    )

    def read(batch: list[int]) -> None:
        some = [distinct[index] for index in batch]
        every = detectors.salience(some, read_together([(one, detectors.encoders) for one in some]))
        found.update(
            zip((one.key for one in some), every.split([len(one.tokens) for one in some]), strict=True)
        )

    yield from in_passes([len(one.tokens) for one in distinct], batch_tokens // 2, read)
    return found


def marked(
    finding: Finding, text: str, flag: Flag, salient: Mapping[Key, Tensor], threshold: float
) -> Finding:
    """A flagged text's finding with its spans, of which there is at least one."""
    own = [(one, salient[one.key][:, flag.column]) for one in flag.segments]
    found = _spans(text, own, finding.score, threshold)
    return replace(finding, spans=found, matches=[Match(one.start, one.end) for one in found])


def _spans(
    text: str, segments: Sequence[tuple[Segment, Tensor]], score: float, threshold: float
) -> list[Span]:
    """The most salient words of the flagged segments.

    The top one has the text's score, and none is below the threshold. Punctuation takes on the states of its
    whole sentence, so it counts only in a text that has nothing else.
    """
    tokens = sorted(
        (segment.place(token, whole_word=True), value, segment.spelled(token, token + 1))
        for segment, salience in segments
        for token, value in enumerate(salience.tolist())
    )
    tokens = [one for one in tokens if _NOT_PUNCTUATION.search(one[2])] or tokens
    top = max(value for _, value, _ in tokens)
    room = max(abs(top) * (1 - _SALIENT), 1e-9)
    chosen = (
        (place, score - (score - threshold) * (top - value) / room)
        for place, value, _ in tokens
        if top - value <= room
    )
    return spans(text, chosen)
