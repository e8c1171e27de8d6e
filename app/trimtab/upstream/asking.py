"""A job's questions to the upstream's model, each of which is tried again within a budget of calls."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from trimtab.errors import UpstreamFailed, UpstreamTimeout
from trimtab.upstream.server import Upstream

_PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each further try
_LONGEST_PAUSE = 60
_PASSING = (408, 409, 429)


class OutOfCalls(Exception):
    """The budget is spent."""


class Asker:
    """Asks one model. When the upstream says to wait, all of its questions do."""

    def __init__(
        self, upstream: Upstream, model: str, left: int, count: Callable[[], Awaitable[None]]
    ) -> None:
        """It awaits `count` before each call, so that a crash forgets none."""
        self.left = left
        self._upstream, self._model, self._count = upstream, model, count
        self._takes_options = True  # until the model turns out to refuse them, or to need room to think
        self._has_answered = False
        self._not_before = 0.0

    async def ask(self, messages: Sequence[Mapping[str, str]], options: Mapping[str, object]) -> str | None:
        """The answer, or None if the upstream refuses this question, as its own filter may."""
        pauses = iter(_PAUSES)
        while self.left > 0:
            if (wait := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(wait)
                continue
            self.left -= 1
            await self._count()
            sent = options if self._takes_options else {}
            try:
                status, said, wait = await self._call({"model": self._model, "messages": messages, **sent})
            except (UpstreamFailed, UpstreamTimeout) as error:
                status, said, wait = 502, str(error), 0
            if sent and not self._has_answered and (status == 400 or (status == 200 and _is_thinking(said))):
                self._takes_options = False
            elif status in (200, 400, 413, 422):
                self._has_answered = True
                return said if status == 200 else None
            elif (status >= 500 or status in _PASSING) and (pause := next(pauses, None)):
                self._not_before = max(
                    self._not_before, time.monotonic() + min(max(pause, wait), _LONGEST_PAUSE)
                )
            else:
                raise UpstreamFailed(f"The model {self._model} cannot be asked. {said}")
        raise OutOfCalls

    async def _call(self, body: Mapping[str, object]) -> tuple[int, str, float]:
        """The status, the answer or what went wrong, and the seconds that the upstream asks to wait."""
        async with self._upstream.post("chat/completions", json.dumps(body).encode()) as response:
            data = await self._upstream.read(response)
        if response.is_error:  # its message may quote the text, which the log must not
            wait, said = (
                response.headers.get("retry-after", ""),
                f"The upstream answered {response.status_code}.",
            )
            return response.status_code, said, float(wait) if wait.replace(".", "", 1).isdecimal() else 0
        return 200, _content(data), 0


def _content(data: bytes) -> str:
    try:
        answer: Any = json.loads(data)
    except (ValueError, RecursionError):
        raise UpstreamFailed("The upstream's answer is not JSON.") from None
    match answer:
        case {"choices": [{"message": {"content": str(content)}}, *_]}:
            return content
        case {"choices": [{"message": dict()}, *_]}:
            return ""
    raise UpstreamFailed("The upstream's answer is no chat completion.")


def _is_thinking(said: str) -> bool:
    return not said.strip() or ("<think>" in said and "</think>" not in said)
