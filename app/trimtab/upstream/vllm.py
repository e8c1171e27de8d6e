"""An upstream that is vLLM with Trimtab's plug-in, and that holds the served model's weights."""

import asyncio
import json
import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from trimtab.engine.edits import Edit
from trimtab.engine.sampling import Draw
from trimtab.engine.serving.remote import Continue, RemoteInfo
from trimtab.engine.writer import Logprobs
from trimtab.errors import NotOnVllm, StartupError, UpstreamFailed, UpstreamTimeout
from trimtab.model.info import ModelInfo
from trimtab.plugin.wire import ARGUMENT, FORMAT, MAX_GATES, encode
from trimtab.upstream.choices import parse
from trimtab.upstream.early import EarlyRequest
from trimtab.upstream.server import DONE, Address, Upstream

log = logging.getLogger(__name__)
_LOWEST_BIAS = -100
_RETRY_SECONDS = 2


class _Unsuitable(UpstreamFailed):
    """The upstream answers, but cannot steer the served model."""


class _Description(BaseModel):
    format: int
    model: str
    fingerprint: str
    context: int
    dtype: str
    version: str


class Vllm(Upstream):
    """Every request goes to the plug-in's routes for the served model's fingerprint."""

    def __init__(self, address: Address, model: ModelInfo) -> None:
        super().__init__(address)
        self._model, self._prefix = model, f"trimtab/{model.fingerprint}/"

    @asynccontextmanager
    async def post(
        self, path: str, body: bytes, early: EarlyRequest | None = None
    ) -> AsyncIterator[httpx.Response]:
        async with super().post(path, body, early) as response:
            if response.status_code in (404, 405):
                await self.describe()  # which raises if the cause is the plug-in or the model
            yield response

    async def describe(self) -> RemoteInfo:
        """Ask the plug-in what it serves, and raise unless that is the served model."""
        async with self._send("GET", "trimtab", b"") as response:
            body = await self.read(response)
        if response.status_code in (401, 403):
            raise _Unsuitable("The upstream refuses the key. Check TRIMTAB_UPSTREAM_KEY.")
        if response.is_server_error:
            raise UpstreamFailed(f"The upstream answered {response.status_code}.")
        try:
            its = _Description.model_validate_json(body)
        except ValidationError:
            raise _Unsuitable(
                "The upstream lacks Trimtab's plug-in, so it would not steer. Install Trimtab in vLLM's "
                "environment, and start vLLM with VLLM_PLUGINS=trimtab."
            ) from None
        if its.format != FORMAT:
            raise _Unsuitable("vLLM's plug-in is of another release of Trimtab. Install this one there.")
        if its.fingerprint != self._model.fingerprint:
            raise _Unsuitable(
                f"vLLM serves {its.model}, whose weights or tokenizer are not those of {self._model.name}. "
                "Give both servers the same model and revision."
            )
        return RemoteInfo(f"vLLM {its.version}", its.dtype, its.context)

    async def wait_until_up(self, seconds: float) -> RemoteInfo:
        """`describe`, for a server that may still be loading. It closes its connections."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return await self.describe()
            except (UpstreamFailed, UpstreamTimeout) as error:
                if isinstance(error, _Unsuitable) or time.monotonic() + _RETRY_SECONDS > deadline:
                    raise StartupError(
                        f"Cannot steer {self._model.name} at {self.address}. {error}"
                    ) from error
            finally:
                await self.aclose()
            await asyncio.sleep(_RETRY_SECONDS)

    def steered(self, body: Mapping[str, Any], edit: Edit | None) -> dict[str, Any]:
        """A caller's request with its edit. vLLM may have its own name for the model, so none is sent."""
        if not isinstance(extra := body.get("vllm_xargs") or {}, dict) or ARGUMENT in extra:
            raise NotOnVllm("vllm_xargs", f"this must be an object without the key {ARGUMENT}")
        if edit and body.get("use_beam_search"):
            raise NotOnVllm("use_beam_search", "its beam search would leave out the interventions")
        sent = {key: value for key, value in body.items() if (key, value) != ("model", self._model.name)}
        return sent | {"vllm_xargs": extra | _arguments(edit)} if edit else sent

    def under(self, edit: Edit | None) -> Continue:
        return partial(self._tokens, _arguments(edit))

    async def _tokens(
        self, arguments: dict[str, str], draw: Draw, count: int, top: int | None
    ) -> AsyncGenerator[tuple[int, Logprobs | None]]:
        ends = self._model.tokenizer.end_tokens
        body = _completion(draw) | {"max_tokens": count, "logprobs": top, "vllm_xargs": arguments}
        body["stop_token_ids"] = [token for token in ends if token < self._model.vocabulary]
        async with self.post("completions", json.dumps(body).encode()) as response:
            if response.is_error:
                raise self._failed(await self.read(response))
            last: list[tuple[int, Logprobs | None]] = []  # held until the stream ends, to keep its connection
            async with aclosing(self.events(response)) as events:
                async for data in events:
                    if data == DONE:
                        break
                    if (chunk := parse(data)).get("error"):
                        raise self._failed(data.encode())
                    for drawn in _drawn(chunk, top):
                        if (count := count - 1) and drawn[0] not in ends:
                            yield drawn
                        else:
                            last.append(drawn)
        if not last:
            raise UpstreamFailed("vLLM's stream ended before its answer did.")
        yield last[0]

    def _failed(self, body: bytes) -> UpstreamFailed:
        return UpstreamFailed(f"vLLM failed: {self.without_key(body.decode(errors='replace'))[:500]}")


def _arguments(edit: Edit | None) -> dict[str, str]:
    if edit and max(Counter(gate.site.name for gate in edit.gates).values(), default=0) > MAX_GATES:
        raise NotOnVllm(
            "interventions", f"it takes at most {MAX_GATES} that suppress by level or by projection"
        )
    return {ARGUMENT: encode(edit)} if edit else {}


def _completion(draw: Draw) -> dict[str, Any]:
    """Every sampling option is given, since vLLM would take the others from the model's own defaults."""
    sampling = draw.sampling
    return {
        "prompt": draw.history,
        "seed": draw.key % 2**63,
        "temperature": sampling.temperature,
        "top_k": sampling.top_k,
        "top_p": sampling.top_p,
        "min_p": 0,
        "repetition_penalty": sampling.repetition_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
        "logit_bias": dict(sampling.logit_bias) | dict.fromkeys(draw.refused, _LOWEST_BIAS) or None,
        "ignore_eos": True,
        "stream": True,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
    }


def _drawn(chunk: Mapping[str, Any], top: int | None) -> list[tuple[int, Logprobs | None]]:
    """A chunk's tokens. vLLM lists the drawn token among the alternatives, even if it is not a likeliest."""
    found: list[tuple[int, Logprobs | None]] = []
    for choice in chunk.get("choices") or ():
        for at, token in enumerate(choice.get("token_ids") or ()):
            logprobs = None
            if top is not None:
                named = choice["logprobs"]["top_logprobs"][at] or {}
                ranked = sorted(named.items(), key=lambda pair: -pair[1])[:top]
                best = tuple((int(name.removeprefix("token_id:")), value) for name, value in ranked)
                logprobs = Logprobs(choice["logprobs"]["token_logprobs"][at], best)
            found.append((token, logprobs))
    return found
