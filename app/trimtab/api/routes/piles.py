"""A concept's pile: its questions, and deleting it."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query

from trimtab.api.dependencies import MANAGE, UNPINNED, Paged, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import LOOKUP_ERRORS, READINESS_ERRORS, documented
from trimtab.api.routes.concepts import named
from trimtab.api.schemas.fields import Items
from trimtab.errors import (
    KeyIsPinned,
    NoPile,
    ScopeTooSmall,
)
from trimtab.piles.questions import Question
from trimtab.references import Reference

router = APIRouter(prefix="/concepts", tags=["Concepts"], route_class=JsonRoute)

_Named = Annotated[Reference, named("weather")]


@router.get(
    "/{name}/questions",
    dependencies=[MANAGE, UNPINNED],
    responses=documented(*LOOKUP_ERRORS, *READINESS_ERRORS, NoPile, ScopeTooSmall, KeyIsPinned),
)
async def list_questions(
    reference: _Named,
    service: TheService,
    paging: Paged,
    wait: Annotated[
        float, Query(ge=0, le=3600, description="Seconds to wait for the newest answers to be learned")
    ] = 0.8,
) -> Items[Question]:
    """The pile's texts whose labels would teach most, best first. `total` counts all that have no label.

    To answer, upload them as positives and negatives with the concept as `base`.
    """
    found = await service.piles.questions(reference, wait)
    return Items(items=found.items[paging.offset :][: paging.limit], total=found.total)


@router.delete(
    "/{name}/unlabelled",
    status_code=204,
    dependencies=[MANAGE, UNPINNED],
    responses=documented(*LOOKUP_ERRORS, NoPile, ScopeTooSmall, KeyIsPinned),
)
async def delete_pile(reference: _Named, service: TheService) -> None:
    """The answers, the detectors and their figures stay."""
    await service.write_threads.change(partial(service.piles.delete, reference))
