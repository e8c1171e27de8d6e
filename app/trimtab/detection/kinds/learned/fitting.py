"""Fit a concept's detector to its readings, and score each text with a detector that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from torch import Tensor

from trimtab.detection.kinds.learned.calibration import platt
from trimtab.detection.kinds.learned.detector import Detector, directions
from trimtab.detection.kinds.learned.features import BUCKETS, merged_ngrams, merged_views, ngrams
from trimtab.detection.kinds.learned.mixing import mix
from trimtab.detection.kinds.learned.readings import Readings
from trimtab.detection.kinds.learned.regression import Design, regress
from trimtab.detection.text.passages import Passages
from trimtab.engine.tasks import Task, within

_FOLDS = 5
_CHUNK = 2048
_CORRECTION_WEIGHT = 20
_BACKGROUND_SHARE = 0.25  # of a class's weight
_BACKGROUND_WEIGHT = 3  # the most that one of its texts weighs
_MIXED_A_SIDE = 500
# The usual variance of the log-odds that a view explains: the means from shallow to deep, the maximum, the
# n-grams.
_PRIOR = (0.05, 0.15, 1.0, 0.25, 1.2)


@dataclass(frozen=True)
class Labels:
    """What is known of N texts. Each field is [N], of booleans."""

    positive: Tensor
    correction: Tensor
    """Whether a user sent it to mend an earlier version, so that it weighs more."""
    background: Tensor
    """Whether it is one of the built-in negatives, which teach every detector that ordinary text is calm."""
    matched: Tensor
    """Whether it is one of those that was chosen to resemble the positives."""

    @property
    def judged(self) -> Tensor:
        """The texts that calibrate and measure the detector: the concept's own, and those matched to them."""
        return ~self.background | self.matched

    @property
    def stand_in(self) -> bool:
        """Whether the built-in negatives are among those."""
        return bool(self.matched.any())


def fit_detector(readings: Readings, labels: Labels) -> Task[tuple[Detector, Tensor]]:
    """Fit a detector, and give each text's held-out score: [N], or empty if a class has too few.

    The order of the texts changes nothing but rounding.
    """
    judged, every = labels.judged, readings.passages
    taught = _taught(every)
    sparse, buckets = yield from within(0, 0.1, _known_ngrams(readings.texts))
    dense, centre, spread = _directions(taught, readings.views, judged.repeat_interleave(taught.counts))
    design = Design(dense.flatten(1), vstack(list(merged_ngrams(taught, sparse)), format="csr"), taught)

    ranks = _ranks(readings, labels)
    folds = min(_FOLDS, int((judged & labels.positive).sum()), int((judged & ~labels.positive).sum()))
    importance = _importance(labels, own_column := ranks % folds, folds if folds > 1 else 0)
    rarity, sample = _rarity(design.sparse), judged & (ranks < _MIXED_A_SIDE)
    kernels = _kernels(design, rarity, sample, len(centre))
    variances = yield from within(
        0.1, 0.2, mix(kernels, labels.positive[sample].float(), torch.tensor(_PRIOR))
    )
    scales = _scales(design, variances, rarity, labels.positive, importance)
    weights = yield from within(0.2, 0.9, regress(design, labels.positive.float(), importance, scales))

    of_views, of_ngrams, biases = weights.split([centre.numel(), len(buckets), 1])
    turned = (directions(some, centre, spread).flatten(1) for some in merged_views(every, readings.views))
    odds = torch.cat([some @ of_views for some in turned]) + biases
    odds += torch.cat([torch.from_numpy(some @ of_ngrams.numpy()) for some in merged_ngrams(every, sparse)])
    unseen = odds.gather(1, own_column.repeat_interleave(every.counts)[:, None])
    slope, intercept, scores = _calibrate(every, unseen, labels)
    detector = Detector(
        centre=centre,
        spread=spread,
        weights=slope * of_views[:, -1].reshape_as(centre),
        ngram_weights=torch.zeros(BUCKETS).index_put((torch.from_numpy(buckets),), slope * of_ngrams[:, -1]),
        bias=slope * biases[:, -1] + intercept,
        background_scores=scores[labels.background & labels.stand_in & (folds > 1)],
    )
    return detector, scores if folds > 1 else scores[:0]


def _taught(every: Passages) -> Passages:
    """The passages that the fit sees: the plain ones, and of a text that has none, each segment."""
    lacks_plain = (every.where(every.plain).counts == 0).repeat_interleave(every.counts)
    return every.where(every.plain | (lacks_plain & (every.sizes == 1)))


def _known_ngrams(texts: Sequence[str]) -> Task[tuple[csr_array, NDArray[np.intp]]]:
    """The texts' n-grams, [S, G], in the G buckets that any of them has, and those buckets."""
    parts = []
    for start in range(0, len(texts), _CHUNK):
        yield start / len(texts)
        parts.append(ngrams(texts[start : start + _CHUNK]))
    buckets = np.flatnonzero(sum(np.bincount(part.indices, minlength=BUCKETS) for part in parts))
    return vstack([parts.pop(0)[:, buckets] for _ in range(len(parts))], format="csr"), buckets


def _directions(passages: Passages, views: Tensor, counted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The passages' `directions`, [P, V, D], with the centre and the spread of the `counted` ones."""
    merged = torch.cat([some.half() for some in merged_views(passages, views)])
    chunks = list(zip(merged.split(_CHUNK), counted.split(_CHUNK), strict=True))
    centre = torch.stack([chunk[own].float().sum(dim=0) for chunk, own in chunks]).sum(dim=0) / counted.sum()
    squares = torch.stack([(chunk[own] - centre).square().sum(dim=0) for chunk, own in chunks])
    variance = squares.sum(dim=0) / counted.sum()
    spread = (variance + 0.2 * variance.mean(dim=1, keepdim=True) + 1e-4).sqrt()  # shrunk towards their mean
    for chunk, _ in chunks:
        chunk.copy_(directions(chunk, centre, spread))
    return merged, centre, spread


def _ranks(readings: Readings, labels: Labels) -> Tensor:
    """Number the texts of each class, and those of the background, in an order that their digests decide.

    Corrections come last, so that the other texts stay in their folds, and two versions can be compared.
    """
    keys = list(zip(labels.correction.tolist(), readings.keys, strict=True))
    groups = labels.positive + 2 * labels.background + labels.matched
    order = torch.tensor(sorted(range(len(keys)), key=keys.__getitem__))
    ranks = torch.empty_like(order)
    for group in groups.unique():
        members = order[groups[order] == group]
        ranks[members] = torch.arange(len(members))
    return ranks


def _importance(labels: Labels, own_column: Tensor, folds: int) -> Tensor:
    """What each text weighs in each fit, [N, folds + 1].

    The last fit sees all. Both classes weigh the same.
    """
    weights = torch.ones(len(own_column), folds + 1)
    if folds:
        weights[range(len(own_column)), own_column] = 0
    judged = labels.judged
    sides = judged & labels.positive, judged & ~labels.positive
    each = (sides[0].sum() * sides[1].sum()).sqrt()
    for side in sides:
        # One sentence among a thousand would change nothing. Together, corrections weigh at most as the rest.
        others_each = (side & ~labels.correction).sum() / (side & labels.correction).sum().clamp(min=1)
        weights[side] *= each / weights[side].sum(dim=0)
        weights[side & labels.correction] *= others_each.clamp(1, _CORRECTION_WEIGHT)
    weights[~judged] *= (_BACKGROUND_SHARE * each / (~judged).sum().clamp(min=1)).clamp(
        max=_BACKGROUND_WEIGHT
    )
    return weights


def _rarity(sparse: csr_array) -> Tensor:
    """Each n-gram's inverse document frequency, [G]."""
    found = np.bincount(sparse.indices, minlength=sparse.shape[1])
    return torch.from_numpy(np.log((1 + sparse.shape[0]) / (1 + found)) + 1).float()


def _kernels(design: Design, rarity: Tensor, sample: Tensor, views: int) -> Tensor:
    """How alike the sampled texts' longest passages are in each view and in their n-grams, [V + 1, n, n]."""
    counts, by_length = design.passages.counts, design.passages.lengths.argsort(descending=True, stable=True)
    by_text = by_length[torch.repeat_interleave(counts)[by_length].argsort(stable=True)]
    rows = by_text[(counts.cumsum(0) - counts)[sample]]
    dense = design.dense[rows].float().unflatten(1, (views, -1))
    sparse = design.sparse[rows.numpy()].multiply(rarity.numpy()).tocsr()
    by_ngrams = torch.from_numpy((sparse @ sparse.T).toarray())
    return torch.cat(
        [torch.einsum("ivd,jvd->vij", dense, dense), by_ngrams[None] / by_ngrams.diagonal().mean()]
    )


def _scales(
    design: Design, variances: Tensor, rarity: Tensor, positive: Tensor, importance: Tensor
) -> Tensor:
    """The standard deviation of each weight's prior in each fit, [F + G + 1, K].

    An n-gram gets more room the rarer it is, and the more one class prefers it, as in Wang and Manning's
    NBSVM.
    """
    sparse, by_class = design.sparse, []
    for side in (positive, ~positive):
        counted = (importance * side[:, None]).clamp(max=1).repeat_interleave(design.passages.counts, dim=0)
        found = torch.from_numpy(sparse.sign().T @ counted.numpy()) + 1
        by_class.append(found / found.sum(dim=0))
    room = rarity[:, None].square() * ((by_class[0] / by_class[1]).log().abs() + 0.05)
    mean_squares = torch.from_numpy(sparse.power(2).mean(axis=0))
    of_views = variances[:-1, None].repeat_interleave(design.dense.shape[1] // (len(variances) - 1), dim=0)
    parts = of_views, variances[-1] * room / (mean_squares @ room), torch.ones(1, 1)
    return torch.cat([part.expand(-1, importance.shape[1]) for part in parts]).sqrt()


def _calibrate(passages: Passages, odds: Tensor, labels: Labels) -> tuple[float, float, Tensor]:
    """Find the slope and the intercept for passages' held-out log-odds, [P, 1], and give each text's score.

    What a minor passage counts for depends on the slope, so they are found twice.
    """
    slope, intercept, judged = 1.0, 0.0, labels.judged

    def pooled() -> Tensor:
        return passages.pool(passages.counted(slope * odds + intercept))[:, 0]

    for _ in range(2):
        slope, intercept = platt((pooled()[judged] - intercept) / slope, labels.positive[judged])
    return slope, intercept, pooled().double().sigmoid()
