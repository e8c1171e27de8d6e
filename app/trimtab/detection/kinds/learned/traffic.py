"""What a fit does with a pile: it takes some texts as ordinary traffic, and afterwards scores them all."""

from collections.abc import Set
from dataclasses import dataclass
from heapq import nsmallest
from typing import Self

import torch
from torch import Tensor

from trimtab.detection.addends import Added
from trimtab.detection.kinds.learned.borrowing import Borrowed
from trimtab.detection.kinds.learned.detector import Detector, Stacked
from trimtab.detection.kinds.learned.features import merged_ngrams, merged_views, ngrams
from trimtab.detection.kinds.learned.readings import Readings
from trimtab.detection.kinds.protocol import Unlabelled
from trimtab.engine.reader import Classified, Reader
from trimtab.engine.tasks import Task

_ORDINARY = 300


@dataclass(frozen=True)
class Traffic:
    """A pile's texts that have no label."""

    ordinary: Readings
    """Those that serve as weak negatives. Few of them are positive, and those few are outweighed."""
    others: Readings

    @classmethod
    def of(cls, unlabelled: Unlabelled, labelled: Set[bytes]) -> Self:
        """The ordinary ones are drawn from the random sample, apart from the order of its questions."""
        keys = (every := Readings(**unlabelled.readings)).keys
        sampled = (key for key, random in zip(keys, unlabelled.random.tolist(), strict=True) if random)
        chosen = set(
            nsmallest(_ORDINARY, (key for key in sampled if key not in labelled), key=lambda key: key[::-1])
        )
        return cls(
            every.where([key in chosen for key in keys]),
            every.where([key not in chosen and key not in labelled for key in keys]),
        )


def score(reader: Reader, detector: Detector, readings: Readings, borrowed: Borrowed | None) -> Task[Tensor]:
    """Each text's log-odds, [N]. As in a held-out score, a sentence's windows are left out."""
    if not len(readings.counts):
        return torch.zeros(0)
    stacked, passages, odds = Stacked(reader, [detector]), readings.passages, []
    for some in zip(
        merged_views(passages, readings.views), merged_ngrams(passages, ngrams(readings.texts)), strict=True
    ):
        odds.append(stacked.odds(*some))
        yield 0
    added = torch.zeros(len(readings.lengths), 1)
    if borrowed:
        added = Added([detector.addends]).of_results(list(map(Classified, borrowed.odds, borrowed.views)))
    return passages.pool(passages.counted(torch.cat(odds) + passages.mean(added)))[:, 0]
