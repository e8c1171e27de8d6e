"""`/concepts`: read, change and delete versions."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query, Response

from trimtab.api.dependencies import MANAGE, UNPINNED, KeyPolicy, Paged, TheService, Wait
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import BODY_ERRORS, LOOKUP_ERRORS, READINESS_ERRORS, documented
from trimtab.api.responses import mark_pending, pending
from trimtab.api.schemas.concepts import Change, Concept, LabelledSentence
from trimtab.api.schemas.fields import Items, ShortText
from trimtab.errors import (
    CannotWrite,
    ConceptInUse,
    InvalidRequest,
    KeyIsPinned,
    OtherModel,
    ScopeTooSmall,
    TooManyJobs,
)
from trimtab.experts.ranking import Expert
from trimtab.references import Reference
from trimtab.store.records import Stage, Version

router = APIRouter(prefix="/concepts", tags=["Concepts"], route_class=JsonRoute)

Until = Annotated[Stage | None, Query(description="The stage to wait for, in place of the whole job")]


def named(example: str) -> object:
    """Build the dependency that parses `{name}` into a `Reference`, with this example for /docs."""
    path = Path(description="A name, or `name@version`", openapi_examples={example: {"value": example}})

    async def reference(name: Annotated[ShortText, path]) -> Reference:
        return Reference.parse(name)

    return Depends(reference)


Named = Annotated[Reference, named("football")]


def answer(version: Version, response: Response, until: Stage | None) -> Concept:
    """Shape a version as the answer, with status 202 while its job, or the stage `until`, is unfinished."""
    if not version.reached(until):
        mark_pending(version, f"/concepts/{version.reference}", response)
    return Concept.model_validate(version)


@router.get("", responses=documented())
def list_concepts(service: TheService, paging: Paged, newest: bool = False) -> Items[Concept]:
    """Each concept's active version, or its newest if none is active or `newest` is set."""
    return Items[Concept].model_validate(service.concepts.all(paging, newest))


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
    if all(value is None for _, value in body):
        raise InvalidRequest("Give active_version, threshold, false_positive_rate, prevalence or steering.")
    if None not in (body.threshold, body.false_positive_rate):
        raise InvalidRequest("Give threshold or false_positive_rate, and not both: each decides the other.")
    if body.active_version and reference.number not in (None, body.active_version):
        raise InvalidRequest("The path and active_version name different versions.")
    reference = Reference(reference.name, body.active_version or reference.number)

    def change() -> Version:
        service.policies.check_changeable(reference.name, key_policy)
        return service.concepts.change(
            reference,
            bool(body.active_version),
            body.threshold,
            body.false_positive_rate,
            body.steering,
            body.prevalence,
        )

    return Concept.model_validate(await service.write_threads.change(change))


@router.delete(
    "/{name}",
    status_code=204,
    dependencies=[MANAGE],
    responses=documented(*LOOKUP_ERRORS, ConceptInUse, ScopeTooSmall, KeyIsPinned),
)
async def delete_concept(
    reference: Annotated[Reference, named("weather")], service: TheService, key_policy: KeyPolicy
) -> None:
    """A bare name deletes every version. If the active one goes, the one that was active before returns.

    A version that a policy uses stays.
    """

    def delete() -> None:
        service.policies.check_changeable(reference.name, key_policy)
        service.concepts.delete(reference)

    await service.write_threads.change(delete)
