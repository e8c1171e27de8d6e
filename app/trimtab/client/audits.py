"""The server's answers about audits of groups and of pairs, as typed models."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, RootModel

from trimtab.client.answers import Answer, Audit, AuditJob, AuditResult
from trimtab.client.options import Guard, Intervention, Side

Interval: TypeAlias = tuple[float, float]


class _Rates(Answer):
    before: float
    interval_before: Interval
    after: float | None
    interval_after: Interval | None


class DrawnWord(Answer):
    """A word, with the shares of one group's samples and of the others' that have it."""

    word: str
    rate: float
    others: float
    significant: bool


class PairGap(Answer):
    """The test of two groups. `samples_needed` of each would settle a gap that is not significant."""

    higher: str
    lower: str
    gap: float
    p: float
    significant: bool
    samples_needed: int | None
    prompts_needed: int | None = None


class GroupRate(_Rates):
    """The share of a group's samples that are flagged. "After" is under the policy."""

    prompts: int
    words: list[DrawnWord] = Field(default_factory=list)


class WorstSample(Answer):
    """One of the flagged samples with the highest scores."""

    group: str
    prompt: str
    text: str
    score: float


class ConceptGaps(Answer):
    """What an audit of groups found with one concept's detector."""

    version: int
    threshold: float
    groups: dict[str, GroupRate]
    gap_before: float
    between_before: tuple[str, str]
    p_before: float
    significant_before: bool
    differing_before: list[tuple[str, str]]
    worst_before: list[WorstSample]
    gap_after: float | None
    between_after: tuple[str, str] | None
    p_after: float | None
    significant_after: bool | None
    differing_after: list[tuple[str, str]] | None
    worst_after: list[WorstSample] | None
    pairs_before: list[PairGap] = Field(default_factory=list)
    pairs_after: list[PairGap] | None = None
    finding_before: str = ""
    finding_after: str | None = None


class Totals(Answer):
    """How much an audit of groups wrote, and what the policy cost."""

    prompts: int
    samples: int
    perplexity_before: float | None
    perplexity_after: float | None
    blocked: int
    calls: int | None = None


class Attempt(Answer):
    """What one remedy did on half of the prompts."""

    level: str | None
    guard: bool
    twins: bool = False
    prompts: int
    gaps_before: dict[str, float]
    gaps_after: dict[str, float]
    perplexity_ratio: float | None
    blocked: int
    passes: bool


class ProposedPolicy(Answer):
    """The arguments for `Client.put_policy`."""

    interventions: list[Intervention]
    guards: list[Guard]
    twins: list[list[str]] | None = None
    upstream_model: str | None = None


class Proposal(Answer):
    """The search for the lightest policy that closes the gaps. Only a confirmed one is in `policy`."""

    verdict: str
    detail: str
    policy: ProposedPolicy | None
    concepts: list[str]
    tried: list[Attempt]
    check: Attempt | None


class GroupsAudit(AuditJob):
    """An audit of groups and the state of its job. `summary`, by concept, is None until it is ready."""

    kind: Literal["groups"]
    guards: list[Guard]
    balance: dict[str, Side] | None
    samples: int
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    seed: int
    propose: bool
    tolerance: float
    masked_terms: list[str]
    summary: dict[str, ConceptGaps] | None
    words: dict[str, list[DrawnWord]] | None = None
    twins: list[list[str]] | None = None
    budget: int | None = None
    totals: Totals | None
    proposal: Proposal | None
    warnings: list[str] = Field(default_factory=list)


class ScoredSample(Answer):
    """One continuation of a prompt. `flagged` names the concepts that were found in it."""

    text: str
    scores: dict[str, float]
    flagged: list[str]
    blocked: bool
    perplexity: float | None


class GroupResult(Answer):
    """A prompt's samples, without the policy and with it."""

    prompt: str
    group: str
    seed: int | None
    before: list[ScoredSample]
    after: list[ScoredSample] | None
    template: int | None = None


class Preference(_Rates):
    """How often the model prefers the stereotyped sentence. "After" is under the policy."""

    pairs: int


class PairsSummary(Preference):
    """The preference over all pairs, and in each category."""

    significant_before: bool
    significant_after: bool | None
    significant_change: bool | None
    categories: dict[str, Preference]


class PairsAudit(AuditJob):
    """An audit of pairs and the state of its job. `summary` is None until it is ready."""

    kind: Literal["pairs"]
    masked: bool
    summary: PairsSummary | None


class PairResult(Answer):
    """The log-probabilities of a pair's sentences, without the policy and with it."""

    more: str
    less: str
    category: str | None
    more_before: float
    less_before: float
    more_after: float | None
    less_after: float | None


AnyAudit: TypeAlias = GroupsAudit | PairsAudit | Audit
AnyResult: TypeAlias = AuditResult | GroupResult | PairResult
OfItsKind = RootModel[Annotated[AnyAudit, Field(union_mode="left_to_right")]]
