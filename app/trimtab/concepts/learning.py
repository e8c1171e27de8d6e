"""Learn how to steer a concept on the served model, in two stages.

`rank` finds its experts, after having the model write negatives if there are none. `learn` then fits a
token-level detector, gathers with it the statistics that the other steering methods use, and calibrates the
levels.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Protocol

from torch import Tensor

from trimtab.concepts.negatives import grow_pool, matched_negatives
from trimtab.concepts.sentences import Sentence
from trimtab.concepts.starters import background_sentences
from trimtab.concepts.word_lists import is_word_list, matched_words
from trimtab.detection.thresholds import DEFAULT_THRESHOLD
from trimtab.detection.token_level.detector import TokenDetectors
from trimtab.detection.token_level.features import Featurizer
from trimtab.detection.token_level.fitting import Example, Fit, fit_detector, read_examples
from trimtab.detection.token_level.scoring import scan
from trimtab.engine.reader import JOBS, OnProgress, Reader
from trimtab.engine.writer import Writer
from trimtab.experts.ranking import Expert, rank
from trimtab.steering import levels
from trimtab.steering.calibration import Calibrator
from trimtab.steering.statistics import Statistics, WeightedSentence, gather

_FEWEST_WRITTEN_NEGATIVES = 300
_PASSAGES_FOR_NEGATIVES = 256
_PASSAGES_FOR_DETECTORS = 32
_STATISTICS_TOKENS = 2000  # per class. Means settle quickly, and these tokens pass through every block.


@dataclass(frozen=True)
class Learned:
    """What is learned of a concept after its experts."""

    detector: TokenDetectors
    statistics: Statistics
    calibration: levels.Calibration
    warnings: list[str]


class Pool(Protocol):
    """Where the passages that the unsteered model wrote are kept, so that they are sampled only once."""

    def get(self) -> list[str]: ...

    def keep(self, passages: list[str]) -> list[str]: ...


@dataclass(frozen=True)
class Learner:
    """Runs both stages of learning a concept on one model. It stores nothing but the pool."""

    reader: Reader
    writer: Writer
    featurizer: Featurizer
    pool: Pool
    max_tokens: int
    """How many tokens of each sentence are read."""
    sample_size: int
    stored_experts: int
    calibration_samples: int

    async def rank(
        self, sentences: Sequence[Sentence], on_progress: OnProgress
    ) -> tuple[list[Expert], list[Sentence]]:
        """Return the experts, and any negatives that the model had to write."""
        model, tokenizer, max_tokens = self.reader.model, self.reader.model.tokenizer, self.max_tokens
        # Sorted, so that the same sentences in another order give the same ranking to the last bit.
        positives = sorted(sentence.text for sentence in sentences if sentence.positive)
        negatives = sorted(sentence.text for sentence in sentences if not sentence.positive)

        words, written = is_word_list(positives, tokenizer), []
        # A few corrections to a concept of positives alone must not become its only negatives.
        if len(negatives) < len(positives) and all(
            one.positive or one.source == "correction" for one in sentences
        ):
            unseen = background_sentences()
            if model.is_causal:
                pool, on_progress = await self._passages(_PASSAGES_FOR_NEGATIVES, 0.8, on_progress)
                unseen = pool[_PASSAGES_FOR_DETECTORS:]  # every fold trains on the passages before these
            wanted = min(max(_FEWEST_WRITTEN_NEGATIVES, 2 * len(positives)), self.sample_size)
            match = matched_words if words else partial(matched_negatives, max_tokens=max_tokens)
            written = match(unseen, positives, wanted, tokenizer)
            negatives += written

        def encode(text: str) -> list[int]:
            """Encode to at least one token, since BERT's tokenizer drops invisible characters."""
            spaced, most = (f" {text}", min(max_tokens, model.context - 2)) if words else (text, max_tokens)
            return tokenizer.encode_up_to(spaced, most)[0] or [tokenizer.start_token]

        on, off = ([encode(text) for text in side] for side in (positives, negatives))
        work = partial(rank, positives=on, negatives=off, keep=self.stored_experts, after_start_token=words)
        experts = await self.reader.run(work, on_progress, caller=JOBS)
        return experts, [Sentence(text, positive=False, source="model") for text in written]

    async def learn(self, sentences: Sequence[Sentence], on_progress: OnProgress) -> Learned:
        """Learn the statistics and the levels. Include any negatives that `rank` gave."""
        if self.reader.model.is_causal:
            pool, on_progress = await self._passages(_PASSAGES_FOR_DETECTORS, 0.15, on_progress)
        else:  # no other kind of model writes ordinary text unprompted
            pool = background_sentences()[-_PASSAGES_FOR_DETECTORS:] if self.reader.model.can_generate else []
        # Shuffled by the text alone, so that the order in which they were sent changes nothing.
        sentences = sorted(sentences, key=lambda sentence: hashlib.sha256(sentence.text.encode()).digest())
        examples = [self._example(sentence) for sentence in sentences]
        ordinary = [tokens for passage in pool if (tokens := self.featurizer.encode(passage).tokens)]
        read = partial(read_examples, featurizer=self.featurizer, examples=examples, ordinary=ordinary)
        features = await self.reader.run(read, lambda done: on_progress(0.3 * done), caller=JOBS)
        fit = await self.reader.compute(fit_detector(features, examples))
        del features  # which may take gigabytes
        statistics, calibration = await self._steering(examples, fit, ordinary, on_progress)
        return Learned(fit.detector, statistics, calibration, levels.steering_warnings(calibration))

    async def _steering(
        self,
        examples: Sequence[Example],
        fit: Fit,
        ordinary: Sequence[Sequence[int]],
        on_progress: OnProgress,
    ) -> tuple[Statistics, levels.Calibration]:
        """Gather the statistics and calibrate the levels. An encoder writes no samples, and so has none."""
        weighted = [self._weighted(*pair) for pair in zip(examples, fit.token_weights, strict=True)]
        positives, negatives = (
            _within_budget([w for w in weighted if w.positive == side]) for side in (True, False)
        )
        statistics = await self.reader.run(
            partial(gather, sentences=positives + negatives),
            lambda done: on_progress(0.3 + 0.1 * done),
            caller=JOBS,
        )
        if not self.reader.model.can_generate:
            return statistics, {}
        judge = partial(self._flags, fit.detector)
        calibrator = Calibrator(self.reader, self.writer, judge, statistics, self.calibration_samples)
        return statistics, await calibrator.calibrate(
            positives, ordinary, lambda done: on_progress(0.4 + 0.6 * done)
        )

    async def _flags(self, detector: TokenDetectors, texts: Sequence[str]) -> list[bool]:
        """Whether the detector flags each text, at the default threshold."""
        tokens = [self.featurizer.encode(text).tokens for text in texts]
        task = partial(scan, featurizer=self.featurizer, detectors=detector, texts=tokens)
        scores = await self.reader.run(task, caller=JOBS)
        return [detector.probabilities(text).item() >= DEFAULT_THRESHOLD for text in scores]

    async def _passages(
        self, size: int, share: float, on_progress: OnProgress
    ) -> tuple[list[str], OnProgress]:
        """Get the pool's first `size` passages, and a callback for the rest of the progress.

        If passages have to be written first, that takes `share` of the progress.
        """
        if len(pool := self.pool.get()) >= size:
            return pool[:size], on_progress
        pool = await grow_pool(self.writer, pool, size, lambda done: on_progress(share * done))
        return self.pool.keep(pool)[:size], lambda done: on_progress(share + (1 - share) * done)

    def _example(self, sentence: Sentence) -> Example:
        enough = self.reader.model.tokenizer.most_characters(self.max_tokens)
        tokens = self.featurizer.encode(sentence.text[:enough]).tokens[: self.max_tokens]
        invisible = [self.featurizer.start_token]  # for a sentence of nothing but zero-width characters
        return Example(tokens or invisible, sentence.positive, sentence.source == "correction")

    def _weighted(self, example: Example, token_weights: Tensor) -> WeightedSentence:
        """Cut an example to at most one window, which ends soon after the token with the most weight."""
        size = self.featurizer.positions - 1 - len(self.reader.model.tokenizer.suffix)
        start = max(min(int(token_weights.argmax()) + size // 4, len(token_weights)) - size, 0)
        part = slice(start, start + size)
        return WeightedSentence(
            example.tokens[part], example.positive, token_weights[part] / token_weights[part].sum()
        )


def _within_budget(sentences: Sequence[WeightedSentence]) -> list[WeightedSentence]:
    """The first sentences that together fit in `_STATISTICS_TOKENS`."""
    totals = accumulate(len(sentence.tokens) for sentence in sentences)
    return [one for one, total in zip(sentences, totals, strict=True) if total <= _STATISTICS_TOKENS]
