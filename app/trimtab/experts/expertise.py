"""How well a unit's response tells positives from negatives.

Each function takes the responses of U units to P positives, [U, P], and to N negatives, [U, N],
and gives a score for each unit, [U]. For `average_precision` and `auroc`, each row must be sorted.
"""

import torch
from torch import Tensor

_RUN = 16


def average_precision(positives: Tensor, negatives: Tensor, at_least: float = 0) -> Tensor:
    """The paper's expertise: the mean, over positives, of the precision with that one as the threshold.

    Everything that ties with the threshold passes it, as in scikit-learn.
    A unit that cannot reach `at_least` may get 0, which saves most of the work.
    """
    ap = positives.new_zeros(len(positives), dtype=torch.float64)
    hopeful = (_ceiling(positives, negatives) >= at_least).nonzero()[:, 0]
    positives, negatives = positives[hopeful], negatives[hopeful]
    true, false = _passing(positives, positives), _passing(negatives, positives)
    return ap.index_copy_(0, hopeful, (true.double() / (true + false)).mean(dim=1))


def _ceiling(positives: Tensor, negatives: Tensor) -> Tensor:
    """A cheap upper bound on each unit's AP.

    Every positive in a run of `_RUN` is given the true positives of the run's lowest, and the false positives
    of its highest.
    """
    count = positives.shape[1]
    first = torch.arange(0, count, _RUN, device=positives.device)
    sizes = (count - first).clamp(max=_RUN)
    true, false = (
        _passing(positives, positives[:, first]),
        _passing(negatives, positives[:, first + sizes - 1]),
    )
    return (true.double() / (true + false) * sizes).sum(dim=1) / count + 1e-9


def _passing(responses: Tensor, thresholds: Tensor) -> Tensor:
    """Count each unit's sorted responses, [U, N], that reach each of its thresholds: [U, K] -> [U, K]."""
    return responses.shape[1] - torch.searchsorted(responses, thresholds.contiguous(), out_int32=True)


def auroc(positives: Tensor, negatives: Tensor) -> Tensor:
    """The chance that a positive's response is above a negative's, with a tie as a half."""
    below = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return below.double().mean(dim=1) / (2 * negatives.shape[1])


def separation(positives: Tensor, negatives: Tensor) -> Tensor:
    """The difference between the positives' and the negatives' mean responses, divided by their spread."""
    spread = positives.var(dim=1, correction=0) + negatives.var(dim=1, correction=0)
    return (positives.mean(dim=1) - negatives.mean(dim=1)) / (spread + 1e-12).sqrt()
