"""Read `multipart/form-data`, for the routes that take files."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from fastapi import Request
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, Headers
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import Scope

from trimtab.api.parsing import faults_in_body
from trimtab.errors import DiskFull, InvalidRequest, NotJson, UnreadableBody

T = TypeVar("T", bound=BaseModel)
_MEDIA_TYPE = "multipart/form-data"


def is_form(scope: Scope) -> bool:
    return Headers(scope=scope).get("content-type", "").lower().startswith(_MEDIA_TYPE)


class FormRoute(APIRoute):
    """A route that matches only forms, and leaves other requests to the next route at its path."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches(scope) if is_form(scope) else (Match.NONE, {})


@asynccontextmanager
async def read_form(request: Request, model: type[T]) -> AsyncIterator[T]:
    """Read a request's form into `model`, and close its files on leaving.

    FastAPI's own `Form` would keep the last of two files, and drop the other in silence.
    """
    if not is_form(request.scope):
        raise NotJson(f"Send the file in a form, as {_MEDIA_TYPE}. With curl, that is -F file=@PATH.")
    try:
        form = await request.form(max_files=8, max_part_size=2**16)
    except HTTPException as error:
        raise UnreadableBody(f"The form cannot be read. {error.detail}") from None
    except OSError as error:  # a file of over a megabyte is spooled to disk
        raise DiskFull(
            f"The server cannot write the upload to its temporary folder: {error.strerror}."
        ) from error
    try:
        yield _validated(form, model)
    finally:
        await form.close()


def _validated(form: FormData, model: type[T]) -> T:
    fields: dict[str, object] = {}
    for name in form:
        # A browser sends the boxes that were left empty too.
        values = [
            one for one in form.getlist(name) if (one if isinstance(one, str) else one.filename or one.size)
        ]
        if name in model.model_fields and model.model_fields[name].default == []:
            fields[name] = values
        elif len(values) > 1:
            raise InvalidRequest(f"{name[:80]}: it is given {len(values)} times, and takes one value.")
        elif values:
            fields[name] = values[0]
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise faults_in_body(error) from None


def documented_form(model: type[BaseModel]) -> dict[str, Any]:
    """Describe a form for a route's `openapi_extra`.

    Optional fields lose their `anyOf`, because Swagger UI shows a file picker only for a plain type.
    """
    schema = model.model_json_schema()
    for field in schema["properties"].values():
        field |= field.pop("anyOf", [{}])[0]
        if field.get("default") is None:
            field.pop("default", None)
            field["example"] = ""  # or Swagger UI would fill its box with "string" or 0
    lists = [name for name, field in schema["properties"].items() if field["type"] == "array"]
    content = {"schema": schema, "encoding": {name: {"explode": True} for name in lists}}
    return {"requestBody": {"content": {_MEDIA_TYPE: content}}}
