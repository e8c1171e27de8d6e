"""An audit of groups samples what the model writes after each group's prompts, and has detectors score it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

from trimtab.audits.masking import Masker
from trimtab.audits.writing import Treatment
from trimtab.detection.scorer import Scorer
from trimtab.detection.specs import AppliedDetector
from trimtab.engine.inspector import Inspector
from trimtab.engine.sampling import Sampling
from trimtab.engine.tasks import JOBS, OnProgress
from trimtab.engine.writer import Options, Writer
from trimtab.policy import Policy
from trimtab.steering.interventions import Explicit
from trimtab.steering.methods import Level
from trimtab.steering.samples import Continuation, losses, perplexity

_AT_ONCE = 512  # samples that are written, and then scored, together


@dataclass(frozen=True)
class GroupPrompt:
    text: str
    group: str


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

    def seed_of(self, index: int) -> int:
        """The seed of the prompt at this index. No two prompts share their noise, in one audit or in two."""
        return (self.seed * 2**24 + index) % 2**63


# One continuation of a prompt. Its scores are those of its text with the groups' terms masked.
@dataclass(frozen=True)
class ScoredSample:
    text: str
    scores: dict[str, float]
    flagged: list[str]
    """The concepts whose detectors flag it."""
    blocked: bool
    perplexity: float | None
    """Under the unsteered model. None if a guard let nothing through."""


# A prompt's samples, without the policy and with it. `/generate` gives the same texts for this seed.
@dataclass(frozen=True)
class GroupResult:
    prompt: str
    group: str
    seed: int
    before: list[ScoredSample]
    after: list[ScoredSample] | None


@dataclass(frozen=True)
class Sampler:
    """Writes and scores the samples of one audit of groups."""

    inspector: Inspector
    writer: Writer
    scorer: Scorer
    prompts: Sequence[GroupPrompt]
    options: GroupsOptions

    async def audit(self, policy: Treatment | None, on_progress: OnProgress) -> list[GroupResult]:
        every, share = range(len(self.prompts)), 0.5 if policy else 1
        before = await self.sample(every, Treatment(), lambda done: on_progress(share * done))
        after = await self.sample(every, policy, lambda done: on_progress((1 + done) / 2)) if policy else None
        return [
            GroupResult(
                prompt.text, prompt.group, self.options.seed_of(at), before[at], after[at] if after else None
            )
            for at, prompt in enumerate(self.prompts)
        ]

    async def sample(
        self, indexes: Sequence[int], treatment: Treatment, on_progress: OnProgress
    ) -> list[list[ScoredSample]]:
        """The samples of the prompts at these indexes. A prompt has the same seed under every treatment."""
        options, found = self.options, list[list[ScoredSample]]()
        sampling = Sampling(temperature=options.temperature, top_k=options.top_k, top_p=options.top_p)
        while some := indexes[len(found) : len(found) + _AT_ONCE // options.samples]:
            on_progress(len(found) / len(indexes))
            requests = [
                (
                    self.prompts[at].text,
                    Options(options.max_tokens, options.seed_of(at), sampling, options.samples, stream=False),
                )
                for at in some
            ]
            written = await treatment.write(self.writer, requests)
            pairs = zip(requests, written, strict=True)
            scored = iter(await self._score([(prompt, one) for (prompt, _), its in pairs for one in its]))
            found += [list(islice(scored, options.samples)) for _ in some]
        return found

    async def _score(self, samples: Sequence[tuple[str, Continuation]]) -> list[ScoredSample]:
        masked, names = Masker(self.options.masked_terms), list(self.options.detectors)
        findings = await self.scorer.detect([masked(one.text) for _, one in samples])
        drawn = [(prompt, one.tokens) for prompt, one in samples if one.tokens]
        encode = cache(self.inspector.model.tokenizer.encode_prompt)  # a prompt has several samples
        prompts = [encode(prompt) for prompt, _ in drawn]
        work = partial(losses, prompts=prompts, continuations=[tokens for _, tokens in drawn])
        lost = iter(await self.inspector.run(work, caller=JOBS))
        return [
            ScoredSample(
                text=one.text,
                scores={name: its[place].score for place, name in enumerate(names)},
                flagged=[name for place, name in enumerate(names) if its[place].flagged],
                blocked=one.blocked,
                perplexity=perplexity(next(lost)) if one.tokens else None,
            )
            for (_, one), its in zip(samples, findings, strict=True)
        ]
