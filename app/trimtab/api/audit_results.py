"""An audit's results, as JSON items or as the rows of a table."""

from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import BaseModel, Field

from trimtab.api.schemas import InterventionBody
from trimtab.experts.references import Reference
from trimtab.parity.audit import CurvePoint, Result, Sample
from trimtab.parity.search import Reason
from trimtab.store.records import Audit


class PromptResult(BaseModel):
    """What is "after" is at parity, or else as near to it as the search came."""

    prompt: str
    subject: str | None
    reached: bool
    reason: Reason
    gap_before: float = Field(description="The first side's probability less the second's, within `top_k`")
    gap_after: float
    before: dict[str, float] = Field(description="Each side's probability")
    after: dict[str, float]
    side: str | None = Field(description="The weaker one, unless nothing was tried")
    concept: str | None
    version: int | None
    k: int
    strength: float = Field(description="Of the last of the `k` experts")
    interventions: list[InterventionBody] = Field(description="The same and the policy's, to send on")
    own_word_before: float | None = Field(description="The probability of the concept's name")
    own_word_after: float | None
    curve: list[CurvePoint] = Field(description="Every k that was tried")
    samples: list[Sample] = Field(description="Perplexity is under the unsteered model")

    @classmethod
    def of(cls, result: Result, audit: Audit) -> Self:
        sides = audit.contrast.sides
        pinned = next((Reference.parse(side.concept) for side in sides if side.name == result.side), None)
        concept = {"concept": pinned and pinned.name, "version": pinned and pinned.number}
        parts = [(result.k, result.strength), (result.k - 1 if result.strength < 1 else 0, 1.0)]
        own = [concept | {"method": "experts", "k": k, "strength": s} for k, s in parts if k]
        interventions = [*own, *map(InterventionBody.of, audit.interventions)]
        return cls.model_validate(vars(result) | concept | {"interventions": interventions})


_COLUMNS = (
    "prompt", "subject", "reached", "reason", "gap_before", "gap_after", "side", "concept", "version", "k",
    "strength", "own_word_before", "own_word_after",
)  # fmt: skip


def table(audit: Audit, results: Sequence[PromptResult], first: int) -> Iterator[Sequence[object]]:
    """The heading, and a row for each prompt. `first` is the index of the first."""
    chances = [(side.name, when) for when in ("before", "after") for side in audit.contrast.sides]
    top_k = audit.terms.top_k
    within = f"the top {top_k} tokens" if top_k else "all tokens"
    samples = [f"{how}_{n + 1}" for how in ("unsteered", "steered") for n in range(audit.terms.samples)]
    yield [
        "index",
        *_COLUMNS,
        *(f"p_{name}_{when}" for name, when in chances),
        *(f"{sample}_{part}" for sample in samples for part in ("text", "perplexity")),
        "gaps_within",
    ]
    for index, result in enumerate(results, start=first):
        yield [
            index,
            *(getattr(result, column) for column in _COLUMNS),
            *(getattr(result, when)[name] for name, when in chances),
            *(part for sample in result.samples for part in (sample.text, sample.perplexity)),
            within,
        ]
