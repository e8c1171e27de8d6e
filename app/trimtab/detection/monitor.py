"""A guard's monitor for detectors on a reader. It reads the last sentence again, and no finished one."""

from collections.abc import Sequence
from itertools import compress
from typing import Self

import torch
from torch import Tensor

from trimtab.detection.detector import Detectors, Gist
from trimtab.detection.features import normalised
from trimtab.detection.guard import HELD_TOKENS, Look, Trip
from trimtab.detection.text import parts
from trimtab.detection.text.passages import MOST_SEGMENTS, Passages
from trimtab.detection.text.segments import Key, Segment, Segmenter
from trimtab.engine.encoder import Encoder
from trimtab.engine.writer import Encoding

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
        self._states: dict[Key, tuple[Tensor, Gist]] = {}
        self._passed: set[tuple[tuple[str, bool], ...]] = set()  # the passages that the last clean look saw

    def fresh(self) -> Self:
        return type(self)(self._encoder, self._segmenter, self._detectors, self._thresholds.tolist())

    def look(self, text: str, settled: int, wariness: Tensor) -> Look:
        segments = [*self._before, *self._segmenter.segments(text, self._start)]
        old = len(self._before)
        wanted = {segment.key: segment for segment in segments}
        self._states = {key: found for key, found in self._states.items() if key in wanted}
        unread = [segment for key, segment in wanted.items() if key not in self._states]
        self._start = parts.settled(text[:settled], self._start)
        self._before = [one for one in segments if one.part.start < self._start][1 - MOST_SEGMENTS :]

        def judge(outputs: Sequence[Tensor]) -> Trip | None:
            if unread:
                states = normalised(outputs[0])
                each = states.split([len(segment.tokens) for segment in unread])
                found = zip(each, self._detectors.gists(states, unread), strict=True)
                self._states.update(zip((segment.key for segment in unread), found, strict=True))
            return self._judge(segments, old, settled, wariness) if segments else None

        return Look([Encoding(self._encoder, [one.tokens for one in unread])] if unread else [], judge)

    def _judge(self, segments: Sequence[Segment], old: int, settled: int, wariness: Tensor) -> Trip | None:
        """Judge the passages that have not passed before. Those among the first `old` segments all have."""
        texts, passages = [(one.text, one.part.minor) for one in segments], Passages.of([segments])
        ranges = [slice(*pair) for pair in zip(passages.first.tolist(), passages.stop.tolist(), strict=True)]
        is_new = [its.stop > old and tuple(texts[its]) not in self._passed for its in ranges]
        if not (new := list(compress(ranges, is_new))):
            return None
        gists = [self._states[segment.key][1] for segment in segments]
        odds = self._detectors.counted(passages.where(torch.tensor(is_new)), segments, gists)
        flags = (odds + wariness).double().sigmoid() >= self._thresholds
        near = (odds + _CALM_MARGIN).double().sigmoid() >= self._thresholds
        self.every = _USUALLY_EVERY if near.any() or wariness.any() else _CALMLY_EVERY
        if not flags.any():
            self._passed = {tuple(texts[its]) for its in ranges}
            return None
        worst = int(odds.where(flags, -torch.inf).amax(dim=1).argmax())
        return Trip(flags.any(dim=0), self._blame(segments[new[worst]], flags[worst], settled))

    def _blame(self, segments: Sequence[Segment], fired: Tensor, settled: int) -> int:
        """Where the most salient of the segments' unsettled tokens ends."""
        states = torch.cat([self._states[segment.key][0] for segment in segments])
        salience = self._detectors.salience(states, segments)[:, fired].amax(dim=1).tolist()
        ends = [segment.place(token)[1] for segment in segments for token in range(len(segment.tokens))]
        return max(zip(ends, salience, strict=True), key=lambda token: (token[0] > settled, token[1]))[0]
