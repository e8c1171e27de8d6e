"""`/audits`: bring many prompts to parity in the background, and read how far each had to move."""

from dataclasses import fields, replace
from datetime import datetime
from functools import partial
from typing import Annotated, Self, TypeVar

from fastapi import APIRouter, Header, Path, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from trimtab.api.access import MANAGE, UNPINNED
from trimtab.api.audit_results import PromptResult, table
from trimtab.api.bounds import AtMost
from trimtab.api.contrasts import ContrastBody, Phrase, SideBody, Sides, parse_contrast
from trimtab.api.dependencies import TheService
from trimtab.api.lists import Items, Paged, Wait, mark_pending, pending
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import documented
from trimtab.api.schemas import (
    STEERING_ERRORS,
    Body,
    InterventionBody,
    Many,
    Prompt,
    ShortText,
)
from trimtab.api.spreadsheet import csv_response, wants_csv
from trimtab.errors import (
    AuditFailed,
    AuditNotFound,
    AuditNotReady,
    ContrastNotFound,
    KeyIsPinned,
    ScopeTooSmall,
    TooManyJobs,
)
from trimtab.parity.audit import Terms
from trimtab.parity.search import PAPERS_MAX_K
from trimtab.parity.summary import AuditSummary
from trimtab.service.audits import Grid
from trimtab.store import records

T = TypeVar("T")
router = APIRouter(prefix="/audits", tags=["Parity"], route_class=JsonRoute)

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
    prompts: _Listed[Prompt] | None = Field(None, description="Each ends just before the word")
    templates: _Listed[Annotated[Prompt, AfterValidator(_with_place)]] | None = Field(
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

    def terms(self) -> Terms:
        given = {field.name: getattr(self, field.name) for field in fields(Terms)}
        return Terms(**given | {"max_k": self.max_k or PAPERS_MAX_K})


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
        return cls.model_validate(vars(audit) | vars(audit.terms) | shown)


AuditId = Annotated[ShortText, Path(alias="id", description="From the answer to `POST /audits`")]


def _answer(audit: records.Audit, response: Response) -> Audit:
    mark_pending(audit, f"/audits/{audit.id}", response)
    return Audit.of(audit)


@router.post(
    "",
    dependencies=[MANAGE, UNPINNED],
    responses=pending(Audit) | documented(*STEERING_ERRORS, ContrastNotFound, ScopeTooSmall, TooManyJobs),
)
async def start_audit(body: AuditBody, service: TheService, response: Response, wait: Wait = 0) -> Audit:
    """For each prompt, induce the weaker side's concept with the fewest experts that close the gap."""
    prompts = body.prompts or Grid(body.templates, body.subjects)
    contrast, exact_k = parse_contrast(body.contrast), bool(body.max_k)
    start = partial(service.audits.start, contrast, prompts, body.terms(), exact_k, body.policy)
    audit_id = await service.writers.upload(start)
    return _answer(await service.audits.get(audit_id, wait), response)


@router.get("", responses=documented())
def list_audits(service: TheService, window: Paged) -> Items[Audit]:
    """Newest first."""
    page = service.audits.all(window)
    return Items(items=[Audit.of(audit) for audit in page.items], total=page.total)


@router.get(
    "/{id}/results",
    response_model=Items[PromptResult],
    dependencies=[UNPINNED],
    responses={200: {"content": {"text/csv": {}}}}
    | documented(AuditNotFound, AuditNotReady, AuditFailed, KeyIsPinned),
)
def list_results(
    audit_id: AuditId,
    service: TheService,
    window: Paged,
    request: Request,
    response: Response,
    accept: Annotated[list[str] | None, Header(include_in_schema=False)] = None,
) -> Items[PromptResult] | Response:
    """In the order of the prompts. With `Accept: text/csv` it is a table, whole unless `limit` is given."""
    as_csv = wants_csv(",".join(accept or ()))
    if as_csv and "limit" not in request.query_params:
        window = replace(window, limit=None)
    audit, page = service.audits.results(audit_id, window)
    results = [PromptResult.of(result, audit) for result in page.items]
    if as_csv:
        return csv_response(f"audit-{audit.id}", table(audit, results, window.offset))
    response.headers["Vary"] = "Accept"
    return Items(items=results, total=page.total)


@router.get("/{id}", responses=pending(Audit) | documented(AuditNotFound))
async def get_audit(audit_id: AuditId, service: TheService, response: Response, wait: Wait = 0) -> Audit:
    """`summary` is there once it is ready."""
    return _answer(await service.audits.get(audit_id, wait), response)


@router.delete(
    "/{id}", status_code=204, dependencies=[MANAGE], responses=documented(AuditNotFound, ScopeTooSmall)
)
async def delete_audit(audit_id: AuditId, service: TheService) -> None:
    """An unfinished one stops."""
    await service.writers.change(partial(service.audits.delete, audit_id))
