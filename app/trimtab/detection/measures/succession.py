"""Decide whether a new version may replace the active one."""

from trimtab.detection.measures.lineage import Setting
from trimtab.detection.measures.thresholds import catches_far_less


def objection(setting: Setting, if_better: bool, active_recall: float | None) -> str | None:
    """The warning that says why not, if there is a reason.

    With `if_better`, a few corrections to a starter or a classifier are taken on trust.
    """
    comparison, recall = setting.comparison, setting.recall
    if if_better and comparison and not comparison.no_worse:
        why = f"it is worse than {comparison.base}"
    elif if_better and setting.follows_measured and not comparison:
        why = "it shares too few scored sentences with its base to be compared"
    elif if_better and setting.forgets:
        why = "it has unlearned much of what its base knew"
    elif recall is not None and catches_far_less(
        recall, comparison.before.recall if comparison else active_recall
    ):
        why = f"at its threshold it catches only {recall:.0%} of its held-out positives"
    else:
        return None
    return f"It was not made active, because {why}."
