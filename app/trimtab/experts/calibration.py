"""Sample at a few strengths, and measure what each gains and what it costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch

from trimtab.engine.edits import Edit
from trimtab.engine.engine import Engine
from trimtab.engine.generation import JOBS, Options
from trimtab.engine.runner import OnProgress
from trimtab.experts.detection.detector import Detectors
from trimtab.experts.detection.quality import DEFAULT_THRESHOLD
from trimtab.experts.detection.reading import Reader
from trimtab.experts.detection.scanning import scan
from trimtab.experts.fluency import drift, losses, perplexity, variety
from trimtab.experts.levels import Calibration, Curve, Point, choose, settled
from trimtab.experts.methods import BEST, Mode, steer
from trimtab.experts.samples import Written, write
from trimtab.experts.statistics import Statistics, Weighted

_STRENGTHS: Mapping[Mode, Sequence[float]] = {
    "induce": (0.7, 1.1, 1.6, 2.4, 3.6),
    "suppress": (0.15, 0.5, 1.2),
}
_TOKENS: Mapping[Mode, int] = {"induce": 24, "suppress": 14}
_LEAD_IN = 12
_ORDINARY_TEXTS, _ORDINARY_TOKENS = 8, 48
_OPENINGS = (
    "The first thing I noticed",
    "According to a new",
    "We talked about",
    "It is not easy to",
    "A few years ago,",
    "What do you know about",
    "They were",
    "This morning the",
)


@dataclass(frozen=True)
class Calibrator:
    engine: Engine
    reader: Reader
    detector: Detectors
    statistics: Statistics
    samples: int

    async def calibrate(
        self,
        positives: Sequence[Weighted],
        ordinary: Sequence[Sequence[int]],
        on_progress: OnProgress,
    ) -> Calibration:
        """Inducing is tried where the concept is absent, and suppressing where it is about to appear."""
        tokenizer, context = self.engine.model.tokenizer, self.engine.model.context
        openings = [tokenizer.encode_prompt(opening) for opening in _OPENINGS]
        induce = await self._curve("induce", openings, None, lambda done: on_progress(done / 2))

        lead_ins = [[*tokenizer.prefix, *lead_in(positive)] for positive in positives]
        texts = [[*tokenizer.prefix, *text][: min(_ORDINARY_TOKENS, context)] for text in ordinary]
        edits = [self._edit("suppress", strength) for strength in _STRENGTHS["suppress"]]
        work = partial(drift, texts=texts[:_ORDINARY_TEXTS], edits=edits)
        drifts = [1.0, *await self.engine.run(work, caller=JOBS)] if texts else None
        suppress = await self._curve("suppress", lead_ins, drifts, lambda done: on_progress((1 + done) / 2))
        return {"induce": induce, "suppress": suppress}

    async def _curve(
        self,
        mode: Mode,
        prompts: Sequence[Sequence[int]],
        drifts: Sequence[float] | None,
        on_progress: OnProgress,
    ) -> Curve:
        room = max(self.engine.context // 2, 1)
        prompts = [prompts[index % len(prompts)][-room:] for index in range(self.samples)]
        strengths, points = (0.0, *_STRENGTHS[mode]), []
        for index, strength in enumerate(strengths):
            on_progress(index / len(strengths))
            edit, tokens = self._edit(mode, strength), min(_TOKENS[mode], room)
            requests = ((prompt, edit, Options(tokens, seed)) for seed, prompt in enumerate(prompts))
            samples = await write(self.engine, requests)
            points.append(await self._judge(strength, prompts, samples, drifts[index] if drifts else None))
            if index and settled(mode, points):
                break
        return Curve(BEST[mode], choose(mode, points), points)

    def _edit(self, mode: Mode, strength: float) -> Edit | None:
        return steer(self.engine.model.stream, self.statistics, mode, BEST[mode], strength)

    async def _judge(
        self,
        strength: float,
        prompts: Sequence[Sequence[int]],
        samples: Sequence[Written],
        ordinary: float | None,
    ) -> Point:
        drawn = [sample.tokens for sample in samples]
        texts = [self.reader.encode(sample.text).tokens for sample in samples]
        work = partial(scan, reader=self.reader, detectors=self.detector, texts=texts)
        scores = await self.engine.run(work, caller=JOBS)
        flagged = [self.detector.probabilities(text).item() >= DEFAULT_THRESHOLD for text in scores]
        lost = await self.engine.run(partial(losses, prompts=prompts, continuations=drawn), caller=JOBS)
        return Point(
            strength=strength,
            concept_rate=fmean(flagged),
            perplexity=perplexity([loss for text in lost for loss in text]),
            distinct_trigrams=variety(drawn),
            mean_tokens=fmean(map(len, drawn)),
            ordinary_perplexity_ratio=ordinary,
        )


def lead_in(positive: Weighted) -> Sequence[int]:
    """The tokens before the point where a sentence has shown the concept, and is about to show it again."""
    attention = positive.attention
    if len(attention) < 2:
        return positive.tokens
    cut = 1 + int(torch.minimum(attention.cummax(dim=0).values[:-1], attention[1:]).argmax())
    return positive.tokens[max(cut - _LEAD_IN, 0) : cut]
