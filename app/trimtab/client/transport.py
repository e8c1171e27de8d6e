"""Send HTTP requests, and turn the responses into typed answers or the client's own errors."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from httpx_sse import EventSource
from pydantic import BaseModel, ValidationError

from trimtab.client.answers import Event, Page
from trimtab.client.errors import Refused, Unreachable

T = TypeVar("T", bound=BaseModel)
Item = TypeVar("Item")
_PAGE = 1000


class Transport:
    """The HTTP connections to one server. A request that fails raises `Refused` or `Unreachable`."""

    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("The key holds characters that no key has.")
        try:
            self._http = httpx.Client(
                base_url=url if "://" in url else f"http://{url}",
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=httpx.Timeout(timeout, connect=10),
            )
        except httpx.InvalidURL as error:
            raise ValueError(f"The server's URL cannot be used. {error}") from None

    def close(self) -> None:
        self._http.close()

    def send(self, method: str, path: str, **request: Any) -> httpx.Response:
        with self._explained():
            return _checked(self._http.request(method, path, **_with_body(**request)))

    def ask(self, kind: type[T], method: str, path: str, **request: Any) -> T:
        """Send a request, and parse its answer as `kind`."""
        response = self.send(method, path, **request)
        with self._explained():
            return kind.model_validate_json(response.content)

    def pages(
        self, kind: type[Page[Item]], path: str, most: int | None = None, **query: Any
    ) -> Iterator[Item]:
        """Yield a list's items, up to `most` of them, and fetch each page when it is needed."""
        offset = 0
        while most is None or offset < most:
            window = {"offset": offset, "limit": min(_PAGE, most - offset) if most else _PAGE}
            page = self.ask(kind, "GET", path, params=query | window)
            yield from page.items
            if not page.items or (offset := offset + len(page.items)) >= page.total:
                return

    def download(self, path: str, target: Path, accept: str) -> None:
        """Write an answer to a file as it arrives. The file is replaced only once all of it is there."""
        with self._explained(), self._http.stream("GET", path, headers={"Accept": accept}) as response:
            blocks = _checked(response).iter_bytes()
            with TemporaryFile() as whole:
                whole.writelines(blocks)
                whole.seek(0)
                with target.open("wb") as file:
                    shutil.copyfileobj(whole, file)

    def events(self, path: str, body: object) -> Iterator[Event]:
        """Post `body`, and yield the server-sent events. A stream that ends before `[DONE]` raises."""
        with self._explained(), self._http.stream("POST", path, **_with_body(body)) as response:
            for event in EventSource(_checked(response)).iter_sse():
                if event.data == "[DONE]":
                    return
                if problem := event.json().get("error"):
                    raise Refused(problem)
                yield Event.model_validate_json(event.data)
            raise httpx.ReadError("the stream ended early")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn a failure of HTTP, or an answer that is not Trimtab's, into `Unreachable`."""
        place = self._http.base_url.copy_with(userinfo=b"")
        try:
            yield
        except httpx.HTTPStatusError as error:
            raise Unreachable(
                f"{place} answered {error.response.status_code}, and not as Trimtab does."
            ) from error
        except httpx.HTTPError as error:
            raise Unreachable(f"No answer from {place}: {error}.") from error
        except (json.JSONDecodeError, ValidationError) as error:
            raise Unreachable(f"{place} answered, but not as Trimtab does.") from error


def segment(name: str) -> str:
    """Quote a name as one segment of a path.

    A slash is refused: the server would decode it before routing, and no name has one.
    """
    if not name.strip(".") or "/" in name:
        raise ValueError(f"{name!r} cannot be a name.")
    return quote(name, safe="@")


def _with_body(body: object = None, **request: Any) -> dict[str, Any]:
    """Add a JSON body to httpx's arguments.

    It is escaped to ASCII, so that a lone surrogate reaches the server, which says what is wrong with it.
    """
    if body is None:
        return request
    return request | {"content": json.dumps(body), "headers": {"Content-Type": "application/json"}}


def _checked(response: httpx.Response) -> httpx.Response:
    if response.headers.get("content-type") == "application/problem+json":
        problem, wait = json.loads(response.read()), response.headers.get("retry-after", "")
        if problem.keys() >= {"status", "code", "detail"}:
            raise Refused(problem, float(wait) if wait.isdigit() else None)
    return response.raise_for_status()
