"""Sum up a scan: what each concept flagged and, where the file has labels, how well it did."""

import heapq
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trimtab.detection.measures import intervals
from trimtab.detection.measures.intervals import Estimate, Interval, Labels, Scores
from trimtab.detection.specs import AppliedDetector
from trimtab.scans.rows import Row

_MISTAKES, _QUOTED = 10, 500  # of each kind; characters of each
_UNKNOWN = -1


# What a concept flagged among some rows. A rate is null if the labels cannot show it.
@dataclass(frozen=True)
class Slice:
    rows: int
    flagged: int
    positives: int
    negatives: int
    precision: float | None
    recall: float | None
    false_positive_rate: float | None
    intervals: dict[str, Interval]
    """The 95% interval of each measure that is not null."""


# A row that was judged wrongly. `index` is its place in the results, and `row` its number in the file.
@dataclass(frozen=True)
class Mistake:
    index: int
    row: int
    text: str
    score: float


# What a concept flagged in the whole file.
@dataclass(frozen=True)
class ConceptSummary(Slice):
    version: int
    threshold: float
    auroc: float | None
    average_precision: float | None
    taught_rows: int
    """How many rows the version was taught from."""
    slices: dict[str, Slice]
    worst_false_alarms: list[Mistake]
    worst_misses: list[Mistake]


# Two versions of one concept, side by side.
@dataclass(frozen=True)
class Difference:
    before: str
    after: str
    newly_flagged: int
    no_longer_flagged: int
    auroc_gain: float | None
    auroc_gain_interval: Interval | None


@dataclass(frozen=True)
class ScanSummary:
    concepts: dict[str, ConceptSummary]
    comparisons: list[Difference]

    @property
    def warnings(self) -> list[str]:
        return [
            f"{key} was taught from {its.taught_rows} of the {its.rows} rows, so it looks better here than "
            "it will on new text. To test it, leave those rows out."
            for key, its in self.concepts.items()
            if its.taught_rows
        ]


def is_flagged(row: Row, score: float, detector: AppliedDetector) -> bool:
    """As in `/detect`, where an empty text is never flagged."""
    return bool(row.text) and score >= detector.threshold


class Tally:
    """Takes a scan's rows with their scores, and keeps a few numbers of each."""

    def __init__(self, concepts: Mapping[str, AppliedDetector], identity: Callable[[str], int]) -> None:
        """`identity` gives equal numbers to texts that count as the same sentence."""
        self._concepts, self._identity = concepts, identity
        self._scores, self._flags, self._labels = array("d"), array("b"), array("b")
        self._texts, self._slices, self._names = array("q"), array("i"), dict[str, int]()
        # For each concept, a heap of its worst false alarms and one of its worst misses.
        self._mistakes: list[list[list[tuple[float, int, Mistake]]]] = [[[], []] for _ in concepts]

    def add(self, row: Row, scores: Sequence[float]) -> None:
        index = len(self._texts)
        self._texts.append(self._identity(row.text))
        self._slices.append(self._names.setdefault(row.slice, len(self._names)))
        self._scores.extend(scores)
        for detector, score, label, heaps in zip(
            self._concepts.values(), scores, row.labels, self._mistakes, strict=True
        ):
            self._flags.append(flagged := is_flagged(row, score, detector))
            self._labels.append(_UNKNOWN if label is None else label)
            if label is not None and label != flagged:
                push = heapq.heappush if len(heaps[label]) < _MISTAKES else heapq.heappushpop
                mistake = Mistake(index, row.number, row.text[:_QUOTED], score)
                push(heaps[label], (-score if label else score, -index, mistake))

    def summary(self, taught: Iterable[Iterable[str]], sliced: bool) -> ScanSummary:
        """`taught` has each concept's sentences."""
        scores, flags, labels = (
            np.asarray(one).reshape(-1, len(self._concepts)).T
            for one in (self._scores, self._flags, self._labels)
        )
        flags, order = flags.astype(bool), np.argsort(self._slices, kind="stable")
        members = dict(zip(self._names, np.split(order, np.bincount(self._slices).cumsum()), strict=False))
        found = {}
        for at, ((key, detector), sentences) in enumerate(zip(self._concepts.items(), taught, strict=True)):
            known = labels[at] != _UNKNOWN
            judged = labels[at][known] == 1, scores[at][known]
            ranking = {
                "auroc": intervals.auroc(*judged),
                "average_precision": intervals.average_precision(*judged),
            }
            own = np.fromiter(map(self._identity, sentences), np.int64)
            alarms, misses = ([one for *_, one in sorted(heap, reverse=True)] for heap in self._mistakes[at])
            found[key] = ConceptSummary(
                **_measured(flags[at], labels[at], **ranking),
                version=detector.version,
                threshold=detector.threshold,
                taught_rows=int(np.isin(self._texts, own).sum()),
                slices={
                    name: Slice(**_measured(flags[at][rows], labels[at][rows]))
                    for name, rows in sorted(members.items() if sliced else ())
                },
                worst_false_alarms=alarms,
                worst_misses=misses,
            )
        keys, names = list(self._concepts), [one.name for one in self._concepts.values()]
        pairs = ([old, new] for old, new in combinations(range(len(keys)), 2) if names[old] == names[new])
        return ScanSummary(
            found,
            [_difference([keys[at] for at in its], scores[its], flags[its], labels[its[0]]) for its in pairs],
        )


def _measured(flags: Labels, labels: NDArray[np.int8], **more: Estimate | None) -> dict[str, Any]:
    """The fields of a `Slice`, with `more` measures."""
    positive, negative = labels == 1, labels == 0
    estimates = more | {
        "precision": intervals.share(positive[flags & (positive | negative)]),
        "recall": intervals.share(flags[positive]),
        "false_positive_rate": intervals.share(flags[negative]),
    }
    counts = {"flagged": flags, "positives": positive, "negatives": negative}
    return (
        {name: int(its.sum()) for name, its in counts.items()}
        | {name: its[0] if its else None for name, its in estimates.items()}
        | {"rows": len(flags), "intervals": {name: its[1] for name, its in estimates.items() if its}}
    )


def _difference(keys: Sequence[str], scores: Scores, flags: Labels, labels: NDArray[np.int8]) -> Difference:
    known, (before, after) = labels != _UNKNOWN, flags
    gain, interval = intervals.auroc_gain(labels[known] == 1, *scores[:, known]) or (None, None)
    return Difference(
        keys[0], keys[1], int((after & ~before).sum()), int((before & ~after).sum()), gain, interval
    )
