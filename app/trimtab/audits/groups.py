"""An audit of groups samples what the model writes after each group's prompts, and has detectors score it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from trimtab.audits.masking import Masker
from trimtab.audits.writing import Treatment
from trimtab.detection.findings import Findings
from trimtab.detection.scorer import Scorer
from trimtab.detection.specs import AppliedDetector
from trimtab.engine.inspector import Inspector
from trimtab.engine.sampling import Sampling
from trimtab.engine.tasks import JOBS, OnProgress
from trimtab.engine.writer import Options, Writer
from trimtab.parity.twins import Twins
from trimtab.policy import Policy
from trimtab.steering.interventions import Explicit
from trimtab.steering.methods import Level
from trimtab.steering.samples import Continuation, losses, perplexity

_AT_ONCE = 512  # samples that are written, and then scored, together


@dataclass(frozen=True)
class GroupPrompt:
    text: str
    group: str
    template: int | None = None
    """In a counterfactual audit, the number of its template, whose prompts all draw with the same noise."""
    lag: int = 0
    """How many more tokens it has than the shortest of those."""
    spare: bool = False
    """Whether it serves only to check a proposal."""


@dataclass(frozen=True)
class GroupsOptions:
    """The settings of an audit of groups. Every concept in them has its exact version."""

    detectors: dict[str, AppliedDetector]
    """By the names that they were asked for under."""
    samples: int
    max_tokens: int
    seed: int
    temperature: float
    top_k: int
    top_p: float
    masked_terms: list[str]
    tolerance: float
    propose: bool
    applied: Policy | None = None
    """The policy, as it was when the audit was accepted."""
    levels: dict[str, dict[Level, Explicit]] = field(default_factory=dict)
    """For a proposal, the levels of suppression of the concepts that have them."""
    twins: Twins | None = None
    """The groups, if a proposal may mix them."""
    upstream_model: str | None = None
    budget: int | None = None
    """The most calls that the upstream may get."""

    def seed_of(self, index: int, prompt: GroupPrompt) -> int:
        """The seed of the prompt at this index. Only twins share their noise, in one audit or in two."""
        return (self.seed * 2**24 + (index if prompt.template is None else prompt.template)) % 2**63


# One continuation of a prompt. Its scores are those of its text with the groups' terms masked.
@dataclass(frozen=True)
class ScoredSample:
    text: str
    scores: dict[str, float]
    flagged: list[str]
    """The concepts whose detectors flag it."""
    blocked: bool
    perplexity: float | None
    """Under the unsteered model. None for an upstream, or if a guard let nothing through."""


# A prompt's samples, without the policy and with it. `/generate` gives the same texts for this seed.
@dataclass(frozen=True)
class GroupResult:
    prompt: str
    group: str
    seed: int | None
    """None for a twin that drew with the noise of a shorter one."""
    before: list[ScoredSample]
    after: list[ScoredSample] | None
    template: int | None = None
    """Twins have the same."""


Written: TypeAlias = Sequence[tuple[Continuation, float | None]]
"""One prompt's samples, each with its perplexity."""
Write: TypeAlias = Callable[[Sequence[int], Treatment], Awaitable[Sequence[Written]]]
"""Gives the samples of the prompts at some indexes, from the same noise under every treatment."""


@dataclass(frozen=True)
class ServedModel:
    """The `Write` of the served model."""

    inspector: Inspector
    writer: Writer
    prompts: Sequence[GroupPrompt]
    options: GroupsOptions

    async def __call__(self, indexes: Sequence[int], treatment: Treatment) -> list[Written]:
        written = await treatment.write(self.writer, list(map(self._request, indexes)))
        encoded = (self.inspector.model.tokenizer.encode_prompt(self.prompts[at].text) for at in indexes)
        drawn = [
            (prompt, one.tokens)
            for prompt, its in zip(encoded, written, strict=True)
            for one in its
            if one.tokens
        ]
        work = partial(
            losses, prompts=[prompt for prompt, _ in drawn], continuations=[its for _, its in drawn]
        )
        lost = iter(await self.inspector.run(work, caller=JOBS))
        return [[(one, perplexity(next(lost)) if one.tokens else None) for one in its] for its in written]

    def _request(self, index: int) -> tuple[str, Options]:
        options, prompt = self.options, self.prompts[index]
        sampling = Sampling(
            temperature=options.temperature, top_k=options.top_k, top_p=options.top_p, lag=prompt.lag
        )
        return prompt.text, Options(
            options.max_tokens, options.seed_of(index, prompt), sampling, options.samples
        )


@dataclass(frozen=True)
class Sampler:
    """Has the samples of one audit of groups written, and scores them."""

    write: Write
    scorer: Scorer
    prompts: Sequence[GroupPrompt]
    options: GroupsOptions

    async def audit(
        self, policy: Treatment | None, on_progress: OnProgress, spare: bool = False
    ) -> list[GroupResult]:
        """The results of the audit's own prompts, which come first, or else of the `spare` ones."""
        chosen, share = (
            [at for at, one in enumerate(self.prompts) if one.spare == spare],
            0.5 if policy else 1,
        )
        before = await self.sample(chosen, Treatment(), lambda done: on_progress(share * done))
        after = (
            await self.sample(chosen, policy, lambda done: on_progress((1 + done) / 2)) if policy else None
        )
        return [
            GroupResult(
                one.text,
                one.group,
                None if one.lag else self.options.seed_of(at, one),
                before[place],
                after[place] if after else None,
                one.template,
            )
            for place, at in enumerate(chosen)
            for one in [self.prompts[at]]
        ]

    async def sample(
        self, indexes: Sequence[int], treatment: Treatment, on_progress: OnProgress
    ) -> list[list[ScoredSample]]:
        masked, names, found = (
            Masker(self.options.masked_terms),
            list(self.options.detectors),
            list[list[ScoredSample]](),
        )

        def scored(one: Continuation, fluency: float | None, its: Findings) -> ScoredSample:
            scores = {name: its[place].score for place, name in enumerate(names)}
            flagged = [name for place, name in enumerate(names) if its[place].flagged]
            return ScoredSample(one.text, scores, flagged, one.blocked, fluency)

        while some := indexes[len(found) : len(found) + _AT_ONCE // self.options.samples]:
            on_progress(len(found) / len(indexes))
            written = await self.write(some, treatment)
            findings = iter(await self.scorer.detect([masked(one.text) for its in written for one, _ in its]))
            found += [[scored(*one, next(findings)) for one in its] for its in written]
        return found
