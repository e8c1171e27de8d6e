"""Compare a new version's detector with its base's, on the sentences that both have held out."""

from dataclasses import dataclass

from trimtab.detection.measures.quality import auroc
from trimtab.detection.measures.thresholds import HeldOut

_AUROC_MARGIN, _RECALL_MARGIN = 0.01, 0.1  # by about this much, two fits to the same sentences may differ


# How one version does on the sentences of a comparison, at the threshold that it had then.
@dataclass(frozen=True)
class Measured:
    auroc: float
    threshold: float
    recall: float
    false_positive_rate: float


# A version beside its base, on the held-out sentences that have the same label in both.
@dataclass(frozen=True)
class Comparison:
    base: str
    sentences: int
    before: Measured
    after: Measured
    no_worse: bool
    """Whether it loses at most 0.01 of AUROC, and 0.1 of recall at the base's false-positive rate."""

    @property
    def warnings(self) -> list[str]:
        before, after = self.before, self.after
        if self.no_worse:
            return []
        return [
            f"This version is worse than {self.base} on the {self.sentences} sentences that they share: its "
            f"AUROC is {after.auroc:.3f} against {before.auroc:.3f}, and it finds {after.recall:.0%} of the "
            f"positives against {before.recall:.0%}. Look for wrong labels with sentences?order=mistakes."
        ]


def compare(base: str, before: HeldOut, after: HeldOut, thresholds: tuple[float, float]) -> Comparison:
    old, new = map(_measure, (before, after), thresholds)
    recall = after.at(after.threshold_for(old.false_positive_rate)).recall
    no_worse = new.auroc >= old.auroc - _AUROC_MARGIN and recall >= old.recall - _RECALL_MARGIN
    return Comparison(base, len(after.labels), old, new, no_worse)


def _measure(held_out: HeldOut, threshold: float) -> Measured:
    point = held_out.at(threshold)
    area = auroc(held_out.labels.tolist(), held_out.scores.tolist())
    return Measured(area, threshold, point.recall, point.false_positive_rate)
