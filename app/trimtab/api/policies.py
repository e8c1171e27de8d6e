"""`/policies`: named bundles of interventions, guards and balance."""

from functools import partial
from typing import Annotated, Self

from fastapi import APIRouter, Path
from pydantic import BaseModel, ConfigDict, Field, JsonValue

from trimtab.api.access import MANAGE, UNPINNED
from trimtab.api.contrasts import ContrastBody, SideBody, Sides, parse_contrast
from trimtab.api.dependencies import TheService
from trimtab.api.lists import Items, Paged
from trimtab.api.parsing import JsonRoute
from trimtab.api.problems import documented
from trimtab.api.schemas import (
    INFERENCE_ERRORS,
    Body,
    InterventionBody,
    Interventions,
    Name,
    ShortText,
    WatchBody,
    Watches,
)
from trimtab.errors import (
    ContrastNotFound,
    InvalidRequest,
    KeyIsPinned,
    PolicyInUse,
    PolicyNotFound,
    ScopeTooSmall,
)
from trimtab.parity.contrast import Contrast
from trimtab.store import records

router = APIRouter(prefix="/policies", tags=["Policies"], route_class=JsonRoute)

_EXAMPLE: dict[str, JsonValue] = {
    "interventions": [{"concept": "insult", "mode": "suppress", "level": "light"}],
    "guards": [{"concept": "insult"}],
}
_NAME = Path(openapi_examples={"polite": {"value": "polite"}})


class PolicyFields(Body):
    """What a policy holds, and what a request may have of its own."""

    interventions: Interventions = Field([], description="They combine; their order does not matter")
    guards: Watches = Field([], description="Text that one of their detectors flags is never sent")
    balance: ContrastBody | None = Field(None, description="Draw the first of its words with even chances")

    def parse(self) -> records.Policy:
        return records.Policy(
            interventions=tuple(one.parse() for one in self.interventions),
            guards=tuple(one.parse() for one in self.guards),
            balance=None if self.balance is None else parse_contrast(self.balance),
        )


class PolicyBody(PolicyFields):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    name: ShortText | None = Field(None, description="That of the path, so that an answer can be sent back")


class Policy(BaseModel):
    name: str
    interventions: list[InterventionBody]
    guards: list[WatchBody]
    balance: str | Sides | None

    @classmethod
    def of(cls, name: str, policy: records.Policy) -> Self:
        return cls(
            name=name,
            interventions=[InterventionBody.of(one) for one in policy.interventions],
            guards=[WatchBody.of(one) for one in policy.guards],
            balance=SideBody.both(policy.balance) if isinstance(policy.balance, Contrast) else policy.balance,
        )


@router.put(
    "/{name}",
    dependencies=[MANAGE, UNPINNED],
    responses=documented(*INFERENCE_ERRORS, ContrastNotFound, ScopeTooSmall, KeyIsPinned),
)
async def put_policy(name: Annotated[Name, _NAME], body: PolicyBody, service: TheService) -> Policy:
    """Make it or replace it. It must be able to run now; a bare name follows the active version."""
    if body.name not in (None, name):
        raise InvalidRequest("The path and name differ. Leave name out, or make them the same.")
    await service.writers.change(partial(service.policies.put, name, policy := body.parse()))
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
    await service.writers.change(partial(service.policies.delete, name))


@router.get("", responses=documented())
def list_policies(service: TheService, window: Paged) -> Items[Policy]:
    """By name."""
    page = service.policies.all(window)
    return Items(items=[Policy.of(one.name, one.policy) for one in page.items], total=page.total)
