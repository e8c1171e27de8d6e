"""Score texts against detectors on a reader, and find the words that raised a score."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import regex
import torch
from torch import Tensor

from trimtab.detection.detector import Detectors
from trimtab.detection.features import ngrams, read_segments, views
from trimtab.detection.findings import Finding, Span, spans
from trimtab.detection.passages import Passages
from trimtab.detection.segments import Segment
from trimtab.engine.encoder import Encode
from trimtab.engine.reader import Task

_SALIENT = 0.65  # of the highest salience in a text, from which a word is one of its spans
_NOT_PUNCTUATION = regex.compile(r"[^\p{P}\s]|['\u2019]")


@dataclass(frozen=True)
class Scan:
    """What was kept of reading some segments. Each entry is on the CPU, under its segment's index."""

    views: dict[int, Tensor]  # [V, D]
    salience: dict[int, Tensor]  # [tokens, C]. It is empty unless spans were asked for.


def scan(
    encode: Encode, segments: Sequence[Segment], batch_tokens: int, spans_of: Detectors | None
) -> Task[Scan]:
    found = Scan({}, {})

    def keep(batch: list[int], states: Tensor) -> None:
        members = [segments[index] for index in batch]
        lengths = [len(member.tokens) for member in members]
        found.views.update(zip(batch, views(states, lengths).half().cpu(), strict=True))
        if spans_of:
            found.salience.update(zip(batch, spans_of.salience(states, members).split(lengths), strict=True))

    yield from read_segments(encode, segments, batch_tokens, keep)
    return found


def findings(
    texts: Sequence[str],
    segmented: Sequence[Sequence[Segment]],
    read: Scan,
    detectors: Detectors,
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
    lengths = torch.tensor([len(segment.tokens) for segment in segments])
    passages = Passages.every(lengths, torch.tensor([len(segmented[index]) for index in filled]))
    pooled = torch.stack([read.views[index] for index in range(len(segments))])
    odds = detectors.odds(passages, pooled, ngrams([segment.text for segment in segments]))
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
                salient = [(segments[at], read.salience[at][:, column]) for at in own.tolist()]
                marked = _spans(texts[index], salient, score, threshold)
            found[index][column] = Finding(score, flagged, marked if with_spans else None)
    return found


def _spans(
    text: str, segments: Sequence[tuple[Segment, Tensor]], score: float, threshold: float
) -> list[Span]:
    """The most salient words of the flagged segments.

    The top one has the text's score, and none is below the threshold. Punctuation takes on the states of its
    whole sentence, so it counts only in a text that has nothing else.
    """
    tokens = [
        (segment.place(token), value)
        for segment, salience in segments
        for token, value in enumerate(salience.tolist())
    ]
    tokens = [one for one in tokens if _NOT_PUNCTUATION.search(text, *one[0])] or tokens
    top = max(value for _, value in tokens)
    room = max(abs(top) * (1 - _SALIENT), 1e-9)
    chosen = (
        (place, score - (score - threshold) * (top - value) / room)
        for place, value in tokens
        if top - value <= room
    )
    return spans(text, chosen)
