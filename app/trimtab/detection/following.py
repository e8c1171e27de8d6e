"""Score a text that grows, as `/detect` would score it so far, without reading a finished sentence again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import TypeAlias

import torch
from torch import Tensor

from trimtab.detection.detector import Detectors
from trimtab.detection.features import ngrams, normalised, views
from trimtab.detection.passages import MOST_SEGMENTS, Passages
from trimtab.detection.segments import Segment, Segmenter, sentences
from trimtab.engine.encoder import Encode, Encoder
from trimtab.engine.reader import Task

_Views: TypeAlias = dict[tuple[int, ...], Tensor]
"""Segments' views, [V, D], by their tokens."""


@dataclass(eq=False)
class Excerpt:
    """The end of a text, with the views that are known of its segments."""

    encoder: Encoder
    segmenter: Segmenter
    text: str
    views: _Views

    @cached_property
    def segments(self) -> list[Segment]:
        return list(self.segmenter.segments(self.text))

    @property
    def unread(self) -> list[Segment]:
        return [one for one in self.segments if one.tokens not in self.views]


Backlog: TypeAlias = dict[Excerpt, None]
"""The excerpts that a server's followers wait to have read, oldest first.

A pass for one sentence costs nearly as much as one for several, so whoever has a turn reads the others' too.
"""


class PassageFollower:
    """Follows one text with C detectors on a reader. It keeps every passage's log-odds, and few views."""

    def __init__(
        self, encoder: Encoder, segmenter: Segmenter, detectors: Detectors, backlog: Backlog
    ) -> None:
        self._encoder = encoder
        self._segmenter = segmenter
        self._detectors = detectors
        self._backlog = backlog
        self._open = ""  # the last sentence, which later text may change
        self._before: list[Segment] = []  # the last segments before it
        self._views: _Views = {}
        # For each of the S segments before it: its length, and the log-odds of the passages that end with it.
        self._lengths = torch.empty(0, dtype=torch.long)
        self._odds = torch.empty(0, MOST_SEGMENTS, len(detectors))

    async def extend(self, more: str, caller: str) -> list[float] | None:
        """Add to the text, and return its score for each detector, or None while it is blank."""
        excerpt = Excerpt(self._encoder, self._segmenter, self._open + more, self._views)
        self._backlog[excerpt] = None
        try:
            return await self._encoder.run(partial(self._read_and_score, excerpt), caller=caller)
        finally:
            del self._backlog[excerpt]

    def _read_and_score(self, excerpt: Excerpt, encode: Encode) -> Task[list[float] | None]:
        while excerpt.unread:
            others = [
                one for one in list(self._backlog) if one.encoder is self._encoder and one is not excerpt
            ]
            _read(encode, chain([excerpt], others), self._encoder.batch_tokens)
            if excerpt.unread:
                yield 0
        lengths, odds = self._with(excerpt.segments)
        self._close_sentences(excerpt, lengths, odds)
        if not len(lengths):
            return None
        passages = Passages.every(lengths, torch.tensor([len(lengths)]))
        return passages.pool(odds[passages.stop - 1, passages.sizes - 1])[0].double().sigmoid().tolist()

    def _with(self, new: Sequence[Segment]) -> tuple[Tensor, Tensor]:
        """The whole text's lengths and log-odds, with those of the segments that follow `_before`."""
        if not new:
            return self._lengths, self._odds
        segments, old = [*self._before, *new], len(self._before)
        lengths = torch.tensor([len(one.tokens) for one in segments])
        passages = Passages.every(lengths, torch.tensor([len(segments)])).reaching(old)
        pooled = torch.stack([self._views[one.tokens] for one in segments])
        odds = torch.zeros(len(segments), *self._odds.shape[1:])
        found = self._detectors.odds(passages, pooled, ngrams([one.text for one in segments]))
        odds[passages.stop - 1, passages.sizes - 1] = found
        return torch.cat([self._lengths, lengths[old:]]), torch.cat([self._odds, odds[old:]])

    def _close_sentences(self, excerpt: Excerpt, lengths: Tensor, odds: Tensor) -> None:
        """Keep what was found for all sentences but the last."""
        *_, (start, _) = (0, 0), *sentences(excerpt.text)
        closed = [one for one in excerpt.segments if one.start < start]
        kept = len(self._lengths) + len(closed)
        self._open, self._lengths, self._odds = excerpt.text[start:], lengths[:kept], odds[:kept]
        self._before = [*self._before, *closed][1 - MOST_SEGMENTS :]
        wanted = [*self._before, *excerpt.segments[len(closed) :]]
        self._views = {one.tokens: self._views[one.tokens] for one in wanted}


def _read(encode: Encode, excerpts: Iterable[Excerpt], batch_tokens: int) -> None:
    """Make one pass, for as many of the excerpts' unread segments as fit in it."""
    owners, texts, total = [], [], 0
    for excerpt, segment in ((one, segment) for one in excerpts for segment in one.unread):
        owners.append(excerpt)
        texts.append(segment.tokens)
        if (total := total + len(segment.tokens)) >= batch_tokens:
            break
    found = views(normalised(encode(texts)), [len(tokens) for tokens in texts]).half().cpu()
    for excerpt, tokens, its in zip(owners, texts, found, strict=True):
        excerpt.views[tokens] = its
