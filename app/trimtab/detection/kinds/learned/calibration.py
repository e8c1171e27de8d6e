"""Turn a detector's raw scores into probabilities."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

_FLATTEST = 0.01  # the least slope. Useless scores then give every text about a half, and none is reversed.


def platt(odds: Tensor, positive: Tensor) -> tuple[float, float]:
    """Fit Platt scaling as if both classes were equally common, and return its slope and intercept.

    Its soft targets keep the probabilities modest when there are few sentences.
    """
    side = torch.where(positive, positive.sum(), (~positive).sum()).double()
    own = (side + 1) / (side + 2)
    weights = torch.cat([own, 1 - own]) / side.repeat(2)
    regression = LogisticRegression(C=1e6).fit(
        odds.repeat(2)[:, None].numpy(), torch.cat([positive, ~positive]).numpy(), weights.numpy()
    )
    if (slope := float(regression.coef_[0, 0])) < _FLATTEST:
        return _FLATTEST, -_FLATTEST * float(odds[positive].mean() + odds[~positive].mean()) / 2
    return slope, float(regression.intercept_[0])
