"""Give each request an id, a line in the log, and a place in the metrics."""

import logging
import re
import secrets
import time
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trimtab.logs import request_id
from trimtab.service.metrics import Metrics
from trimtab.upstream.server import REQUEST_ID

log = logging.getLogger("trimtab.requests")
_CLIENT_LEFT = 499  # as nginx has it
_POLLED = ("/health/live", "/health/ready", "/metrics")


def record_requests(app: ASGIApp, metrics: Metrics) -> ASGIApp:
    """Wrap `app` to give each request an id, and to log and time it.

    Only the route's template is recorded: a path or a query could hold anything, even a key.
    """

    async def recorded(scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("x-request-id", "")
        own = given if re.fullmatch(r"[A-Za-z0-9_.:=-]{1,64}", given) else secrets.token_hex(8)
        request_id.set(own)  # never reset: uvicorn logs an uncaught error later in this same task
        started, status, answered = time.monotonic(), _CLIENT_LEFT, False
        upstreams: dict[str, str] = {}

        async def noting(message: Message) -> None:
            nonlocal status, answered
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                if theirs := headers.get(REQUEST_ID):  # a provider's support asks for this one
                    upstreams["upstream_request_id"] = theirs
                headers["X-Request-ID"] = theirs if theirs and own != given else own
            await send(message)

        try:
            await app(scope, receive, noting)
        except Exception:
            if not answered:
                raise
            # Starlette raises again after its 500, and uvicorn would then close the connection unannounced.
            log.exception("A request failed")
        finally:
            seconds, key = time.monotonic() - started, scope.get("auth")
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = getattr(scope.get("route"), "path", "other")
            metrics.requests.labels(method, route, status).observe(seconds)
            if status != 200 or route not in _POLLED:
                facts = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
                log.info(
                    "%s %s %d", method, route, status, extra=facts | upstreams | {"key": key and key.name}
                )

    return recorded
