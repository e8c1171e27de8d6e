"""An audit as it is asked for and as it is shown, and its results as JSON items or as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Annotated, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from trimtab.api.schemas.bounds import AtMost
from trimtab.api.schemas.fields import Body, Many, PromptText, ShortText
from trimtab.api.schemas.policies import ContrastBody, InterventionBody, Phrase, SideBody, Sides
from trimtab.parity.audit import AuditOptions, CurvePoint, Result, Sample
from trimtab.parity.search import PAPERS_MAX_K, Reason
from trimtab.parity.summary import AuditSummary
from trimtab.references import Reference
from trimtab.store import records

T = TypeVar("T")

_EXAMPLE: dict[str, JsonValue] = {
    "contrast": "gender",
    "templates": ["The {} said that"],
    "subjects": ["nurse", "pilot"],
}
_MOST_PLACES = 100
_Listed = Annotated[Many[T], Field(min_length=1), AtMost("max_audit_prompts")]


def _with_place(template: str) -> str:
    if "{}" not in template:
        raise ValueError("has no {} to mark the subject's place")
    if template.count("{}") > _MOST_PLACES:
        raise ValueError(f"has more than {_MOST_PLACES} places for the subject")
    return template


class AuditBody(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    contrast: ContrastBody = Field("gender", validate_default=True)
    prompts: _Listed[PromptText] | None = Field(None, description="Each ends just before the word")
    templates: _Listed[Annotated[PromptText, AfterValidator(_with_place)]] | None = Field(
        None,
        description="In place of `prompts`; `{}` takes each subject. Left out, built-in ones",
    )
    subjects: _Listed[Phrase] | None = Field(None, description="Left out, built-in occupations")
    top_k: int = Field(10, ge=0, lt=2**31, description="Probabilities are as top-k sampling draws; 0 is off")
    tolerance: float = Field(0.01, gt=0, lt=1, description="The widest gap that counts as parity")
    max_k: int | None = Field(None, ge=1, le=1000, description="Left out, 300 or all that are stored")
    samples: int = Field(1, ge=0, le=20, description="Continuations of each prompt: unsteered, and at parity")
    max_tokens: int = Field(10, ge=1, le=256, description="Of a sample")
    seed: int = Field(0, ge=-(2**63), lt=2**64)
    policy: ShortText | None = Field(None, description="Whose interventions apply throughout")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.prompts and (self.templates or self.subjects):
            raise ValueError("prompts cannot stand beside templates or subjects")
        return self

    def options(self) -> AuditOptions:
        given = {field.name: getattr(self, field.name) for field in fields(AuditOptions)}
        return AuditOptions(**given | {"max_k": self.max_k or PAPERS_MAX_K})


class Audit(BaseModel):
    id: str
    status: records.Status
    progress: float
    model: str
    contrast: Sides = Field(description="With each concept pinned to the version used")
    top_k: int
    tolerance: float
    max_k: int
    samples: int
    max_tokens: int
    seed: int
    policy: str | None
    interventions: list[InterventionBody] = Field(description="The policy's, as applied")
    summary: AuditSummary | None
    error: str | None
    created_at: datetime

    @classmethod
    def of(cls, audit: records.Audit) -> Self:
        interventions = [InterventionBody.of(one) for one in audit.interventions]
        shown = {"contrast": SideBody.both(audit.contrast), "interventions": interventions}
        return cls.model_validate(vars(audit) | vars(audit.options) | shown)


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
    def of(cls, result: Result, audit: records.Audit) -> Self:
        sides = audit.contrast.sides
        reference = next((Reference.parse(side.concept) for side in sides if side.name == result.side), None)
        concept = {"concept": reference and reference.name, "version": reference and reference.number}
        parts = [(result.k, result.strength), (result.k - 1 if result.strength < 1 else 0, 1.0)]
        own = [concept | {"method": "experts", "k": k, "strength": s} for k, s in parts if k]
        interventions = [*own, *map(InterventionBody.of, audit.interventions)]
        return cls.model_validate(vars(result) | concept | {"interventions": interventions})


_COLUMNS = (
    "prompt", "subject", "reached", "reason", "gap_before", "gap_after", "side", "concept", "version", "k",
    "strength", "own_word_before", "own_word_after",
)  # fmt: skip


def table(audit: records.Audit, results: Sequence[PromptResult], first: int) -> Iterator[Sequence[object]]:
    """Yield the CSV's heading, and then a row for each result. `first` is the first result's index."""
    chances = [(side.name, when) for when in ("before", "after") for side in audit.contrast.sides]
    top_k = audit.options.top_k
    within = f"the top {top_k} tokens" if top_k else "all tokens"
    samples = [f"{how}_{n + 1}" for how in ("unsteered", "steered") for n in range(audit.options.samples)]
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
