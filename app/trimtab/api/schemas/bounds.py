"""Bound the length of a list or a text by a setting. It is checked before any item is looked at."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler, ValidationInfo
from pydantic_core import CoreSchema, core_schema

from trimtab.errors import ContextExceeded, check_limit
from trimtab.service.service import Service
from trimtab.settings import Limits

CONTEXT = "context_length"
"""The bound for a prompt: the most characters that could fit in the model's context."""

_MARK = "x-limit"
_KEYWORDS = {"array": "maxItems", "string": "maxLength", "object": "maxProperties"}


@dataclass(frozen=True)
class Bounds:
    """One server's limits on lengths, looked up by name. Validation is given them as its context."""

    limits: Limits
    context: int
    prompt_characters: int

    @classmethod
    def of(cls, service: Service) -> "Bounds":
        if not service.loaded.has_model:  # a prompt of any length is then refused for that reason
            return cls(service.settings, 0, 0).without_context()
        context = service.loaded.writer.context
        return cls(service.settings, context, service.model.tokenizer.most_characters(context))

    def without_context(self) -> "Bounds":
        """The bounds on a prompt that the served model will not read."""
        return Bounds(self.limits, 0, self.limits.max_body_bytes)

    def __getitem__(self, name: str) -> int:
        return self.prompt_characters if name == CONTEXT else int(getattr(self.limits, name))

    def write_into(self, schema: object) -> None:
        """Write each bounded field's limit into an OpenAPI document, as `maxItems` or the like."""
        if isinstance(schema, dict):
            if _MARK in schema:
                schema[_KEYWORDS[schema["type"]]] = self[schema[_MARK]]
            schema = list(schema.values())
        for inner in schema if isinstance(schema, list) else ():
            self.write_into(inner)


@dataclass(frozen=True)
class AtMost:
    """An annotation that bounds a field's length by `limit`, which is a field of `Limits`, or `CONTEXT`.

    Put it last in `Annotated`, so that it runs first.
    """

    limit: str

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_before_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core)
        # A union has no type, and its members have their own bounds.
        return schema | {_MARK: self.limit} if "type" in schema else schema

    def _check(self, value: object, info: ValidationInfo) -> object:
        bounds, field = info.context, info.field_name
        if bounds and isinstance(value, Sized) and len(value) > bounds[self.limit]:
            if self.limit == CONTEXT:
                items = "characters, which make more" if isinstance(value, str) else "tokens"
                raise ContextExceeded(bounds.context, f"{field} has {len(value)} {items}.")
            what = f"Characters in {field}" if isinstance(value, str) else str(field)
            check_limit(what, len(value), bounds[self.limit])
        return value
