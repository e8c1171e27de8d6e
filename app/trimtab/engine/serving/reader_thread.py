"""The thread that reads texts for detectors, so that they never wait behind a step of generation."""

import logging
import threading
from contextlib import closing
from typing import Self, TypeVar

import torch

from trimtab.engine.encoders.passes import EncoderPasses
from trimtab.engine.serving.channel import Channel, send
from trimtab.engine.serving.task_queue import PendingTask, TaskQueue, check_share, on_own_thread
from trimtab.engine.tasks import ANYONE, OnProgress, Task
from trimtab.errors import EngineStopped

T = TypeVar("T")
log = logging.getLogger(__name__)
_IDLE_SECONDS = 0.2


class ReaderThread:
    """A `Reader` with a thread of its own. Use it inside `with`. Each `caller` gets a fair share.

    Its thread ends when it has been idle for a moment, because a pass on torch gives it an OpenMP team, which
    slows down generation for as long as it exists.
    """

    def __init__(self, passes: EncoderPasses, max_queue: int) -> None:
        self.info = passes.info
        self.batch_tokens = 2 * passes.device.batch_tokens  # an encoder's matrices are small
        self.encode = passes
        self._max_queue = max_queue
        self._changed = threading.Condition()  # the lock for the three below
        self._tasks = TaskQueue(self._changed, passes.device)
        self._thread: threading.Thread | None = None
        self._stop_reason: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._stop_reason, thread = self._stop_reason or "The server is shutting down.", self._thread
            self._changed.notify()
        if thread:
            thread.join()

    def check_alive(self) -> None:
        if self._stop_reason:
            raise EngineStopped(self._stop_reason)

    async def run(
        self, task: Task[T], on_progress: OnProgress = lambda _: None, *, caller: str = ANYONE
    ) -> T:
        with closing(Channel[T]()) as result:
            with self._changed:
                self.check_alive()
                check_share(self._tasks.waiting, caller, self._max_queue)
                self._tasks.add(caller, PendingTask(task, result, on_progress))
                if not self._thread:
                    self._thread = threading.Thread(target=self._main, name="reader", daemon=True)
                    self._thread.start()
                self._changed.notify()
            return await result.receive()

    async def compute(self, task: Task[T], on_progress: OnProgress = lambda _: None) -> T:
        return await on_own_thread(task, self.encode.device.claim, on_progress)

    def _main(self) -> None:
        try:
            with torch.inference_mode():
                while self._wait_for_work():
                    send(self._tasks.advance())
        except Exception:
            log.exception("The reader failed")
            self._stop_reason = "The reader failed; restart the server."
        with self._changed:
            if reason := self._stop_reason:
                send((waiter, EngineStopped(reason)) for waiter in self._tasks.channels)

    def _wait_for_work(self) -> bool:
        """Return whether there is a task to advance. If not, the next one starts a new thread."""
        with self._changed:
            self._changed.wait_for(lambda: self._stop_reason or self._tasks, _IDLE_SECONDS)
            if self._stop_reason or not self._tasks:
                self._thread = None
            return self._thread is not None
