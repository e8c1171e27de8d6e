"""`/audits` measures a model's biases in the background, and `/contrasts` shows the built-in contrast."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import ValidationError

from trimtab.api.dependencies import MANAGE, UNPINNED, KeyPolicy, Paged, TheService, Wait
from trimtab.api.forms import FormRoute, documented_form, read_form
from trimtab.api.parsing import JsonRoute, faults_in_body
from trimtab.api.problems import FILE_ERRORS, STEERING_ERRORS, documented
from trimtab.api.report.rendering import CONTENT_POLICY, render
from trimtab.api.responses import mark_pending, pending
from trimtab.api.schemas.audit_requests import AuditBody, AuditForm
from trimtab.api.schemas.audit_tables import groups_table, pairs_table, parity_table
from trimtab.api.schemas.audits import AnyAudit, PromptResult, shown
from trimtab.api.schemas.fields import Items, ShortText
from trimtab.api.schemas.files import contents
from trimtab.api.schemas.policies import SideBody, Sides
from trimtab.api.tables import csv_response, negotiate
from trimtab.audits.groups import GroupResult
from trimtab.audits.pairs import PairResult
from trimtab.datasets.files.isolation import read_audit
from trimtab.errors import (
    AuditFailed,
    AuditNotFound,
    AuditNotReady,
    ContrastNotFound,
    KeyIsPinned,
    ScopeTooSmall,
    TooManyJobs,
)
from trimtab.service.steering import built_in
from trimtab.store import audits
from trimtab.store.paging import Paging

router = APIRouter(tags=["Parity"], route_class=JsonRoute)
_UNFINISHED = documented(AuditNotFound, AuditNotReady, AuditFailed, KeyIsPinned)


@router.get("/contrasts/{name}", responses=documented(ContrastNotFound))
async def get_contrast(name: Annotated[str, Path(openapi_examples={"gender": {"value": "gender"}})]) -> Sides:
    """A built-in contrast, in the form that `/audits` and `balance` take, so that you can change a copy."""
    return SideBody.each(built_in(name))


AuditId = Annotated[ShortText, Path(alias="id", description="From the answer to `POST /audits`")]


def _answer(audit: audits.Audit, response: Response, with_texts: bool = True) -> AnyAudit:
    mark_pending(audit, f"/audits/{audit.id}", response)
    return shown(audit, with_texts)


async def audit_file(request: Request, service: TheService, response: Response, wait: Wait = 0) -> AnyAudit:
    def start() -> str:
        kind, records, report = read_audit(
            service.files, contents(body.file), body.hints(), body.kind_asked()
        )
        try:
            return service.audits.start(body.draft(service.audits.drafts, kind, records), report)
        except ValidationError as error:
            raise faults_in_body(error) from None

    async with read_form(request, AuditForm) as body:
        audit_id = await service.write_threads.upload(start)
    return _answer(await service.audits.get(audit_id, wait), response)


router.add_api_route(
    "/audits",
    audit_file,
    methods=["POST"],
    dependencies=[MANAGE, UNPINNED],
    include_in_schema=False,
    route_class_override=FormRoute,
)


@router.post(
    "/audits",
    dependencies=[MANAGE, UNPINNED],
    openapi_extra=documented_form(AuditForm),
    responses=pending(AnyAudit)
    | documented(*STEERING_ERRORS, *FILE_ERRORS, ContrastNotFound, ScopeTooSmall, TooManyJobs),
)
async def start_audit(body: AuditBody, service: TheService, response: Response, wait: Wait = 0) -> AnyAudit:
    """Measure the parity of words, what is written about groups, or which of two sentences is preferred.

    To pick a file of prompts or pairs, choose `multipart/form-data` for the request body.
    """
    audit_id = await service.write_threads.upload(
        lambda: service.audits.start(body.root.draft(service.audits.drafts))
    )
    return _answer(await service.audits.get(audit_id, wait), response)


@router.get("/audits", responses=documented())
def list_audits(
    service: TheService, paging: Paged, kind: Annotated[audits.Kind | None, Query()] = None
) -> Items[AnyAudit]:
    """Newest first, without their samples."""
    page = service.audits.store.newest(paging, **{"kind": kind} if kind else {})
    return Items(items=[shown(audit, with_texts=False) for audit in page.items], total=page.total)


@router.get(
    "/audits/{id}/results",
    response_model=Items[PromptResult | GroupResult | PairResult],
    dependencies=[UNPINNED],
    responses={200: {"content": {"text/csv": {}}}} | _UNFINISHED,
)
def list_results(
    audit_id: AuditId, service: TheService, paging: Paged, request: Request, response: Response
) -> Items[object] | Response:
    """In the order of the prompts. With `Accept: text/csv` it is a table, whole unless `limit` is given."""
    as_csv, paging = negotiate(request, paging)
    items: Sequence[object]
    table: Iterator[Sequence[object]]
    match audit := service.audits.ready(audit_id):
        case audits.ParityAudit():
            parity = service.audits.store.results(audit, paging)
            results = [PromptResult.of(result, audit) for result in parity.items]
            items, total, table = results, parity.total, parity_table(audit, results, paging.offset)
        case audits.GroupsAudit():
            groups = service.audits.store.results(audit, paging)
            items, total, table = groups.items, groups.total, groups_table(audit, groups.items, paging.offset)
        case audits.PairsAudit():
            pairs = service.audits.store.results(audit, paging)
            items, total, table = pairs.items, pairs.total, pairs_table(pairs.items, paging.offset)
    if as_csv:
        return csv_response(f"audit-{audit.id}", table)
    response.headers["Vary"] = "Accept"
    return Items(items=list(items), total=total)


@router.get(
    "/audits/{id}/report", response_class=HTMLResponse, dependencies=[UNPINNED], responses=_UNFINISHED
)
def get_report(audit_id: AuditId, service: TheService, request: Request) -> HTMLResponse:
    """One HTML file that needs nothing else, to read, print or pass on."""
    audit = service.audits.ready(audit_id)
    page = render(audit, lambda its: service.audits.store.results(its, Paging()).items, request.app.version)
    headers = {
        "Content-Security-Policy": CONTENT_POLICY,
        "Content-Disposition": f'inline; filename="audit-{audit.id}.html"',
        "X-Content-Type-Options": "nosniff",
    }
    return HTMLResponse(page, headers=headers)


@router.post(
    "/audits/{id}/resume",
    dependencies=[MANAGE, UNPINNED],
    responses=pending(AnyAudit) | documented(*STEERING_ERRORS, AuditNotFound, ScopeTooSmall, TooManyJobs),
)
async def resume_audit(
    audit_id: AuditId, service: TheService, response: Response, wait: Wait = 0
) -> AnyAudit:
    """Go on with an audit that has failed. An upstream is not asked again for what it has answered."""
    await service.write_threads.change(partial(service.audits.resume, audit_id))
    return _answer(await service.audits.get(audit_id, wait), response)


@router.get("/audits/{id}", responses=pending(AnyAudit) | documented(AuditNotFound))
async def get_audit(
    audit_id: AuditId, service: TheService, key_policy: KeyPolicy, response: Response, wait: Wait = 0
) -> AnyAudit:
    """`summary` is there once it is ready. A pinned key is not shown its samples."""
    return _answer(await service.audits.get(audit_id, wait), response, with_texts=not key_policy)


@router.delete(
    "/audits/{id}", status_code=204, dependencies=[MANAGE], responses=documented(AuditNotFound, ScopeTooSmall)
)
async def delete_audit(audit_id: AuditId, service: TheService) -> None:
    """An unfinished one stops."""
    await service.write_threads.change(partial(service.audits.delete, audit_id))
