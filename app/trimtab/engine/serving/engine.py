"""The engine and its thread. Only that thread touches the model, so the model needs no lock."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing, nullcontext
from typing import Any, Self, TypeVar

import torch

from trimtab.engine.backends.choosing import Backend
from trimtab.engine.edits import Edit
from trimtab.engine.encoders.t5 import T5Runner
from trimtab.engine.inspector import Forward
from trimtab.engine.serving.bursts import burst
from trimtab.engine.serving.channel import Channel, Message, send
from trimtab.engine.serving.choice import Choice, Request, spare_tokens
from trimtab.engine.serving.drawing import step
from trimtab.engine.serving.prefixes import prefix_root
from trimtab.engine.serving.scheduler import Batch, Scheduler, serves_users
from trimtab.engine.serving.task_queue import PendingTask, TaskQueue, check_share, on_own_thread
from trimtab.engine.step.attention import pages_needed
from trimtab.engine.step.cores import one_core
from trimtab.engine.step.runner import Runner
from trimtab.engine.step.weights import Weights
from trimtab.engine.tasks import ANYONE, JOBS, OnProgress, Task
from trimtab.engine.writer import Controller, LogitsProcessor, Options, Status
from trimtab.errors import (
    ContextExceeded,
    EngineStopped,
    LimitExceeded,
    OutOfMemory,
    StartupError,
    check_limit,
)

T = TypeVar("T")
log = logging.getLogger(__name__)
_CATCHING_UP = 8


class Engine:
    """A `Inspector` and a `Writer` for a model in this process.

    Its thread runs inside `with`. Each `caller` gets a fair share. `JOBS` is the server's own work: a full
    queue never refuses it, and its passes are smaller while a user's text is being generated. With no
    `cache_tokens`, it only reads.
    """

    def __init__(
        self,
        weights: Weights,
        *,
        max_batch: int,
        max_queue: int,
        cache_tokens: int,
        batch_tokens: int | None = None,
    ) -> None:
        self.model = model = weights.model
        self.max_batch = max_batch
        writes = model.can_generate and cache_tokens > 0
        self.context = min(model.context, cache_tokens) if writes else model.context
        self._device = weights.device
        self._cache_tokens = cache_tokens
        self._max_queue = max_queue
        pages = pages_needed(max_batch, cache_tokens, model.is_causal) if writes else 1
        try:
            runner = T5Runner if model.family.kind == "encoder-decoder" else Runner
            self._runner = runner(weights, max_batch, pages, batch_tokens)
        except torch.OutOfMemoryError as error:
            raise StartupError(str(OutOfMemory())) from error
        self._thread = threading.Thread(target=self._main, name="engine", daemon=True)
        self._changed = threading.Condition()  # the lock for the three attributes below
        self._scheduler = Scheduler(
            max_batch, cache_tokens, self._runner.batch_tokens, self._runner.cache.copy, model.is_causal
        )
        self._tasks = TaskQueue(self._changed, self._device)
        self._stop_reason: str | None = None
        self._backend = Backend(self._runner, writes, self._wake)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stop_reason = self._stop_reason or "The server is shutting down."
            self._changed.notify()
        self._thread.join()
        self._backend.close()

    @property
    def status(self) -> Status:
        with self._changed:
            load = self._scheduler.load
        return Status(str(self._device.place), self._device.precision, self._backend.steps.backend, load)

    def check_alive(self) -> None:
        if self._stop_reason:
            raise EngineStopped(self._stop_reason)

    def check_room(self, caller: str) -> None:
        with self._changed:
            self._check_room(self._scheduler.waiting, caller)

    def longest_text(self, exclusive: bool) -> int:
        return min(self.context, self._cache_tokens // (2 if exclusive else 1))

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
        self.model.check_can_generate()
        self._check_length(len(prompt), options)
        # An exclusive request's bits must not depend on earlier ones, and no job repeats a long prompt.
        shares = self.model.is_causal and not options.exclusive and caller != JOBS
        root = prefix_root(caller, edit) if shares else None
        request = Request(prompt, edit, options, logits_processor, caller, root)
        choices = [
            Choice(request, index, self.model.tokenizer, controllers[index] if controllers else None)
            for index in range(options.n)
        ]
        with self._changed:
            self._check_room(self._scheduler.waiting, caller)
            self._scheduler.add(choices)
            self._changed.notify()
        return request

    async def run(
        self,
        task: Callable[[Forward], Task[T]],
        on_progress: OnProgress = lambda _: None,
        *,
        caller: str = ANYONE,
    ) -> T:
        """Run a task on the engine's thread. Steps of generation run whenever it yields."""
        with closing(Channel[T]()) as result:
            with self._changed:
                self._check_room(self._tasks.waiting, caller)
                self._tasks.add(caller, PendingTask(task(self._runner), result, on_progress))
                self._changed.notify()
            return await result.receive()

    async def compute(self, task: Task[T]) -> T:
        """Run a task on a thread of its own. It can be cancelled whenever it yields."""
        return await on_own_thread(task, self._device.claim)

    def _check_length(self, prompt: int, options: Options) -> None:
        total = prompt + options.max_tokens
        asked = f"prompt has {prompt} tokens and max_tokens is {options.max_tokens}, which makes {total}."
        if total > self.context:
            why = f" This server's cache holds {self._cache_tokens}." * (self.context < self.model.context)
            counts = {"prompt_tokens": prompt, "max_tokens": options.max_tokens}
            raise ContextExceeded(self.context, f"{asked}{why} Shorten either.", **counts)
        if total > (longest := self.longest_text(options.exclusive)):
            raise LimitExceeded(
                f"{asked} An exclusive request may hold half of the cache, which leaves {longest}.",
                limit=longest,
            )
        if options.spare:
            check_limit("Tokens of the longest twin", max(options.spare), self.context)
            room = self._cache_tokens // (2 if options.exclusive else 1)
            check_limit("Tokens of the text and its twins", total + spare_tokens(options), room)

    def _check_room(self, waiting: Mapping[str, int], caller: str) -> None:
        self.check_alive()
        check_share(waiting, caller, self._max_queue)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify()

    def _main(self) -> None:
        try:
            self._device.claim()
            with torch.inference_mode():
                self._loop()
        except Exception:
            log.exception("The engine failed")
        with self._changed:
            reason = self._stop_reason = self._stop_reason or "The engine failed; restart the server."
            waiters: set[Channel[Any]] = {choice.request for choice in self._scheduler.choices}
            waiters |= self._tasks.channels
        send((waiter, EngineStopped(reason)) for waiter in waiters)

    def _loop(self) -> None:
        """Give equal time to the tasks, the shared batch and each exclusive request, while they have work."""
        spent: dict[Hashable, float] = {}
        while (batches := self._wait_for_work()) is not None:
            self._backend.update()
            lanes: list[Hashable] = [*([TaskQueue] if self._tasks else []), *batches]
            if not lanes:
                continue
            least = min((spent[lane] for lane in lanes if lane in spent), default=0)
            spent = {lane: spent.get(lane, least) - least for lane in lanes}
            lane, started, weight = min(lanes, key=spent.__getitem__), time.monotonic(), 1
            if lane is None or isinstance(lane, Request):
                self._advance_batch(batches[lane])
            else:
                running = [choice for batch in batches.values() for choice, _ in batch]
                weight = self._weight_of_next_task(running)
                send(self._advance_task(serves_users(running)))
            spent[lane] += (time.monotonic() - started) / weight

    def _wait_for_work(self) -> dict[Request | None, Batch] | None:
        """Block until there is work, and return the batches that could run, or None to stop.

        The result is empty if only tasks or the backend have work.
        """
        with self._changed:
            while not self._stop_reason:
                batches = self._scheduler.schedule()
                if not self._backend.is_final:  # an exclusive request waits, so that its replay is the same
                    batches = {lane: batch for lane, batch in batches.items() if not lane}
                if batches or self._tasks or self._backend.has_news:
                    return batches
                self._runner.rest()
                self._changed.wait()
            return None

    def _advance_batch(self, batch: Batch) -> None:
        """Run a burst if the device can, after an ordinary step if the batch needs one."""
        if not self._burst(batch):
            send(self._step(batch))
            self._burst(batch)

    def _burst(self, batch: Batch) -> bool:
        decode = self._backend.steps.decode
        messages = burst(decode, [choice for choice, _ in batch if not choice.over]) if decode else None
        send(messages or ())
        return messages is not None

    def _step(self, batch: Batch) -> list[Message]:
        try:
            with one_core() if self._backend.steps.backend == "openvino" else nullcontext():
                messages, paused = step(self._runner, self._backend.steps, batch)
        except torch.OutOfMemoryError:
            log.exception("A step ran out of memory")
            largest, _ = max(reversed(batch), key=lambda member: member[1])  # or the latest of equals
            return [(largest.request, OutOfMemory())]
        with self._changed:
            for request, work in paused.items():
                self._tasks.add(request.caller, PendingTask(work, request, resumes_a_step=True))
        return messages

    def _weight_of_next_task(self, running: Sequence[Choice]) -> int:
        """How many times its equal share the next task gets.

        A step costs nearly as much with a few rows as with many. So requests with logits processors let those
        of them that are paused catch up, unless that would hold up any other request.
        """
        with self._changed:
            resumes = self._tasks.next_resumes_a_step
        return _CATCHING_UP if resumes and all(choice.request.logits_processor for choice in running) else 1

    def _advance_task(self, beside_users: bool) -> list[Message]:
        with self._changed:
            self._runner.brief = self._tasks.next_caller == JOBS and beside_users
        return self._tasks.advance()
