"""Have a classifier read a concept's sentences, so that its detector can build on that classifier."""

import asyncio
import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

import torch
from torch import Tensor

from trimtab.detection.kinds.learned.packing import signature
from trimtab.detection.kinds.learned.readings import Readings, digest
from trimtab.detection.kinds.protocol import Tensors
from trimtab.engine.reader import Classified, Classifier, Reader
from trimtab.engine.tasks import JOBS, OnProgress, in_passes

_AT_ONCE = 1000  # segments that are read, and then stored, together
_CHARACTERS_A_TOKEN = 4
_TRIED, _TRIED_SEGMENTS = 16, 4
_STIRRED, _STIRRED_SHARE = (
    -2.0,
    0.25,
)  # the log-odds of some label, and the share of texts that must have them
_FOREIGN = 1.12  # times the reader's tokens. A vocabulary cuts a language that it lacks into more.


@dataclass(frozen=True)
class Borrowed:
    """What a classifier with L labels made of S segments."""

    odds: Tensor  # [S, L]
    views: Tensor  # [S, V, D], in half precision
    label: int | None = None
    """The one that the concept is, if it began as a label. Else the labels only help."""


@dataclass(frozen=True)
class Borrower:
    """Reads folded texts for one fit.

    `known` has the results that need not be read, by the texts' digests.
    """

    reader: Reader
    classifier: Classifier
    keep: Callable[[Tensors], None]
    known: dict[bytes, Classified] = field(default_factory=dict)

    def recall(self, stored: Iterable[Tensors]) -> None:
        """Take in what earlier fits gave to `keep`."""
        ours = signature(self.classifier)["classifier"]
        for part in stored:
            if "classifier" in part and part["classifier"].equal(ours):
                keys = (row.tobytes() for row in part["digests"].numpy())
                self.known.update(zip(keys, map(Classified, part["odds"], part["views"]), strict=True))

    async def knows(self, readings: Readings, positive: Tensor, wary: bool = False) -> bool:
        """Whether a few of the positives are in a language that the classifier reads, and stir its labels.

        To be `wary`, as a whole pile would have to be read, it takes half of a full trial.
        """
        if not (native := self._native(readings, positive)):
            return False
        odds = (await self.read([*chain(*native)])).odds
        stirred = [bool(its.max() > _STIRRED) for its in odds.split([len(its) for its in native])]
        return sum(stirred) >= (_TRIED / 2 if wary else _STIRRED_SHARE * min(_TRIED, int(positive.sum())))

    def reads(self, readings: Readings, chosen: Tensor) -> bool:
        """Whether most of some texts are in a language that the classifier reads."""
        return bool(self._native(readings, chosen))

    def _native(self, readings: Readings, chosen: Tensor) -> list[list[str]]:
        """The first segments of a few texts that are in its language, unless most are not."""
        keys, texts, starts = readings.keys, readings.texts, [0, *readings.counts.cumsum(0).tolist()]
        tried = heapq.nsmallest(_TRIED, chosen.nonzero()[:, 0].tolist(), key=keys.__getitem__)
        each = [range(starts[at], starts[at + 1])[:_TRIED_SEGMENTS] for at in tried]
        native = [
            [texts[at] for at in its]
            for its in each
            if sum(self.classifier.count_tokens(texts[at]) for at in its)
            <= _FOREIGN * readings.lengths[[*its]].sum()
        ]
        return native if len(native) > len(tried) / 2 else []

    async def read(self, texts: Sequence[str], on_progress: OnProgress = lambda _: None) -> Borrowed:
        keys = list(map(digest, texts))
        unread = [
            *{key: text for key, text in zip(keys, texts, strict=True) if key not in self.known}.items()
        ]
        for start in range(0, len(unread), _AT_ONCE):
            on_progress(start / len(unread))
            await self._read(unread[start : start + _AT_ONCE])
        return self._stacked(keys)

    async def _read(self, some: Sequence[tuple[bytes, str]]) -> None:
        def read(batch: list[int]) -> None:
            found = self.classifier([some[at][1] for at in batch])
            self.known.update(zip((some[at][0] for at in batch), found, strict=True))

        most = _CHARACTERS_A_TOKEN * self.reader.batch_tokens // 2  # it is several times the reader's size
        await self.reader.run(in_passes([len(text) + 8 for _, text in some], most, read), caller=JOBS)
        new = self._stacked(keys := [key for key, _ in some])
        digests = torch.tensor([list(key) for key in keys], dtype=torch.uint8)
        await asyncio.to_thread(
            self.keep, {"digests": digests, "odds": new.odds, "views": new.views} | signature(self.classifier)
        )

    def _stacked(self, keys: Sequence[bytes]) -> Borrowed:
        found = [self.known[key] for key in keys]
        return Borrowed(torch.stack([one.odds for one in found]), torch.stack([one.views for one in found]))
