"""Decide who may call: only this machine until a key exists, and from then on whoever has a key."""

import asyncio
from collections.abc import Collection

from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from trimtab.api.address import is_loopback
from trimtab.api.problems import answer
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
                scheme, secret = get_authorization_scheme_param(headers.get("authorization"))
                scope["auth"] = key = keyring.identify(secret.strip() if scheme.lower() == "bearer" else None)
                await asyncio.to_thread(rates.count, key)
        except TrimtabError as error:
            await answer(error, scope)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


def _check_local(headers: Headers) -> None:
    """Refuse a foreign `Host` or `Origin`, so that a page in the user's browser cannot drive the server."""
    host = headers.get("host", "localhost")
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    if not (is_loopback(name) and headers.get("origin") in (None, f"http://{host}")):
        raise ForeignRequest(
            "Until a key exists, Host must name a loopback address, and Origin, if sent, this server."
        )
