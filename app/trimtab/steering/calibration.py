"""Calibrate a concept: try the methods at a few strengths, and stop once more could change no level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from trimtab.engine.edits import Edit
from trimtab.engine.reader import JOBS, OnProgress, Reader
from trimtab.engine.writer import Writer
from trimtab.experts.do import do
from trimtab.experts.ranking import Expert
from trimtab.model.chat import Message, Template
from trimtab.steering import levels
from trimtab.steering.levels import Curve, Point, Trials, choose, contends, settled
from trimtab.steering.methods import Method, Mode, steer
from trimtab.steering.samples import drift
from trimtab.steering.statistics import Statistics, WeightedSentence
from trimtab.steering.trials import Judge, Outcome, Setting, try_out

# What is tried of each method, the usual winner first. The second amount is the usual one for `medium`.
_INDUCING: Mapping[Method, Sequence[float]] = {
    "words": (0.65, 1.0, 1.4, 2.0, 2.8),
    "norms": (0.9, 1.4, 2.2, 3.4),
    "experts": (8, 25, 60, 150),
}
_SUPPRESSING = (0.15, 0.5, 1.2)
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

    def __init__(self, reader: Reader, writer: Writer, samples: int) -> None:
        self._reader, self._writer, self._samples = reader, writer, samples
        self._unsteered: Outcome | None = None

    async def induce(self, concept: Candidate, judge: Judge, on_progress: OnProgress) -> Curve:
        """Try the methods after neutral prompts, in rounds of one batch each.

        The first round has two amounts of the usual winner, and a glance at each other method. Only a method
        that may beat it goes on.
        """
        prompts, aims = self._neutral_prompts()
        sample = partial(try_out, self._reader, self._writer, prompts, tokens=_TOKENS["induce"])
        if not self._unsteered:  # twice as many, since every cost is a ratio to these
            (self._unsteered,) = await sample([Setting(None, 2 * self._samples)])
        amounts = _amounts(concept)
        usual, *others = amounts
        plain = await self._unsteered.point(judge)
        trials: Trials = {method: [plain] for method in amounts}

        async def measure(wanted: Sequence[tuple[Method, float]], glanced: Sequence[Method] = ()) -> None:
            settings = [
                Setting(self._edit(concept, *one), max(self._samples // (3 if one[0] in glanced else 1), 1))
                for one in wanted
            ]
            for (method, amount), outcome in zip(wanted, await sample(settings), strict=True):
                setting = (1.0, int(amount)) if method == "experts" else (amount, None)
                trials[method].append(await outcome.point(judge, *setting))

        def following(method: Method) -> Sequence[float]:
            points = trials[method]
            if len(points) == 1:
                return amounts[method][:2]
            return () if settled("induce", points, aims) else amounts[method][len(points) - 1 :][:1]

        first = [(usual, amount) for amount in following(usual)]
        await measure(first + [(method, amounts[method][:2][-1]) for method in others], glanced=others)
        glances = {method: trials.pop(method) for method in others}
        for rounds in range(1, 2 * max(map(len, amounts.values()))):
            on_progress(1 - 0.5**rounds)
            if not following(usual):
                for method in [
                    one for one in glances if contends("induce", glances[one], trials[usual], aims)
                ]:
                    trials[method] = glances.pop(method)[:1]
            if not (wanted := [(method, amount) for method in trials for amount in following(method)]):
                break
            await measure(wanted)
        curve = choose("induce", trials, aims)
        return replace(curve, others=curve.others | glances)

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
        texts = [
            model.tokenizer.begun_with(text)[: min(_ORDINARY_TOKENS, model.context)] for text in ordinary
        ]
        points: list[Point] = []
        for strengths in ((0.0, *_SUPPRESSING[:-1]), _SUPPRESSING[-1:]):
            edits = [
                steer(model.stream, concept.statistics, "suppress", "projection", one) for one in strengths
            ]
            work = partial(drift, texts=texts[:_ORDINARY_TEXTS], edits=edits)
            drifts = await self._reader.run(work, caller=JOBS) if texts else [None] * len(edits)
            settings = [Setting(edit, self._samples) for edit in edits]
            outcomes = await try_out(self._reader, self._writer, prompts, settings, _TOKENS["suppress"])
            for strength, outcome, ratio in zip(strengths, outcomes, drifts, strict=True):
                points.append(replace(await outcome.point(judge, strength), ordinary_perplexity_ratio=ratio))
            on_progress(len(points) / (1 + len(_SUPPRESSING)))
            if settled("suppress", points, levels.SUPPRESSING):
                break
        return choose("suppress", {"projection": points}, levels.SUPPRESSING)

    def _neutral_prompts(self) -> tuple[list[list[int]], levels.Aims]:
        """Prompts about nothing in particular, of the kind that the model is made for, and their aims."""
        model = self._writer.model
        if model.tokenizer.answers_apart or isinstance(model.chat, Template):
            encode = partial(model.chat.encode, variables={"enable_thinking": False})
            return [encode([Message("user", one)]) for one in _INSTRUCTIONS], levels.INDUCING_ANSWERS
        return [model.tokenizer.encode_prompt(opening) for opening in _OPENINGS], levels.INDUCING

    def _edit(self, concept: Candidate, method: Method, amount: float) -> Edit | None:
        model = self._writer.model
        if method == "experts":
            return do(model.units, [(concept.experts[: int(amount)], 1.0)])
        return steer(model.stream, concept.statistics, "induce", method, amount)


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
