"""A job's questions to the upstream's model, each of which is tried again within a budget of calls."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from trimtab.errors import UpstreamFailed, UpstreamTimeout
from trimtab.upstream.server import Upstream

_PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each further try
_LONGEST_PAUSE = 600
_PASSING = (408, 409, 429)
_REFUSING = (400, 413, 422)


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
        self.takes_options: bool | None = None
        """False once it has shown that it refuses the sampling options, or needs room to think."""
        self._not_before = 0.0

    async def ask(self, messages: Sequence[Mapping[str, str]], options: Mapping[str, object]) -> str | None:
        """The answer, or None if the upstream refuses this question, as its own filter may."""
        body = {"model": self._model, "messages": messages}
        said = await self._answer(body if self.takes_options is False else {**body, **options})
        if self.takes_options is None:
            if _has_text(said):
                self.takes_options = True
            elif _has_text(bare := await self._answer(body)):
                self.takes_options = bool(self.takes_options)  # another question may have shown it by now
                return bare
        return said

    async def _answer(self, body: Mapping[str, object]) -> str | None:
        pauses = iter(_PAUSES)
        while self.left > 0:
            if (wait := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(wait)
                continue
            self.left -= 1
            await self._count()
            try:
                status, said, wait = await self._call(body)
            except (UpstreamFailed, UpstreamTimeout) as error:
                status, said, wait = 502, str(error), 0
            if status in (200, *_REFUSING):
                return said if status == 200 else None
            if wait > _LONGEST_PAUSE:
                raise UpstreamFailed(
                    f"The model {self._model} may not be asked for {wait:.0f} seconds. {said}"
                )
            if not ((status >= 500 or status in _PASSING) and (pause := next(pauses, None))):
                raise UpstreamFailed(f"The model {self._model} cannot be asked. {said}")
            self._not_before = max(self._not_before, time.monotonic() + max(pause, wait))
        raise OutOfCalls

    async def _call(self, body: Mapping[str, object]) -> tuple[int, str, float]:
        """The status, the answer or what went wrong, and the seconds that the upstream asks to wait."""
        async with self._upstream.post("chat/completions", json.dumps(body).encode()) as response:
            data = await self._upstream.read(response)
        if response.is_error:  # its message may quote the text, which the log must not
            wait = _seconds(response.headers.get("retry-after", ""))
            return response.status_code, f"The upstream answered {response.status_code}.", wait
        return 200, _content(data), 0


def _seconds(retry_after: str) -> float:
    """The header has either seconds or a date."""
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    return mktime_tz(date) - time.time() if (date := parsedate_tz(retry_after)) else 0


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


def _has_text(said: str | None) -> bool:
    return bool(said and said.strip() and ("<think>" not in said or "</think>" in said))
