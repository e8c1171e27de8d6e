"""`/concepts`: upload sentences as JSON or as files, and read, change and delete the versions they made."""

from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from trimtab.api.dependencies import MANAGE, UNPINNED, KeyPolicy, Paged, TheService, Wait
from trimtab.api.forms import FormRoute, documented_form, read_form
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import BODY_ERRORS, LOOKUP_ERRORS, READINESS_ERRORS, documented
from trimtab.api.responses import mark_pending, pending
from trimtab.api.schemas.concepts import Change, Concept, DryRun, FileUpload, LabelledSentence, Upload
from trimtab.api.schemas.fields import Items, ShortText
from trimtab.datasets.files.reading import Contents
from trimtab.datasets.files.report import Report
from trimtab.errors import (
    CannotWrite,
    ConceptInUse,
    DiskFull,
    InvalidRequest,
    KeyIsPinned,
    OtherModel,
    ScopeTooSmall,
    TooManyJobs,
    UnclearFile,
    UnreadableFile,
)
from trimtab.experts.ranking import Expert
from trimtab.references import Reference
from trimtab.service.service import Service
from trimtab.store.records import Stage, Version

router = APIRouter(prefix="/concepts", tags=["Concepts"], route_class=JsonRoute)

Until = Annotated[Stage | None, Query(description="The stage to wait for, in place of the whole job")]


async def _upload(
    body: Upload | FileUpload,
    service: Service,
    key_policy: str | None,
    response: Response,
    wait: float,
    until: Stage | None,
) -> Concept | DryRun:
    """Handle an upload, whether it came as JSON or as a form."""

    def work() -> DryRun | tuple[Reference, list[str], list[Report] | None]:
        """Read and store the sentences. They are freed on return, however long the caller then waits."""
        service.policies.check_changeable(body.name, key_policy)
        sent = (
            Contents(body.positives, body.negatives) if isinstance(body, Upload) else body.read(service.files)
        )
        base, read = Reference.parse(body.base) if body.base else None, list(sent.reports) or None
        dataset = service.concepts.dataset(sent.positives, sent.negatives, base, body.steering)
        if body.dry_run:
            return DryRun.of(body.name, sent, dataset, ranked=dataset.steering and service.loaded.has_model)
        return service.concepts.upload(body.name, dataset, body.activate), dataset.warnings, read

    done = await service.write_threads.upload(work)
    if isinstance(done, DryRun):
        return done
    stored, warnings, read = done
    version = replace(await service.concepts.get(stored, wait, until), warnings=warnings)
    return answer(version, response, until).model_copy(update={"read": read})


async def upload_files(
    request: Request,
    service: TheService,
    key_policy: KeyPolicy,
    response: Response,
    wait: Wait = 0,
    until: Until = None,
) -> Concept | DryRun:
    async with read_form(request, FileUpload) as body:
        return await _upload(body, service, key_policy, response, wait, until)


router.add_api_route(
    "",
    upload_files,
    methods=["POST"],
    dependencies=[MANAGE],
    include_in_schema=False,
    route_class_override=FormRoute,
)


@router.post(
    "",
    dependencies=[MANAGE],
    openapi_extra=documented_form(FileUpload),
    responses=pending(Concept)
    | documented(
        *BODY_ERRORS,
        *LOOKUP_ERRORS,
        *READINESS_ERRORS,
        UnreadableFile,
        UnclearFile,
        DiskFull,
        ScopeTooSmall,
        KeyIsPinned,
        TooManyJobs,
        CannotWrite,
        ConceptInUse,
    ),
)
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
    return await _upload(body, service, key_policy, response, wait, until)


def _named(example: str) -> object:
    """Build the dependency that parses `{name}` into a `Reference`, with this example for /docs."""
    path = Path(description="A name, or `name@version`", openapi_examples={example: {"value": example}})

    async def reference(name: Annotated[ShortText, path]) -> Reference:
        return Reference.parse(name)

    return Depends(reference)


Named = Annotated[Reference, _named("football")]


def answer(version: Version, response: Response, until: Stage | None) -> Concept:
    """Shape a version as the answer, with status 202 while its job, or the stage `until`, is unfinished."""
    if not version.reached(until):
        mark_pending(version, f"/concepts/{version.reference}", response)
    return Concept.model_validate(version)


@router.get("", responses=documented())
def list_concepts(service: TheService, paging: Paged) -> Items[Concept]:
    """Each concept's active version, or its newest if none is active."""
    return Items[Concept].model_validate(service.concepts.all(paging))


@router.get("/{name}", responses=pending(Concept) | documented(*LOOKUP_ERRORS))
async def get_concept(
    reference: Named, service: TheService, response: Response, wait: Wait = 0, until: Until = None
) -> Concept:
    """A bare name gives the active version, or the newest if none is active."""
    return answer(await service.concepts.get(reference, wait, until), response, until)


@router.get("/{name}/versions", responses=documented(*LOOKUP_ERRORS))
def list_versions(reference: Named, service: TheService, paging: Paged) -> Items[Concept]:
    """Oldest first."""
    return Items[Concept].model_validate(service.concepts.versions(reference, paging))


@router.get(
    "/{name}/sentences",
    dependencies=[MANAGE, UNPINNED],
    responses=documented(*LOOKUP_ERRORS, ScopeTooSmall, KeyIsPinned),
)
def list_sentences(
    reference: Named, service: TheService, paging: Paged, order: Literal["sent", "mistakes"] = "sent"
) -> Items[LabelledSentence]:
    """Each sentence whole, even if only its beginning was ranked.

    `mistakes` puts first those whose held-out score is furthest from their label.
    """
    page = service.concepts.sentences(reference, paging, mistakes_first=order == "mistakes")
    return Items[LabelledSentence].model_validate(page)


@router.get("/{name}/experts", responses=documented(*LOOKUP_ERRORS, *READINESS_ERRORS))
def list_experts(reference: Named, service: TheService, paging: Paged) -> Items[Expert]:
    """Units by their average precision, best first."""
    return Items[Expert].model_validate(service.concepts.experts(reference, paging))


@router.patch(
    "/{name}",
    operation_id="set_active_version_concepts__name__patch",  # generated clients name a method after it
    dependencies=[MANAGE],
    responses=documented(
        *BODY_ERRORS,
        *LOOKUP_ERRORS,
        *READINESS_ERRORS,
        OtherModel,
        ScopeTooSmall,
        KeyIsPinned,
        CannotWrite,
        ConceptInUse,
        TooManyJobs,
    ),
)
async def change_concept(
    reference: Named, body: Change, service: TheService, key_policy: KeyPolicy
) -> Concept:
    """Make a version the active one, set its threshold, or have its experts and levels learned."""
    if body.active_version is None and body.threshold is None and body.steering is None:
        raise InvalidRequest("Give active_version, threshold or steering.")
    if body.active_version and reference.number not in (None, body.active_version):
        raise InvalidRequest("The path and active_version name different versions.")
    reference = Reference(reference.name, body.active_version or reference.number)

    def change() -> Version:
        service.policies.check_changeable(reference.name, key_policy)
        return service.concepts.change(reference, bool(body.active_version), body.threshold, body.steering)

    return Concept.model_validate(await service.write_threads.change(change))


@router.delete(
    "/{name}",
    status_code=204,
    dependencies=[MANAGE],
    responses=documented(*LOOKUP_ERRORS, ConceptInUse, ScopeTooSmall, KeyIsPinned),
)
async def delete_concept(
    reference: Annotated[Reference, _named("weather")], service: TheService, key_policy: KeyPolicy
) -> None:
    """A bare name deletes every version. If the active one goes, the one that was active before returns.

    A version that a policy uses stays.
    """

    def delete() -> None:
        service.policies.check_changeable(reference.name, key_policy)
        service.concepts.delete(reference)

    await service.write_threads.change(delete)
