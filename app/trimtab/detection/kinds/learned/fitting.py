"""Fit a concept's detector to its readings, and score each text with a detector that never saw it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack
from torch import Tensor

from trimtab.detection.heads import directions
from trimtab.detection.kinds.learned.borrowing import Borrowed
from trimtab.detection.kinds.learned.calibration import platt
from trimtab.detection.kinds.learned.features import BUCKETS, merged_ngrams, merged_views, ngrams
from trimtab.detection.kinds.learned.mixing import mix
from trimtab.detection.kinds.learned.readings import Readings
from trimtab.detection.kinds.learned.regression import Design, regress
from trimtab.detection.measures.estimates import USUAL_PREVALENCE
from trimtab.detection.measures.quality import auroc
from trimtab.detection.measures.thresholds import FEWEST
from trimtab.detection.text.passages import Passages
from trimtab.engine.tasks import Task, within

_FOLDS = 5
_CHUNK = 2048
_CORRECTION_WEIGHT = 20
_HARD_WEIGHT = 3
_BACKGROUND_SHARE = 0.25  # of a class's weight
_BACKGROUND_WEIGHT = 3  # the most that one of its texts weighs
_HINT_WEIGHT = 0.7
_YOUNG_ROOM = 4  # times the usual variances, unless hints say that the concept is a matter of judgement
_MIXED_A_SIDE = 500
# The usual variance of the log-odds that a view explains: the means from shallow to deep, the maximum, the
# n-grams.
_PRIOR = (0.05, 0.15, 1.0, 0.25, 1.2)
_BORROWED_PRIOR = (0.3, 0.3, 0.1, 0.1, 0.1)  # the same for a classifier's views, and last for its log-odds
_ODDS_UNIT = 4  # which gives those log-odds about the size of a view
_HELPER_TRUST, _DOUBT, _LEANING_DOUBT = 0.4, 0.4, 0.02  # the mean and spreads of the prior on their weight
_LABEL_WORTH = 20
_ROUGH_RANGE, _STEEPEST = (
    3.0,
    50,
)  # log-odds from the median text to a flagged one; and the most slope for that
_LINEAR = (
    "weights",
    "ngram_weights",
    "bias",
    "classifier/weights",
    "classifier/output_weights",
    "tuned/output_weights",
)


@dataclass(frozen=True)
class Labels:
    """What is known of N texts. Each tensor is [N], of booleans."""

    positive: Tensor
    correction: Tensor
    """Whether a user sent it to mend an earlier version, so that it weighs more."""
    background: Tensor
    """Whether it is built in or of a pile. Those teach every detector that ordinary text is calm."""
    matched: Tensor
    """Whether it is one of those that was chosen to resemble the positives."""
    hint: Tensor
    """Whether it is one of those that hint at what a description means. Such a one may be positive."""
    hard_negatives: bool = False
    """Whether the negatives are a starter's, which were written to look like its positives."""
    young: bool = False
    """Whether it has a description or a pile, and too few positives to choose between views or labels."""
    rough: bool = False
    """Whether they are too few even to calibrate on."""

    @property
    def ordinary(self) -> Tensor:
        return self.background & ~self.hint

    @property
    def judged(self) -> Tensor:
        """The texts that calibrate and measure the detector: the concept's own, and those matched to them."""
        return ~self.background | self.matched

    @property
    def stand_in(self) -> bool:
        """Whether the built-in negatives are among those."""
        return bool(self.matched.any())


@dataclass(frozen=True)
class Fit:
    """A detector's tensors, and each passage's log-odds from a fit that never saw its text."""

    tensors: Mapping[str, Tensor]
    passages: Passages
    unseen: Tensor  # [P, 1]
    ranks: Tensor  # [N]. Texts whose ranks are equal modulo `folds` were held out together.
    folds: int

    @property
    def odds(self) -> Tensor:
        """Each text's held-out log-odds, [N]."""
        return self.passages.pool(self.passages.counted(self.unseen))[:, 0]

    def scaled(self, slope: float, intercept: float = 0) -> Self:
        tensors = {name: one * slope if name in _LINEAR else one for name, one in self.tensors.items()}
        tensors["bias"] = tensors["bias"] + intercept
        return replace(self, tensors=tensors, unseen=slope * self.unseen + intercept)

    def levelled(self, ordinary: Tensor) -> Self:
        """With too few positives to calibrate on, have even odds flag a few of the `ordinary` texts."""
        middle, high = self.odds[ordinary].quantile(torch.tensor([0.5, 1 - USUAL_PREVALENCE])).tolist()
        slope = min(_ROUGH_RANGE / max(high - middle, 1e-6), _STEEPEST)
        return self.scaled(slope, -slope * high)

    def calibrated(self, judged: Tensor, positive: Tensor) -> Self:
        """Have the `judged` texts' held-out scores be probabilities.

        What a minor passage counts for depends on the slope, so it is found twice.
        """
        slope, intercept = 1.0, 0.0
        for _ in range(2):
            odds = replace(self, unseen=slope * self.unseen + intercept).odds[judged]
            slope, intercept = platt((odds - intercept) / slope, positive[judged])
        return self.scaled(slope, intercept)


def fit_detector(readings: Readings, labels: Labels, borrowed: Borrowed | None = None) -> Task[Fit]:
    """Fit a detector. The order of the texts changes nothing but rounding."""
    judged, every, label = labels.judged, readings.passages, borrowed.label if borrowed else None
    fewer = min(int((judged & labels.positive).sum()), int((judged & ~labels.positive).sum()))
    leans = label is not None and fewer < FEWEST  # too few to do more than mend the classifier
    taught, counted = _taught(every), judged | leans
    sparse, buckets = yield from within(0, 0.1, _known_ngrams(readings.texts))
    dense, centre, spread = _directions(
        merged_views(taught, readings.views), counted.repeat_interleave(taught.counts)
    )
    dense, widths, prior = dense.flatten(1), [centre.shape[1]] * len(centre), list(_PRIOR[:-1])
    if lent := borrowed and _Lent.of(borrowed, readings, labels, counted):
        dense = torch.cat([dense, taught.mean(lent.features)], dim=1)
        widths, prior = widths + lent.widths, prior + list(_BORROWED_PRIOR)
    design = Design(dense, vstack(list(merged_ngrams(taught, sparse)), format="csr"), taught)

    ranks, folds = _ranks(readings, labels), min(_FOLDS, fewer) if fewer > 1 else 0
    own_column = ranks % max(folds, 1)
    importance = _importance(labels, own_column, folds, 0 if label is None else _LABEL_WORTH)
    rarity, sample = _rarity(design.sparse), judged & (ranks < _MIXED_A_SIDE)
    variances = torch.tensor([*prior, _PRIOR[-1]])
    if labels.young:
        variances *= 1 if labels.hint.any() else _YOUNG_ROOM
    elif not leans:
        kernels = _kernels(design, rarity, sample, widths)
        variances = yield from within(0.1, 0.2, mix(kernels, labels.positive[sample].float(), variances))
    scales = _scales(design, variances, widths, rarity, labels.positive, importance)
    means = torch.zeros_like(scales)
    if lent:
        row = dense.shape[1] - len(lent.middle) + lent.lead
        means[row], scales[row] = _ODDS_UNIT * lent.trust, _ODDS_UNIT * (_LEANING_DOUBT if leans else _DOUBT)
        means[-1] = 0 if label is None else lent.middle[label]
    weights = yield from within(0.2, 0.9, regress(design, labels.positive.float(), importance, means, scales))

    of_views, of_lent, of_ngrams, biases = weights.split(
        [centre.numel(), dense.shape[1] - centre.numel(), len(buckets), 1]
    )
    turned = (directions(some, centre, spread).flatten(1) for some in merged_views(every, readings.views))
    odds = torch.cat([some @ of_views for some in turned]) + biases
    odds += torch.cat([torch.from_numpy(some @ of_ngrams.numpy()) for some in merged_ngrams(every, sparse)])
    tensors = {
        "centre": centre,
        "spread": spread,
        "weights": of_views[:, -1].reshape_as(centre),
        "ngram_weights": torch.zeros(BUCKETS).index_put((torch.from_numpy(buckets),), of_ngrams[:, -1]),
        "bias": biases[:, -1],
    }
    if lent:
        odds += every.mean(torch.cat([some.float() @ of_lent for some in lent.features.split(_CHUNK)]))
        tensors |= lent.tensors(of_lent[:, -1], biases[:, -1])
    fit = Fit(
        tensors, every, odds.gather(1, own_column.repeat_interleave(every.counts)[:, None]), ranks, folds
    )
    if leans:
        return fit
    if labels.rough and label is None:
        return fit.levelled(labels.ordinary)
    fit = fit.calibrated(judged, labels.positive)
    return fit if borrowed is None or label is None else _no_worse(fit, borrowed.odds, label, labels)


@dataclass(frozen=True)
class _Lent:
    """A classifier's views and log-odds as features of S segments."""

    features: Tensor  # [S, V * D + L], in half precision
    centre: Tensor
    spread: Tensor
    middle: Tensor  # [L], the mean log-odds
    lead: int
    """The label that says most about the concept."""
    trust: float
    """The weight that its log-odds have before any sentence is seen."""

    @classmethod
    def of(cls, borrowed: Borrowed, readings: Readings, labels: Labels, counted: Tensor) -> Self:
        own = counted.repeat_interleave(readings.counts)
        turned, centre, spread = _directions([borrowed.views], own)
        middle = borrowed.odds[own].mean(dim=0)
        features = torch.cat([turned.flatten(1), ((borrowed.odds - middle) / _ODDS_UNIT).half()], dim=1)
        if borrowed.label is not None:
            return cls(features, centre, spread, middle, borrowed.label, 1)
        if labels.young:  # the label that fires most is the most general
            return cls(features, centre, spread, middle, int(middle.argmax()), _HELPER_TRUST)
        highest = torch.segment_reduce(borrowed.odds, "max", lengths=readings.counts)
        gaps = highest[counted & labels.positive].mean(dim=0) - highest[counted & ~labels.positive].mean(
            dim=0
        )
        return cls(features, centre, spread, middle, int(gaps.argmax()), _HELPER_TRUST)

    @property
    def widths(self) -> list[int]:
        return [self.centre.shape[1]] * len(self.centre) + [len(self.middle)]

    def tensors(self, weights: Tensor, bias: Tensor) -> dict[str, Tensor]:
        of_views, of_odds = weights.split([self.centre.numel(), len(self.middle)])
        return {
            "classifier/centre": self.centre,
            "classifier/spread": self.spread,
            "classifier/weights": of_views.reshape_as(self.centre),
            "classifier/output_weights": of_odds / _ODDS_UNIT,
            "bias": bias - of_odds @ self.middle / _ODDS_UNIT,
        }


def _no_worse(fit: Fit, odds: Tensor, label: int, labels: Labels) -> Fit:
    """Give up as much of what was learned as it takes to rank held-out texts as well as the label alone."""
    judged, alone = labels.judged, fit.passages.mean(odds[:, label, None])

    def blend(share: float) -> Fit:
        less, own = fit.scaled(share), (1 - share) * torch.eye(odds.shape[1])[label]
        tensors = {
            **less.tensors,
            "classifier/output_weights": less.tensors["classifier/output_weights"] + own,
        }
        return replace(less, tensors=tensors, unseen=less.unseen + (1 - share) * alone)

    blends = [blend(share) for share in (1, 0.75, 0.5, 0)]
    areas = [auroc(labels.positive[judged].tolist(), one.odds[judged].tolist()) for one in blends]
    return next(one for one, area in zip(blends, areas, strict=True) if area >= areas[-1])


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


def _directions(views: Iterable[Tensor], counted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The views' `directions`, [P, V, D], with the centre and the spread of the `counted` ones."""
    merged = torch.cat([some.half() for some in views])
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
    groups = labels.positive + 2 * labels.background + labels.matched + 4 * labels.hint
    order = torch.tensor(sorted(range(len(keys)), key=keys.__getitem__))
    ranks = torch.empty_like(order)
    for group in groups.unique():
        members = order[groups[order] == group]
        ranks[members] = torch.arange(len(members))
    return ranks


def _importance(labels: Labels, own_column: Tensor, folds: int, known: int) -> Tensor:
    """What each text weighs in each fit, [N, folds + 1].

    The last fit sees all. Both classes weigh the same. A classifier stands for `known` texts of each.
    """
    weights = torch.ones(len(own_column), folds + 1)
    if folds:
        weights[range(len(own_column)), own_column] = 0
    judged = labels.judged
    sides = judged & labels.positive, judged & ~labels.positive
    each = ((sides[0].sum() + known) * (sides[1].sum() + known)).sqrt()
    for side in sides:
        # One sentence among a thousand would change nothing. Together, corrections weigh at most as the rest.
        others_each = (known + (side & ~labels.correction).sum()) / (side & labels.correction).sum().clamp(
            min=1
        )
        weights[side] *= each / (known + weights[side].sum(dim=0))
        weights[side & labels.correction] *= others_each.clamp(1, _CORRECTION_WEIGHT)
    weights[sides[1]] *= _HARD_WEIGHT if labels.hard_negatives else 1
    calm = ~judged & ~labels.hint
    weights[calm] *= (_BACKGROUND_SHARE * each / calm.sum().clamp(min=1)).clamp(max=_BACKGROUND_WEIGHT)
    weights[labels.hint] *= _HINT_WEIGHT
    return weights


def _rarity(sparse: csr_array) -> Tensor:
    """Each n-gram's inverse document frequency, [G]."""
    found = np.bincount(sparse.indices, minlength=sparse.shape[1])
    return torch.from_numpy(np.log((1 + sparse.shape[0]) / (1 + found)) + 1).float()


def _kernels(design: Design, rarity: Tensor, sample: Tensor, widths: list[int]) -> Tensor:
    """How alike the sampled texts' longest passages are in each view and in their n-grams, [V + 1, n, n]."""
    counts, by_length = design.passages.counts, design.passages.lengths.argsort(descending=True, stable=True)
    by_text = by_length[torch.repeat_interleave(counts)[by_length].argsort(stable=True)]
    rows = by_text[(counts.cumsum(0) - counts)[sample]]
    dense = design.dense[rows].float().split(widths, dim=1)
    sparse = design.sparse[rows.numpy()].multiply(rarity.numpy()).tocsr()
    by_ngrams = torch.from_numpy((sparse @ sparse.T).toarray())
    return torch.stack([*(view @ view.T for view in dense), by_ngrams / by_ngrams.diagonal().mean()])


def _scales(
    design: Design, variances: Tensor, widths: list[int], rarity: Tensor, positive: Tensor, importance: Tensor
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
    of_views = variances[:-1, None].repeat_interleave(torch.tensor(widths), dim=0)
    parts = of_views, variances[-1] * room / (mean_squares @ room), torch.ones(1, 1)
    return torch.cat([part.expand(-1, importance.shape[1]) for part in parts]).sqrt()
