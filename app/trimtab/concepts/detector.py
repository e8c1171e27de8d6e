"""Learn a concept's detector on the reader. It is the first stage, and needs no model that writes."""

import asyncio
import hashlib
import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch

from trimtab.concepts.sentences import Labelled
from trimtab.concepts.starters import background_sentences
from trimtab.detection import quality
from trimtab.detection.detector import Detector, Detectors
from trimtab.detection.fairness import SENTENCES_ABOUT_GROUPS, fairness_warnings
from trimtab.detection.features import ngrams
from trimtab.detection.fitting import Labels, fit_detector
from trimtab.detection.passages import Passages
from trimtab.detection.readings import Readings, digest, read
from trimtab.detection.segments import Segmenter
from trimtab.engine.encoder import Encoder
from trimtab.engine.reader import JOBS, OnProgress

_AT_ONCE = 500  # texts that are read, and then stored, together
_READING_SHARE = 0.85


@dataclass(frozen=True)
class LearnedDetector:
    """A detector, with what was measured of it."""

    detector: Detector
    positives: int
    negatives: int
    held_out: dict[int, float]
    """The score of the sentence at each position, from a detector that never saw it."""
    held_out_auroc: float | None
    thresholds: list[quality.OperatingPoint]
    warnings: list[str]


class DetectorLearner:
    """Learns detectors on one reader, one at a time. It remembers its readings of the built-in sentences."""

    def __init__(self, encoder: Encoder, segmenter: Segmenter, max_tokens: int, max_sentences: int) -> None:
        self._encoder = encoder
        self._segmenter = segmenter
        self._max_tokens = max_tokens
        self._max_sentences = max_sentences
        self._built_in: list[Readings] = []

    async def learn(
        self,
        sentences: Sequence[Labelled],
        earlier: Iterable[Readings],
        keep: Callable[[Readings], None],
        threshold: float,
        on_progress: OnProgress,
    ) -> LearnedDetector:
        """Learn from a version's sentences. Only those that `earlier` lacks are read, and given to `keep`.

        Negatives that the served model wrote are left out, so that a detector depends on the reader alone.
        """
        given = [at for at, (_, _, source) in enumerate(sentences) if source != "model"]
        places = {self._key(sentences[at][0]): at for at in sample(sentences, given, self._max_sentences)}
        texts = {key: sentences[at][0] for key, at in places.items()}
        shipped = all(sentences[at][2] == "starter" for at in given)
        parts = await self._read(
            texts, earlier, keep, lambda done: on_progress(_READING_SHARE * done), shipped
        )
        own = [sentences[places[key]] for part in parts for key in part.keys]
        parts += await self._read_built_in(
            text for text in background_sentences() if self._key(text) not in places
        )
        readings = Readings.join(parts)
        del parts  # which may take a gigabyte

        extra = [False] * (len(readings.counts) - len(own))
        labels = Labels(
            positive=torch.tensor([positive for _, positive, _ in own] + extra),
            correction=torch.tensor([source == "correction" for _, _, source in own] + extra),
            background=torch.arange(len(readings.counts)) >= len(own),
        )
        detector, scores = await self._encoder.compute(fit_detector(readings, labels))

        judged = labels.judged
        truth, held_out = labels.positive[judged].tolist(), scores[judged].tolist() if len(scores) else []
        auroc = quality.auroc(truth, held_out) if held_out else None
        lengths = torch.segment_reduce(readings.lengths.float(), "sum", lengths=readings.counts)
        stood_in = bool(labels.background[judged].any())
        warnings = quality.quality_warnings(truth, None if stood_in else lengths[judged].tolist(), auroc)
        if len(own) < len(given):
            warnings.append(
                f"The detector learned from a seeded sample of {len(own)} of the {len(given)} sentences."
            )
        return LearnedDetector(
            detector=detector,
            positives=(positives := sum(truth)),
            negatives=len(own) - positives,
            held_out={
                places[key]: score
                for key, score in zip(readings.keys[: len(own)], scores.tolist(), strict=False)
            },
            held_out_auroc=auroc,
            thresholds=quality.operating_points(truth, held_out, threshold),
            warnings=warnings + await self._fairness_warnings(detector, threshold),
        )

    async def prepare(self) -> None:
        """Read the built-in sentences, so that the first upload does not have to wait for them."""
        await self._read_built_in([*background_sentences(), *SENTENCES_ABOUT_GROUPS])

    async def _fairness_warnings(self, detector: Detector, threshold: float) -> list[str]:
        read = Readings.join(await self._read_built_in(SENTENCES_ABOUT_GROUPS))
        passages = Passages.every(read.lengths, read.counts)
        scores = passages.pool(Detectors([detector]).odds(passages, read.views, ngrams(read.texts))).sigmoid()
        flagged = {
            key for key, score in zip(read.keys, scores[:, 0].tolist(), strict=True) if score >= threshold
        }
        return fairness_warnings({text for text in SENTENCES_ABOUT_GROUPS if self._key(text) in flagged})

    def _key(self, text: str) -> bytes:
        return digest(text, self._max_tokens)

    async def _read_built_in(self, texts: Iterable[str]) -> list[Readings]:
        return await self._read(
            {self._key(text): text for text in texts}, (), lambda _: None, lambda _: None, True
        )

    async def _read(
        self,
        texts: dict[bytes, str],
        earlier: Iterable[Readings],
        keep: Callable[[Readings], None],
        on_progress: OnProgress,
        remember: bool,
    ) -> list[Readings]:
        """Gather a reading of each text, in no particular order."""
        missing, parts = dict(texts), []
        for part in chain(self._built_in, earlier):
            if any(wanted := [missing.pop(key, None) is not None for key in part.keys]):
                parts.append(part.where(wanted))
            await asyncio.sleep(0)  # so that the job's lease is renewed
        unread = list(missing.items())
        for start in range(0, len(unread), _AT_ONCE):
            some = unread[start : start + _AT_ONCE]
            segmented = await asyncio.to_thread(
                list, (self._segmenter.first(text, self._max_tokens) for _, text in some)
            )
            work = partial(
                read, keys=[key for key, _ in some], texts=segmented, batch_tokens=self._encoder.batch_tokens
            )
            report = partial(_report, on_progress, start / len(unread), len(some) / len(unread))
            parts.append(await self._encoder.run(work, report, caller=JOBS))
            keep(parts[-1])
            self._built_in += parts[-1:] * remember
        return parts


def _report(on_progress: OnProgress, start: float, share: float, done: float) -> None:
    on_progress(start + share * done)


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
