"""How well a unit's response tells positives from negatives.

Each function takes the responses of U units to P positives, [U, P], and to N negatives, [U, N],
and gives a score for each unit, [U].
"""

import numpy as np
import torch
from torch import Tensor


def average_precision(positives: Tensor, negatives: Tensor) -> Tensor:
    """The paper's expertise: the mean, over positives, of the precision with that one as the threshold.

    Everything that ties with the threshold passes it, as in scikit-learn.
    """
    positives, negatives = _sorted(positives), _sorted(negatives)
    true = positives.shape[1] - torch.searchsorted(positives, positives, out_int32=True)
    false = negatives.shape[1] - torch.searchsorted(negatives, positives, out_int32=True)
    return (true.double() / (true + false)).mean(dim=1)


def auroc(positives: Tensor, negatives: Tensor) -> Tensor:
    """The chance that a positive's response is above a negative's, with a tie as a half."""
    positives, negatives = _sorted(positives), _sorted(negatives)
    below = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return below.double().mean(dim=1) / (2 * negatives.shape[1])


def separation(positives: Tensor, negatives: Tensor) -> Tensor:
    """The gap between the two sides' means, in units of their spread."""
    spread = positives.var(dim=1, correction=0) + negatives.var(dim=1, correction=0)
    return (positives.mean(dim=1) - negatives.mean(dim=1)) / (spread + 1e-12).sqrt()


def _sorted(rows: Tensor) -> Tensor:
    if rows.is_cpu:  # numpy sorts with SIMD, and builds no indexes
        return torch.from_numpy(np.sort(rows.contiguous().numpy()))
    return rows.contiguous().sort().values
