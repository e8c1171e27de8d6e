"""The thread that owns the model. That ownership is the only lock that the model needs."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

import torch

from trimtab.engine.channel import Channel, Message, send
from trimtab.engine.choice import Choice
from trimtab.engine.controller import Adviser, Controller
from trimtab.engine.edits import Edit
from trimtab.engine.generation import ANYONE, JOBS, Generation, Options
from trimtab.engine.graphs import Graphs, cuda_capture
from trimtab.engine.runner import OnProgress, Runner, Slices
from trimtab.engine.scheduler import Batch, Load, Scheduler, serves_users
from trimtab.engine.selftest import checked_graphs
from trimtab.engine.slots import pages_needed
from trimtab.engine.step import Decode, decode, step
from trimtab.errors import (
    ContextExceeded,
    EngineStopped,
    LimitExceeded,
    OutOfMemory,
    Overloaded,
    StartupError,
)
from trimtab.model.cores import claim_cores, keep_freed_memory
from trimtab.model.model import Model

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Task:
    slices: Slices[Any]
    result: Channel[Any]
    on_progress: OnProgress = lambda _: None

    @property
    def is_detour(self) -> bool:
        """It ends a paused generation's step, and its result is that step's messages."""
        return isinstance(self.result, Generation)


class Engine:
    """Runs inside `with`. Call `generate` and `run` from any event loop.

    Each `caller` gets a fair share. `JOBS` is the server's own work: it waits its turn, where a user's would
    be refused, and it goes in smaller pieces while a user's text is being written.
    """

    def __init__(self, model: Model, *, max_batch: int, max_queue: int, cache_tokens: int) -> None:
        self.model = model
        self.max_batch = max_batch
        self.context = min(model.context, cache_tokens) if model.family.writes else model.context
        """The most tokens in one text: the model's context, or the cache if that holds less."""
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
        self._tasks: dict[str, deque[_Task]] = {}  # by caller, with the one whose turn it is first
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

    def check_room(self, caller: str) -> None:
        """Raise what `generate` would, if the queue is full."""
        with self._changed:
            self._check_room(self._scheduler.waiting, caller)

    def longest_text(self, controllers: Sequence[Controller], exclusive: bool) -> int:
        """The most that a prompt and its `max_tokens` may make in such a request."""
        companion = max((one.cache_tokens for one in controllers), default=0)
        return min(self.context, self._cache_tokens // (2 if exclusive else 1) - companion)

    def generate(
        self,
        prompt: Sequence[int],
        edit: Edit | None,
        options: Options,
        controllers: Sequence[Controller] = (),
        *,
        adviser: Adviser | None = None,
        caller: str = ANYONE,
    ) -> Generation:
        """Queue a request, or refuse it at once. The caller closes what is returned.

        `controllers` has one for each choice, or none.
        """
        self.model.check_writes()
        self._check_length(len(prompt), options, controllers)
        generation = Generation(prompt, edit, options, adviser, caller)
        choices = [
            Choice(generation, index, self.model.tokenizer, controllers[index] if controllers else None)
            for index in range(options.n)
        ]
        with self._changed:
            self._check_room(self._scheduler.waiting, caller)
            self._scheduler.add(choices)
            self._changed.notify()
        return generation

    async def run(
        self,
        work: Callable[[Runner], Slices[T]],
        on_progress: OnProgress = lambda _: None,
        *,
        caller: str = ANYONE,
    ) -> T:
        """Do `work` on the engine's thread, a slice at a time between steps of generation."""
        with closing(Channel[T]()) as result:
            with self._changed:
                waiting = {one: sum(not task.is_detour for task in its) for one, its in self._tasks.items()}
                self._check_room(waiting, caller)
                self._tasks.setdefault(caller, deque()).append(_Task(work(self._runner), result, on_progress))
                self._changed.notify()
            return await result.receive()

    def _check_length(self, prompt: int, options: Options, controllers: Sequence[Controller]) -> None:
        total = prompt + options.max_tokens
        asked = f"prompt has {prompt} tokens and max_tokens is {options.max_tokens}, which makes {total}."
        if total > (longest := self.longest_text(controllers, exclusive=False)):
            why = "" if longest == self.model.context else f" This server's cache holds {self._cache_tokens}"
            why += ", with what the guards read." if longest < self.context else "." * bool(why)
            detail = f"{asked}{why} Shorten either."
            raise ContextExceeded(longest, detail, prompt_tokens=prompt, max_tokens=options.max_tokens)
        if total > (longest := self.longest_text(controllers, options.exclusive)):
            raise LimitExceeded(
                f"{asked} An exclusive request may hold half of the cache, which leaves {longest}.",
                limit=longest,
            )

    def _check_room(self, waiting: Mapping[str, int], caller: str) -> None:
        """A full queue still takes a caller that has less than an equal part of it."""
        self.check_alive()
        part = max(self._max_queue // len(waiting.keys() | {caller}), 1)
        total = sum(waiting.values())
        if total >= self._max_queue and waiting.get(caller, 0) >= part and caller != JOBS:
            raise Overloaded(f"The queue is full, with {total} requests waiting. Try again shortly.")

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
            waiters.update(task.result for tasks in self._tasks.values() for task in tasks)
        send((waiter, EngineStopped(reason)) for waiter in waiters)

    def _loop(self) -> None:
        """Tasks, the shared batch and each exclusive request get equal time while they have work."""
        spent: dict[Hashable, float] = {}
        while (batches := self._wait_for_work()) is not None:
            lanes: list[Hashable] = [*([_Task] if self._tasks else []), *batches]
            least = min((spent[lane] for lane in lanes if lane in spent), default=0)
            spent = {lane: spent.get(lane, least) - least for lane in lanes}
            lane, started = min(lanes, key=spent.__getitem__), time.monotonic()
            if lane is None or isinstance(lane, Generation):
                send(self._step(batches[lane]))
            else:
                send(self._advance_task(serves_users(c for batch in batches.values() for c, _ in batch)))
            spent[lane] += time.monotonic() - started

    def _wait_for_work(self) -> dict[Generation | None, Batch] | None:
        """The steps that could run, of which there are none if only tasks have work. None means stop."""
        with self._changed:
            while not self._stop_reason:
                if (batches := self._scheduler.schedule()) or self._tasks:
                    return batches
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
            for generation, work in detours.items():
                self._tasks.setdefault(generation.caller, deque()).append(_Task(work, generation))
        return messages

    def _advance_task(self, beside_users: bool) -> list[Message]:
        """Run one slice of the first caller's first task, and send both to the back of their lines."""
        with self._changed:
            caller, tasks = next(iter(self._tasks.items()))
        task, self._runner.brief = tasks[0], caller == JOBS and beside_users
        outcome: list[Message] | None = None
        try:
            if not task.result.closed:
                task.on_progress(next(task.slices))
        except StopIteration as done:
            outcome = done.value if task.is_detour else [(task.result, done.value)]
        except torch.OutOfMemoryError:
            outcome = [(task.result, OutOfMemory())]
        except Exception as error:
            self._runner.check_device()  # if that is what failed, so has the engine
            outcome = [(task.result, error)]
        with self._changed:
            del self._tasks[caller]
            tasks.popleft()
            if outcome is None and not task.result.closed:
                tasks.append(task)
            if tasks:
                self._tasks[caller] = tasks
        return outcome or []
