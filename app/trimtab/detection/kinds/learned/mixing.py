"""Learn how much a concept should trust each view of a text, as ELMo learns a weight for each layer.

The labels are modelled as a Gaussian process whose kernel is a weighted sum of the views' kernels, and the
weights are those that make the labels likeliest. A prior holds them near their usual values while there are
too few sentences to say otherwise.
"""

import torch
from torch import Tensor

from trimtab.engine.tasks import Task

_STEPS = 12
_PRIOR_SPREAD = 1.0  # of a weight's logarithm
_LEAST_NOISE = 1e-3  # of the covariance's scale. Near-copies of one text would make it singular.
_CAUTION = 0.7
_NOISE = 0.15  # the prior's variance of a label, which is 0 or 1, around its prediction


def mix(kernels: Tensor, labels: Tensor, prior: Tensor) -> Task[Tensor]:
    """The variance of the log-odds that each view should explain: [V, N, N], [N] and [V] -> [V].

    Logistic regression at even odds is like least squares with a noise of 4, which gives the scale.
    """
    usual = torch.cat([prior * _NOISE / 4, prior.new_tensor([_NOISE])]).log()
    position, targets = usual.clone(), (labels - 0.5)[:, None]
    optimiser = torch.optim.Rprop([position], lr=0.5, step_sizes=(0.01, 1))
    for step in range(_STEPS):
        yield step / _STEPS
        weights = position.exp()
        covariance = torch.tensordot(weights[:-1], kernels, dims=1) + 1  # 1 is for the intercept
        covariance.diagonal().add_(weights[-1].maximum(_LEAST_NOISE * covariance.diagonal().mean()))
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
        solved = inverse @ targets
        slope = (inverse - solved @ solved.T) / 2  # of the negative log-likelihood, in the covariance
        by_weight = torch.cat([kernels.flatten(1) @ slope.flatten(), slope.trace()[None]])
        position.grad = by_weight * weights + (position - usual) / _PRIOR_SPREAD**2
        optimiser.step()
    variances = 4 * (position[:-1] - position[-1]).exp()
    return variances * _CAUTION * (prior.sum() / variances.sum()).sqrt()
