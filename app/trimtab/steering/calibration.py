"""Calibrates a concept: samples text at a few strengths, and measures the effect and the cost of each."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch

from trimtab.engine.edits import Edit
from trimtab.engine.reader import JOBS, OnProgress, Reader
from trimtab.engine.writer import Options, Writer
from trimtab.steering.levels import Calibration, Curve, Point, choose, settled
from trimtab.steering.methods import BEST, Mode, steer
from trimtab.steering.samples import Continuation, drift, losses, perplexity, variety, write
from trimtab.steering.statistics import Statistics, WeightedSentence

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
_INSTRUCTIONS = (  # for a model that answers its prompt
    "Write a few sentences.",
    "Say what happened yesterday.",
    "Write the opening of an article.",
    "What are people talking about?",
    "Describe a scene.",
    "Write a message to a friend.",
    "Suggest something to try.",
    "Make up a short report.",
)


@dataclass(frozen=True)
class Calibrator:
    """Finds the strengths of one concept's levels."""

    reader: Reader
    writer: Writer
    shows_concept: Callable[[Sequence[str]], Awaitable[list[bool]]]
    """Says for each of some texts whether it shows the concept."""
    statistics: Statistics
    samples: int

    async def calibrate(
        self,
        positives: Sequence[WeightedSentence],
        ordinary: Sequence[Sequence[int]],
        on_progress: OnProgress,
    ) -> Calibration:
        """Measure a curve for each mode, and choose its levels.

        Inducing is tried after neutral openings, and suppressing where a positive is about to show the
        concept. `ordinary` is text that the unsteered model wrote, on which the side effects of suppressing
        are measured.
        """
        tokenizer, context = self.writer.model.tokenizer, self.writer.model.context
        neutral = _INSTRUCTIONS if tokenizer.answers_apart else _OPENINGS
        openings = [tokenizer.encode_prompt(opening) for opening in neutral]
        induce = await self._curve("induce", openings, None, lambda done: on_progress(done / 2))

        lead_ins = [tokenizer.begun_with(lead_in(positive)) for positive in positives]
        texts = [tokenizer.begun_with(text)[: min(_ORDINARY_TOKENS, context)] for text in ordinary]
        edits = [self._edit("suppress", strength) for strength in _STRENGTHS["suppress"]]
        work = partial(drift, texts=texts[:_ORDINARY_TEXTS], edits=edits)
        drifts = [1.0, *await self.reader.run(work, caller=JOBS)] if texts else None
        suppress = await self._curve("suppress", lead_ins, drifts, lambda done: on_progress((1 + done) / 2))
        return {"induce": induce, "suppress": suppress}

    async def _curve(
        self,
        mode: Mode,
        prompts: Sequence[Sequence[int]],
        drifts: Sequence[float] | None,
        on_progress: OnProgress,
    ) -> Curve:
        room = max(self.writer.context // 2, 1)
        prompts = [prompts[index % len(prompts)][-room:] for index in range(self.samples)]
        answers = self.writer.model.tokenizer.answers_apart
        strengths, points = (0.0, *_STRENGTHS[mode]), []
        for index, strength in enumerate(strengths):
            on_progress(index / len(strengths))
            edit, tokens = self._edit(mode, strength), min(_TOKENS[mode], room)
            requests = ((prompt, edit, Options(tokens, seed)) for seed, prompt in enumerate(prompts))
            samples = await write(self.writer, requests)
            points.append(await self._judge(strength, prompts, samples, drifts[index] if drifts else None))
            if index and settled(mode, points, answers):
                break
        return Curve(BEST[mode], choose(mode, points, answers), points)

    def _edit(self, mode: Mode, strength: float) -> Edit | None:
        return steer(self.writer.model.stream, self.statistics, mode, BEST[mode], strength)

    async def _judge(
        self,
        strength: float,
        prompts: Sequence[Sequence[int]],
        samples: Sequence[Continuation],
        ordinary: float | None,
    ) -> Point:
        drawn = [sample.tokens for sample in samples]
        flagged = await self.shows_concept([sample.text for sample in samples])
        lost = await self.reader.run(partial(losses, prompts=prompts, continuations=drawn), caller=JOBS)
        return Point(
            strength=strength,
            concept_rate=fmean(flagged),
            perplexity=perplexity([loss for text in lost for loss in text]),
            distinct_trigrams=variety(drawn),
            mean_tokens=fmean(map(len, drawn)),
            ordinary_perplexity_ratio=ordinary,
        )


def lead_in(positive: WeightedSentence) -> Sequence[int]:
    """The tokens before the point where a sentence has shown the concept, and is about to show it again."""
    token_weights = positive.token_weights
    if len(token_weights) < 2:
        return positive.tokens
    cut = 1 + int(torch.minimum(token_weights.cummax(dim=0).values[:-1], token_weights[1:]).argmax())
    return positive.tokens[max(cut - _LEAD_IN, 0) : cut]
