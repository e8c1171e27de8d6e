"""The routes that make versions, from sentences, from a file of many concepts or from an exported one."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from fastapi import APIRouter, Request, Response

from trimtab.api.dependencies import MANAGE, UNPINNED, KeyPolicy, TheService, Wait
from trimtab.api.forms import FormRoute, documented_form, read_form
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import BODY_ERRORS, FILE_ERRORS, LOOKUP_ERRORS, READINESS_ERRORS, documented
from trimtab.api.responses import pending
from trimtab.api.routes.concepts import Named, Until, answer
from trimtab.api.schemas.concepts import Concept
from trimtab.api.schemas.fields import NAME, Items
from trimtab.api.schemas.files import contents
from trimtab.api.schemas.uploads import BatchUpload, DryRun, FileUpload, ImportForm, Upload
from trimtab.datasets.files.isolation import read_batch
from trimtab.datasets.files.reading import Contents
from trimtab.datasets.files.report import Report
from trimtab.errors import (
    BaseUndecided,
    CannotWrite,
    ConceptInUse,
    ConceptNotFound,
    InvalidRequest,
    KeyIsPinned,
    PolicyNotFound,
    ScanFailed,
    ScanNotFound,
    ScanNotReady,
    ScopeTooSmall,
    TooManyJobs,
    VersionGone,
    VersionNotFound,
)
from trimtab.policy import refusal
from trimtab.references import Reference
from trimtab.service.service import Service
from trimtab.service.uploads import UploadOptions
from trimtab.store.records import Stage
from trimtab.store.uploads import Overtaken

T = TypeVar("T")

router = APIRouter(prefix="/concepts", tags=["Concepts"], route_class=JsonRoute, dependencies=[MANAGE])

_BASE_SECONDS = 60
_ACCESS = (ScopeTooSmall, KeyIsPinned)
_ERRORS = documented(
    *BODY_ERRORS,
    *LOOKUP_ERRORS,
    *READINESS_ERRORS,
    *FILE_ERRORS,
    *_ACCESS,
    TooManyJobs,
    CannotWrite,
    ConceptInUse,
    ScanNotFound,
    ScanNotReady,
    ScanFailed,
    PolicyNotFound,
)


@dataclass(frozen=True)
class _Stored:
    """What an upload's answer needs. Its sentences are freed, however long the caller then waits."""

    reference: Reference
    warnings: Sequence[str]
    read: list[Report] | None


def _store(
    sent: Sequence[Contents],
    options: UploadOptions,
    dry_run: bool,
    service: Service,
    key_policy: str | None,
    policy: str | None = None,
) -> list[DryRun] | list[_Stored]:
    if options.base and key_policy:
        raise refusal(key_policy, "It cannot have a base, which would show it other users' sentences.")
    if key_policy and (options.unlabelled is not None or options.teacher):
        raise refusal(key_policy, "It cannot have a pile or a teacher, whose texts no policy checks.")
    for one in sent:
        service.policies.check_changeable(_checked(one.name), key_policy)
    while True:
        drafts = service.uploads.drafts(sent, options)
        service.uploads.check_batch(drafts, policy)
        if dry_run:
            pairs = zip(sent, drafts, strict=True)
            foreseen, has_model = service.uploads.foreseen, service.loaded.has_model
            return [DryRun.of(one, its, [*one.warnings, *foreseen(its)], has_model) for one, its in pairs]
        with suppress(Overtaken, VersionGone):  # then these corrections join the version that came first
            return [
                _Stored(reference, [*one.warnings, *warnings], list(one.reports) or None)
                for one, (reference, warnings) in zip(
                    sent, service.uploads.upload(drafts, policy), strict=True
                )
            ]


def _checked(name: str) -> str:
    if not (re.fullmatch(NAME, name) and len(name) <= 64):
        raise InvalidRequest(
            f"{name[:100]!a} cannot be a name, which has up to 64 letters, digits, _, . and -."
        )
    return name


async def _once_decided(work: Callable[[], T], service: Service) -> T:
    """Do an upload's work, after waiting to know whether its base is good enough."""
    deadline = time.monotonic() + _BASE_SECONDS
    while True:
        try:
            return await service.write_threads.upload(work)
        except BaseUndecided as error:
            with suppress(ConceptNotFound, VersionNotFound):
                base = await service.concepts.get(error.reference, deadline - time.monotonic(), "detector")
                base = await service.concepts.get(base.reference, deadline - time.monotonic(), "tuning")
                if not (base.finished or base.has("tuning")):
                    raise


async def _answers(
    work: Callable[[], list[DryRun] | list[_Stored]],
    service: Service,
    response: Response,
    wait: float,
    until: Stage | None,
) -> list[Concept | DryRun]:
    done, answers = await _once_decided(work, service), list[Concept | DryRun]()
    deadline = time.monotonic() + wait
    for one in done:  # all are waited for first, so that none is shown as it was some time ago
        if isinstance(one, _Stored) and len(done) > 1:
            await service.concepts.get(one.reference, deadline - time.monotonic(), until)
    for one in done:
        if isinstance(one, _Stored):
            version = await service.concepts.get_or_later(one.reference, deadline, until)
            shown = answer(replace(version, warnings=list(one.warnings)), response, until)
            answers.append(shown.model_copy(update={"read": one.read}))
        else:
            answers.append(one)
    return answers


async def upload_files(
    request: Request,
    service: TheService,
    key_policy: KeyPolicy,
    response: Response,
    wait: Wait = 0,
    until: Until = None,
) -> Concept | DryRun:
    def work() -> list[DryRun] | list[_Stored]:
        service.policies.check_changeable(body.name, key_policy)
        sent, options = body.read(service.files)
        return _store([sent], options, body.dry_run, service, key_policy)

    async with read_form(request, FileUpload) as body:
        return (await _answers(work, service, response, wait, until))[0]


router.add_api_route(
    "", upload_files, methods=["POST"], include_in_schema=False, route_class_override=FormRoute
)


@router.post("", openapi_extra=documented_form(FileUpload), responses=pending(Concept) | _ERRORS)
async def upload_concept(
    body: Upload,
    service: TheService,
    key_policy: KeyPolicy,
    response: Response,
    wait: Wait = 0,
    until: Until = None,
) -> Concept | DryRun:
    """New sentences make the next version, which is learned in the background, its detector first.

    The same sentences return the version that has them, or try it again if it failed.
    To pick a file, choose `multipart/form-data` for the request body.
    """

    def work() -> list[DryRun] | list[_Stored]:
        sent = Contents(body.positives, body.negatives, name=body.name)
        return _store([sent], body.options(), body.dry_run, service, key_policy)

    return (await _answers(work, service, response, wait, until))[0]


@router.post(
    "/batch", openapi_extra=documented_form(BatchUpload), responses=pending(Items[Concept]) | _ERRORS
)
async def upload_batch(
    request: Request,
    service: TheService,
    key_policy: KeyPolicy,
    response: Response,
    wait: Wait = 0,
    until: Until = None,
) -> Items[Concept | DryRun]:
    """A concept for each column of labels, or for each value of a single one. Each text is read once.

    A row without a label is left out of that concept. If anything is refused, nothing is stored.
    """

    def work() -> list[DryRun] | list[_Stored]:
        found = read_batch(
            service.files, contents(body.file), body.hints(), service.settings.max_batch_concepts
        )
        sent = [replace(one, name=(body.prefix or "") + one.name) for one in found]
        return _store(sent, body.options(), body.dry_run, service, key_policy, body.policy)

    async with read_form(request, BatchUpload) as body:
        if body.policy and key_policy:
            raise refusal(key_policy, "It cannot write a policy.")
        items = await _answers(work, service, response, wait, until)
    return Items(items=items, total=len(items))


@router.post("/import", openapi_extra=documented_form(ImportForm), responses=pending(Concept) | _ERRORS)
async def import_concept(
    request: Request,
    service: TheService,
    key_policy: KeyPolicy,
    response: Response,
    wait: Wait = 0,
    until: Until = None,
) -> Concept:
    """The file becomes the concept's next version. On the same models it is ready at once."""

    def work() -> Reference:
        archive = service.exports.unpacker.unpack(body.file.file.read())
        service.policies.check_changeable(name := _checked(body.name or archive.manifest.name), key_policy)
        return service.exports.add(archive, name, body.activate)

    async with read_form(request, ImportForm) as body:
        stored = await service.write_threads.upload(work)
    return answer(await service.concepts.get(stored, wait, until), response, until)


@router.get(
    "/{name}/export",
    dependencies=[UNPINNED],
    response_class=Response,
    responses={200: {"content": {"application/zip": {}, "application/octet-stream": {}}}}
    | documented(*LOOKUP_ERRORS, *READINESS_ERRORS, *_ACCESS, CannotWrite),
)
async def export_concept(
    reference: Named, service: TheService, format: Literal["trimtab", "gguf"] = "trimtab"
) -> Response:
    """One file with a version's sentences, detector, threshold, experts and levels.

    `gguf` gives its direction alone, as a control vector for llama.cpp.
    """
    whole = format == "trimtab"
    export = service.exports.export if whole else service.exports.control_vector
    version, data = await asyncio.to_thread(export, reference)
    headers = {"Content-Disposition": f'attachment; filename="{version.name}-{version.number}.{format}"'}
    return Response(
        data, headers=headers, media_type="application/zip" if whole else "application/octet-stream"
    )
