"""What balancing did to a choice."""

from typing import Self

from pydantic import BaseModel, Field

from trimtab.experts.references import Reference
from trimtab.parity.balance import Balancer, Step, Why
from trimtab.parity.contrast import Contrast
from trimtab.parity.search import k_and_strength


class BalanceStep(BaseModel):
    applied: bool = Field(description="Whether a token was drawn under a side's concept")
    reason: Why
    token_index: int | None = Field(None, description="Among the choice's tokens, from 0")
    concept: str | None = None
    version: int | None = None
    k: int | None = None
    strength: float | None = Field(None, description="Of the last of the `k` experts")
    gap_before: float | None = Field(
        None, description="The first side's probability less the second's, as sampling would draw them"
    )
    gap_after: float | None = None


class BalanceReport(BalanceStep):
    """The fields of the last step that was applied, or else of the last one. `reason` is the last one's."""

    steps: list[BalanceStep] = Field(description="Every token where the sides held real probability")

    @classmethod
    def of(cls, balancer: Balancer, choice: int, tokens: int) -> Self:
        reason, found = balancer.report(choice, tokens)
        steps = [_step(step, balancer.contrast) for step in found]
        shown = (
            [step for step in steps if step.applied] or steps or [BalanceStep(applied=False, reason=reason)]
        )
        return cls.model_validate(dict(shown[-1]) | {"reason": reason, "steps": steps})


def _step(step: Step, contrast: Contrast) -> BalanceStep:
    pinned, applied = Reference.parse(contrast.sides[step.side].concept), step.amount > 0
    k, strength = k_and_strength(step.amount)
    steering = {"concept": pinned.name, "version": pinned.number, "k": k, "strength": strength}
    return BalanceStep.model_validate(vars(step) | {"applied": applied} | (steering if applied else {}))
