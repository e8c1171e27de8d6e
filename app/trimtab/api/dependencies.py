"""What routes take from FastAPI's dependency injection: the service, the caller's key, and paging."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Annotated

from fastapi import Depends, Query, Request, Security, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.security import HTTPBearer, SecurityScopes

from trimtab.engine.tasks import ANYONE
from trimtab.errors import InvalidRequest, ScopeTooSmall
from trimtab.policy import refusal
from trimtab.service.service import Service
from trimtab.store.paging import Paging


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


async def refuse_unknown_parameters(request: Request) -> None:
    """Refuse a query parameter that the route does not declare.

    FastAPI would ignore it, and `?activate=false` would then silently do the opposite.
    """
    fields = get_flat_params(request.scope["route"].dependant) if request.query_params else []
    declared = {one.alias for one in fields if isinstance(one.field_info, params.Query)}
    for name in request.query_params:
        if name not in declared:
            raise InvalidRequest(f"{name}: there is no such query parameter.")


_BEARER = HTTPBearer(
    scheme_name="key", description="From `trimtab keys create`. Not needed until one exists", auto_error=False
)


async def _check_scope(request: Request, needed: SecurityScopes, _: object = Security(_BEARER)) -> None:
    """Refuse a key that lacks the scope which the route needs.

    It depends on `_BEARER` only to put the scheme and the scope in the OpenAPI document.
    """
    if "manage" in needed.scopes:
        check_manages(request)


def check_manages(request: Request, what: str = "This") -> None:
    if (key := request.scope.get("auth")) and key.scope != "manage":
        raise ScopeTooSmall(f"{what} needs a key with the scope manage, and {key.name!r} has {key.scope}.")


def policy_of(request: Request) -> str | None:
    policy: str | None = (key := request.scope.get("auth")) and key.policy
    return policy


def caller_of(request: Request) -> str:
    return str(key.name) if (key := request.scope.get("auth")) else ANYONE


# FastAPI would run a plain function on a thread.
async def _key_policy(request: Request) -> str | None:
    return policy_of(request)


KeyPolicy = Annotated[str | None, Depends(_key_policy)]
"""The policy that the caller's key is pinned to."""


async def _caller(request: Request) -> str:
    return caller_of(request)


Caller = Annotated[str, Depends(_caller)]
"""The name of the caller's key, by which the engine shares its time fairly."""


async def _check_unpinned(key_policy: KeyPolicy) -> None:
    if key_policy:
        raise refusal(key_policy, "This route would get round it.")


UNPINNED = Depends(_check_unpinned)
"""Refuses a pinned key. It is for routes that change policies, or show text that no policy checked."""
USE = Security(_check_scope)
MANAGE = Security(_check_scope, scopes=["manage"])


async def _paging(
    limit: Annotated[int, Query(ge=0, le=10_000)] = 100, offset: Annotated[int, Query(ge=0, lt=10**9)] = 0
) -> Paging:
    return Paging(limit, offset)


Paged = Annotated[Paging, Depends(_paging)]
Wait = Annotated[
    float,
    Query(
        ge=0,
        le=3600,
        description="Seconds to wait for the job to finish",
        openapi_examples={"Two minutes": {"value": 120}},
    ),
]


async def _until_answered() -> AsyncIterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


Cleanup = Annotated[ExitStack, Depends(_until_answered)]
"""An `ExitStack` that is closed after the answer, even if the client leaves before a stream's first event."""
