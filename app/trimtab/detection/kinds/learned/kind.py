"""Learn a concept's detector from its sentences, on the reader. It needs no model that writes."""

import hashlib
import heapq
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from trimtab.detection.kinds.learned.detector import Detector, Stacked
from trimtab.detection.kinds.learned.features import BUCKETS, ngrams
from trimtab.detection.kinds.learned.fitting import Labels, fit_detector
from trimtab.detection.kinds.learned.gathering import BuiltIn, Gatherer
from trimtab.detection.kinds.learned.lexicon import Lexicon
from trimtab.detection.kinds.learned.readings import Readings, digest
from trimtab.detection.kinds.learned.stand_ins import lacks_negatives, stand_ins
from trimtab.detection.kinds.protocol import Fitted, Lesson, Tensors, Tools, background_scores
from trimtab.detection.measures import quality
from trimtab.detection.measures.fairness import SENTENCES_ABOUT_GROUPS
from trimtab.detection.measures.thresholds import rate_warnings
from trimtab.engine.tasks import OnProgress
from trimtab.errors import InvalidRequest
from trimtab.sentences.built_in import background_sentences
from trimtab.sentences.labelled import Labelled
from trimtab.tensor_checks import check_sound, check_tensors

_READING_SHARE = 0.85
_MATCHED = 40  # the fewest decoys, and the fewest neighbours, that stand in for negatives
_MEASURED_EARLY = 5000  # sentences whose lengths a dry run looks at
_MEASURED_CHARACTERS = 1000


class Learned:
    """The `Kind` that learns from labelled sentences. It remembers its readings of the built-in ones."""

    def __init__(self, tools: Tools) -> None:
        self.gatherer = Gatherer(tools.reader, tools.segmenter)
        self._max_sentences = tools.max_sentences
        self._built_in = BuiltIn(self.gatherer)
        self.lexicon = Lexicon(self._built_in)

    def validate(self, config: Any) -> None:
        if config is not None:
            raise InvalidRequest("learned: a learned detector has only its sentences.", field="learned")

    def load(self, config: Any, tensors: Tensors) -> Detector:
        reader, scores = self.gatherer.reader.info, background_scores(tensors)
        shapes = dict.fromkeys(["centre", "spread", "weights"], (len(reader.depths) + 1, reader.width))
        others = {"ngram_weights": (BUCKETS,), "bias": (1,), "background_scores": (len(scores),)}
        check_tensors(tensors, {**shapes, **others})
        check_sound("detector", bool((tensors["spread"] > 0).all()) and all(0 <= one <= 1 for one in scores))
        return Detector(**tensors)

    def scoring(self, detectors: Sequence[Detector]) -> Stacked:
        return Stacked(detectors)

    def chosen(self, sentences: Sequence[Labelled]) -> list[int]:
        """The positions of the sentences that a detector learns from.

        The stand-ins of its ranking are left out, so that a detector depends on the reader alone.
        """
        return sample(sentences, _given(sentences), self._max_sentences)

    async def fit(self, lesson: Lesson, on_progress: OnProgress) -> Fitted:
        sentences = lesson.sentences
        shipped = all(source in ("starter", "model") for *_, source in sentences)
        places = {digest(sentences[at][0]): at for at in self.chosen(sentences)}

        def store(part: Readings) -> None:
            lesson.keep(vars(part))
            if shipped:
                self._built_in.keep(part)

        parts = await self.gatherer.gather(
            {its: sentences[at][0] for its, at in places.items()},
            chain(self._built_in.parts, (Readings(**part) for part in lesson.readings)),
            store,
            lambda done: on_progress(_READING_SHARE * done),
        )
        own = [sentences[places[its]] for part in parts for its in part.keys]
        extra, matched = await self._stand_ins(own, set(places))
        readings = Readings.join(parts + extra)
        del parts  # which may take a gigabyte

        labels = _labels(own, [its in matched for its in readings.keys[len(own) :]])
        detector, scores = await self.gatherer.reader.compute(fit_detector(readings, labels))

        judged = labels.judged
        truth, held_out = labels.positive[judged].tolist(), scores[judged].tolist() if len(scores) else []
        auroc = quality.auroc(truth, held_out) if held_out else None
        lengths = torch.segment_reduce(readings.lengths.float(), "sum", lengths=readings.counts)
        warnings = quality.quality_warnings(
            truth, None if labels.stand_in else lengths[judged].tolist(), auroc
        )
        return Fitted(
            tensors=vars(detector),
            positives=(positives := sum(truth)),
            negatives=len(own) - positives,
            held_out={
                places[its]: score
                for its, score in zip(readings.keys[: len(own)], scores.tolist(), strict=False)
            },
            held_out_auroc=auroc,
            about_groups=await self._about_groups(detector),
            warnings=warnings + _sampled(len(own), sentences),
        )

    def foresee(self, sentences: Sequence[Labelled], rate: float | None) -> list[str]:
        """The warnings of `fit` that need no reading, and that about too few negatives for `rate`."""
        chosen = self.chosen(sentences)
        own = [sentences[at] for at in chosen]
        alone = lacks_negatives(own)
        truth = [positive for _, positive, _ in own] + [False] * (alone * len(background_sentences()))
        warnings = quality.size_warnings(truth)
        if not alone:
            some = [sentences[at] for at in sample(sentences, chosen, _MEASURED_EARLY)]
            cut = (self.gatherer.segmenter.at_least_one(text[:_MEASURED_CHARACTERS]) for text, *_ in some)
            lengths = [sum(len(one.tokens) for one in segments) for segments in cut]
            warnings += quality.length_warnings([positive for _, positive, _ in some], lengths)
        warnings += _sampled(len(chosen), sentences)
        return warnings + ([] if rate is None else rate_warnings(rate, truth.count(False)))

    async def prepare(self) -> None:
        """Read the built-in sentences, so that the first upload does not have to wait for them."""
        await self._built_in.read([*background_sentences(), *SENTENCES_ABOUT_GROUPS])

    async def _about_groups(self, detector: Detector) -> dict[str, float]:
        read = Readings.join(await self._built_in.read(SENTENCES_ABOUT_GROUPS))
        odds = Stacked([detector]).odds(passages := read.passages, read.views, ngrams(read.texts))
        scores = dict(
            zip(read.keys, passages.pool(passages.counted(odds))[:, 0].sigmoid().tolist(), strict=True)
        )
        return {text: scores[digest(text)] for text in SENTENCES_ABOUT_GROUPS}

    async def _stand_ins(
        self, own: Sequence[Labelled], taken: set[bytes]
    ) -> tuple[list[Readings], set[bytes]]:
        """Read the negatives that a concept does not bring, and give the keys of those that resemble it."""
        texts, decoys, matched = background_sentences(), list[str](), list[str]()
        if lacks_negatives(own):
            subject = await self.lexicon.subject([text for text, positive, _ in own if positive], [])
            matched = texts
            if found := await stand_ins(subject, count := max(_MATCHED, 2 * len(subject.positives))):
                decoys, matched = found.decoys, found.decoys + found.neighbours[:count]
                texts = texts + found.neighbours
        parts = await self._built_in.read(text for text in texts if digest(text) not in taken)
        parts += await self.gatherer.gather(
            {digest(text): text for text in decoys if digest(text) not in taken}
        )
        return parts, {digest(text) for text in matched} - taken


def _given(sentences: Sequence[Labelled]) -> list[int]:
    return [at for at, (_, _, source) in enumerate(sentences) if source != "model"]


def _labels(own: Sequence[Labelled], matched: Sequence[bool]) -> Labels:
    """The labels of a concept's own sentences, and then of stand-ins, each of which may be matched."""
    extra = [False] * len(matched)
    return Labels(
        positive=torch.tensor([positive for _, positive, _ in own] + extra),
        correction=torch.tensor([source == "correction" for _, _, source in own] + extra),
        background=torch.arange(len(own) + len(extra)) >= len(own),
        matched=torch.tensor([False] * len(own) + list(matched)),
    )


def _sampled(count: int, sentences: Sequence[Labelled]) -> list[str]:
    given = len(_given(sentences))
    return [f"The detector learned from a seeded sample of {count} of the {given} sentences."] * (
        count < given
    )


def sample(sentences: Sequence[Labelled], among: Sequence[int], most: int) -> list[int]:
    """The positions of at most `most` sentences. A rare class stays whole, and corrections go first."""
    if len(among) <= most:
        return list(among)

    def order(at: int) -> tuple[bool, bytes]:
        return sentences[at][2] != "correction", hashlib.sha256(sentences[at][0].encode()).digest()

    rare, common = sorted(
        ([at for at in among if sentences[at][1] == side] for side in (True, False)), key=len
    )
    kept = heapq.nsmallest(most // 2, rare, key=order)
    return kept + heapq.nsmallest(most - len(kept), common, key=order)
