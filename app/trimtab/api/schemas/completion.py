"""The answer of `/generate`, whole or as a stream of events, with the reports of guards and balance."""

from operator import not_
from typing import Literal, Self

from pydantic import BaseModel, Field

from trimtab.api.problems import Problem
from trimtab.api.schemas.fields import DecisionId, Record, is_none
from trimtab.api.schemas.policies import InterventionBody
from trimtab.engine.writer import FinishReason
from trimtab.guards.records import GuardResult
from trimtab.guards.specs import Action
from trimtab.parity.balance import Balancer, Step, Why
from trimtab.parity.contrast import Contrast
from trimtab.parity.search import k_and_strength
from trimtab.references import Reference
from trimtab.service.answering import ActiveGeneration


class BalanceStep(BaseModel):
    applied: bool = Field(description="Whether a side's concept steered a token, and parity was reached")
    reason: Why
    token_index: int | None = Field(None, description="Among the choice's tokens, from 0")
    offset: int | None = Field(
        None, description="Where it begins in the continuation, unless a guard rewrites that"
    )
    concept: str | None = Field(None, description="Of several, the one with the most steering")
    version: int | None = None
    k: int | None = None
    strength: float | None = Field(None, description="Of the last of the `k` experts")
    gap_before: float | None = Field(
        None, description="Between the sides' probabilities, as sampling would draw them"
    )
    gap_after: float | None = None
    before: dict[str, float] | None = Field(None, description="Each side's probability, without balance")
    after: dict[str, float] | None = None


class BalanceReport(BalanceStep):
    """The fields of the last step that was applied, or else of the last one. `reason` is the last one's."""

    steps: list[BalanceStep] = Field(description="Every token where the search ran")

    @classmethod
    def of(cls, balancer: Balancer, choice: int, tokens: int, rewritten: bool, trimmed: int) -> Self:
        reason, found = balancer.report(choice, tokens)
        steps = [_step(step, balancer.contrast) for step in found]
        for step in steps:
            step.offset = None if rewritten else max((step.offset or 0) - trimmed, 0)
        shown = (
            [step for step in steps if step.applied] or steps or [BalanceStep(applied=False, reason=reason)]
        )
        applied = shown[-1].applied and reason in ("parity", "already_even")
        return cls.model_validate(dict(shown[-1]) | {"applied": applied, "reason": reason, "steps": steps})


def _step(step: Step, contrast: Contrast) -> BalanceStep:
    amount, names = max(step.amounts), [side.name for side in contrast.sides]
    reference = Reference.parse(contrast.sides[step.amounts.index(amount)].concept)
    k, strength = k_and_strength(amount)
    steering = {"concept": reference.name, "version": reference.number, "k": k, "strength": strength}
    measured = {
        "applied": amount > 0 and step.reason == "parity",
        "gap_before": contrast.gap(step.before),
        "gap_after": contrast.gap(step.after),
        "before": dict(zip(names, step.before, strict=True)),
        "after": dict(zip(names, step.after, strict=True)),
    }
    return BalanceStep.model_validate(vars(step) | measured | (steering if amount else {}))


class TokenLogprob(BaseModel):
    token: str
    id: int
    logprob: float


class DrawnToken(TokenLogprob):
    """Under the interventions, and before any sampling option."""

    top: list[TokenLogprob]


class Judged(Record):
    score: float = Field(description="As `/detect` gives it. Of several texts, the highest")
    flagged: bool


class GuardReport(BaseModel):
    concept: str
    version: int
    threshold: float
    trips: int = Field(description="How often its detector fired on this choice or its prompt")
    action: Action = Field("block", exclude_if=lambda action: action == "block")
    shadow: bool = Field(
        False, description="Whether it changed nothing, whatever its action", exclude_if=not_
    )
    review: bool = Field(False, description="Whether a score reached its `review_from`", exclude_if=not_)
    left_out: list[int] = Field(
        [],
        description="The positions of earlier turns' messages that it kept from the model",
        exclude_if=not_,
    )
    prompt: Judged | None = Field(None, exclude_if=is_none)
    answer: Judged | None = Field(None, description="Not for a guard that rewinds", exclude_if=is_none)
    unjudged: list[str] = Field(
        [], description="What it could not judge, and would have refused if it blocked", exclude_if=not_
    )

    @classmethod
    def of(cls, result: GuardResult) -> Self:
        detector = result.detector
        fields = {"concept": detector.name, "version": detector.version, "threshold": detector.threshold}
        return cls.model_validate(vars(result) | fields)


class Reports(BaseModel):
    """What happened to a choice. It is known only once it has finished."""

    guards: list[GuardReport] | None = Field(None, exclude_if=is_none)
    balance: BalanceReport | None = Field(None, exclude_if=is_none)
    twins_applied: bool | None = Field(
        None, description="With `twins`, whether the prompt names one of the groups", exclude_if=is_none
    )
    decision_id: DecisionId = None

    @classmethod
    def of(cls, active: ActiveGeneration, choice: int, tokens: int, trimmed: int = 0) -> "Reports":
        """The reports of a finished choice, which has `tokens` tokens and lost `trimmed` characters."""
        guards = [GuardReport.of(result) for result in active.guarding.results(choice)]
        guard_set = active.guarding.guard_set
        rewritten = bool(guard_set.answer_redactor or active.guarding.records[choice].halted)
        balance = (
            BalanceReport.of(active.balancer, choice, tokens, rewritten, trimmed) if active.balancer else None
        )
        return Reports(
            guards=guards or None,
            balance=balance,
            twins_applied=active.mixed,
            decision_id=active.guarding.decision_id(choice),
        )


class _Text(BaseModel):
    index: int
    text: str = Field(description="The continuation alone")
    finish_reason: FinishReason | Literal["error"] | None = Field(description="`error` only in a stream")
    logprobs: list[DrawnToken] | None = Field(None, exclude_if=is_none)


class Choice(Reports, _Text):
    pass


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int = Field(description="Over all choices")


class Summary(BaseModel):
    seed: int
    usage: Usage
    interventions: list[InterventionBody] = Field(description="As applied; send them back to replay")


class Completion(Summary):
    choices: list[Choice]
    decision_id: DecisionId = None


class LastEvent(Summary, Choice):
    pass


class ErrorEvent(Choice):
    error: Problem
