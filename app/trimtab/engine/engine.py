"""The thread that owns the model. That ownership is the only lock that the model needs."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import torch

from trimtab.engine.channel import Channel, Message, send
from trimtab.engine.choice import Choice
from trimtab.engine.controller import Adviser, Controller
from trimtab.engine.edits import Edit
from trimtab.engine.generation import Generation, Options
from trimtab.engine.graphs import Graphs, cuda_capture
from trimtab.engine.runner import OnProgress, Runner, Slices
from trimtab.engine.scheduler import Batch, Load, Scheduler, pages_needed, serves_users
from trimtab.engine.selftest import checked_graphs
from trimtab.engine.step import Decode, decode, step
from trimtab.errors import ContextExceeded, EngineStopped, OutOfMemory, Overloaded, StartupError
from trimtab.model.cores import claim_cores, keep_freed_memory
from trimtab.model.model import Model

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Task:
    slices: Slices[Any]
    result: Channel[Any]
    on_progress: OnProgress = lambda _: None
    background: bool = False

    @property
    def is_detour(self) -> bool:
        """It ends a paused generation's step, and its result is that step's messages."""
        return isinstance(self.result, Generation)


class Engine:
    """Runs inside `with`. Call `generate` and `run` from any event loop.

    `background` work is the server's own: it waits its turn, where a user's would be refused, and it goes in
    smaller pieces while a user's text is being written.
    """

    def __init__(self, model: Model, *, max_batch: int, max_queue: int, cache_tokens: int) -> None:
        self.model = model
        self.max_batch = max_batch
        self.context = min(model.context, cache_tokens)
        self._cache_tokens = cache_tokens
        self._max_queue = max_queue
        writes = model.family.writes
        try:
            self._runner = Runner(model, max_batch, pages_needed(max_batch, cache_tokens) if writes else 1)
        except torch.OutOfMemoryError as error:
            raise StartupError(str(OutOfMemory())) from error
        self._decode: Decode = partial(decode, self._runner)
        if writes and model.device.type == "cuda":
            self._decode = checked_graphs(self._runner, cuda_capture(model.device)) or self._decode
        self._thread = threading.Thread(target=self._main, name="engine", daemon=True)
        self._changed = threading.Condition()  # guards the three below
        self._scheduler = Scheduler(max_batch, cache_tokens, self._runner.slice_tokens)
        self._tasks: deque[_Task] = deque()
        self._stop_reason: str | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stop_reason = self._stop_reason or "The server is shutting down."
            self._changed.notify()
        self._thread.join()

    @property
    def load(self) -> Load:
        with self._changed:
            return self._scheduler.load

    @property
    def uses_graphs(self) -> bool:
        return isinstance(self._decode, Graphs)

    def check_alive(self) -> None:
        if self._stop_reason:
            raise EngineStopped(self._stop_reason)

    def check_room(self) -> None:
        """Raise what `generate` would, if the queue is full."""
        self._check_room(self.load.waiting, background=False)

    def generate(
        self,
        prompt: Sequence[int],
        edit: Edit | None,
        options: Options,
        controllers: Sequence[Controller] = (),
        *,
        adviser: Adviser | None = None,
        background: bool = False,
    ) -> Generation:
        """Queue a request, or refuse it at once. The caller closes what is returned.

        `controllers` has one for each choice, or none.
        """
        self.model.check_writes()
        if len(prompt) + options.max_tokens > self.context:
            holder = "the model's context" if self.context == self.model.context else "this server's cache"
            raise ContextExceeded(
                f"prompt has {len(prompt)} tokens and max_tokens is {options.max_tokens}, which makes "
                f"{len(prompt) + options.max_tokens}, but {holder} holds {self.context}. Shorten either.",
                prompt_tokens=len(prompt),
                max_tokens=options.max_tokens,
                context_length=self.context,
            )
        generation = Generation(prompt, edit, options, adviser, background)
        choices = [
            Choice(generation, index, self.model.tokenizer, controllers[index] if controllers else None)
            for index in range(options.n)
        ]
        if (needed := max(choice.cache_tokens for choice in choices)) > self._cache_tokens:
            raise ContextExceeded(
                f"With its guards, this request needs {needed} tokens of cache, and this server has "
                f"{self._cache_tokens}. Shorten prompt or max_tokens.",
                context_length=self.context,
            )
        with self._changed:
            self._check_room(self._scheduler.load.waiting, background)
            self._scheduler.add(choices)
            self._changed.notify()
        return generation

    async def run(
        self,
        work: Callable[[Runner], Slices[T]],
        on_progress: OnProgress = lambda _: None,
        *,
        background: bool = False,
    ) -> T:
        """Do `work` on the engine's thread, a slice at a time between steps of generation."""
        with closing(Channel[T]()) as result:
            with self._changed:
                self._check_room(sum(not task.is_detour for task in self._tasks), background)
                self._tasks.append(_Task(work(self._runner), result, on_progress, background))
                self._changed.notify()
            return await result.receive()

    def _check_room(self, waiting: int, background: bool) -> None:
        self.check_alive()
        if waiting >= self._max_queue and not background:
            raise Overloaded(f"The queue is full, with {waiting} requests waiting. Try again shortly.")

    def _main(self) -> None:
        try:
            claim_cores()
            keep_freed_memory()
            with torch.inference_mode():
                self._loop()
        except Exception:
            log.exception("The engine failed")
        with self._changed:
            reason = self._stop_reason = self._stop_reason or "The engine failed; restart the server."
            waiters: set[Channel[Any]] = {choice.generation for choice in self._scheduler.choices}
            waiters.update(task.result for task in self._tasks)
        send((waiter, EngineStopped(reason)) for waiter in waiters)

    def _loop(self) -> None:
        lead = 0.0  # seconds that tasks are ahead of generation; while both have work, each gets half
        while (batch := self._wait_for_work()) is not None:
            started, contested = time.monotonic(), bool(batch and self._tasks)
            if not batch or (contested and lead <= 0):
                self._runner.brief = self._tasks[0].background and serves_users(c for c, _ in batch)
                send(self._advance_task())
                lead += time.monotonic() - started
            else:
                send(self._step(batch))
                lead -= time.monotonic() - started
            lead = lead if contested else 0.0

    def _wait_for_work(self) -> Batch | None:
        """The next batch, which is empty if only tasks have work. None means stop."""
        with self._changed:
            while not self._stop_reason:
                if (batch := self._scheduler.schedule()) or self._tasks:
                    return batch
                self._changed.wait()
            return None

    def _step(self, batch: Batch) -> list[Message]:
        try:
            messages, detours = step(self._runner, self._decode, batch)
        except torch.OutOfMemoryError:
            log.exception("A step ran out of memory")
            largest, _ = max(reversed(batch), key=lambda member: member[1])  # or the latest of equals
            return [(largest.generation, OutOfMemory())]
        with self._changed:
            self._tasks.extend(_Task(work, generation) for generation, work in detours.items())
        return messages

    def _advance_task(self) -> list[Message]:
        """Run one slice of the first task, and send it to the back if it has more."""
        task = self._tasks[0]
        outcome: list[Message] | None = None
        try:
            if not task.result.closed:
                task.on_progress(next(task.slices))
        except StopIteration as done:
            outcome = done.value if task.is_detour else [(task.result, done.value)]
        except torch.OutOfMemoryError:
            outcome = [(task.result, OutOfMemory())]
        except Exception as error:
            outcome = [(task.result, error)]
        with self._changed:
            self._tasks.popleft()
            if outcome is None and not task.result.closed:
                self._tasks.append(task)
        return outcome or []
