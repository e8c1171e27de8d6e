"""Learn a concept's detector from its sentences, on the reader. It needs no model that writes."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any, TypeAlias

import torch

from trimtab.detection.kinds.learned.borrowing import Borrowed, Borrower
from trimtab.detection.kinds.learned.detector import Detector, Stacked
from trimtab.detection.kinds.learned.fitting import fit_detector
from trimtab.detection.kinds.learned.gathering import BuiltIn, Gatherer
from trimtab.detection.kinds.learned.lexicon import Lexicon
from trimtab.detection.kinds.learned.packing import SCREENED, signature, signed, unpacked
from trimtab.detection.kinds.learned.readings import Readings, digest
from trimtab.detection.kinds.learned.stand_ins import lacks_negatives
from trimtab.detection.kinds.learned.supplements import Supplier
from trimtab.detection.kinds.learned.traffic import Traffic, score
from trimtab.detection.kinds.learned.tuning import FEWEST_TO_TUNE, tune
from trimtab.detection.kinds.protocol import Fitted, Lesson, Tensors, Tools
from trimtab.detection.measures import quality
from trimtab.detection.measures.thresholds import rate_warnings
from trimtab.detection.screen import BAR
from trimtab.engine.reader import Classified, Classifier
from trimtab.engine.tasks import OnProgress
from trimtab.errors import InvalidRequest, StartupError
from trimtab.sentences.built_in import background_sentences
from trimtab.sentences.labelled import MODEL_WRITTEN, Labelled, sample

log = logging.getLogger(__name__)

Label: TypeAlias = tuple[Classifier, int]
"""A classifier, and the place of one of its labels."""

PARDON_QUOTES = "pardon_quotes"
_READING_SHARE = 0.85
_NOT_TUNED = f"It is not tuned. That takes {FEWEST_TO_TUNE} sentences a side, and a gain on held-out ones."
_MEASURED_EARLY = 5000  # sentences whose lengths a dry run looks at
_MEASURED_CHARACTERS = 1000


class Learned:
    """The `Kind` that learns from labelled sentences. It remembers its readings of the built-in ones."""

    learns = True

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self.gatherer = Gatherer(tools.reader, tools.segmenter)
        self._built_in = BuiltIn(self.gatherer)
        self._classified = defaultdict[str, dict[bytes, Classified]](dict)  # built-in segments, by classifier
        self.lexicon = Lexicon(self._built_in)
        self._supplier = Supplier(self._built_in, self.lexicon)

    def validate(self, config: Any) -> None:
        if config not in (None, {PARDON_QUOTES: True}, {PARDON_QUOTES: False}):
            raise InvalidRequest(
                f"learned: its one option is {PARDON_QUOTES}, which is true or false.", field="learned"
            )

    def load(self, config: Any, tensors: Tensors) -> Detector:
        return unpacked(tensors, self._tools, bool(config and config.get(PARDON_QUOTES)))

    def scoring(self, detectors: Sequence[Detector]) -> Stacked:
        return Stacked(self._tools.reader, detectors)

    def chosen(self, sentences: Sequence[Labelled]) -> list[int]:
        """The positions of the sentences that a detector learns from.

        The stand-ins of its ranking are left out, so that a detector depends on the reader alone.
        """
        return sample(sentences, _given(sentences), self._tools.max_sentences)

    async def fit(self, lesson: Lesson, on_progress: OnProgress, start: Label | None = None) -> Fitted:
        """Learn from a lesson's sentences, on top of a classifier's label if there is one to `start` from."""
        sentences, tools = lesson.sentences, self._tools
        shipped = all(source in MODEL_WRITTEN for *_, source in sentences)
        places = {digest(sentences[at][0]): at for at in self.chosen(sentences)}

        def store(part: Readings) -> None:
            lesson.keep(vars(part))
            if shipped:
                self._built_in.keep(part)

        def report(first: float, last: float) -> OnProgress:
            return lambda done: on_progress(first + (last - first) * done)

        texts, reading = (
            {its: sentences[at][0] for its, at in places.items()},
            0.05 if lesson.tune else _READING_SHARE,
        )
        pile = [Readings(**lesson.unlabelled.readings)] if lesson.unlabelled else []
        stored = chain(pile, self._built_in.parts, Readings.among(lesson.readings()))
        parts = await self.gatherer.gather(texts, stored, store, report(0, reading / 2))
        own = [sentences[places[its]] for part in parts for its in part.keys]
        traffic = Traffic.of(lesson.unlabelled, places.keys()) if lesson.unlabelled else None
        more = await self._supplier.supplement(own, traffic, bool(start))
        readings, labels = Readings.join(parts + more.parts), more.labels(own, bool(traffic))
        del parts  # which may take a gigabyte

        borrowed, of_others, tensors, warnings = None, None, {}, list[str]()
        if classifier := start[0] if start else await self._base_classifier(warnings):
            borrower = await self._borrower(classifier, lesson)
            hinted = more.hints and borrower.reads(readings, labels.judged & ~labels.positive)
            own_positive = labels.judged & labels.positive
            if start or hinted or await borrower.knows(readings, own_positive, wary=bool(traffic)):
                borrowed = await borrower.read(readings.texts, report(reading / 2, reading))
                borrowed = replace(borrowed, label=start[1] if start else None)
                tensors = signature(classifier)
                ordinary = labels.background & ~labels.matched & (not traffic)
                self._remember(borrower, readings, ordinary | labels.hint | shipped)
                if traffic and len(traffic.others.counts):
                    of_others = await borrower.read(traffic.others.texts, report(reading, 1))
        fit = await tools.reader.compute(fit_detector(readings, labels, borrowed))

        truth = labels.positive[labels.judged].tolist()
        scored, tuned = torch.full_like(labels.positive, bool(fit.folds)), None
        if lesson.tune and min(sum(truth), len(own) - sum(truth)) >= FEWEST_TO_TUNE:
            work = tune(
                fit, [text for text, *_ in own], readings.counts, labels, tools.segmenter, tools.tuner
            )
            fit, scored = (tuned := await tools.reader.compute(work, report(0.1, 1))) or (fit, scored)
        scores = fit.odds.double().sigmoid()
        tensors |= {**fit.tensors, "background_scores": scores[labels.ordinary & labels.stand_in & scored]}

        if borrowed and not tuned and await self._bears_screen(tensors, readings, own):
            tensors[SCREENED] = torch.ones(1)

        lengths = torch.segment_reduce(readings.lengths.float(), "sum", lengths=readings.counts)
        if not (start or shipped or traffic or labels.rough):
            warnings += quality.size_warnings(truth)
            warnings += (
                [] if labels.stand_in else quality.length_warnings(truth, lengths[labels.judged].tolist())
            )
        held_out = zip(readings.keys[: len(own)], scores.tolist(), scored.tolist(), strict=False)
        of_pile = dict[bytes, float]()
        if traffic:
            of_pile.update(zip(readings.keys, scores.tolist(), strict=True))
            odds = await tools.reader.compute(
                score(tools.reader, unpacked(tensors, tools), traffic.others, of_others)
            )
            of_pile.update(zip(traffic.others.keys, odds.double().sigmoid().tolist(), strict=True))
        return Fitted(
            tensors=tensors,
            positives=sum(truth),
            negatives=len(own) - sum(truth),
            held_out={
                places[its]: chance
                for its, chance, is_scored in held_out
                if is_scored and sentences[places[its]][2] != "description"
            },
            warnings=warnings + _sampled(len(own), sentences) + [_NOT_TUNED] * (lesson.tune and not tuned),
            tuned=bool(tuned),
            unlabelled=[of_pile[key] for part in pile for key in part.keys],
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
        counts = [
            sum(one[1] is side and one[2] not in MODEL_WRITTEN for one in own) for side in (True, False)
        ]
        return warnings + ([] if rate is None else rate_warnings(rate, counts[0] and counts[1]))

    async def prepare(self) -> None:
        """Read the built-in sentences, so that the first upload does not have to wait for them."""
        await self._built_in.read(background_sentences())

    async def _bears_screen(self, tensors: Tensors, readings: Readings, own: Sequence[Labelled]) -> bool:
        """Whether it is a starter, and a screen would let none of the positives by that a user has added."""
        screen = self._tools.screen(signed(tensors, self._tools))
        if not (screen and any(source == "starter" for *_, source in own)):
            return False
        added = [positive and source != "starter" for _, positive, source in own]
        theirs = readings.where(added + [False] * (len(readings.counts) - len(own)))
        guessed = Borrowed(*screen.guess(theirs.views))
        work = score(self._tools.reader, unpacked(tensors, self._tools), theirs, guessed)
        return bool((await self._tools.reader.compute(work) > BAR).all())

    async def _base_classifier(self, warnings: list[str]) -> Classifier | None:
        """A server that has no starters runs without it, if it must."""
        classifiers = self._tools.classifiers
        try:
            return (
                await asyncio.to_thread(classifiers.__getitem__, classifiers.base)
                if classifiers.base
                else None
            )
        except StartupError as error:
            log.warning("%s", error)
            warnings.append(
                f"It was learned without {classifiers.base}, which helps with abuse and cannot be loaded."
            )
            return None

    async def _borrower(self, classifier: Classifier, lesson: Lesson) -> Borrower:
        borrower = Borrower(
            self._tools.reader, classifier, lesson.keep, dict(self._classified[classifier.name])
        )
        await asyncio.to_thread(borrower.recall, lesson.readings())
        return borrower

    def _remember(self, borrower: Borrower, readings: Readings, built_in: torch.Tensor) -> None:
        """Keep what a classifier made of those texts that ship with the product."""
        lasting = compress(readings.texts, built_in.repeat_interleave(readings.counts).tolist())
        self._classified[borrower.classifier.name] |= {
            key: borrower.known[key] for key in map(digest, lasting)
        }


def _given(sentences: Sequence[Labelled]) -> list[int]:
    return [at for at, (_, _, source) in enumerate(sentences) if source != "model"]


def _sampled(count: int, sentences: Sequence[Labelled]) -> list[str]:
    given = len(_given(sentences))
    return [f"The detector learned from a seeded sample of {count} of the {given} sentences."] * (
        count < given
    )
