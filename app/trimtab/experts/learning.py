"""All that is learned of a concept beside its ranking: a detector, statistics, and calibrated levels."""

import asyncio
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import cast

import torch
from torch import Tensor

from trimtab.engine.engine import Engine
from trimtab.engine.generation import JOBS
from trimtab.engine.runner import OnProgress
from trimtab.experts import levels
from trimtab.experts.calibration import Calibrator
from trimtab.experts.detection import quality
from trimtab.experts.detection.detector import Detectors
from trimtab.experts.detection.fitting import Example, Fit, fit_detector, read_examples
from trimtab.experts.detection.reading import Reader
from trimtab.experts.sentences import Sentence
from trimtab.experts.statistics import Statistics, Weighted, gather
from trimtab.model.cores import claim_cores

_STATISTICS_TOKENS = 2000  # a side. Means settle quickly, and these tokens pass through every block.


@dataclass(frozen=True)
class Learned:
    detector: Detectors
    statistics: Statistics
    calibration: levels.Calibration
    held_out: dict[str, float]
    """By the sentence's text. Empty if a side has too few to hold any out."""
    held_out_auroc: float | None
    thresholds: list[quality.OperatingPoint]
    doubts: list[str]


@dataclass(frozen=True)
class Learner:
    engine: Engine
    reader: Reader
    max_tokens: int
    samples: int

    async def learn(
        self,
        sentences: Sequence[Sentence],
        pool: Sequence[str],
        threshold: float,
        on_progress: OnProgress,
    ) -> Learned:
        """`pool` is text that the unsteered model wrote."""
        # Shuffled by the text alone, so that the order in which they were sent changes nothing.
        sentences = sorted(sentences, key=lambda sentence: hashlib.sha256(sentence.text.encode()).digest())
        examples = [self._example(sentence) for sentence in sentences]
        ordinary = [tokens for passage in pool if (tokens := self.reader.encode(passage).tokens)]
        fit = await self._fit(examples, ordinary, lambda done: on_progress(0.3 * done))

        statistics, calibration = await self._steering(examples, fit, ordinary, on_progress)

        labels, scores = [example.positive for example in examples], fit.held_out
        auroc = quality.auroc(labels, scores) if scores else None
        lengths = [len(example.tokens) for example in examples]
        return Learned(
            detector=fit.detector,
            statistics=statistics,
            calibration=calibration,
            held_out={one.text: score for one, score in zip(sentences, scores, strict=bool(scores))},
            held_out_auroc=auroc,
            thresholds=quality.operating_points(labels, scores, threshold),
            doubts=quality.doubts(labels, lengths, auroc) + levels.doubts(calibration),
        )

    async def _steering(
        self,
        examples: Sequence[Example],
        fit: Fit,
        ordinary: Sequence[Sequence[int]],
        on_progress: OnProgress,
    ) -> tuple[Statistics, levels.Calibration]:
        """Both are empty for an encoder, which has no text to steer."""
        if not self.engine.model.family.writes:
            return Statistics(*torch.empty(4, 0)), {}
        weighted = [self._weighted(*pair) for pair in zip(examples, fit.attention, strict=True)]
        positives, negatives = (_some([w for w in weighted if w.positive == side]) for side in (True, False))
        statistics = await self.engine.run(
            partial(gather, sentences=positives + negatives),
            lambda done: on_progress(0.3 + 0.1 * done),
            caller=JOBS,
        )
        calibrator = Calibrator(self.engine, self.reader, fit.detector, statistics, self.samples)
        return statistics, await calibrator.calibrate(
            positives, ordinary, lambda done: on_progress(0.4 + 0.6 * done)
        )

    async def _fit(
        self,
        examples: Sequence[Example],
        ordinary: Sequence[Sequence[int]],
        on_progress: OnProgress,
    ) -> Fit:
        """The fit needs no model, and its rounds can take seconds, so it leaves the engine's thread."""
        work = partial(read_examples, reader=self.reader, examples=examples, ordinary=ordinary)
        rounds = fit_detector(await self.engine.run(work, on_progress, caller=JOBS), examples)

        @torch.inference_mode()
        def advance() -> Fit | None:
            try:
                next(rounds)
            except StopIteration as done:
                return cast(Fit, done.value)
            return None

        # A round at a time, so that it can be cancelled.
        with ThreadPoolExecutor(1, initializer=claim_cores) as thread:
            while (fit := await asyncio.wrap_future(thread.submit(advance))) is None:
                continue
        return fit

    def _example(self, sentence: Sentence) -> Example:
        enough = self.engine.model.tokenizer.most_characters(self.max_tokens)
        tokens = self.reader.encode(sentence.text[:enough]).tokens[: self.max_tokens]
        invisible = [self.reader.start_token]  # for a sentence of nothing but zero-width characters
        return Example(tokens or invisible, sentence.positive, sentence.source == "correction")

    def _weighted(self, example: Example, attention: Tensor) -> Weighted:
        """At most a window of it, which ends soon after its most telling token."""
        size = self.reader.positions - 1
        start = max(min(int(attention.argmax()) + size // 4, len(attention)) - size, 0)
        part = slice(start, start + size)
        return Weighted(example.tokens[part], example.positive, attention[part] / attention[part].sum())


def _some(sentences: Sequence[Weighted]) -> list[Weighted]:
    totals = accumulate(len(sentence.tokens) for sentence in sentences)
    return [one for one, total in zip(sentences, totals, strict=True) if total <= _STATISTICS_TOKENS]
