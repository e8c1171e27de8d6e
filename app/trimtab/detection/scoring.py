"""Score texts against detectors, and find the words that raised a score."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import regex
from torch import Tensor

from trimtab.detection.findings import Finding, Match, Span, spans
from trimtab.detection.kinds.protocol import Detectors
from trimtab.detection.states import read_together
from trimtab.detection.text.passages import Passages
from trimtab.detection.text.segments import Key, Segment
from trimtab.engine.tasks import Task, in_passes

_SALIENT = 0.65  # of the highest salience in a text, from which a word is one of its spans
_NOT_PUNCTUATION = regex.compile(r"[^\p{P}\s]|['\u2019]")


@dataclass(frozen=True)
class Kept:
    """What was kept of reading some segments. Each entry is on the CPU, under its segment's key."""

    gists: dict[Key, object]
    salience: dict[Key, Tensor]  # [tokens, C]. It is empty unless spans were asked for.


def read(
    segments: Sequence[Segment], batch_tokens: int, detectors: Detectors[Any], with_spans: bool
) -> Task[Kept]:
    """Read segments, and those that are alike only once."""
    found, distinct = Kept({}, {}), list({one.key: one for one in segments}.values())

    def keep(batch: list[int]) -> None:
        members = [distinct[index] for index in batch]
        keys, states = (
            [one.key for one in members],
            read_together([(one, detectors.encoders) for one in members]),
        )
        found.gists.update(zip(keys, detectors.gists(members, states), strict=True))
        if with_spans:
            salience = detectors.salience(members, states).split([len(one.tokens) for one in members])
            found.salience.update(zip(keys, salience, strict=True))

    yield from in_passes([len(one.tokens) for one in distinct], batch_tokens, keep)
    return found


def findings(
    texts: Sequence[str],
    segmented: Sequence[Sequence[Segment]],
    kept: Kept,
    detectors: Detectors[Any],
    thresholds: Sequence[float],
    with_spans: bool,
) -> list[list[Finding]]:
    """Each text's finding for each detector. A text without segments scores 0, and is never flagged.

    If spans are asked for, a flagged text has at least one, and any other has none.
    """
    found = [[Finding(0, False, [] if with_spans else None) for _ in thresholds] for _ in texts]
    if not (filled := [index for index, its in enumerate(segmented) if its]):
        return found
    segments = [segment for its in segmented for segment in its]
    passages = Passages.of([segmented[index] for index in filled])
    odds = detectors.score(passages, segments, [kept.gists[segment.key] for segment in segments])
    scores, highest = (
        passages.pool(odds).double().sigmoid().tolist(),
        passages.highest(odds).double().sigmoid(),
    )
    starts = [0, *accumulate(map(len, segmented))]
    for index, its in zip(filled, scores, strict=True):
        for column, (score, threshold) in enumerate(zip(its, thresholds, strict=True)):
            flagged, marked = score >= threshold, list[Span]()
            if flagged and with_spans:
                chances = highest[starts[index] : starts[index + 1], column]
                own = (chances >= min(threshold, chances.max().item())).nonzero()[:, 0] + starts[index]
                salient = [(segments[at], kept.salience[segments[at].key][:, column]) for at in own.tolist()]
                marked = _spans(texts[index], salient, score, threshold)
            matches = [Match(one.start, one.end) for one in marked]
            found[index][column] = Finding(score, flagged, marked if with_spans else None, matches=matches)
    return found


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
