"""How well a detector does on held-out sentences, in figures and in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

DEFAULT_THRESHOLD = 0.5
_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_FEWEST = 20
_WEAK = 0.8
_BY_LENGTH = 0.75


# How a detector does on held-out sentences at one threshold.
@dataclass(frozen=True)
class OperatingPoint:
    threshold: float
    precision: float | None
    """The share of flagged sentences that are positive, or None if nothing is flagged."""
    recall: float
    false_positive_rate: float


def auroc(labels: Sequence[bool], scores: Sequence[float]) -> float:
    return float(roc_auc_score(labels, scores))


def operating_points(labels: Sequence[bool], scores: Sequence[float], chosen: float) -> list[OperatingPoint]:
    """Measure a detector at round thresholds and at the chosen one. Without scores, the list is empty."""
    if not scores:
        return []
    positive, points = np.array(labels), []
    for threshold in sorted({*_THRESHOLDS, chosen}):
        flagged = np.array(scores) >= threshold
        precision = float(positive[flagged].mean()) if flagged.any() else None
        rates = float(flagged[positive].mean()), float(flagged[~positive].mean())
        points.append(OperatingPoint(threshold, precision, *rates))
    return points


def quality_warnings(
    labels: Sequence[bool], lengths: Sequence[float] | None, held_out_auroc: float | None
) -> list[str]:
    """Warnings for the user, each saying why the concept should not be trusted and what to upload instead."""
    found = []
    counts = {"positive": sum(labels), "negative": len(labels) - sum(labels)}
    if few := [f"{n} {side}{'s' * (n != 1)}" for side, n in counts.items() if n < _FEWEST]:
        found.append(
            f"This concept is too small to trust: with {' and '.join(few)}, its detector and the figures for "
            f"it are mostly luck. Upload at least {_FEWEST} varied sentences a side; 100 are better."
        )
    if held_out_auroc is not None and held_out_auroc < _WEAK:
        found.append(
            f"This concept is weak: its held-out AUROC is {held_out_auroc:.2f}, where 0.5 is guessing. Look "
            "for wrong labels with sentences?order=mistakes, or upload positives that show it more plainly."
        )
    by_length = auroc(labels, lengths) if lengths else 0.5
    if min(counts.values()) > 1 and max(by_length, 1 - by_length) >= _BY_LENGTH:
        found.append(
            f"Length alone predicts the labels (AUROC {max(by_length, 1 - by_length):.2f}): positives are "
            f"{'longer' if by_length > 0.5 else 'shorter'}, and that may be learned in place of the concept. "
            "Upload negatives as long as the positives, or leave them out."
        )
    return found
