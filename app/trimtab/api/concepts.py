"""`/concepts`: read, change and delete the versions that uploads made."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Response
from pydantic import ConfigDict, Field

from trimtab.api.access import MANAGE, UNPINNED, Pinned
from trimtab.api.dependencies import TheService
from trimtab.api.lists import Items, Paged, Record, Wait, mark_pending, pending
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import documented
from trimtab.api.schemas import (
    BODY_ERRORS,
    LOOKUP_ERRORS,
    READINESS_ERRORS,
    Body,
    ShortText,
    Threshold,
    VersionNumber,
    is_none,
)
from trimtab.datasets.files.report import Report
from trimtab.errors import ConceptInUse, InvalidRequest, KeyIsPinned, OtherModel, ScopeTooSmall
from trimtab.experts.detection.quality import OperatingPoint
from trimtab.experts.levels import Calibration
from trimtab.experts.ranking import Expert
from trimtab.experts.references import Reference
from trimtab.experts.sentences import Source
from trimtab.store.records import Status, Version

router = APIRouter(prefix="/concepts", tags=["Concepts"], route_class=JsonRoute)


class Change(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"active_version": 1}]})

    active_version: VersionNumber | None = Field(None, description="Promote a version, or roll back to one")
    threshold: Threshold | None = Field(None, description="The version's default for `/detect` and guards")


class Concept(Record):
    """One version of a concept."""

    name: str
    version: int = Field(validation_alias="number")
    status: Status
    progress: float
    active: bool = Field(description="Whether the bare name means this version")
    model: str
    positives: int = Field(description="How many are ranked")
    negatives: int = Field(description="How many are ranked; 0 until the model has written its own")
    model_written: int = Field(description="How many of those sentences a language model wrote")
    best_ap: float | None = Field(description="The top expert's average precision on these same sentences")
    max_k: int | None = Field(description="How many experts are stored")
    held_out_auroc: float | None = Field(description="The detector's, cross-validated; 0.5 is guessing")
    threshold: float | None = Field(description="A text that scores this or more is flagged")
    thresholds: list[OperatingPoint] = Field(description="Measured on held-out sentences")
    calibration: Calibration | None = Field(
        description="For each mode, the levels and the curve behind them; empty for an encoder"
    )
    warnings: list[str] = Field(validation_alias="all_warnings")
    error: str | None
    created_at: datetime
    read: list[Report] | None = Field(
        None, description="Of each file, in the answer to its upload", exclude_if=is_none
    )


class LabelledSentence(Record):
    text: str
    label: Literal["positive", "negative"]
    source: Source = Field(description="`starter` and `model` sentences are model-written")
    used: bool = Field(description="False if the sample left it out")
    held_out_score: float | None = Field(description="From a detector that was fitted without it")


def _named(example: str) -> object:
    path = Path(description="A name, or `name@version`", openapi_examples={example: {"value": example}})

    async def reference(name: Annotated[ShortText, path]) -> Reference:
        return Reference.parse(name)

    return Depends(reference)


Named = Annotated[Reference, _named("football")]


def answer(version: Version, response: Response) -> Concept:
    mark_pending(version, f"/concepts/{version.reference}", response)
    return Concept.model_validate(version)


@router.get("", responses=documented())
def list_concepts(service: TheService, window: Paged) -> Items[Concept]:
    """Each concept's active version, or its newest if none is active."""
    return Items[Concept].model_validate(service.concepts.all(window))


@router.get("/{name}", responses=pending(Concept) | documented(*LOOKUP_ERRORS))
async def get_concept(reference: Named, service: TheService, response: Response, wait: Wait = 0) -> Concept:
    """A bare name gives the active version, or the newest if none is active."""
    return answer(await service.concepts.get(reference, wait), response)


@router.get("/{name}/versions", responses=documented(*LOOKUP_ERRORS))
def list_versions(reference: Named, service: TheService, window: Paged) -> Items[Concept]:
    """Oldest first."""
    return Items[Concept].model_validate(service.concepts.versions(reference, window))


@router.get(
    "/{name}/sentences",
    dependencies=[MANAGE, UNPINNED],
    responses=documented(*LOOKUP_ERRORS, ScopeTooSmall, KeyIsPinned),
)
def list_sentences(
    reference: Named, service: TheService, window: Paged, order: Literal["sent", "mistakes"] = "sent"
) -> Items[LabelledSentence]:
    """Each sentence whole, even if only its beginning was ranked.

    `mistakes` puts first those whose held-out score is furthest from their label.
    """
    page = service.concepts.sentences(reference, window, mistakes_first=order == "mistakes")
    return Items[LabelledSentence].model_validate(page)


@router.get("/{name}/experts", responses=documented(*LOOKUP_ERRORS, *READINESS_ERRORS))
def list_experts(reference: Named, service: TheService, window: Paged) -> Items[Expert]:
    """Units by their average precision, best first."""
    return Items[Expert].model_validate(service.concepts.experts(reference, window))


@router.patch(
    "/{name}",
    operation_id="set_active_version_concepts__name__patch",  # generated clients name a method after it
    dependencies=[MANAGE],
    responses=documented(
        *BODY_ERRORS, *LOOKUP_ERRORS, *READINESS_ERRORS, OtherModel, ScopeTooSmall, KeyIsPinned
    ),
)
async def change_concept(reference: Named, body: Change, service: TheService, pinned: Pinned) -> Concept:
    """Make a version the active one, set its threshold, or both."""
    if body.active_version is None and body.threshold is None:
        raise InvalidRequest("Give active_version, threshold or both.")
    if body.active_version and reference.number not in (None, body.active_version):
        raise InvalidRequest("The path and active_version name different versions.")
    reference = Reference(reference.name, body.active_version or reference.number)

    def change() -> Version:
        service.policies.check_changeable(reference.name, pinned)
        return service.concepts.change(reference, bool(body.active_version), body.threshold)

    return Concept.model_validate(await service.writers.change(change))


@router.delete(
    "/{name}",
    status_code=204,
    dependencies=[MANAGE],
    responses=documented(*LOOKUP_ERRORS, ConceptInUse, ScopeTooSmall, KeyIsPinned),
)
async def delete_concept(
    reference: Annotated[Reference, _named("weather")], service: TheService, pinned: Pinned
) -> None:
    """A bare name deletes every version. If the active one goes, the one that was active before returns.

    A version that a policy uses stays.
    """

    def delete() -> None:
        service.policies.check_changeable(reference.name, pinned)
        service.concepts.delete(reference)

    await service.writers.change(delete)
