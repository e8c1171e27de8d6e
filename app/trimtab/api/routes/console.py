"""Serve the web console's static files. They hold none of this server's data, so they need no key."""

import hashlib
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


def console_routes() -> list[Route]:
    """Build a route for each file, so that a request's path is never used to look on the disk."""
    files = dict(_files("/console", resources.files("trimtab") / "console"))
    files["/"] = files.pop("/console/index.html")
    files["/console/chart-library.js"] = (
        resources.files("chartkick") / "django/static/chartkick/Chart.bundle.js"
    )
    return [_route(path, file) for path, file in files.items()]


def _files(path: str, folder: Traversable) -> Iterator[tuple[str, Traversable]]:
    for file in folder.iterdir():
        if file.is_dir():
            yield from _files(f"{path}/{file.name}", file)
        elif _kind(file) in _TYPES:
            yield f"{path}/{file.name}", file


def _kind(file: Traversable) -> str:
    return file.name.rpartition(".")[2]


def _route(path: str, file: Traversable) -> Route:
    content = file.read_bytes()
    headers = {
        "Cache-Control": "no-cache",
        "Content-Security-Policy": _POLICY,
        "ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"',
        "X-Content-Type-Options": "nosniff",
    }

    async def serve(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=_TYPES[_kind(file)])

    return Route(path, serve, include_in_schema=False)
