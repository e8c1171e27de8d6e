"""Decide who may call: only this machine until a key exists, and from then on whoever has a key."""

import asyncio
from collections.abc import Collection

from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import Headers, QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from trimtab.api.address import is_loopback
from trimtab.api.problems import answer, protocol_of
from trimtab.api.protocols import litellm
from trimtab.errors import ForeignRequest, TrimtabError
from trimtab.service.keys import Keyring, Rates


def admit(app: ASGIApp, keyring: Keyring, rates: Rates, public: Collection[str]) -> ASGIApp:
    """Wrap `app` to check each request's key and rate limit, and put the key in `scope["auth"]`.

    It runs before routing and before the body is read, so that no route can be left open by mistake.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            if not keyring.locked:
                _check_local(headers)
            elif scope["path"] not in public:
                scope["auth"] = key = keyring.identify(_secret(scope, headers))
                await asyncio.to_thread(rates.count, key)
        except TrimtabError as error:
            await answer(error, scope)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


def _secret(scope: Scope, headers: Headers) -> str | None:
    """The request's key. Two protocols have places of their own for it, which count only on their routes."""
    own = None
    if protocol_of(scope) == "google":
        own = QueryParams(scope["query_string"]).get("key") or headers.get("x-goog-api-key")
    elif scope["path"] == litellm.PATH:
        own = headers.get("x-api-key")
    scheme, secret = get_authorization_scheme_param(headers.get("authorization"))
    return (own or (secret if scheme.lower() == "bearer" else "")).strip() or None


def _check_local(headers: Headers) -> None:
    """Refuse a foreign `Host` or `Origin`, so that a page in the user's browser cannot drive the server."""
    host = headers.get("host", "localhost")
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    if not (is_loopback(name) and headers.get("origin") in (None, f"http://{host}")):
        raise ForeignRequest(
            "Until a key exists, Host must name a loopback address, and Origin, if sent, this server."
        )
