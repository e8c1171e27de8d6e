"""Who may call: this machine until a key exists, and from then on whoever has one."""

import asyncio
from collections.abc import Collection
from typing import Annotated

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes
from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from trimtab.api.address import is_loopback
from trimtab.api.problems import answer
from trimtab.engine.generation import ANYONE
from trimtab.errors import ForeignRequest, ScopeTooSmall, TrimtabError
from trimtab.service.keyring import Keyring
from trimtab.service.pins import refusal
from trimtab.service.rates import Rates

_BEARER = HTTPBearer(
    scheme_name="key", description="From `trimtab keys create`. Not needed until one exists", auto_error=False
)


def admit(app: ASGIApp, keyring: Keyring, rates: Rates, public: Collection[str]) -> ASGIApp:
    """Before routing and before the body is read, so that no route can be left open by mistake."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            if not keyring.locked:
                _check_local(headers)
            elif scope["path"] not in public:
                scheme, secret = get_authorization_scheme_param(headers.get("authorization"))
                scope["auth"] = key = keyring.identify(secret.strip() if scheme.lower() == "bearer" else None)
                await asyncio.to_thread(rates.count, key)
        except TrimtabError as error:
            await answer(error, scope)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


def _check_local(headers: Headers) -> None:
    """A page in the user's browser must not be able to drive the server."""
    host = headers.get("host", "localhost")
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    if not (is_loopback(name) and headers.get("origin") in (None, f"http://{host}")):
        raise ForeignRequest(
            "Until a key exists, Host must name a loopback address, and Origin, if sent, this server."
        )


async def _check_scope(request: Request, needed: SecurityScopes, _: object = Security(_BEARER)) -> None:
    """It depends on `_BEARER` to put the scheme and the scope in the OpenAPI document."""
    if (key := request.scope.get("auth")) and "manage" in needed.scopes and key.scope != "manage":
        raise ScopeTooSmall(f"This needs a key with the scope manage, and {key.name!r} has {key.scope}.")


async def _pinned(request: Request) -> str | None:
    policy: str | None = (key := request.scope.get("auth")) and key.policy
    return policy


Pinned = Annotated[str | None, Depends(_pinned)]
"""The policy that the caller's key is pinned to."""


async def _caller(request: Request) -> str:
    return str(key.name) if (key := request.scope.get("auth")) else ANYONE


Caller = Annotated[str, Depends(_caller)]
"""Whose share of the engine the request takes."""


async def _check_unpinned(pinned: Pinned) -> None:
    if pinned:
        raise refusal(pinned, "This route would get round it.")


UNPINNED = Depends(_check_unpinned)
"""For a route that changes policies, or that shows text which the model wrote under none."""
USE = Security(_check_scope)
MANAGE = Security(_check_scope, scopes=["manage"])
