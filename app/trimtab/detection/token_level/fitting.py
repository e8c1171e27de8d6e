"""Fits a concept's detector, and scores each sentence by cross-validation, with a fit that never saw it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trimtab.detection.calibration import platt
from trimtab.detection.token_level.detector import (
    SHRINKAGE,
    STRETCH,
    TokenDetectors,
    best_stretch,
    discounted,
)
from trimtab.detection.token_level.features import Featurizer
from trimtab.detection.token_level.heads import Bags, fit_heads
from trimtab.engine.reader import Forward, Task, within
from trimtab.errors import ComputationFailed

_FOLDS = 5
_FRAGMENT = 16
_CORRECTION_WEIGHT = 20
_FOCUS = 2.7  # sharpens the peak scores, so that a few tokens of a sentence take most of its weight


@dataclass(frozen=True)
class _Head:
    """The settings for fitting one of a detector's two scores. `share` is its weight in their sum."""

    penalty: float
    ordinary: float
    """The weight of the model's own text, where the concept's sentences together have 1."""
    rounds: int
    share: float


# A strong penalty keeps the peak on what words mean, which carries over to text unlike the sentences.
_PEAK = _Head(penalty=1.0, ordinary=0.5, rounds=10, share=0.55)
_MEAN = _Head(penalty=0.01, ordinary=0.15, rounds=20, share=0.45)


@dataclass(frozen=True)
class Example:
    """A labelled sentence as tokens. A user's correction weighs more in the fit than the others."""

    tokens: Sequence[int]
    positive: bool
    correction: bool = False


@dataclass(frozen=True)
class Fit:
    """A fitted detector, with what the fit found out about each example."""

    detector: TokenDetectors
    held_out: list[float]
    """Each example's cross-validated score. It is empty if a class has too few examples to hold any out."""
    token_weights: Sequence[Tensor]
    """For each example, the share of each token in its peak, [T]."""


def read_examples(
    forward: Forward, featurizer: Featurizer, examples: Sequence[Example], ordinary: Sequence[Sequence[int]]
) -> Task[Bags]:
    """Compute the features of the examples, followed by those of fragments of `ordinary`.

    `ordinary` is the model's own text. Its fragments are further negatives, because such fragments are what
    guards read.
    """
    device = forward.device
    texts = [*(example.tokens for example in examples), *ordinary]
    lengths = [len(example.tokens) for example in examples]
    lengths += [min(_FRAGMENT, len(text) - at) for text in ordinary for at in range(0, len(text), _FRAGMENT)]
    features = torch.empty(sum(lengths), featurizer.width, dtype=torch.float16, device=device)
    yield from featurizer.read(forward, texts, features, lambda lines: lines)
    return Bags(features, torch.tensor(lengths, device=device))


def fit_detector(tokens: Bags, examples: Sequence[Example]) -> Task[Fit]:
    """Fit a detector on the features that `read_examples` gave. They are standardised in place."""
    device, lengths = tokens.features.device, tokens.lengths.tolist()
    centre, spread = _standardise(tokens)

    folds = _folds(examples)
    labels = torch.zeros(len(lengths), device=device)
    labels[: len(examples)] = labels.new_tensor([example.positive for example in examples])
    weights, biases = [], []
    for head, bags, part in ((_PEAK, tokens, (0.0, 0.9)), (_MEAN, _means(tokens), (0.9, 1.0))):
        importance = _importance(examples, folds, len(lengths) - len(examples), head.ordinary).to(device)
        fitted = yield from within(*part, fit_heads(bags, labels, importance, head.penalty, head.rounds))
        weights.append(head.share * fitted[:, :-1])
        biases.append(head.share * fitted[:, -1])

    # [T, folds + 1, 2]. The last column was fitted on every example, and becomes the detector.
    scores = torch.stack([tokens.project(head) for head in weights], dim=2)
    token_weights = tokens.pool(_FOCUS * scores[:, -1:, 0])[1][:, 0].cpu().split(lengths)
    scores[:, :, 0] += biases[0] + biases[1]
    columns = [*(folds or [-1] * len(examples)), *[-1] * (len(lengths) - len(examples))]
    unseen = [text[:, [column]] for text, column in zip(scores.cpu().split(lengths), columns, strict=True)]

    final = torch.stack([head[-1] for head in weights]) / spread
    offsets = -final @ centre
    offsets[0] += biases[0][-1] + biases[1][-1]
    detector, held_out = scaled(
        final.cpu(), offsets.cpu(), unseen, [example.positive for example in examples]
    )
    return Fit(detector, held_out if folds else [], token_weights[: len(examples)])


def _standardise(tokens: Bags) -> tuple[Tensor, Tensor]:
    """Standardise the features in place, and return each one's former mean and standard deviation, [F]."""
    count = len(tokens.features)
    centre = torch.stack([chunk.sum(dim=0) for _, chunk in tokens.chunks()]).sum(dim=0) / count
    if not centre.isfinite().all():
        raise ComputationFailed("The model's responses to these sentences are not finite.")
    squares = torch.stack([(chunk - centre).square().sum(dim=0) for _, chunk in tokens.chunks()])
    spread = (squares.sum(dim=0) / count).sqrt().clamp(min=1e-3)
    for rows, chunk in tokens.chunks():
        tokens.features[rows] = (chunk - centre) / spread
    return centre, spread


def _means(tokens: Bags) -> Bags:
    """Reduce each text to a bag of one token: the mean of its features, shrunk by `SHRINKAGE`."""
    texts = tokens.features.split(tokens.lengths.tolist())
    sums = torch.stack([text.sum(dim=0, dtype=torch.float32) for text in texts])
    return Bags(sums / (tokens.lengths[:, None] + SHRINKAGE), torch.ones_like(tokens.lengths))


def _folds(examples: Sequence[Example]) -> list[int]:
    """Assign each example a fold, or return an empty list if a class is too small for two folds.

    Each class is dealt out evenly, in an order that only the text decides. Duplicates share a fold.
    """
    keys = [
        (example.positive, hashlib.sha256(repr(example.tokens).encode()).digest()) for example in examples
    ]
    sides = [sorted({key for key in keys if key[0] == positive}) for positive in (True, False)]
    count = min(_FOLDS, *map(len, sides))
    fold = {key: place % count for side in sides for place, key in enumerate(side)}
    return [fold[key] for key in keys] if count > 1 else []


def _importance(examples: Sequence[Example], folds: Sequence[int], fragments: int, ordinary: float) -> Tensor:
    """Each text's weight in each fit, [N, folds + 1]. The two classes weigh the same."""
    columns = len(set(folds)) + 1
    weights = torch.ones(len(examples), columns)
    weights[range(len(folds)), folds] = 0
    positive = torch.tensor([example.positive for example in examples])
    corrections = torch.tensor([example.correction for example in examples])
    for side in (positive, ~positive):
        # Corrections weigh extra, or one in a thousand would do nothing, but no more than matches the rest.
        others_each = (side & ~corrections).sum() / (side & corrections).sum().clamp(min=1)
        weights[side & corrections] *= others_each.clamp(1, _CORRECTION_WEIGHT)
        weights[side] /= 2 * weights[side].sum(dim=0)
    return torch.cat([weights, torch.full((fragments, columns), ordinary / max(fragments, 1))])


_SALIENT = 0.995  # the quantile of the negatives' peak scores from which a token can be part of a span


def scaled(
    weights: Tensor, biases: Tensor, token_scores: Sequence[Tensor], labels: Sequence[bool]
) -> tuple[TokenDetectors, list[float]]:
    """Calibrate raw `weights` [2, F] and `biases` [2] into a detector, and score each labelled text with it.

    `token_scores` are [T, 1, 2] for each labelled text, and then for fragments of ordinary text. The texts'
    probabilities are computed from those.
    """
    labelled = token_scores[: len(labels)]
    negatives = [text for text, positive in zip(labelled, labels, strict=True) if not positive]
    negatives += token_scores[len(labels) :]
    openings = [text[:STRETCH] for text in negatives]
    floor = torch.stack([text[:, 0, 1].sum() / (len(text) + SHRINKAGE) for text in openings]).median()
    spread, mean = torch.std_mean(torch.cat([best_stretch(text, floor) for text in openings]), correction=0)
    spread = spread.clamp(min=1e-6)
    salient = float(np.quantile(torch.cat(negatives)[:, 0, 0].numpy(), _SALIENT))

    odds = torch.cat([discounted(best_stretch(text, floor), len(text), mean, spread) for text in labelled])
    slope, intercept = platt(odds, torch.tensor(labels))
    detector = TokenDetectors(
        weights=slope * weights[None],
        biases=slope * biases[None] + torch.tensor([intercept, 0]),
        floor=slope * floor[None],
        negative_mean=slope * mean[None] + intercept,
        negative_std=slope * spread[None],
        salient=torch.tensor([slope * salient + intercept]),
    )
    return detector, (slope * odds + intercept).sigmoid().tolist()
