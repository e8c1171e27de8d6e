"""HTTP requests to the upstream. They go to the operator's URL alone, with the operator's key alone."""

import asyncio
import logging
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import httpx
from httpx_sse import EventSource

from trimtab.errors import Overloaded, UpstreamFailed, UpstreamTimeout
from trimtab.upstream.early import EarlyRequest, Trace

log = logging.getLogger(__name__)

DONE = "[DONE]"
"""The data of a stream's last event."""
_CONNECT_SECONDS = 10
_SHORTEST_KEY = 8
_IDLE_SECONDS = 4  # llama.cpp and vLLM close an idle connection after five
_DRAIN_SECONDS = 0.05  # to see a stream end after `DONE`, so that its connection can be used again
_LONGEST_SECONDS = 3600  # that an upstream may send nothing but signs of life
REQUEST_ID = "x-upstream-request-id"
_PASSED_ON = re.compile("retry-after(-ms)?|x-should-retry|x-request-id|x-ratelimit-.*")


@dataclass(frozen=True)
class Reply:
    """An answer that is not streamed, or an error, as the caller is to get it."""

    status: int
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True)
class Address:
    """Where the upstream is, and the limits on asking it."""

    url: str
    key: str | None = field(repr=False)
    seconds: float
    max_requests: int
    max_bytes: int


class Upstream:
    """A server that speaks OpenAI's protocol. Use it on one event loop.

    It holds httpx's transport and no client, since a client would keep cookies between callers, and take a
    proxy from the environment.
    """

    def __init__(self, address: Address) -> None:
        self._url, key = httpx.URL(address.url), address.key
        self.address = str(self._url.copy_with(query=None))
        self._headers = {"Content-Type": "application/json", "User-Agent": "trimtab"}
        self._headers |= {"Authorization": f"Bearer {key}"} if key else {}
        escaped = "".join(one if one.isalnum() else rf"\\?{re.escape(one)}" for one in key or "")
        as_a_word = rf"(?<![^\W_]){escaped}(?![^\W_])"  # a placeholder such as "none" is part of other words
        self._key = re.compile("(?!)" if not key else as_a_word if len(key) < _SHORTEST_KEY else escaped)
        self._seconds = address.seconds
        self._used_at = -math.inf
        self._prefix = ""  # of the paths that are posted to
        self._max_bytes = address.max_bytes
        limits = httpx.Limits(max_connections=address.max_requests, keepalive_expiry=_IDLE_SECONDS)
        self._transport = httpx.AsyncHTTPTransport(limits=limits)

    async def aclose(self) -> None:
        await self._transport.aclose()

    @property
    def is_connected(self) -> bool:
        """Whether a recent request has probably left a connection open."""
        return time.monotonic() - self._used_at < _IDLE_SECONDS

    def begin(self, path: str, body: bytes) -> EarlyRequest:
        """Open a connection for a request that may follow. The caller must close the result."""
        return EarlyRequest(body, partial(self._respond, "POST", path, body))

    def post(
        self, path: str, body: bytes, early: EarlyRequest | None = None
    ) -> AbstractAsyncContextManager[httpx.Response]:
        """Give the response once its headers are in. Leaving the block cancels the request."""
        return self._send("POST", path, body, early)

    async def _respond(
        self, method: str, path: str, body: bytes, trace: Trace | None = None
    ) -> httpx.Response:
        prefix = self._prefix if method == "POST" else ""
        url = self._url.copy_with(path=f"{self._url.path.rstrip('/')}/{prefix}{path}")
        timeout = httpx.Timeout(self._seconds, connect=_CONNECT_SECONDS, pool=1).as_dict()
        request = httpx.Request(
            method, url, headers=self._headers, content=body, extensions={"timeout": timeout, "trace": trace}
        )
        async with self._waiting():
            response = await self._transport.handle_async_request(request)
        response.request = request
        return response

    @asynccontextmanager
    async def _send(
        self, method: str, path: str, body: bytes, early: EarlyRequest | None = None
    ) -> AsyncIterator[httpx.Response]:
        response = await ((early and early.release(body)) or self._respond(method, path, body))
        async with aclosing(response):
            if not (response.is_success or response.is_error):
                raise UpstreamFailed(
                    f"The upstream answered {response.status_code}, and Trimtab follows no redirect. "
                    "Check TRIMTAB_UPSTREAM_URL."
                )
            yield response
        self._used_at = time.monotonic()

    async def read(self, response: httpx.Response) -> bytes:
        body = bytearray()
        async with self._waiting():
            async for part in response.aiter_bytes():
                body += part
                if len(body) > self._max_bytes:
                    raise UpstreamFailed(
                        f"The upstream's answer is past the limit of {self._max_bytes} bytes."
                    )
        return bytes(body)

    async def events(self, response: httpx.Response) -> AsyncGenerator[str]:
        """Yield the data of a stream's events, up to `DONE`. A comment counts as a sign of life."""
        async with aclosing(EventSource(response).aiter_sse()) as events:
            while True:
                async with self._waiting():
                    while (event := await anext(events, None)) and not event.data:
                        continue
                if not event:
                    return
                if event.data.strip() == DONE:
                    with suppress(TimeoutError, httpx.HTTPError):
                        async with asyncio.timeout(_DRAIN_SECONDS):
                            await anext(events, None)
                    yield DONE
                    return
                yield event.data

    def headers(self, response: httpx.Response) -> dict[str, str]:
        """Those that tell a client when to try again, and the id by which the upstream knows the request."""
        return {
            REQUEST_ID if name == "x-request-id" else name: self.without_key(value)
            for name, value in response.headers.items()
            if _PASSED_ON.fullmatch(name) and value.isascii()
        }

    def without_key(self, text: str) -> str:
        """Mask the key, which some servers quote in their errors."""
        return self._key.sub("***", text)

    @asynccontextmanager
    async def _waiting(self) -> AsyncIterator[None]:
        """Wait for the upstream. httpx's messages are not passed on, since they may quote what it wrote."""
        try:
            async with asyncio.timeout(_LONGEST_SECONDS):
                yield
        except httpx.PoolTimeout:
            raise Overloaded("Too many requests to the upstream are under way. Try again shortly.") from None
        except httpx.ConnectTimeout:
            raise UpstreamTimeout(f"The upstream took no connection in {_CONNECT_SECONDS} s.") from None
        except (httpx.TimeoutException, TimeoutError) as error:
            seconds = _LONGEST_SECONDS if isinstance(error, TimeoutError) else self._seconds
            raise UpstreamTimeout(f"The upstream sent no answer for {seconds:g} s.") from None
        except httpx.ConnectError as error:
            log.warning("The upstream at %s cannot be reached: %s", self.address, error)
            raise UpstreamFailed("The upstream cannot be reached. The server's log has the cause.") from None
        except httpx.HTTPError as error:
            raise UpstreamFailed(f"The upstream's answer broke off ({type(error).__name__}).") from None
