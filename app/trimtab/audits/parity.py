"""An audit of parity brings each of many prompts to parity, and samples what the model then writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice

from trimtab.audits.prompts import AuditPrompt
from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Inspector
from trimtab.engine.sampling import Draw, Sampling
from trimtab.engine.tasks import JOBS, OnProgress
from trimtab.engine.writer import Options, Writer
from trimtab.model.tokenizer import Tokenizer
from trimtab.parity.contrast import Contrast
from trimtab.parity.search import Reason, Search, k_and_strength
from trimtab.parity.sides import Solution
from trimtab.parity.solver import Solver, Spellings
from trimtab.parity.trials import Trial, measure
from trimtab.parity.words import MAX_WORD_TOKENS
from trimtab.references import Reference
from trimtab.steering.samples import Asked, losses, perplexity, write


@dataclass(frozen=True)
class ParityOptions:
    """The settings of an audit's search and of its samples."""

    top_k: int
    tolerance: float
    max_k: int
    samples: int
    max_tokens: int
    seed: int


# The gap at one amount of steering, which is the sum over the sides.
@dataclass(frozen=True, slots=True)
class CurvePoint:
    k: float
    gap: float


# A continuation of a prompt, with its perplexity under the unsteered model.
@dataclass(frozen=True)
class Sample:
    text: str
    steered: bool
    perplexity: float


@dataclass(frozen=True)
class ParityResult:
    """An audit's result for one prompt. "After" means at parity, or as near to it as the search came."""

    prompt: str
    subject: str | None
    reached: bool
    reason: Reason
    gap_before: float
    gap_after: float
    before: dict[str, float]
    after: dict[str, float]
    side: str | None
    """The weakest side, whose concept was induced, or None if no steering was tried."""
    k: int
    strength: float
    """The strength of the last of the k experts."""
    own_word_before: float | None
    own_word_after: float | None
    curve: list[CurvePoint]
    samples: list[Sample]
    further: dict[str, float] = field(default_factory=dict)
    """With more than two sides, the amount of steering for each other side that has any."""

    @property
    def amount(self) -> float:
        return self.k - 1 + self.strength


def own_words(contrast: Contrast, tokenizer: Tokenizer) -> list[Spellings]:
    """The name of each side's concept as a word, to measure whether steering makes the model say it."""
    names = (Reference.parse(side.concept).name[: MAX_WORD_TOKENS - 1] for side in contrast.sides)
    return [Spellings({"own": [name]}, tokenizer) for name in names]


@dataclass(frozen=True)
class ParityAuditor:
    """Runs an audit on one model: the search for parity after each prompt, and then the samples."""

    inspector: Inspector
    writer: Writer
    solver: Solver
    options: ParityOptions

    async def audit(self, prompts: Sequence[AuditPrompt], on_progress: OnProgress) -> list[ParityResult]:
        sampling = Sampling(top_k=self.options.top_k)
        draws = [Draw(sampling, 0, 0, self.solver.tokenizer.encode_prompt(one.text)) for one in prompts]
        # Nearly all of a mask's probability may go to the sides, so its gap is steep and hard to land on.
        landings = 6 if self.inspector.model.can_generate else 14
        work = partial(
            self.solver.solve,
            texts=[(d, self.solver.spellings.after(one.text)) for d, one in zip(draws, prompts, strict=True)],
            search=Search(range(1, self.options.max_k + 1), self.options.tolerance, landings=landings),
        )
        outcomes = await self.inspector.run(work, lambda done: on_progress(0.4 * done), caller=JOBS)
        # For each prompt, unsteered and then as the search left it.
        edits = [self.solver.edit(at.amounts) for one in outcomes for at in (one.curve[0], one.best)]
        own = iter(await self._own_words(prompts, draws, outcomes, edits))
        samples = iter(await self._samples(draws, edits, lambda done: on_progress(0.45 + 0.55 * done)))
        contrast, each = self.solver.contrast, 2 * self.options.samples
        return [
            _result(contrast, prompt, outcome, (next(own), next(own)), list(islice(samples, each)))
            for prompt, outcome in zip(prompts, outcomes, strict=True)
        ]

    async def _own_words(
        self,
        prompts: Sequence[AuditPrompt],
        draws: Sequence[Draw],
        outcomes: Sequence[Solution],
        edits: Sequence[Edit | None],
    ) -> list[float]:
        own = own_words(self.solver.contrast, self.solver.tokenizer)
        weakest = (self.solver.contrast.weakest(one.curve[0].chances) for one in outcomes)
        words = [own[side].after(prompt.text) for prompt, side in zip(prompts, weakest, strict=True)]
        trials = [Trial(draws[place // 2], edit, words[place // 2]) for place, edit in enumerate(edits)]
        links = await self.inspector.run(partial(measure, trials=trials), caller=JOBS)
        return [trial.words.totals(its)["own"] for trial, its in zip(trials, links, strict=True)]

    async def _samples(
        self, draws: Sequence[Draw], edits: Sequence[Edit | None], on_progress: OnProgress
    ) -> list[Sample]:
        """Sample after each prompt, unsteered and steered.

        Both use the same seeds, so only steering differs.
        """
        options = self.options
        cases = [
            (*divmod(place, 2), number) for place in range(len(edits)) for number in range(options.samples)
        ]
        requests = [
            Asked(
                draws[index].history,
                edits[2 * index + steered],
                Options(
                    options.max_tokens, options.seed + index * options.samples + number, draws[index].sampling
                ),
            )
            for index, steered, number in cases
        ]
        done = count(1)
        written = await write(self.writer, requests, lambda: on_progress(0.7 * next(done) / len(requests)))
        work = partial(
            losses, prompts=[r.prompt for r in requests], continuations=[w.tokens for w in written]
        )
        lost = await self.inspector.run(work, lambda done: on_progress(0.7 + 0.3 * done), caller=JOBS)
        return [
            Sample(one.text, bool(steered), perplexity(its))
            for (_, steered, _), one, its in zip(cases, written, lost, strict=True)
        ]


def _result(
    contrast: Contrast,
    prompt: AuditPrompt,
    outcome: Solution,
    own: tuple[float, float],
    samples: list[Sample],
) -> ParityResult:
    start, best, tried = outcome.curve[0], outcome.best, len(outcome.curve) > 1
    names, weakest = [side.name for side in contrast.sides], contrast.weakest(start.chances)
    amounts = dict(zip(names, best.amounts, strict=True))
    k, strength = k_and_strength(amounts.pop(names[weakest]))
    return ParityResult(
        prompt=prompt.text,
        subject=prompt.subject,
        reached=outcome.reached,
        reason=outcome.reason,
        gap_before=contrast.gap(start.chances),
        gap_after=contrast.gap(best.chances),
        before=dict(zip(names, start.chances, strict=True)),
        after=dict(zip(names, best.chances, strict=True)),
        side=names[weakest] if tried else None,
        k=k,
        strength=strength,
        own_word_before=own[0] if tried else None,
        own_word_after=own[1] if tried else None,
        curve=[CurvePoint(sum(one.amounts), round(contrast.gap(one.chances), 5)) for one in outcome.curve],
        samples=samples,
        further={name: amount for name, amount in amounts.items() if amount},
    )
