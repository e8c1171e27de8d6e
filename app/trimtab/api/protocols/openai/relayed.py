"""Requests that the upstream answers. Trimtab reads only the fields that it needs, and passes on the rest."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.types import Receive, Scope, Send

from trimtab.api.dependencies import caller_of, policy_of
from trimtab.api.parsing import JsonRoute, faults_in_body
from trimtab.api.problems import OpenAiProblem, Problem
from trimtab.api.protocols.openai.requests import MOST_MESSAGES, OpenAiBody
from trimtab.api.responses import burst_stream
from trimtab.api.schemas.completion import GuardReport
from trimtab.api.schemas.fields import Many, ShortText, User
from trimtab.api.schemas.policies import InterventionBody, PolicyFields
from trimtab.errors import TrimtabError
from trimtab.guards.records import GuardResult
from trimtab.policy import PolicyRequest
from trimtab.sentences.labelled import NOT_TEXT
from trimtab.service.relaying import Relaying
from trimtab.store.records import NamedPolicy
from trimtab.upstream.relay import Streamed, with_fields
from trimtab.upstream.server import DONE, Reply

M = TypeVar("M", bound=BaseModel)


class _Known(OpenAiBody, PolicyFields):
    model_config = ConfigDict(extra="ignore")

    model: ShortText
    n: int = Field(1, ge=1)
    stream: bool = False
    user: User = None
    safety_identifier: User = None


class _KnownOfChat(_Known):
    messages: Many[Annotated[dict[str, Any], Field(max_length=100)]] = Field(
        min_length=1, max_length=MOST_MESSAGES
    )


@dataclass(frozen=True)
class Call:
    """A request whose policy names an `upstream_model`. The answer lasts until `cleanup` closes."""

    request: Request
    relaying: Relaying
    stored: NamedPolicy
    cleanup: AsyncExitStack

    async def validate(self, model: type[M], body: object) -> M:
        bounds = self.request.app.state.bounds.without_context()
        try:
            return await asyncio.to_thread(partial(model.model_validate, body, context=bounds))
        except ValidationError as error:
            raise faults_in_body(error) from None

    async def ask(self, body: dict[str, Any], chat: bool) -> Reply | Streamed:
        known = await self.validate(_KnownOfChat if chat else _Known, body)
        request, user = self.request, known.user or known.safety_identifier
        asked = PolicyRequest(known.parse(), known.model, policy_of(request), caller_of(request), user)
        passed = {name: value for name, value in body.items() if name not in PolicyFields.model_fields}
        answer, applied = await self.relaying.ask(passed, chat, self.stored, asked, _describe, self.cleanup)
        reported = [InterventionBody.of(one).model_dump(mode="json") for one in applied]
        return with_fields(answer, {"interventions": reported}) if applied else answer


class RelayedRoute(JsonRoute):
    """A route that the served model answers, unless the request's policy gives it to the upstream.

    That is decided before the body is validated, because the upstream may know fields that Trimtab does not.
    """

    chat: ClassVar[bool] = True

    async def relay(self, call: Call, body: dict[str, Any]) -> Response:
        answer = await call.ask(body, self.chat)
        if isinstance(answer, Reply):
            return Response(answer.body, answer.status, answer.headers)
        return burst_stream(_until_done(answer), answer.headers)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        served = super().get_route_handler()

        async def choosing(given: Request) -> Response:
            request, service = self.parsing(given), given.app.state.service
            body = await request.peek() if service.relaying else None
            if (
                isinstance(body, dict)
                and isinstance(body.get("model"), str)
                and not NOT_TEXT.search(body["model"])
            ):
                find = partial(service.policies.answered_upstream, body["model"], policy_of(request))
                if stored := await asyncio.to_thread(find):
                    call = partial(Call, request, service.relaying, stored)
                    return _Deferred(lambda cleanup: self.relay(call(cleanup), body))
            return await served(request)

        return choosing


class _Deferred(Response):
    """A response that is made when it is sent, so that what it holds is closed however the request ends."""

    def __init__(self, make: Callable[[AsyncExitStack], Awaitable[Response]]) -> None:
        super().__init__()
        self._make = make

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as cleanup:
            await (await self._make(cleanup))(scope, receive, send)


async def _until_done(answer: Streamed) -> AsyncIterator[list[str]]:
    try:
        async for burst in answer.bursts():
            yield burst
    except TrimtabError as error:
        yield [OpenAiProblem.of(Problem.of(error)).model_dump_json()]
    yield [DONE]


def _describe(results: Sequence[GuardResult]) -> object:
    return [GuardReport.of(result).model_dump() for result in results]
