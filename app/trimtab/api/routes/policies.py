"""`/policies`: named bundles of interventions, guards and balance."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path

from trimtab.api.dependencies import MANAGE, UNPINNED, Paged, TheService
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import INFERENCE_ERRORS, documented
from trimtab.api.schemas.fields import Items, Name, ShortText
from trimtab.api.schemas.policies import (
    Policy,
    PolicyBody,
)
from trimtab.errors import (
    ContrastNotFound,
    InvalidRequest,
    KeyIsPinned,
    PolicyInUse,
    PolicyNotFound,
    ScopeTooSmall,
)

router = APIRouter(prefix="/policies", tags=["Policies"], route_class=JsonRoute)
_NAME = Path(openapi_examples={"polite": {"value": "polite"}})


@router.put(
    "/{name}",
    dependencies=[MANAGE, UNPINNED],
    responses=documented(*INFERENCE_ERRORS, ContrastNotFound, ScopeTooSmall, KeyIsPinned),
)
async def put_policy(name: Annotated[Name, _NAME], body: PolicyBody, service: TheService) -> Policy:
    """Make it or replace it. It must be able to run now; a bare name follows the active version."""
    if body.name not in (None, name):
        raise InvalidRequest("The path and name differ. Leave name out, or make them the same.")
    await service.write_threads.change(partial(service.policies.put, name, policy := body.parse()))
    return Policy.of(name, policy)


@router.get("/{name}", responses=documented(PolicyNotFound))
def get_policy(name: Annotated[ShortText, _NAME], service: TheService) -> Policy:
    """With defaults spelled out."""
    return Policy.of(name, service.policies.get(name).policy)


@router.delete(
    "/{name}",
    status_code=204,
    dependencies=[MANAGE, UNPINNED],
    responses=documented(PolicyNotFound, PolicyInUse, ScopeTooSmall, KeyIsPinned),
)
async def delete_policy(name: Annotated[ShortText, _NAME], service: TheService) -> None:
    """Not while a key is pinned to it."""
    await service.write_threads.change(partial(service.policies.delete, name))


@router.get("", responses=documented())
def list_policies(service: TheService, paging: Paged) -> Items[Policy]:
    """By name."""
    page = service.policies.all(paging)
    return Items(items=[Policy.of(one.name, one.policy) for one in page.items], total=page.total)
