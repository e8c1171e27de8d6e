"""Add a tuned copy of the reader to a detector, if that ranks held-out texts better."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from trimtab.detection.addends import Tuned
from trimtab.detection.kinds.learned.fitting import Fit, Labels
from trimtab.detection.measures.intervals import auroc_gain
from trimtab.detection.text.segments import Segmenter
from trimtab.engine.reader import Tuner
from trimtab.engine.tasks import Task, in_passes, within

FEWEST_TO_TUNE = 100  # a side
_MOST_HELD_OUT, _MOST_TRAINED = 500, 10_000  # a side
_BATCH_TOKENS = 512


def tune(
    fit: Fit, texts: Sequence[str], counts: Tensor, labels: Labels, segmenter: Segmenter, tuner: Tuner
) -> Task[tuple[Fit, Tensor] | None]:
    """Give the fit with a copy added, and the texts that neither has seen, [N]. Or None, if it is no better.

    `texts` are the concept's own, which come first among the fit's. `counts` are all texts' numbers of
    segments.
    """
    own, positive = ~labels.background, labels.positive
    unseen = (
        own & ~labels.correction
        if (own & ~labels.correction).sum() > (own & labels.correction).sum()
        else own
    )
    unseen = unseen & (fit.ranks % fit.folds == 0) & (fit.ranks < fit.folds * _MOST_HELD_OUT)
    trained = (own & ~unseen & (labels.correction | (fit.ranks < _MOST_TRAINED))).nonzero()[:, 0].tolist()
    tokens = []
    for at in trained:
        tokens.append([one.tokens for one in segmenter.at_least_one(texts[at])])
        if not len(tokens) % 100:
            yield 0
    weights = yield from within(0, 0.95, tuner.train(tokens, positive[trained].tolist()))

    copy = Tuned(tuner.load(weights))
    segments = [one for at in unseen.nonzero()[:, 0].tolist() for one in segmenter.at_least_one(texts[at])]
    places, odds = unseen.repeat_interleave(counts).nonzero()[:, 0], torch.zeros(int(counts.sum()), 1)

    def read(batch: list[int]) -> None:
        odds[places[batch], 0] = torch.stack([one.mean() for one in copy([segments[at] for at in batch])])

    yield from within(0.95, 1, in_passes([len(one.tokens) for one in segments], _BATCH_TOKENS, read))
    tensors = {f"tuned/{name}": one for name, one in (weights | {"output_weights": torch.ones(1)}).items()}
    both = replace(fit, tensors={**fit.tensors, **tensors}, unseen=fit.unseen + fit.passages.mean(odds))
    both = both.calibrated(unseen, positive)
    gain = auroc_gain(positive[unseen].numpy(), *(one.odds[unseen].double().numpy() for one in (fit, both)))
    # It must win by about one standard error, since it costs a pass of its own.
    return (both, unseen) if gain and gain[0] + gain[1][0] > 0 else None
