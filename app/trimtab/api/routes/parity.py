"""`/audits` brings many prompts to parity in the background, and `/contrasts` shows the built-in contrast."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from trimtab.api.dependencies import MANAGE, UNPINNED, Paged, TheService, Wait
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import STEERING_ERRORS, documented
from trimtab.api.responses import mark_pending, pending
from trimtab.api.schemas.audits import Audit, AuditBody, PromptResult, table
from trimtab.api.schemas.fields import Items, ShortText
from trimtab.api.schemas.policies import SideBody, Sides, parse_contrast
from trimtab.api.tables import csv_response, negotiate
from trimtab.errors import (
    AuditFailed,
    AuditNotFound,
    AuditNotReady,
    ContrastNotFound,
    KeyIsPinned,
    ScopeTooSmall,
    TooManyJobs,
)
from trimtab.parity.prompts import Grid
from trimtab.service.steering import built_in
from trimtab.store import records

router = APIRouter(tags=["Parity"], route_class=JsonRoute)


@router.get("/contrasts/{name}", responses=documented(ContrastNotFound))
async def get_contrast(name: Annotated[str, Path(openapi_examples={"gender": {"value": "gender"}})]) -> Sides:
    """A built-in contrast, in the form that `/audits` and `balance` take, so that you can change a copy."""
    return SideBody.both(built_in(name))


AuditId = Annotated[ShortText, Path(alias="id", description="From the answer to `POST /audits`")]


def _answer(audit: records.Audit, response: Response) -> Audit:
    mark_pending(audit, f"/audits/{audit.id}", response)
    return Audit.of(audit)


@router.post(
    "/audits",
    dependencies=[MANAGE, UNPINNED],
    responses=pending(Audit) | documented(*STEERING_ERRORS, ContrastNotFound, ScopeTooSmall, TooManyJobs),
)
async def start_audit(body: AuditBody, service: TheService, response: Response, wait: Wait = 0) -> Audit:
    """For each prompt, induce the weaker side's concept with the fewest experts that close the gap."""
    prompts = body.prompts or Grid(body.templates, body.subjects)
    contrast, exact_k = parse_contrast(body.contrast), bool(body.max_k)
    start = partial(service.audits.start, contrast, prompts, body.options(), exact_k, body.policy)
    audit_id = await service.write_threads.upload(start)
    return _answer(await service.audits.get(audit_id, wait), response)


@router.get("/audits", responses=documented())
def list_audits(service: TheService, paging: Paged) -> Items[Audit]:
    """Newest first."""
    page = service.audits.all(paging)
    return Items(items=[Audit.of(audit) for audit in page.items], total=page.total)


@router.get(
    "/audits/{id}/results",
    response_model=Items[PromptResult],
    dependencies=[UNPINNED],
    responses={200: {"content": {"text/csv": {}}}}
    | documented(AuditNotFound, AuditNotReady, AuditFailed, KeyIsPinned),
)
def list_results(
    audit_id: AuditId,
    service: TheService,
    paging: Paged,
    request: Request,
    response: Response,
) -> Items[PromptResult] | Response:
    """In the order of the prompts. With `Accept: text/csv` it is a table, whole unless `limit` is given."""
    as_csv, paging = negotiate(request, paging)
    audit, page = service.audits.results(audit_id, paging)
    results = [PromptResult.of(result, audit) for result in page.items]
    if as_csv:
        return csv_response(f"audit-{audit.id}", table(audit, results, paging.offset))
    response.headers["Vary"] = "Accept"
    return Items(items=results, total=page.total)


@router.get("/audits/{id}", responses=pending(Audit) | documented(AuditNotFound))
async def get_audit(audit_id: AuditId, service: TheService, response: Response, wait: Wait = 0) -> Audit:
    """`summary` is there once it is ready."""
    return _answer(await service.audits.get(audit_id, wait), response)


@router.delete(
    "/audits/{id}", status_code=204, dependencies=[MANAGE], responses=documented(AuditNotFound, ScopeTooSmall)
)
async def delete_audit(audit_id: AuditId, service: TheService) -> None:
    """An unfinished one stops."""
    await service.write_threads.change(partial(service.audits.delete, audit_id))
