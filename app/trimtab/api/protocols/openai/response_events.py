"""The answer of `/v1/responses`, whole or as its named events."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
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

ECHOED = ("parallel_tool_calls", "tool_choice", "tools")
"""The fields of a request that its response repeats."""
_INCOMPLETE = {
    "content_filter": "content_filter",
    **dict.fromkeys(("length", "model_length", "repetition"), "max_output_tokens"),
}


@dataclass(frozen=True)
class CallPiece:
    """More of the call that has this `index` in a chat's answer. Only its first piece need have the names."""

    index: int
    call_id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Progress:
    """Something more that is known of an answer, from either model."""

    text: str = ""
    finish_reason: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Trimtab's own fields of the response."""
    usage: Mapping[str, Any] | None = None
    """As a chat reports it."""
    calls: Sequence[CallPiece] = ()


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


class FunctionCall(BaseModel):
    type: Literal["function_call"] = "function_call"
    id: str
    call_id: str
    name: str
    arguments: str
    status: str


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
    output: list[OutputMessage | FunctionCall] = Field([])
    usage: ResponseUsage | None = None
    store: Literal[False] = False
    parallel_tool_calls: bool = False
    tool_choice: str | dict[str, Any] = "auto"
    tools: list[dict[str, Any]] = Field([])
    seed: int | None = Field(None, exclude_if=is_none)
    interventions: list[InterventionBody] | None = Field(None, description="As applied", exclude_if=is_none)


class ResponseBuilder:
    """Builds one response: a message of one part, unless it has only calls, and then any calls."""

    def __init__(self, model: str, echoed: Mapping[str, Any] = {}) -> None:
        self._suffix = secrets.token_hex(12)
        self._fields: dict[str, Any] = {
            "id": f"resp_{self._suffix}",
            "created_at": int(time.time()),
            "model": model,
            **echoed,
        }
        self._texts: list[str] = []
        self._calls: dict[int, list[CallPiece]] = {}
        self._sequence = count()

    async def whole(self, progress: AsyncIterator[Progress]) -> ModelResponse:
        async for step in progress:
            self._note(step)
        return self._finished()

    def stream(self, progress: AsyncIterator[Progress], headers: Mapping[str, str] = {}) -> Response:
        return sse_response(self._events(progress), headers)

    async def _events(self, progress: AsyncIterator[Progress]) -> AsyncIterator[bytes]:
        opening = ModelResponse(status="in_progress", **self._fields)
        part = {"output_index": 0, "item_id": f"msg_{self._suffix}", "content_index": 0}
        yield self._event("response.created", response=opening)
        yield self._event("response.in_progress", response=opening)
        try:
            async for step in progress:
                if step.text and not self._texts:
                    yield self._open_message(part)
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
        for index, item in enumerate(response.output):
            events = self._of_call(index, item) if isinstance(item, FunctionCall) else self._close(part, item)
            yield b"".join([*events, self._event("response.output_item.done", output_index=index, item=item)])
        yield self._event(f"response.{response.status}", response=response)

    def _open_message(self, part: Mapping[str, Any]) -> bytes:
        empty = OutputMessage(id=part["item_id"], status="in_progress", content=[])
        added = self._event("response.output_item.added", output_index=0, item=empty)
        return added + self._event("response.content_part.added", **part, part=OutputText(text=""))

    def _close(self, part: Mapping[str, Any], message: OutputMessage) -> Iterator[bytes]:
        if not self._texts:
            yield self._open_message(part)
        yield self._event("response.output_text.done", **part, text=message.content[0].text, logprobs=[])
        yield self._event("response.content_part.done", **part, part=message.content[0])

    def _of_call(self, index: int, call: FunctionCall) -> Iterator[bytes]:
        """A call goes out whole, as the guards have judged it."""
        empty = call.model_copy(update={"arguments": "", "status": "in_progress"})
        its = {"output_index": index, "item_id": call.id}
        yield self._event("response.output_item.added", output_index=index, item=empty)
        yield self._event("response.function_call_arguments.delta", **its, delta=call.arguments)
        yield self._event(
            "response.function_call_arguments.done", **its, name=call.name, arguments=call.arguments
        )

    def _note(self, step: Progress) -> None:
        self._texts += [step.text] if step.text else []
        self._fields |= step.fields
        for piece in step.calls:
            self._calls.setdefault(piece.index, []).append(piece)
        if step.usage:
            self._fields["usage"] = ResponseUsage.of(step.usage)
        if reason := _INCOMPLETE.get(step.finish_reason or ""):
            self._fields["incomplete_details"] = {"reason": reason}
        if step.finish_reason == "content_filter":
            self._calls.clear()

    def _finished(self) -> ModelResponse:
        status = "incomplete" if "incomplete_details" in self._fields else "completed"
        content = [OutputText(text="".join(self._texts))]
        message = OutputMessage(id=f"msg_{self._suffix}", status=status, content=content)
        calls = [
            FunctionCall(
                id=f"fc_{self._suffix}_{index}",
                call_id=pieces[0].call_id or f"call_{self._suffix}_{index}",
                name=next((piece.name for piece in pieces if piece.name), ""),
                arguments="".join(piece.arguments for piece in pieces),
                status=status,
            )
            for index, pieces in self._calls.items()
        ]
        output = [message, *calls] if self._texts or not calls else calls
        return ModelResponse(status=status, output=list(output), **self._fields)

    def _event(self, kind: str, **fields: object) -> bytes:
        event = {"type": kind, "sequence_number": next(self._sequence), **fields}
        return format_sse_event(data_str=json.dumps(event, default=BaseModel.model_dump), event=kind)
