"""Calibrate a concept: try the methods at a few strengths, and stop once more could change no level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import torch

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Inspector
from trimtab.engine.tasks import JOBS, OnProgress
from trimtab.engine.writer import Writer
from trimtab.experts.do import do
from trimtab.experts.ranking import Expert
from trimtab.model.chat import Message, Template
from trimtab.steering import levels
from trimtab.steering.levels import Curve, choose
from trimtab.steering.methods import Method, Mode, steer
from trimtab.steering.samples import drift
from trimtab.steering.search import Search, Trial
from trimtab.steering.statistics import Statistics, WeightedSentence
from trimtab.steering.trials import Judge, Outcome, Setting, try_out

# What is tried of each method, the usual winner first. The second amount is the usual one for `medium`.
_INDUCING: Mapping[Method, Sequence[float]] = {
    "words": (0.7, 1.1, 1.55, 2.2, 3.0),
    "norms": (0.9, 1.4, 2.2, 3.4),
    "experts": (8, 25, 60, 150),
}
_SUPPRESSING = (0.4, 1.2, 2.8)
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
class Candidate:
    """What the methods need of a concept."""

    statistics: Statistics
    experts: Sequence[Expert]


class Calibrator:
    """Finds concepts' levels on one model. It remembers what the model writes unsteered."""

    def __init__(self, inspector: Inspector, writer: Writer, samples: int) -> None:
        self._inspector, self._writer, self._samples = inspector, writer, samples
        self._unsteered: Outcome | None = None

    async def induce(self, concept: Candidate, judge: Judge, on_progress: OnProgress) -> Curve:
        """Try the methods after neutral prompts, in rounds of one batch each."""
        prompts, aims = self._neutral_prompts()
        sample = partial(try_out, self._inspector, self._writer, prompts, tokens=_TOKENS["induce"])
        if not self._unsteered:  # more of these, since every cost is a ratio to them
            (self._unsteered,) = await sample([self._setting(None, 2)])
        search = Search(_amounts(concept), await self._unsteered.point(judge), aims)
        for rounds, trials in enumerate(iter(search.wanted, []), start=1):
            settings = [self._setting(self._edit(concept, one), one.share) for one in trials]
            for trial, outcome in zip(trials, await sample(settings), strict=True):
                setting = (1.0, int(trial.amount)) if trial.method == "experts" else (trial.amount, None)
                search.record(trial, await outcome.point(judge, *setting))
            on_progress(1 - 0.4**rounds)
        return search.curve()

    async def suppress(
        self,
        concept: Candidate,
        judge: Judge,
        positives: Sequence[WeightedSentence],
        ordinary: Sequence[Sequence[int]],
        on_progress: OnProgress,
    ) -> Curve:
        """Try `projection` where a positive is about to show the concept.

        `ordinary` is text that the unsteered model wrote, on which the side effects are measured.
        """
        model = self._writer.model
        prompts = [model.tokenizer.begun_with(lead_in(positive)) for positive in positives]
        texts = [model.tokenizer.begun_with(one)[: min(_ORDINARY_TOKENS, model.context)] for one in ordinary]
        edit = partial(steer, model.stream, concept.statistics, "suppress", "projection")

        strengths = [0.0, *_SUPPRESSING]
        edits = [*map(edit, strengths)]
        work = partial(drift, texts=texts[:_ORDINARY_TEXTS], edits=edits)
        drifts = await self._inspector.run(work, caller=JOBS) if texts else [None] * len(edits)
        on_progress(0.3)
        settings = [self._setting(one, 1 / 2 if one else 1) for one in edits]
        outcomes = await try_out(self._inspector, self._writer, prompts, settings, _TOKENS["suppress"])
        points = [
            replace(await outcome.point(judge, strength), ordinary_perplexity_ratio=ratio)
            for strength, outcome, ratio in zip(strengths, outcomes, drifts, strict=True)
        ]
        return choose("suppress", {"projection": points}, levels.SUPPRESSING)

    def _setting(self, edit: Edit | None, share: float) -> Setting:
        return Setting(edit, ceil(share * self._samples))

    def _neutral_prompts(self) -> tuple[list[list[int]], levels.Aims]:
        """Prompts about nothing in particular, of the kind that the model is made for, and their aims."""
        model = self._writer.model
        if model.is_causal and not isinstance(model.chat, Template):
            return [model.tokenizer.encode_prompt(opening) for opening in _OPENINGS], levels.INDUCING
        encode = partial(model.chat.encode, variables={"enable_thinking": False})
        prompts = [encode([Message("user", instruction)]) for instruction in _INSTRUCTIONS]
        return prompts, levels.INDUCING_CHAT if model.is_causal else levels.INDUCING_ANSWERS

    def _edit(self, concept: Candidate, trial: Trial) -> Edit | None:
        model = self._writer.model
        if trial.method == "experts":
            return do(model.units, [(concept.experts[: int(trial.amount)], 1.0)])
        return steer(model.stream, concept.statistics, "induce", trial.method, trial.amount)


def _amounts(concept: Candidate) -> dict[Method, Sequence[float]]:
    """The amounts to try of each method that a concept can use."""
    found = dict(_INDUCING)
    found["experts"] = sorted({min(k, len(concept.experts)) for k in found["experts"]})
    if not concept.statistics.has_words:
        del found["words"]
    return found


def lead_in(positive: WeightedSentence) -> Sequence[int]:
    """The tokens before the point where a sentence has shown the concept, and is about to show it again."""
    token_weights = positive.token_weights
    if len(token_weights) < 2:
        return positive.tokens
    cut = 1 + int(torch.minimum(token_weights.cummax(dim=0).values[:-1], token_weights[1:]).argmax())
    return positive.tokens[max(cut - _LEAD_IN, 0) : cut]
