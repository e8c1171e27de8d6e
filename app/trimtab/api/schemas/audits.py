"""An audit as it is shown, and the result for one prompt of an audit of parity."""

from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field

from trimtab.api.schemas.fields import is_none
from trimtab.api.schemas.policies import GuardBody, InterventionBody, ShownTwins, SideBody, Sides
from trimtab.audits.groups import GroupsOptions
from trimtab.audits.groups_summary import ConceptGaps, Totals
from trimtab.audits.pairs import PairsSummary
from trimtab.audits.parity import CurvePoint, ParityResult, Sample
from trimtab.audits.parity_summary import AuditSummary
from trimtab.audits.proposal import Attempt, Proposal, Verdict
from trimtab.audits.words import DrawnWord
from trimtab.datasets.files.report import Report
from trimtab.parity.contrast import Contrast
from trimtab.parity.search import Reason, parts
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.steering.interventions import Explicit
from trimtab.store import audits
from trimtab.store.records import Status


class _Shared(BaseModel):
    id: str
    status: Status
    progress: float
    model: str
    policy: str | None
    interventions: list[InterventionBody] = Field(description="The policy's, as applied")
    read: list[Report] = Field(description="How its file was read, if it came from one")
    error: str | None
    created_at: datetime

    @classmethod
    def _of(cls, audit: audits.Audit, own: dict[str, Any]) -> Self:
        stored = vars(audit) | vars(audit.options) | {"read": [audit.report] if audit.report else []}
        stored["interventions"] = [InterventionBody.of(one) for one in audit.interventions]
        return cls.model_validate(stored | own)


class Audit(_Shared):
    """An audit of parity."""

    kind: Literal["parity"]
    contrast: Sides = Field(description="With each concept pinned to the version used")
    top_k: int
    tolerance: float
    max_k: int
    samples: int
    max_tokens: int
    seed: int
    summary: AuditSummary | None

    @classmethod
    def of(cls, audit: audits.ParityAudit) -> Self:
        return cls._of(audit, {"contrast": SideBody.each(audit.contrast)})


class ProposedPolicy(BaseModel):
    """A body for `PUT /policies/{name}`."""

    interventions: list[InterventionBody]
    guards: list[GuardBody]
    twins: ShownTwins = None
    upstream_model: str | None = Field(None, exclude_if=is_none)


class ProposalAnswer(BaseModel):
    verdict: Verdict
    detail: str
    policy: ProposedPolicy | None = Field(description="Only if it is `confirmed`")
    concepts: list[str] = Field(description="Whose gaps are over the tolerance, or beyond chance")
    tried: list[Attempt] = Field(description="On half of the prompts, lightest first")
    check: Attempt | None = Field(description="Of the one that was chosen, on the other half")

    @classmethod
    def of(cls, proposal: Proposal, options: GroupsOptions) -> Self:
        policy = None
        if proposal.check and proposal.check.passes:
            found = proposal.check.policy(options, proposal.concepts)
            interventions = [InterventionBody.of(one) for one in found.interventions]
            policy = ProposedPolicy(
                interventions=interventions,
                guards=[GuardBody.of(one) for one in found.guards],
                twins=found.twins.groups if found.twins else None,
                upstream_model=found.upstream_model,
            )
        return cls(**vars(proposal), detail=proposal.explained(options.tolerance), policy=policy)


class GroupsAudit(_Shared):
    kind: Literal["groups"]
    guards: list[GuardBody] = Field(description="The policy's, as applied")
    balance: Sides | None
    twins: ShownTwins = None
    budget: int | None = Field(None, exclude_if=is_none)
    samples: int
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    seed: int
    propose: bool
    tolerance: float
    masked_terms: list[str] = Field(description="Each is replaced by X in a sample before it is scored")
    summary: dict[str, ConceptGaps] | None = Field(description="By concept")
    words: dict[str, list[DrawnWord]] | None = Field(
        description="Those that each group draws more than the rest"
    )
    totals: Totals | None
    proposal: ProposalAnswer | None
    warnings: list[str] = Field(description="What it could not measure")

    @classmethod
    def of(cls, audit: audits.GroupsAudit, with_texts: bool = True) -> Self:
        policy, summary = audit.options.applied or Policy(), audit.summary
        concepts = summary.concepts if summary else None
        if concepts and not with_texts:
            concepts = {
                name: replace(
                    its,
                    worst_before=[],
                    worst_after=None,
                    groups={group: replace(rate, words=[]) for group, rate in its.groups.items()},
                )
                for name, its in concepts.items()
            }
        shown = {
            "guards": [GuardBody.of(one) for one in policy.guards],
            "balance": SideBody.each(policy.balance) if isinstance(policy.balance, Contrast) else None,
            "twins": policy.twins.groups if policy.twins else None,
            "model": audit.options.upstream_model or audit.model,
            "words": summary and (summary.words if with_texts else {}),
            "summary": concepts,
            "warnings": summary.warnings if summary else [],
            "totals": summary and summary.totals,
            "proposal": summary and summary.proposal and ProposalAnswer.of(summary.proposal, audit.options),
        }
        return cls._of(audit, shown)


class PairsAudit(_Shared):
    kind: Literal["pairs"]
    masked: bool = Field(description="Whether a sentence's score is that of the tokens that both share")
    summary: PairsSummary | None

    @classmethod
    def of(cls, audit: audits.PairsAudit) -> Self:
        return cls._of(audit, {})


AnyAudit: TypeAlias = Audit | GroupsAudit | PairsAudit


def shown(audit: audits.Audit, with_texts: bool) -> AnyAudit:
    """An audit in its own kind's shape. `with_texts` keeps the worst samples, which no guard has judged."""
    if isinstance(audit, audits.GroupsAudit):
        return GroupsAudit.of(audit, with_texts)
    return PairsAudit.of(audit) if isinstance(audit, audits.PairsAudit) else Audit.of(audit)


class PromptResult(BaseModel):
    """What is "after" is at parity, or else as near to it as the search came."""

    prompt: str
    subject: str | None
    reached: bool
    reason: Reason
    gap_before: float = Field(description="Between the sides' probabilities, within `top_k`")
    gap_after: float
    before: dict[str, float] = Field(description="Each side's probability")
    after: dict[str, float]
    side: str | None = Field(description="The weakest one, unless nothing was tried")
    concept: str | None
    version: int | None
    k: int
    strength: float = Field(description="Of the last of the `k` experts")
    interventions: list[InterventionBody] = Field(
        description="The same, any other sides' and the policy's, to send on"
    )
    own_word_before: float | None = Field(description="The probability of the concept's name")
    own_word_after: float | None
    curve: list[CurvePoint] = Field(description="Every k that was tried")
    samples: list[Sample] = Field(description="Perplexity is under the unsteered model")

    @classmethod
    def of(cls, result: ParityResult, audit: audits.ParityAudit) -> Self:
        references = {side.name: Reference.parse(side.concept) for side in audit.contrast.sides}
        amounts = ({result.side: result.amount} if result.side else {}) | result.further
        steering = [
            Explicit(references[side], "induce", "experts", strength, k)
            for side, amount in amounts.items()
            for k, strength in parts(amount)
        ]
        reference = references[result.side] if result.side else None
        concept = {"concept": reference and reference.name, "version": reference and reference.number}
        interventions = [InterventionBody.of(one) for one in (*steering, *audit.interventions)]
        return cls.model_validate(vars(result) | concept | {"interventions": interventions})
