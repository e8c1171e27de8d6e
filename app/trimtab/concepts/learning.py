"""Learn how to steer a concept on the served model, in two stages.

`rank` finds its experts, against stand-ins if it has no negatives. `analyse` then gathers the
statistics that the other steering methods use, and `calibrate` finds the levels.
"""

import hashlib
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from heapq import nlargest
from itertools import accumulate

from torch import Tensor

from trimtab.concepts.negatives import matched_negatives
from trimtab.concepts.pool import Pool, grow_pool
from trimtab.concepts.word_lists import is_word_list, matched_words
from trimtab.detection.kinds.learned.lexicon import Lexicon, Subject, some
from trimtab.detection.kinds.learned.stand_ins import lacks_negatives, stand_ins
from trimtab.detection.measures.thresholds import EVEN_ODDS
from trimtab.engine.inspector import Inspector
from trimtab.engine.tasks import JOBS, OnProgress
from trimtab.engine.writer import Writer
from trimtab.errors import InvalidRequest
from trimtab.experts.ranking import Expert, rank
from trimtab.parity.twins import GROUP_WORDS
from trimtab.sentences.built_in import background_sentences, sentences_of_all_kinds
from trimtab.sentences.labelled import NOT_TEXT, Sentence
from trimtab.steering.calibration import Calibrator, Candidate
from trimtab.steering.levels import Curve
from trimtab.steering.methods import Mode
from trimtab.steering.own_text import SURE, OwnText, Scores, elicit, weighted, words_in
from trimtab.steering.statistics import Statistics, WeightedSentence, gather
from trimtab.steering.token_weights import Example, read_bags, token_weights, window
from trimtab.steering.trials import Judge
from trimtab.steering.words import Ordinary, measure_ordinary, measure_words

_FEWEST_STAND_INS, _FEWEST_STAND_IN_WORDS = 64, 300
_PASSAGES = 32
_STATISTICS_TOKENS = 2000  # per class. Means settle quickly, and these tokens pass through every block.
_ORDINARY_WORDS, _ORDINARY_TEXTS = 150, 24
_LISTED_WORDS, _PUSHED_WORDS = 12, 80
_TRIED_SENTENCES, _OWN_SENTENCES, _FEWEST_SENTENCES = 600, 200, 4
_UNNAMED = (
    "The positives share few words of one subject, so the rates of its levels may count their style as the "
    "concept. Upload negatives from the same source, which differ from them in the concept alone."
)


@dataclass(frozen=True)
class Analysis:
    """What is learned of a concept after its experts, and what its calibration works with."""

    statistics: Statistics
    positives: Sequence[WeightedSentence]
    ordinary: Sequence[Sequence[int]]
    """Text that the unsteered model wrote."""
    subject: Subject | None
    """What the positives are about, if their words show it."""
    key_words: list[str]
    warnings: list[str]


@dataclass
class Learner:
    """Runs both stages of learning a concept on one model. It stores nothing but the pool."""

    inspector: Inspector
    writer: Writer
    lexicon: Lexicon
    calibrator: Calibrator
    pool: Pool
    max_tokens: int
    """How many tokens of each sentence are read."""
    sample_size: int
    stored_experts: int
    _ordinary: Ordinary | None = None

    async def sentences_for(self, scores: Scores, on_progress: OnProgress) -> list[Sentence]:
        """For a detector that came without sentences: built-in ones and the model's, as it labels them."""
        texts = some(sentences_of_all_kinds(), _TRIED_SENTENCES)
        scored = dict(zip(texts, await scores(texts), strict=True))
        positives = [text for text in texts if scored[text] >= EVEN_ODDS][:_OWN_SENTENCES]
        negatives = [text for text in texts if scored[text] < EVEN_ODDS][:_OWN_SENTENCES]
        if own := await self._elicit(positives or negatives, scores, on_progress):
            positives += (one.text.strip() for one in own.positives)
            negatives += (one.text.strip() for one in own.negatives[: len(own.positives)])
        if min(len(positives), len(negatives)) < _FEWEST_SENTENCES:
            raise InvalidRequest(
                "It cannot steer, since its detector flags nearly all or nearly none of the built-in "
                "sentences and of the model's text. Upload a few positives and negatives with it."
            )
        labels = dict.fromkeys(negatives, False) | dict.fromkeys(positives, True)
        return [Sentence(NOT_TEXT.sub(" ", text), positive, "model") for text, positive in labels.items()]

    async def rank(
        self, sentences: Sequence[Sentence], on_progress: OnProgress
    ) -> tuple[list[Expert], list[Sentence]]:
        """Return the experts, and any negatives that had to stand in."""
        model, tokenizer, max_tokens = self.inspector.model, self.inspector.model.tokenizer, self.max_tokens
        # Sorted, so that the same sentences in another order give the same ranking to the last bit.
        positives = sorted(sentence.text for sentence in sentences if sentence.positive)
        negatives = sorted(sentence.text for sentence in sentences if not sentence.positive)
        words = is_word_list(positives, tokenizer)
        needed = _lacks_negatives(sentences) and all(one.source != "model" for one in sentences)
        written = await self._stand_ins(positives, words) if needed else []
        negatives += written

        def encode(text: str) -> list[int]:
            """Encode to at least one token, since BERT's tokenizer drops invisible characters."""
            spaced, most = (f" {text}", min(max_tokens, model.context - 2)) if words else (text, max_tokens)
            return tokenizer.encode_up_to(spaced, most)[0] or [tokenizer.start_token]

        on, off = ([encode(text) for text in side] for side in (positives, negatives))
        work = partial(rank, positives=on, negatives=off, keep=self.stored_experts, after_start_token=words)
        experts = await self.inspector.run(work, on_progress, caller=JOBS)
        return experts, [Sentence(text, positive=False, source="model") for text in written]

    async def analyse(
        self, sentences: Sequence[Sentence], scores: Scores, on_progress: OnProgress
    ) -> Analysis:
        """Learn what the steering methods need. Include any negatives that `rank` gave."""
        pool, on_progress = await self._passages(on_progress)
        # Shuffled by the text alone, so that the order in which they were sent changes nothing.
        sentences = sorted(sentences, key=lambda sentence: hashlib.sha256(sentence.text.encode()).digest())
        examples = [self._example(sentence) for sentence in sentences]
        ordinary = [tokens for passage in pool if (tokens := self._encode(passage))]
        read = partial(read_bags, examples=examples, ordinary=ordinary)
        features = await self.inspector.run(read, lambda done: on_progress(0.3 * done), caller=JOBS)
        weights = await self.inspector.compute(token_weights(features, examples))
        del features  # which may take gigabytes

        every = [self._weighted(*pair) for pair in zip(examples, weights, strict=True)]
        positives, negatives = (
            _within_budget([w for w in every if w.positive == side]) for side in (True, False)
        )
        work = partial(gather, sentences=positives + negatives)
        statistics = await self.inspector.run(work, lambda done: on_progress(0.3 + 0.1 * done), caller=JOBS)
        if not self.inspector.model.can_generate:
            return Analysis(statistics, positives, ordinary, None, [], [])

        alone = _lacks_negatives(sentences)
        subject = await self._subject(sentences, alone)
        words = await subject.key_words() if subject else {}
        if words and self.inspector.model.is_causal:
            difference, push = await self._measure(words)
            statistics = replace(statistics, word_difference=difference, word_push=push)
        texts = [one.text for one in sentences if one.positive]
        if own := await self._elicit(texts, scores, lambda done: on_progress(0.4 + 0.5 * done)):
            spared = GROUP_WORDS - {word.lower() for word in [*words][:_LISTED_WORDS]}
            statistics = await self._with_own_text(statistics, own, positives, ordinary, scores, spared)
        warnings = [_UNNAMED] * (alone and not subject)
        return Analysis(statistics, positives, ordinary, subject, [*words], warnings)

    async def calibrate(
        self,
        analysis: Analysis,
        experts: Sequence[Expert],
        detector: Judge,
        mode: Mode,
        on_progress: OnProgress,
    ) -> Curve:
        """Find one mode's levels.

        Inducing is judged by the reader, word by word, where it can be. A detector that has mistaken the
        positives' style for the concept would applaud a direction that makes the same mistake.
        """
        concept = Candidate(analysis.statistics, experts)
        if mode == "suppress":
            return await self.calibrator.suppress(
                concept, detector, analysis.positives, analysis.ordinary, on_progress
            )
        judge = analysis.subject.mentioned if analysis.subject else detector
        curve = await self.calibrator.induce(concept, judge, on_progress)
        return replace(curve, key_words=analysis.key_words[:_LISTED_WORDS])

    async def _stand_ins(self, positives: Sequence[str], words: bool) -> list[str]:
        """Negatives as long as the positives: half decoys, and half cut from the neighbours."""
        tokenizer, fewest = (
            self.inspector.model.tokenizer,
            _FEWEST_STAND_IN_WORDS if words else _FEWEST_STAND_INS,
        )
        wanted = min(max(fewest, 2 * len(positives)), self.sample_size)
        found = await stand_ins(await self.lexicon.subject(positives, []), 0 if words else wanted // 2)
        pool = found.neighbours if found else background_sentences()
        if words:
            return matched_words(pool, positives, wanted, tokenizer)
        decoys = sorted(set(found.decoys) - set(positives)) if found else []
        pool = pool[: 2 * wanted] if found else pool
        return decoys + matched_negatives(pool, positives, wanted - len(decoys), tokenizer, self.max_tokens)

    async def _subject(self, sentences: Sequence[Sentence], alone: bool) -> Subject | None:
        positives = [one.text for one in sentences if one.positive]
        negatives = [] if alone else [one.text for one in sentences if not one.positive]
        subject = await self.lexicon.subject(positives, negatives)
        return subject if await subject.is_named() else None

    async def _elicit(self, texts: Sequence[str], scores: Scores, on_progress: OnProgress) -> OwnText | None:
        openings = list(filter(None, map(self._encode, texts[:_TRIED_SENTENCES])))
        return await elicit(
            self.writer, openings if self.inspector.model.is_causal else [], scores, on_progress
        )

    async def _with_own_text(
        self,
        statistics: Statistics,
        own: OwnText,
        positives: Sequence[WeightedSentence],
        ordinary: Sequence[Sequence[int]],
        scores: Scores,
        spared: Set[str],
    ) -> Statistics:
        """A detector may flag a group's name alone. Such words are `spared`, so that nobody is silenced."""
        tokenizer = self.inspector.model.tokenizer
        shown: list[Sequence[int]] = [one.tokens for one in own.positives]
        texts = [*shown, *(one.tokens for one in positives)]
        words = sorted(
            {word for text in texts for word, _, _ in words_in(tokenizer, text) if word.lower() not in spared}
        )
        alone = dict(zip(words, await scores(words), strict=True))
        sides = {True: shown, False: [*(one.tokens for one in own.negatives), *ordinary]}
        sentences = [
            one
            for side, its in sides.items()
            for one in _within_budget([weighted(tokenizer, text, side, alone) for text in its])
        ]
        gathered = await self.inspector.run(partial(gather, sentences=sentences), caller=JOBS)
        statistics = replace(statistics, own_text=gathered.gates)
        if telling := [
            word for word in nlargest(_PUSHED_WORDS, words, alone.__getitem__) if alone[word] >= SURE
        ]:
            statistics = replace(statistics, own_push=(await self._measure(dict.fromkeys(telling, 1.0)))[1])
        return statistics

    async def _measure(self, words: Mapping[str, float]) -> tuple[Tensor, Tensor]:
        if not self._ordinary:
            background, tokenizer = await self.lexicon.background(), self.inspector.model.tokenizer
            usual = sorted(background.words, key=lambda word: len(tokenizer.encode(f" {word}")))
            texts = some(background.sentences, _ORDINARY_TEXTS)
            measure = partial(measure_ordinary, words=usual[:_ORDINARY_WORDS], texts=texts)
            self._ordinary = await self.inspector.run(measure, caller=JOBS)
        work = partial(measure_words, ordinary=self._ordinary, words=words)
        return await self.inspector.run(work, caller=JOBS)

    async def _passages(self, on_progress: OnProgress) -> tuple[list[str], OnProgress]:
        """Get ordinary text, and a callback for the progress that remains if that had to be written first."""
        model = self.inspector.model
        if not model.is_causal:  # no other kind of model writes ordinary text unprompted
            return background_sentences()[-_PASSAGES:] if model.can_generate else [], on_progress
        if len(pool := self.pool.get()) >= _PASSAGES:
            return pool[:_PASSAGES], on_progress
        pool = await grow_pool(self.writer, pool, _PASSAGES, lambda done: on_progress(done / 2))
        return self.pool.keep(pool)[:_PASSAGES], lambda done: on_progress((1 + done) / 2)

    def _encode(self, text: str) -> list[int]:
        """With a space before it, a text's first word has the tokens that it has elsewhere."""
        tokenizer = self.inspector.model.tokenizer
        words = text[: tokenizer.most_characters(self.max_tokens)].split()
        return tokenizer.encode(" " + " ".join(words))[: self.max_tokens] if words else []

    def _example(self, sentence: Sentence) -> Example:
        invisible = [self.inspector.model.tokenizer.start_token]  # for nothing but zero-width characters
        return Example(
            self._encode(sentence.text) or invisible, sentence.positive, sentence.source == "correction"
        )

    def _weighted(self, example: Example, weights: Tensor) -> WeightedSentence:
        """Cut an example to at most one window, which ends soon after the token with the most weight."""
        size = window(self.inspector.model)
        start = max(min(int(weights.argmax()) + size // 4, len(weights)) - size, 0)
        part = slice(start, start + size)
        return WeightedSentence(example.tokens[part], example.positive, weights[part] / weights[part].sum())


def _lacks_negatives(sentences: Sequence[Sentence]) -> bool:
    return lacks_negatives([(one.text, one.positive, one.source) for one in sentences])


def _within_budget(sentences: Sequence[WeightedSentence]) -> list[WeightedSentence]:
    """The first sentences that together fit in `_STATISTICS_TOKENS`."""
    totals = accumulate(len(sentence.tokens) for sentence in sentences)
    return [one for one, total in zip(sentences, totals, strict=True) if total <= _STATISTICS_TOKENS]
