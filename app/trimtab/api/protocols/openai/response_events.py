"""The answer of `/v1/responses`, whole or as its named events."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from fastapi import Response
from fastapi.sse import format_sse_event
from pydantic import BaseModel, Field

from trimtab.api.responses import sse_response
from trimtab.api.schemas.completion import Reports
from trimtab.api.schemas.fields import is_none
from trimtab.api.schemas.policies import InterventionBody
from trimtab.errors import TrimtabError

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


@dataclass(frozen=True)
class Progress:
    """Something more that is known of an answer, from either model."""

    text: str = ""
    finish_reason: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Trimtab's own fields of the response."""
    usage: Mapping[str, Any] | None = None
    """As a chat reports it."""


class OutputText(BaseModel):
    type: Literal["output_text"] = "output_text"
    text: str
    annotations: tuple[()] = ()


class OutputMessage(BaseModel):
    type: Literal["message"] = "message"
    id: str
    role: Literal["assistant"] = "assistant"
    status: str
    content: list[OutputText]


class ResponseUsage(BaseModel):
    input_tokens: int
    input_tokens_details: dict[str, int]
    output_tokens: int
    output_tokens_details: dict[str, int]
    total_tokens: int

    @classmethod
    def of(cls, usage: Mapping[str, Any]) -> "ResponseUsage":
        def counted(counts: object, name: str) -> int:
            value = counts.get(name) if isinstance(counts, Mapping) else None
            return round(value) if isinstance(value, int | float) and 0 < value < 2**63 else 0

        def details(kind: str, *names: str) -> dict[str, int]:
            return {name: counted(usage.get(f"{kind}_tokens_details"), name) for name in names}

        read, drawn = counted(usage, "prompt_tokens"), counted(usage, "completion_tokens")
        return cls(
            input_tokens=read,
            input_tokens_details=details("prompt", "cached_tokens", "cache_write_tokens"),
            output_tokens=drawn,
            output_tokens_details=details("completion", "reasoning_tokens"),
            total_tokens=read + drawn,
        )


class ModelResponse(Reports):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    model: str = Field(description="The policy that was applied, or else the served model")
    status: str = Field(description="`completed`, or `incomplete` if a limit or a guard ended it")
    incomplete_details: dict[str, str] | None = None
    error: dict[str, str] | None = None
    output: list[OutputMessage] = Field([])
    usage: ResponseUsage | None = None
    store: Literal[False] = False
    parallel_tool_calls: bool = False
    tool_choice: Literal["none"] = "none"
    tools: tuple[()] = ()
    seed: int | None = Field(None, exclude_if=is_none)
    interventions: list[InterventionBody] | None = Field(None, description="As applied", exclude_if=is_none)


class ResponseBuilder:
    """Builds one response, which has one message of one part."""

    def __init__(self, model: str) -> None:
        suffix = secrets.token_hex(12)
        self._item_id = f"msg_{suffix}"
        self._fields: dict[str, Any] = {
            "id": f"resp_{suffix}",
            "created_at": int(time.time()),
            "model": model,
        }
        self._texts: list[str] = []
        self._sequence = count()

    async def whole(self, progress: AsyncIterator[Progress]) -> ModelResponse:
        async for step in progress:
            self._note(step)
        return self._finished()

    def stream(self, progress: AsyncIterator[Progress]) -> Response:
        return sse_response(self._events(progress))

    async def _events(self, progress: AsyncIterator[Progress]) -> AsyncIterator[bytes]:
        item, opening = {"output_index": 0}, ModelResponse(status="in_progress", **self._fields)
        part = {**item, "item_id": self._item_id, "content_index": 0}
        yield self._event("response.created", response=opening)
        yield self._event("response.in_progress", response=opening)
        empty = OutputMessage(id=self._item_id, status="in_progress", content=[])
        yield self._event("response.output_item.added", **item, item=empty)
        yield self._event("response.content_part.added", **part, part=OutputText(text=""))
        try:
            async for step in progress:
                self._note(step)
                if step.text:
                    yield self._event("response.output_text.delta", **part, delta=step.text, logprobs=[])
        except TrimtabError as error:
            # OpenAI's client raises only for an event with `error`, which its own server sends too.
            said = {"code": error.code, "message": error.detail, "param": None}
            yield self._event("error", **said, error={"type": "server_error", **said})
            failure = {"code": "server_error", "message": error.detail}
            yield self._event(
                "response.failed", response=ModelResponse(status="failed", error=failure, **self._fields)
            )
            return
        response = self._finished()
        (message,) = response.output
        yield self._event("response.output_text.done", **part, text=message.content[0].text, logprobs=[])
        yield self._event("response.content_part.done", **part, part=message.content[0])
        yield self._event("response.output_item.done", **item, item=message)
        yield self._event(f"response.{response.status}", response=response)

    def _note(self, step: Progress) -> None:
        self._texts.append(step.text)
        self._fields |= step.fields
        if step.usage:
            self._fields["usage"] = ResponseUsage.of(step.usage)
        if reason := _INCOMPLETE.get(step.finish_reason or ""):
            self._fields["incomplete_details"] = {"reason": reason}

    def _finished(self) -> ModelResponse:
        status = "incomplete" if "incomplete_details" in self._fields else "completed"
        message = OutputMessage(
            id=self._item_id, status=status, content=[OutputText(text="".join(self._texts))]
        )
        return ModelResponse(status=status, output=[message], **self._fields)

    def _event(self, kind: str, **fields: object) -> bytes:
        event = {"type": kind, "sequence_number": next(self._sequence), **fields}
        return format_sse_event(data_str=json.dumps(event, default=BaseModel.model_dump), event=kind)
