"""A guard's monitor for detectors on a reader. It reads the last sentence again, and no finished one."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from trimtab.detection.detector import Detectors
from trimtab.detection.features import ngrams, normalised, views
from trimtab.detection.guard import HELD_TOKENS, Look, Trip
from trimtab.detection.passages import MOST_SEGMENTS, Passages
from trimtab.detection.segments import Segment, Segmenter, sentences
from trimtab.engine.encoder import Encoder
from trimtab.engine.writer import Encoding

_Tokens = tuple[int, ...]
# An encoder has no cache, so each look reads the open sentence from its start. After text that is calm by
# this margin, in log-odds, the next look can wait longer, since there is no need to rewind into that text.
_CALM_MARGIN = 1.0
_USUALLY_EVERY, _CALMLY_EVERY = HELD_TOKENS // 2, HELD_TOKENS
_FIRST_LOOK = 4  # tokens. The first words finish the prompt's sentence, and later ones would dilute them.


class PassageMonitor:
    """A `Monitor` that trips when any passage of the text reaches a threshold."""

    cache_tokens = 0

    def __init__(
        self, encoder: Encoder, segmenter: Segmenter, detectors: Detectors, thresholds: Sequence[float]
    ) -> None:
        self.every = _FIRST_LOOK
        self._encoder = encoder
        self._segmenter = segmenter
        self._detectors = detectors
        self._thresholds = torch.tensor(thresholds, dtype=torch.float64)
        self._start = 0  # of the first sentence that may still change
        self._before: list[Segment] = []  # the last segments before it
        self._states: dict[_Tokens, tuple[Tensor, Tensor]] = {}  # a segment's states, and its views
        self._passed: set[tuple[str, ...]] = set()  # the passages that the last clean look saw

    def fresh(self) -> Self:
        return type(self)(self._encoder, self._segmenter, self._detectors, self._thresholds.tolist())

    def look(self, text: str, settled: int, wariness: Tensor) -> Look:
        segments = [*self._before, *self._segmenter.segments(text, self._start)]
        old = len(self._before)
        wanted = {segment.tokens for segment in segments}
        self._states = {tokens: found for tokens, found in self._states.items() if tokens in wanted}
        unread = sorted(wanted - self._states.keys())
        *_, (self._start, _) = (self._start, 0), *sentences(text[:settled], self._start)
        self._before = [segment for segment in segments if segment.start < self._start][1 - MOST_SEGMENTS :]

        def judge(outputs: Sequence[Tensor]) -> Trip | None:
            if unread:
                states, lengths = normalised(outputs[0]), [len(tokens) for tokens in unread]
                found = zip(states.split(lengths), views(states, lengths).half(), strict=True)
                self._states.update(zip(unread, found, strict=True))
            return self._judge(segments, old, settled, wariness) if segments else None

        return Look([Encoding(self._encoder, unread)] if unread else [], judge)

    def _judge(self, segments: Sequence[Segment], old: int, settled: int, wariness: Tensor) -> Trip | None:
        """Judge the passages that have not passed before. Those among the first `old` segments all have."""
        texts, lengths = [one.text for one in segments], torch.tensor([len(one.tokens) for one in segments])
        passages = Passages.every(lengths, torch.tensor([len(segments)]))
        ranges = [slice(*pair) for pair in zip(passages.first.tolist(), passages.stop.tolist(), strict=True)]
        new = [
            at for at, its in enumerate(ranges) if its.stop > old and tuple(texts[its]) not in self._passed
        ]
        if not new:
            return None
        unjudged = Passages(passages.first[new], passages.sizes[new], torch.tensor([len(new)]), lengths)
        pooled = torch.stack([self._states[segment.tokens][1] for segment in segments])
        odds = self._detectors.odds(unjudged, pooled, ngrams(texts))
        flags = (odds + wariness).double().sigmoid() >= self._thresholds
        near = (odds + _CALM_MARGIN).double().sigmoid() >= self._thresholds
        self.every = _USUALLY_EVERY if near.any() or wariness.any() else _CALMLY_EVERY
        if not flags.any():
            self._passed = {tuple(texts[its]) for its in ranges}
            return None
        worst = int(odds.where(flags, -torch.inf).amax(dim=1).argmax())
        return Trip(flags.any(dim=0), self._blame(segments[ranges[new[worst]]], flags[worst], settled))

    def _blame(self, segments: Sequence[Segment], fired: Tensor, settled: int) -> int:
        """Where the most salient of the segments' unsettled tokens ends."""
        states = torch.cat([self._states[segment.tokens][0] for segment in segments])
        salience = self._detectors.salience(states, segments)[:, fired].amax(dim=1).tolist()
        ends = [segment.place(token)[1] for segment in segments for token in range(len(segment.tokens))]
        return max(zip(ends, salience, strict=True), key=lambda token: (token[0] > settled, token[1]))[0]
