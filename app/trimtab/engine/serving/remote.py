"""A `Writer` whose tokens are drawn in another server. Stop strings and controllers are applied here."""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import torch

from trimtab.engine.edits import Edit
from trimtab.engine.sampling import Draw
from trimtab.engine.serving.channel import send
from trimtab.engine.serving.choice import Choice, Request
from trimtab.engine.serving.task_queue import check_share
from trimtab.engine.step.cores import claim_cores
from trimtab.engine.tasks import ANYONE
from trimtab.engine.writer import (
    Controller,
    Load,
    LogitsProcessor,
    Logprobs,
    Options,
    Rewind,
    Status,
)
from trimtab.errors import ComputationFailed, ContextExceeded, EngineStopped, NotOnVllm, TrimtabError
from trimtab.model.info import ModelInfo

T = TypeVar("T")
log = logging.getLogger(__name__)

Continue: TypeAlias = Callable[[Draw, int, int | None], AsyncGenerator[tuple[int, Logprobs | None]]]
"""Yields the tokens after a draw's history, up to a count, each with so many alternatives' logprobs."""


class Remote(Protocol):
    """The server that holds the weights. It is used on one event loop."""

    def under(self, edit: Edit | None) -> Continue:
        """Prepare to write under an edit, or refuse it. It may be called from any thread."""

    async def aclose(self) -> None: ...


@dataclass(frozen=True)
class RemoteInfo:
    """What the other server says of itself."""

    name: str
    precision: str
    context: int


class _Request(Request):
    work: Future[None] | None = None
    """The work may fail, and close the request, before this is set."""

    def close(self) -> None:
        super().close()
        if self.work:
            self.work.cancel()


class RemoteWriter:
    """Each choice is a request of its own to the other server. Its thread runs inside `with`."""

    def __init__(
        self, model: ModelInfo, remote: Remote, about: RemoteInfo, max_batch: int, max_queue: int
    ) -> None:
        self.model = model
        self.context = min(model.context, about.context)
        self.max_batch = max_batch
        self._remote, self._about, self._max_queue = remote, about, max_queue
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="remote", daemon=True)
        self._judge = ThreadPoolExecutor(1, "judge", claim_cores)
        self._places = asyncio.Semaphore(max_batch)
        self._lock = threading.Lock()  # for the three attributes below
        self._waiting: dict[Request, int] = {}  # how many choices of each open request have no place yet
        self._running = 0
        self._stopped = False

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        async def finish() -> None:
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
            await self._remote.aclose()
            await self._loop.shutdown_asyncgens()

        with self._lock:
            self._stopped, requests = True, list(self._waiting)
        send((request, EngineStopped("The server is shutting down.")) for request in requests)
        self._submit(finish()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._judge.shutdown()

    @property
    def status(self) -> Status:
        with self._lock:
            load = Load(self._running, sum(map(bool, self._waiting.values())), 0)
        return Status(self._about.name, self._about.precision, "vllm", load)

    def check_alive(self) -> None:
        if self._stopped:
            raise EngineStopped("The server is shutting down.")

    def check_room(self, caller: str) -> None:
        self.check_alive()
        with self._lock:
            waiting = Counter(request.caller for request, choices in self._waiting.items() if choices)
        check_share(waiting, caller, self._max_queue)

    def longest_text(self, exclusive: bool) -> int:
        return self.context

    def generate(
        self,
        prompt: Sequence[int],
        edit: Edit | None,
        options: Options,
        controllers: Sequence[Controller] = (),
        *,
        logits_processor: LogitsProcessor | None = None,
        caller: str = ANYONE,
    ) -> Request:
        if logits_processor:
            raise NotOnVllm.for_balance()
        if options.exclusive:
            raise NotOnVllm("exclusive", "it chooses its own batches")
        if (total := len(prompt) + options.max_tokens) > self.context:
            detail = f"prompt has {len(prompt)} tokens and max_tokens is {options.max_tokens}"
            counts = {"prompt_tokens": len(prompt), "max_tokens": options.max_tokens}
            raise ContextExceeded(self.context, f"{detail}, which makes {total}. Shorten either.", **counts)
        self.check_room(caller)
        request, tokens = _Request(prompt, edit, options, None, caller), self._remote.under(edit)
        choices = [
            Choice(request, index, self.model.tokenizer, controllers[index] if controllers else None)
            for index in range(options.n)
        ]
        with self._lock:
            self._waiting[request] = options.n
        request.work = self._submit(self._answer(request, choices, tokens))
        request.work.add_done_callback(lambda _: self._forget(request))
        return request

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _forget(self, request: Request) -> None:
        with self._lock:
            self._waiting.pop(request, None)

    async def _answer(self, request: Request, choices: Sequence[Choice], tokens: Continue) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for choice in choices:
                    group.create_task(self._in_turn(choice, tokens))
        except* TrimtabError as errors:
            send([(request, errors.exceptions[0])])
        except* Exception:
            log.exception("A request to vLLM failed")
            send([(request, ComputationFailed("The text could not be written, so the rest is withheld."))])

    async def _in_turn(self, choice: Choice, tokens: Continue) -> None:
        async with self._places:
            with self._lock:
                if choice.request in self._waiting:
                    self._waiting[choice.request] -= 1
                self._running += 1
            try:
                while not choice.over:
                    await _write(choice, tokens, self._judge)
            finally:
                with self._lock:
                    self._running -= 1


async def _write(choice: Choice, tokens: Continue, judge: Executor) -> None:
    """Go on with a choice until it ends, or until the other server has to begin again from its text.

    That is so after a rewind, and around a position where a token is refused, since a bias would last.
    """
    draw = choice.draw
    asked = draw._replace(history=list(draw.history))
    count = 1 if draw.refused else choice.tokens_left
    async with aclosing(tokens(asked, count, choice.request.options.logprobs)) as drawn:
        async for token, logprobs in drawn:
            if not draw.refused and token in choice.draw.refused:
                return
            choice.draft(token, logprobs)
            if callable(ruling := choice.review()):
                ruling = await asyncio.wrap_future(judge.submit(torch.inference_mode()(ruling)))
            send((choice.request, delta) for delta in choice.settle(ruling))
            if choice.over or isinstance(ruling, Rewind):
                return
