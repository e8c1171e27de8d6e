"""`/scans` scores every row of a file in the background, and with labels measures the detectors."""

from functools import partial
from itertools import chain
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response

from trimtab.api.dependencies import MANAGE, UNPINNED, Paged, TheService, Wait
from trimtab.api.forms import documented_form, read_form
from trimtab.api.problems import FILE_ERRORS, INFERENCE_ERRORS, documented
from trimtab.api.responses import mark_pending, pending
from trimtab.api.schemas.fields import Items, ShortText
from trimtab.api.schemas.files import contents
from trimtab.api.schemas.scans import Scan, ScanForm, ScanPreview, cells, columns
from trimtab.api.tables import as_in_the_file, csv_stream, negotiate
from trimtab.errors import (
    KeyIsPinned,
    NoGuards,
    PolicyNotFound,
    ScanFailed,
    ScanNotFound,
    ScanNotReady,
    ScopeTooSmall,
    TooManyJobs,
)
from trimtab.store import scans

# A scan holds users' texts, as a concept's sentences do.
router = APIRouter(prefix="/scans", tags=["Scans"], dependencies=[MANAGE, UNPINNED])
_errors = partial(documented, ScopeTooSmall, KeyIsPinned)

ScanId = Annotated[ShortText, Path(alias="id", description="From the answer to `POST /scans`")]


def _answer(scan: scans.Scan, response: Response) -> Scan:
    mark_pending(scan, f"/scans/{scan.id}", response)
    return Scan.of(scan)


@router.post(
    "",
    openapi_extra=documented_form(ScanForm),
    responses=pending(Scan) | _errors(*INFERENCE_ERRORS, *FILE_ERRORS, PolicyNotFound, NoGuards, TooManyJobs),
)
async def start_scan(request: Request, service: TheService, response: Response, wait: Wait = 0) -> Scan:
    """Each row gets the score that `/detect` would give it, with the versions that are meant now."""
    async with read_form(request, ScanForm) as body:
        scan_id = await service.write_threads.upload(
            lambda: service.scans.start(contents(body.file), body.hints(), body.concept, body.policy)
        )
    return _answer(await service.scans.get(scan_id, wait), response)


@router.post(
    "/preview",
    openapi_extra=documented_form(ScanForm),
    responses=_errors(*INFERENCE_ERRORS, *FILE_ERRORS, PolicyNotFound, NoGuards),
)
async def preview_scan(request: Request, service: TheService) -> ScanPreview:
    """Say how a scan would read the file. Nothing is scored or stored."""
    async with read_form(request, ScanForm) as body:
        layout = await service.write_threads.upload(
            lambda: service.scans.preview(contents(body.file), body.hints(), body.concept, body.policy)
        )
    return ScanPreview.of(layout)


@router.get("", responses=_errors())
def list_scans(service: TheService, paging: Paged) -> Items[Scan]:
    """Newest first."""
    page = service.scans.store.newest(paging)
    return Items(items=[Scan.of(scan) for scan in page.items], total=page.total)


@router.get(
    "/{id}/results",
    response_model=Items[dict[str, Any]],
    responses={200: {"content": {"text/csv": {}}}} | _errors(ScanNotFound, ScanNotReady, ScanFailed),
)
def list_scanned_rows(
    scan_id: ScanId,
    service: TheService,
    paging: Paged,
    request: Request,
    response: Response,
) -> Items[dict[str, Any]] | Response:
    """The file's rows in their order, each with `NAME_score` and `NAME_flagged` added.

    With `Accept: text/csv` it is a table, whole unless `limit` is given.
    """
    as_csv, paging = negotiate(request, paging)
    scan = service.scans.ready(scan_id)
    names, parts = columns(scan), service.scans.store.scored(scan, paging)
    if as_csv:
        tables = ([list(map(as_in_the_file, row)) for row in cells(scan, part)] for part in parts)
        return csv_stream(f"scan-{scan.id}", chain([[names]], tables))
    response.headers["Vary"] = "Accept"
    rows = cells(scan, chain.from_iterable(parts))
    return Items(items=[dict(zip(names, row, strict=True)) for row in rows], total=scan.layout.rows)


@router.get("/{id}", responses=pending(Scan) | _errors(ScanNotFound))
async def get_scan(scan_id: ScanId, service: TheService, response: Response, wait: Wait = 0) -> Scan:
    """`summary` is there once it is ready."""
    return _answer(await service.scans.get(scan_id, wait), response)


@router.delete("/{id}", status_code=204, responses=_errors(ScanNotFound))
async def delete_scan(scan_id: ScanId, service: TheService) -> None:
    """An unfinished one stops. Its rows are deleted too."""
    await service.write_threads.change(partial(service.scans.delete, scan_id))
