"""Parse JSON bodies. Each is measured first, and a large one is parsed and validated off the event loop."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError

from trimtab.api.schemas.bounds import Bounds
from trimtab.api.schemas.fields import Refusal
from trimtab.errors import TrimtabError, check_limit
from trimtab.settings import Limits

T = TypeVar("T")

_SMALL = 2**14  # bytes. Up to here, a hop to a thread would cost more than the work.
_SLICE = 2**20
_OTHERS = bytes(set(range(256)) - set(b'[{]}",:'))


@dataclass(frozen=True)
class Shape:
    """The measures of a JSON text that tell what parsing it would cost."""

    nesting: int
    structures: int
    """The number of arrays, objects and fields."""
    commas: int


class JsonRoute(APIRoute):
    """A route that parses and validates its JSON body by this module's rules.

    FastAPI would do both on the event loop, and could not give a schema the server's limits.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        if self.body_field is None:
            return handler

        async def parsing(request: Request) -> Response:
            return await handler(self.parsing(request))

        return parsing

    def parsing(self, request: Request) -> "JsonRequest":
        if isinstance(request, JsonRequest):
            return request
        assert self.body_field
        return JsonRequest(request, cast(type[BaseModel], self.body_field.field_info.annotation))


class JsonRequest(Request):
    """A request whose `json` gives FastAPI the validated model, or a `Refusal`, in place of plain JSON."""

    def __init__(self, request: Request, model: type[BaseModel]) -> None:
        super().__init__(request.scope, request.receive)
        self._model = model
        self._parsed: object = None

    async def peek(self) -> object:
        """The body as plain JSON, or None if it is not that. The route's own parsing will then say why."""
        media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type == "application/json" or media_type.endswith("+json"):
            with suppress(ValueError):
                self._parsed = await self._run(_parse, await self.body(), self.app.state.bounds.limits)
        return self._parsed

    async def json(self) -> BaseModel | Refusal:
        body, bounds = await self.body(), self.app.state.bounds
        parsed, self._parsed = self._parsed, None
        return await self._run(lambda: _validate(parsed or _parse(body, bounds.limits), self._model, bounds))

    async def _run(self, work: Callable[..., T], *arguments: object) -> T:
        is_small = len(await self.body()) <= _SMALL
        return work(*arguments) if is_small else await asyncio.to_thread(work, *arguments)


def _parse(body: bytes, limits: Limits) -> object:
    text = body.decode(json.detect_encoding(body), "surrogatepass")  # as `json.loads` would
    _check_shape(text, limits)
    # Long numbers are slow, and the parser releases the GIL only when it calls Python, such as these lambdas.
    return json.loads(text, parse_int=lambda digits: int(digits), parse_float=lambda digits: float(digits))


def _validate(value: object, model: type[BaseModel], bounds: Bounds) -> BaseModel | Refusal:
    try:
        return model.model_validate(value, context=bounds)
    except ValidationError as error:
        return Refusal(faults_in_body(error))
    except TrimtabError as error:
        return Refusal(error)


def faults_in_body(error: ValidationError) -> RequestValidationError:
    """Turn pydantic's error into FastAPI's, without the input values, which may be huge."""
    faults = error.errors(include_input=False)
    return RequestValidationError([fault | {"loc": ("body", *fault["loc"])} for fault in faults])


def _check_shape(text: str, limits: Limits) -> None:
    if len(text) <= _SMALL and text.count("[") + text.count("{") <= limits.max_nesting:
        return
    found = shape(text)
    check_limit("Nesting in the body", found.nesting, limits.max_nesting)
    check_limit("Arrays, objects and fields in the body", found.structures, limits.max_structures)
    longest_list = max(limits.max_sentences, limits.max_texts, limits.max_prompts, limits.max_audit_prompts)
    check_limit("Values in the body", found.commas, longest_list + limits.max_structures)


def shape(text: str) -> Shape:
    """Measure a JSON text without parsing it, a slice at a time. What is inside strings does not count."""
    deepest = depth = structures = commas = quotes = 0
    escape = b""
    for start in range(0, len(text), _SLICE):
        part = (escape + text[start : start + _SLICE].encode("ascii", "replace")).replace(b"\\\\", b"")
        escape = b"\\" if part.endswith(b"\\") else b""
        marks = np.frombuffer(part.replace(b'\\"', b"").translate(None, _OTHERS), dtype=np.uint8)
        is_quote = marks == ord('"')
        marks = marks[np.logical_xor.accumulate(is_quote) == bool(quotes % 2)]
        quotes += int(is_quote.sum())
        opens, closes = ((marks == ord(pair[0])) | (marks == ord(pair[1])) for pair in ("[{", "]}"))
        steps = opens.astype(np.int32) - closes
        deepest = max(deepest, depth + int(steps.cumsum().max(initial=0)))
        depth += int(steps.sum())
        structures += int(opens.sum() + (marks == ord(":")).sum())
        commas += int((marks == ord(",")).sum())
    return Shape(deepest, structures, commas)
