"""Fit a concept's detector, and score each sentence with one that never saw it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from trimtab.detection.detector import SHRINKAGE, STRETCH, Detectors, best_stretch, discounted
from trimtab.detection.features import Featurizer
from trimtab.detection.heads import Bags, fit_heads
from trimtab.engine.reader import Forward, Task, within
from trimtab.errors import ComputationFailed

_FOLDS = 5
_FRAGMENT = 16
_CORRECTION_WEIGHT = 20
_FOCUS = 2.7  # sharpens the peak scores, so that a few tokens of a sentence take most of its attention


@dataclass(frozen=True)
class _Head:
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
    tokens: Sequence[int]
    positive: bool
    correction: bool = False


@dataclass(frozen=True)
class Fit:
    detector: Detectors
    held_out: list[float]
    """Each example's score. Empty if a side has too few to hold any out."""
    token_weights: Sequence[Tensor]
    """For each example, the share of each token in its peak, [T]."""


def read_examples(
    forward: Forward, featurizer: Featurizer, examples: Sequence[Example], ordinary: Sequence[Sequence[int]]
) -> Task[Bags]:
    """`ordinary` is the model's own text. Its fragments are further negatives: they are what guards read."""
    device = forward.device
    texts = [*(example.tokens for example in examples), *ordinary]
    lengths = [len(example.tokens) for example in examples]
    lengths += [min(_FRAGMENT, len(text) - at) for text in ordinary for at in range(0, len(text), _FRAGMENT)]
    features = torch.empty(sum(lengths), featurizer.width, dtype=torch.float16, device=device)
    yield from featurizer.read(forward, texts, features, lambda lines: lines)
    return Bags(features, torch.tensor(lengths, device=device))


def fit_detector(tokens: Bags, examples: Sequence[Example]) -> Task[Fit]:
    """From what `read_examples` gave, which it overwrites."""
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
    """In place. Gives each feature's former mean and spread."""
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
    """Each text as one token: its shrunken mean."""
    texts = tokens.features.split(tokens.lengths.tolist())
    sums = torch.stack([text.sum(dim=0, dtype=torch.float32) for text in texts])
    return Bags(sums / (tokens.lengths[:, None] + SHRINKAGE), torch.ones_like(tokens.lengths))


def _folds(examples: Sequence[Example]) -> list[int]:
    """Each side is dealt out evenly, in an order that only the text decides. Repeats share a fold."""
    keys = [
        (example.positive, hashlib.sha256(repr(example.tokens).encode()).digest()) for example in examples
    ]
    sides = [sorted({key for key in keys if key[0] == positive}) for positive in (True, False)]
    count = min(_FOLDS, *map(len, sides))
    fold = {key: place % count for side in sides for place, key in enumerate(side)}
    return [fold[key] for key in keys] if count > 1 else []


def _importance(examples: Sequence[Example], folds: Sequence[int], fragments: int, ordinary: float) -> Tensor:
    """[N, folds + 1]: what each text weighs in each fit. The two sides weigh the same."""
    columns = len(set(folds)) + 1
    weights = torch.ones(len(examples), columns)
    weights[range(len(folds)), folds] = 0
    positive = torch.tensor([example.positive for example in examples])
    corrections = torch.tensor([example.correction for example in examples])
    for side in (positive, ~positive):
        # One sentence among a thousand would change nothing. Together, corrections weigh at most as the rest.
        others_each = (side & ~corrections).sum() / (side & corrections).sum().clamp(min=1)
        weights[side & corrections] *= others_each.clamp(1, _CORRECTION_WEIGHT)
        weights[side] /= 2 * weights[side].sum(dim=0)
    return torch.cat([weights, torch.full((fragments, columns), ordinary / max(fragments, 1))])


_FLATTEST = 0.01  # where the scores say nothing, every text gets about a half, and none is turned round
_SALIENT = 0.995


def scaled(
    weights: Tensor, biases: Tensor, token_scores: Sequence[Tensor], labels: Sequence[bool]
) -> tuple[Detectors, list[float]]:
    """The detector for raw `weights` [2, F] and `biases` [2], and each labelled text's probability.

    `token_scores` are [T, 1, 2] for each labelled text, and then for fragments of ordinary text.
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
    slope, intercept = _platt(odds, torch.tensor(labels))
    detector = Detectors(
        weights=slope * weights[None],
        biases=slope * biases[None] + torch.tensor([intercept, 0]),
        floor=slope * floor[None],
        negative_mean=slope * mean[None] + intercept,
        negative_std=slope * spread[None],
        salient=torch.tensor([slope * salient + intercept]),
    )
    return detector, (slope * odds + intercept).sigmoid().tolist()


def _platt(odds: Tensor, positive: Tensor) -> tuple[float, float]:
    """Platt's sigmoid, as if both sides were equally common. Its soft targets keep a few sentences modest."""
    side = torch.where(positive, positive.sum(), (~positive).sum()).double()
    own = (side + 1) / (side + 2)
    weights = torch.cat([own, 1 - own]) / side.repeat(2)
    regression = LogisticRegression(C=1e6).fit(
        odds.repeat(2)[:, None].numpy(), torch.cat([positive, ~positive]).numpy(), weights.numpy()
    )
    if (slope := float(regression.coef_[0, 0])) < _FLATTEST:
        return _FLATTEST, -_FLATTEST * float(odds[positive].mean() + odds[~positive].mean()) / 2
    return slope, float(regression.intercept_[0])
