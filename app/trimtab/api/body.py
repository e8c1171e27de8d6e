"""Limits on a request's body, applied before it is parsed."""

import asyncio

import numpy as np
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trimtab.api.forms import is_form
from trimtab.errors import BodyTooLarge
from trimtab.service.limits import check_limit
from trimtab.settings import Limits

_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")
_OTHERS = bytes(set(range(256)) - set(b'[{]}"'))


def limit_body(app: ASGIApp, limits: Limits) -> ASGIApp:
    """Starlette's own limit answers in plain text, and does not say what the limit is."""

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        headers, json, size = Headers(scope=scope), bytearray(), 0
        has_files = scope["path"] == "/concepts" and is_form(scope)
        is_json = not has_files and "json" in headers.get("content-type", "").lower()
        max_bytes = limits.max_upload_bytes if has_files else limits.max_body_bytes

        def check_size(size: int) -> None:
            if size > max_bytes:
                raise BodyTooLarge(
                    f"The body is larger than the limit of {max_bytes} bytes.", limit=max_bytes
                )

        async def checking() -> Message:
            nonlocal size
            check_size(int(headers.get("content-length", 0)))
            message = await receive()
            check_size(size := size + len(message.get("body", b"")))
            if is_json:
                json.extend(message.get("body", b""))
            if not message.get("more_body"):
                if json.count(b"[") + json.count(b"{") > limits.max_nesting:
                    check_limit(
                        "Nesting in the body", await asyncio.to_thread(nesting, json), limits.max_nesting
                    )
                json.clear()
            return message

        await app(scope, checking, send)

    return limited


def nesting(json: bytes | bytearray) -> int:
    """How deep arrays and objects go. A parser would have to recurse to find out."""
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    steps = np.frombuffer(unescaped.translate(_STEPS, _OTHERS), dtype=np.int8)
    in_string = np.logical_xor.accumulate(steps == 0)
    return int(steps[~in_string].cumsum(dtype=np.int32).max(initial=0))
