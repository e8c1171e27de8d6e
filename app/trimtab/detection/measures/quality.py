"""Say in plain words why a detector should not be trusted, and what to upload instead."""

from collections.abc import Sequence

from sklearn.metrics import roc_auc_score

_FEWEST = 20
_WEAK = 0.8
_BY_LENGTH = 0.75


def auroc(labels: Sequence[bool], scores: Sequence[float]) -> float:
    return float(roc_auc_score(labels, scores))


def weakness_warnings(held_out_auroc: float | None) -> list[str]:
    if held_out_auroc is None or held_out_auroc >= _WEAK:
        return []
    return [
        f"This concept is weak: its held-out AUROC is {held_out_auroc:.2f}, where 0.5 is guessing. Look "
        "for wrong labels with sentences?order=mistakes, or upload positives that show it more plainly."
    ]


def size_warnings(labels: Sequence[bool]) -> list[str]:
    counts = {"positive": sum(labels), "negative": len(labels) - sum(labels)}
    if not (few := [f"{n} {side}{'s' * (n != 1)}" for side, n in counts.items() if n < _FEWEST]):
        return []
    return [
        f"This concept is too small to trust: with {' and '.join(few)}, its detector and the figures for "
        f"it are mostly luck. Upload at least {_FEWEST} varied sentences a side; 100 are better."
    ]


def length_warnings(labels: Sequence[bool], lengths: Sequence[float]) -> list[str]:
    by_length = auroc(labels, lengths) if 1 < sum(labels) < len(labels) - 1 else 0.5
    if max(by_length, 1 - by_length) < _BY_LENGTH:
        return []
    return [
        f"Length alone predicts the labels (AUROC {max(by_length, 1 - by_length):.2f}): positives are "
        f"{'longer' if by_length > 0.5 else 'shorter'}, and that may be learned in place of the concept. "
        "Upload negatives as long as the positives, or leave them out."
    ]
