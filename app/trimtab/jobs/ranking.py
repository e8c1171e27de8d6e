"""What a job does: from a version's stored sentences to its experts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from trimtab.engine.engine import Engine
from trimtab.experts.negatives import matched_negatives, sample_pool
from trimtab.experts.ranking import Expert, rank
from trimtab.experts.sentences import Sentence
from trimtab.model.model import Model
from trimtab.settings import Limits
from trimtab.store.catalogue import Catalogue
from trimtab.store.pool import PoolStore
from trimtab.store.records import Window

_FEWEST_WRITTEN_NEGATIVES = 300


def sentence_limit(model: Model, limits: Limits) -> int:
    return min(limits.max_sentence_tokens, model.context - len(model.tokenizer.prefix))


@dataclass(frozen=True)
class Ranker:
    engine: Engine
    catalogue: Catalogue
    pool: PoolStore
    limits: Limits

    async def rank(
        self, version_id: int, on_progress: Callable[[float], None]
    ) -> tuple[list[Expert], list[Sentence]]:
        """The version's experts, and the negatives that the model wrote if it had none."""
        tokenizer, max_tokens = self.engine.model.tokenizer, sentence_limit(self.engine.model, self.limits)
        used = [
            sentence for sentence in self.catalogue.sentences(version_id, Window()).items if sentence.used
        ]
        # Sorted, so that the same sentences in another order give the same ranking to the last bit.
        positives = sorted(sentence.text for sentence in used if sentence.positive)
        negatives = sorted(sentence.text for sentence in used if not sentence.positive)

        written, start = [], 0.0
        if not negatives:
            if (pool := self.pool.get()) is None:
                start = 0.8
                pool = self.pool.keep(await sample_pool(self.engine, lambda done: on_progress(start * done)))
            wanted = min(max(_FEWEST_WRITTEN_NEGATIVES, 2 * len(positives)), self.limits.sample_size)
            negatives = written = matched_negatives(pool, positives, wanted, tokenizer, max_tokens)

        work = partial(
            rank,
            positives=[tokenizer.encode_up_to(text, max_tokens)[0] for text in positives],
            negatives=[tokenizer.encode_up_to(text, max_tokens)[0] for text in negatives],
            keep=self.limits.stored_experts,
        )
        experts = await self.engine.run(
            work, lambda done: on_progress(start + (1 - start) * done), background=True
        )
        return experts, [Sentence(text, positive=False, source="model") for text in written]
