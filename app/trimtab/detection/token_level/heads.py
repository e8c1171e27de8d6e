"""Multiple-instance logistic regression: only a whole text has a label, and any token may be the cause.

It is written here because scikit-learn has none that pools. A *head* is one such regression. The K heads of
all folds are fitted at once, so that each pass over the tokens serves them all.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trimtab.engine.reader import Task

_CHUNK = 1024
_SHORT = 16


@dataclass(frozen=True)
class Bags:
    """The features of N texts' tokens, concatenated. Each text is one bag of tokens."""

    features: Tensor  # [T, F], standardised. Half precision, since there may be gigabytes.
    lengths: Tensor  # [N]

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield the features in float32 chunks, [tokens, F], each with its slice of the T tokens.

        Each chunk overwrites the one before, since fresh memory costs more than the sums do.
        """
        buffer = torch.empty_like(self.features[:_CHUNK], dtype=torch.float32)
        for start in range(0, len(self.features), _CHUNK):
            chunk = self.features[start : start + _CHUNK]
            yield slice(start, start + _CHUNK), buffer[: len(chunk)].copy_(chunk)

    def project(self, weights: Tensor) -> Tensor:
        """Score every token with each of K weight vectors: [K, F] -> [T, K]."""
        scores = weights.new_empty(len(self.features), len(weights))
        for rows, chunk in self.chunks():
            scores[rows] = nn.functional.linear(chunk, weights)
        return scores

    def total(self, values: Tensor) -> Tensor:
        """Sum values over each text's tokens: [T, K] -> [N, K]."""
        return torch.segment_reduce(values, "sum", lengths=self.lengths)

    def pool(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Pool scores, [T, K], into a soft maximum for each text, [N, K], that does not grow with length.

        Also return each token's softmax weight within its text, [T, K].
        """
        best = torch.segment_reduce(scores, "max", lengths=self.lengths)
        shares = (scores - best.repeat_interleave(self.lengths, dim=0)).exp()
        sums = self.total(shares)
        pooled = best + (sums / self.lengths.clamp(min=_SHORT)[:, None]).log()
        return pooled, shares / sums.repeat_interleave(self.lengths, dim=0)


def loss_and_gradient(
    bags: Bags, labels: Tensor, importance: Tensor, penalty: float, heads: Tensor
) -> tuple[Tensor, Tensor]:
    """The weighted logistic loss of K heads, with an L2 penalty, and its gradient, [K, F + 1].

    `heads` [K, F + 1] end in their bias. `importance` [N, K] is each text's weight for each head. The
    gradient is written out by hand, because autograd would keep every chunk in float32.
    """
    weights, biases = heads[:, :-1].contiguous(), heads[:, -1]
    pooled, shares = bags.pool(bags.project(weights))
    odds, targets = pooled + biases, labels[:, None].expand_as(pooled)
    loss = nn.functional.binary_cross_entropy_with_logits(odds, targets, importance, reduction="sum")
    errors = (odds.sigmoid() - targets) * importance
    by_token = (shares * errors.repeat_interleave(bags.lengths, dim=0)).T.contiguous()
    gradient = 2 * penalty * weights
    for rows, chunk in bags.chunks():
        gradient += by_token[:, rows] @ chunk
    return loss + penalty * weights.square().sum(), torch.column_stack([gradient, errors.sum(dim=0)])


def fit_heads(bags: Bags, labels: Tensor, importance: Tensor, penalty: float, rounds: int) -> Task[Tensor]:
    """Fit a head for each column of `importance`, giving [K, F + 1]. A round is two steps of L-BFGS."""
    width = bags.features.shape[1]
    scale = labels.new_tensor([width**-0.5] * width + [1])  # so that weights and bias move the odds alike
    position = labels.new_zeros(importance.shape[1], width + 1)
    optimiser = torch.optim.LBFGS([position], max_iter=2, max_eval=10, line_search_fn="strong_wolfe")

    last: tuple[Tensor, Tensor, Tensor] | None = None

    def evaluate() -> Tensor:
        nonlocal last
        heads = position * scale
        if last is None or not heads.equal(last[0]):  # a round begins by asking for the point where one ended
            last = heads, *loss_and_gradient(bags, labels, importance, penalty, heads)
        _, loss, gradient = last
        position.grad = gradient * scale
        return loss

    for done in range(rounds):
        yield done / rounds
        optimiser.step(evaluate)
    return position * scale
