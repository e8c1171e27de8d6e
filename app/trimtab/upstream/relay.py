"""Ask the upstream, and give its answer as the guards let the caller see it."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx

from trimtab.detection.text.stems import across
from trimtab.errors import TrimtabError, UpstreamFailed
from trimtab.guards.records import Hearing, Record
from trimtab.guards.specs import BOTH
from trimtab.guards.texts import Json, as_said, readable, redactable, whole_texts
from trimtab.upstream.choices import LOGPROBS, Exchange, may_continue_prompt, parse, without_text, written
from trimtab.upstream.early import EarlyRequest
from trimtab.upstream.server import DONE, Reply, Upstream
from trimtab.upstream.stream import GuardedStream

_JSON = {"content-type": "application/json"}
_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_USAGE_SECONDS = 0.25  # that a blocked stream is still read, in case its end is near
_WITHHELD = {
    "message": "The upstream's error is withheld, because a guard flagged its text.",
    "type": "upstream_error",
    "param": None,
    "code": "content_filter",
}


@dataclass(frozen=True)
class Streamed:
    """A streamed answer. Each burst is the data of some events, without `DONE`, and may be empty."""

    headers: dict[str, str]
    first: list[str]
    rest: AsyncGenerator[list[str]] | None = None

    async def bursts(self) -> AsyncIterator[list[str]]:
        yield self.first
        if self.rest:
            async for burst in self.rest:
                yield burst


@dataclass(frozen=True)
class Relay:
    """One request's dealings with the upstream, after its prompt has been judged."""

    upstream: Upstream
    exchange: Exchange
    prompt: Hearing
    early: EarlyRequest | None = None

    async def answer(self, cleanup: AsyncExitStack) -> Reply | Streamed:
        """A stream goes on until `cleanup` closes. A failure before its first event is raised here."""
        if self.exchange.guard_set.flagging(self.prompt.findings):
            return await self._refuse_prompt()
        if not self.exchange.stream:
            return await self._whole()
        response = await cleanup.enter_async_context(
            self.upstream.post(self.exchange.path, await self._body(0), self.early)
        )
        if response.is_error:
            return await self._error(response, await self.upstream.read(response))
        bursts = await cleanup.enter_async_context(aclosing(self._bursts(response)))
        return Streamed(self.upstream.headers(response), await anext(bursts), bursts)

    async def _body(self, attempt: int) -> bytes:
        body = self.exchange.body
        if attempt and isinstance(body.get("seed"), int):  # the same seed would give the same answer
            body = body | {"seed": body["seed"] + attempt}
        return await asyncio.to_thread(encoded, body)

    async def _refuse_prompt(self) -> Reply | Streamed:
        exchange, record = self.exchange, self.exchange.guard_set.record(self.prompt)
        await exchange.guard_set.conclude(record)
        envelope = exchange.envelope() | exchange.decided(record)
        text = exchange.guard_set.refusal(exchange.guard_set.flagging(self.prompt.findings))
        choices = [exchange.blocked(index, text, record) for index in range(exchange.choices)]
        if not exchange.stream:
            return Reply(200, _JSON, encoded(envelope | {"choices": choices, "usage": _NO_USAGE}))
        chunks = [envelope | {"choices": [choice]} for choice in choices]
        if exchange.wants_usage:
            chunks.append(envelope | {"choices": [], "usage": _NO_USAGE})
        return Streamed({}, [json.dumps(chunk) for chunk in chunks])

    async def _whole(self) -> Reply:
        """Ask until no choice is blocked, or the policy's retries are used up."""
        guard_set, earlier = self.exchange.guard_set, Counter[int]()
        for attempt in range(1 + self.exchange.policy.retries):
            async with self.upstream.post(
                self.exchange.path, await self._body(attempt), None if attempt else self.early
            ) as response:
                body = await self.upstream.read(response)
            if response.is_error or (answer := await asyncio.to_thread(parse, body)).get("error"):
                return await self._error(response, body)
            choices = answer.get("choices") or []
            records = [await self._judge(choice, earlier) for choice in choices]
            if not any(guard_set.flagging(record.answer) for record in records):
                break
            earlier = earlier + Counter({at for one in records for at in guard_set.flagging(one.answer)})
        await guard_set.conclude(*records)
        if guard_set.guards:
            await self.exchange.drop_flagged_fields(answer)
            for choice in choices:
                self.exchange.drop_alternatives(choice)
            if redactor := guard_set.answer_redactor:
                await redactor.rewrite(redactable(written(choice)) for choice in choices)
            body = await asyncio.to_thread(encoded, self._guarded(answer, records))
        return Reply(response.status_code, _JSON | self.upstream.headers(response), body)

    async def _judge(self, choice: Json, earlier: Counter[int]) -> Record:
        guard_set, stem = self.exchange.guard_set, self.exchange.stem(choice.get("index", 0))
        record = replace(guard_set.record(self.prompt), earlier_trips=earlier)

        def texts() -> list[str]:
            found = list(written(choice))
            record.written = as_said(one for one in found if one[0] != LOGPROBS)
            begun = whole_texts(one for one in found if stem and may_continue_prompt(one[0]))
            return list(
                dict.fromkeys([*whole_texts(found), *(its for one in begun for its in across(stem, one))])
            )

        record.answer = await guard_set.judge_answer(await asyncio.to_thread(texts))
        return record

    def _guarded(self, answer: dict[str, Any], records: list[Record]) -> dict[str, Any]:
        exchange, shown, kept = self.exchange, [], answer
        for choice, record in zip(answer.get("choices") or [], records, strict=True):
            if blocking := exchange.guard_set.flagging(record.answer):
                shown.append(
                    exchange.blocked(choice.get("index", 0), exchange.guard_set.refusal(blocking), record)
                )
                kept = without_text(answer)
            else:
                shown.append(exchange.reported(choice, record))
        return kept | {"choices": shown} | (exchange.decided(records[0]) if records else {})

    async def _bursts(self, response: httpx.Response) -> AsyncGenerator[list[str]]:
        stream = GuardedStream(self.exchange, self.prompt)
        try:
            async with aclosing(self.upstream.events(response)) as events:
                async for data in events:
                    if data == DONE and stream.has_begun:
                        break
                    if data == DONE:
                        raise UpstreamFailed("The upstream's stream ended without an answer.")
                    if (chunk := parse(data)).get("error"):
                        yield [await self._error_text(data)]
                        return
                    burst = await stream.push(chunk, data)
                    if stream.is_cut_short and not self.exchange.wants_usage:
                        await response.aclose()
                    yield burst
                    if stream.is_cut_short:
                        if self.exchange.wants_usage:
                            usage = await _usage_at_end(chunk, events)
                            await response.aclose()
                            yield [stream.usage_chunk(usage)]
                        return
                else:
                    if not stream.is_complete:
                        raise UpstreamFailed("The upstream's stream ended before its answer did.")
            yield await stream.finish()
        finally:
            stream.count()

    async def _error(self, response: httpx.Response, body: bytes) -> Reply:
        text = await self._error_text(body.decode(errors="replace"))
        kind = {"content-type": response.headers.get("content-type", "text/plain")}
        return Reply(response.status_code, kind | self.upstream.headers(response), text.encode())

    async def _error_text(self, text: str) -> str:
        """An error as the upstream gave it, unless it quotes the key, or text that a guard flags."""
        guard_set = self.exchange.guard_set
        if guard_set.blocks("answer"):
            quoted = whole_texts(
                ((place,), one) for place, one in enumerate(readable(text.replace("\0", "")))
            )
            if guard_set.flagging(await guard_set.judge_answer(quoted)):
                return json.dumps({"error": _WITHHELD})
        if (
            any(guard.redacts(target) for guard in guard_set.guards for target in BOTH)
            and guard_set.log_redactor
        ):
            (text,) = await guard_set.log_redactor.redacted([text.replace("\0", "")])
        return self.upstream.without_key(text)


async def _usage_at_end(last: Json, events: AsyncIterator[str]) -> object:
    """The upstream's own count, if it gives one soon. All else that it still sends is dropped."""
    usage = last.get("usage")
    with suppress(TimeoutError, TrimtabError):
        async with asyncio.timeout(_USAGE_SECONDS):
            async for data in events:
                usage = usage if data == DONE else parse(data).get("usage") or usage
    return usage


def with_fields(answer: Reply | Streamed, fields: Json) -> Reply | Streamed:
    """Add fields to an answer that is not an error, or to a stream's first chunk."""

    def added(data: str | bytes) -> bytes:
        return encoded(json.loads(data) | fields)

    if isinstance(answer, Reply):
        return replace(answer, body=added(answer.body)) if answer.status < 400 else answer

    async def bursts(stream: Streamed) -> AsyncGenerator[list[str]]:
        begun = False
        async for burst in stream.bursts():
            yield burst if begun or not burst else [added(burst[0]).decode(), *burst[1:]]
            begun = begun or bool(burst)

    return Streamed(answer.headers, [], bursts(answer))


def encoded(body: Json) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()
