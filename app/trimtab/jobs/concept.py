"""What a concept's job does: from a version's stored sentences to its experts, and then to all else."""

from dataclasses import dataclass
from functools import partial

from trimtab.engine.engine import Engine
from trimtab.engine.generation import JOBS
from trimtab.engine.runner import OnProgress
from trimtab.experts.detection.quality import DEFAULT_THRESHOLD
from trimtab.experts.detection.reading import Reader
from trimtab.experts.learning import Learned, Learner
from trimtab.experts.negatives import grow_pool, matched_negatives
from trimtab.experts.ranking import Expert, rank
from trimtab.experts.sentences import Sentence
from trimtab.experts.word_lists import is_word_list, matched_words
from trimtab.model.model import Model
from trimtab.settings import Limits
from trimtab.store.catalogue import Catalogue
from trimtab.store.pool import PoolStore
from trimtab.store.records import Window

_FEWEST_WRITTEN_NEGATIVES = 300
_PASSAGES_FOR_NEGATIVES = 256
_PASSAGES_FOR_DETECTORS = 32


def sentence_limit(model: Model, limits: Limits) -> int:
    return min(
        limits.max_sentence_tokens, model.context - len(model.tokenizer.prefix) - len(model.tokenizer.suffix)
    )


@dataclass(frozen=True)
class ConceptJob:
    engine: Engine
    reader: Reader
    catalogue: Catalogue
    pool: PoolStore
    limits: Limits

    async def rank(self, version_id: int, on_progress: OnProgress) -> tuple[list[Expert], list[Sentence]]:
        """The version's experts, and the negatives that the model wrote if it had none."""
        model = self.engine.model
        tokenizer, max_tokens = model.tokenizer, sentence_limit(model, self.limits)
        used = self._used(version_id)
        # Sorted, so that the same sentences in another order give the same ranking to the last bit.
        positives = sorted(sentence.text for sentence in used if sentence.positive)
        negatives = sorted(sentence.text for sentence in used if not sentence.positive)

        words, written = is_word_list(positives, tokenizer), []
        if not negatives:
            pool, on_progress = await self._pool(_PASSAGES_FOR_NEGATIVES, 0.8, on_progress)
            wanted = min(max(_FEWEST_WRITTEN_NEGATIVES, 2 * len(positives)), self.limits.sample_size)
            unseen = pool[_PASSAGES_FOR_DETECTORS:]  # or none of them could be held out
            match = matched_words if words else partial(matched_negatives, max_tokens=max_tokens)
            negatives = written = match(unseen, positives, wanted, tokenizer)

        def encode(text: str) -> list[int]:
            """BERT's tokenizer leaves nothing of a sentence of invisible characters."""
            spaced, most = (f" {text}", min(max_tokens, model.context - 2)) if words else (text, max_tokens)
            return tokenizer.encode_up_to(spaced, most)[0] or [tokenizer.start_token]

        on, off = ([encode(text) for text in side] for side in (positives, negatives))
        work = partial(rank, positives=on, negatives=off, keep=self.limits.stored_experts, started=words)
        experts = await self.engine.run(work, on_progress, caller=JOBS)
        return experts, [Sentence(text, positive=False, source="model") for text in written]

    async def learn(self, version_id: int, threshold: float | None, on_progress: OnProgress) -> Learned:
        """For a version whose ranking, and so whose negatives, are stored."""
        passages = _PASSAGES_FOR_DETECTORS if self.engine.model.family.writes else 0
        pool, on_progress = await self._pool(passages, 0.15, on_progress)
        max_tokens = sentence_limit(self.engine.model, self.limits)
        learner = Learner(self.engine, self.reader, max_tokens, self.limits.calibration_samples)
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        return await learner.learn(self._used(version_id), pool, threshold, on_progress)

    def _used(self, version_id: int) -> list[Sentence]:
        return self.catalogue.sentences(version_id, Window(), only_used=True).items

    async def _pool(self, size: int, share: float, on_progress: OnProgress) -> tuple[list[str], OnProgress]:
        """The first `size` passages, and the progress that is left: writing them takes `share` of it."""
        if len(pool := self.pool.get()) >= size:
            return pool[:size], on_progress
        pool = await grow_pool(self.engine, pool, size, lambda done: on_progress(share * done))
        return self.pool.keep(pool)[:size], lambda done: on_progress(share + (1 - share) * done)
