"""Logistic regression in which a text has the label, and its passages have the features.

scikit-learn has none that pools. The K models of a cross-validation are fitted together, so that each pass
over the features serves them all.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from trimtab.detection.text.passages import Passages
from trimtab.engine.tasks import Task
from trimtab.lbfgs import minimise

_CHUNK = 2048
_READY_CHUNKS = 4
_ROUNDS = 20
_SHARPNESS = 0.5  # of the softmax over passages. A sharper one learns too little from a few sentences.


@dataclass(frozen=True)
class Design:
    """The features of the P passages of N texts. A model's weights are [F + G + 1], and end in its bias."""

    dense: Tensor  # [P, F], in half precision, since there may be gigabytes
    sparse: csr_array  # [P, G]
    passages: Passages

    def odds(self, weights: Tensor) -> Tensor:
        """Each passage's log-odds under K models: [F + G + 1, K] -> [P, K]."""
        width = self.dense.shape[1]
        dense = torch.cat([chunk.float() @ weights[:width] for chunk in self._chunks])
        return dense + _product(self.sparse, weights[width:-1]) + weights[-1]

    def gradient(self, slopes: Tensor) -> Tensor:
        """The transpose of `odds`: [P, K] -> [F + G + 1, K]."""
        chunks = zip(self._chunks, slopes.split(_CHUNK), strict=True)
        dense = torch.stack([part.T @ chunk.float() for chunk, part in chunks]).sum(dim=0).T
        return torch.cat([dense, _product(self._by_ngram, slopes), slopes.sum(dim=0, keepdim=True)])

    @cached_property
    def _chunks(self) -> list[Tensor]:
        """The dense features. The first few chunks are kept in single precision, ready for each pass."""
        chunks = self.dense.split(_CHUNK)
        return [chunk.float() if at < _READY_CHUNKS else chunk for at, chunk in enumerate(chunks)]

    @cached_property
    def _by_ngram(self) -> csr_array:
        return self.sparse.T.tocsr()


def _product(sparse: csr_array, dense: Tensor) -> Tensor:
    """`sparse @ dense`, on all cores. It is three times as fast as SciPy's on two."""
    columns, starts, values = map(torch.from_numpy, (sparse.indices, sparse.indptr, sparse.data))
    return nn.functional.embedding_bag(
        columns, dense.contiguous(), starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )


def loss_and_gradient(
    design: Design, labels: Tensor, importance: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The log loss of K models, in which each text has its `importance`, [N, K], and its gradient."""
    odds = design.passages.counted(design.odds(weights))
    pooled, shares = _softly_pooled(design.passages, odds)
    targets = labels[:, None].expand_as(pooled)
    loss = nn.functional.binary_cross_entropy_with_logits(pooled, targets, importance, reduction="sum")
    errors, own = (
        x.repeat_interleave(design.passages.counts, dim=0)
        for x in ((pooled.sigmoid() - targets) * importance, pooled)
    )
    return loss, design.gradient(errors * shares * (1 + _SHARPNESS * (odds - own)))


def _softly_pooled(passages: Passages, odds: Tensor) -> tuple[Tensor, Tensor]:
    """A smooth stand-in for `Passages.pool`: [P, K] -> [N, K]. Also give each passage's share, [P, K]."""

    def total(values: Tensor) -> Tensor:
        return torch.segment_reduce(values, "sum", lengths=passages.counts)

    weights = (_SHARPNESS * (odds - passages.pool(odds).repeat_interleave(passages.counts, dim=0))).exp()
    shares = weights / total(weights).repeat_interleave(passages.counts, dim=0)
    return total(shares * odds), shares


def regress(
    design: Design, labels: Tensor, importance: Tensor, means: Tensor, scales: Tensor
) -> Task[Tensor]:
    """Fit K models by L-BFGS. Each weight's prior has one of the `means` and `scales`, [F + G + 1, K]."""

    def penalised(position: Tensor) -> tuple[Tensor, Tensor]:
        loss, gradient = loss_and_gradient(design, labels, importance, means + position * scales)
        return loss + position.square().sum() / 2, gradient * scales + position

    return means + scales * (yield from minimise(penalised, torch.zeros_like(scales), _ROUNDS))
