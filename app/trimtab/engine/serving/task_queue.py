"""Tasks that wait for a model's thread, where callers take turns, and tasks with a thread of their own."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from trimtab.engine.serving.channel import Channel, Message
from trimtab.engine.step.device import Device
from trimtab.engine.tasks import JOBS, OnProgress, Task
from trimtab.errors import OutOfMemory, Overloaded

T = TypeVar("T")


@dataclass(frozen=True)
class PendingTask:
    """A task that is queued for a model's thread, with the channel that its result goes to."""

    steps: Task[Any]
    result: Channel[Any]
    on_progress: OnProgress = lambda _: None
    resumes_a_step: bool = False
    """Whether it finishes the step of a paused request. Its result is then that step's messages."""


class TaskQueue:
    """Each caller's waiting tasks. Hold `lock` around every use but `advance`, which takes it itself."""

    def __init__(self, lock: threading.Condition, device: Device) -> None:
        self._lock = lock
        self._device = device
        self._tasks: dict[str, deque[PendingTask]] = {}  # the caller whose turn it is comes first

    def __bool__(self) -> bool:
        return bool(self._tasks)

    @property
    def next_caller(self) -> str:
        """The caller whose turn it is."""
        return next(iter(self._tasks))

    @property
    def next_resumes_a_step(self) -> bool:
        return self._tasks[self.next_caller][0].resumes_a_step

    @property
    def waiting(self) -> dict[str, int]:
        """How many requests each caller has here."""
        return {caller: sum(not one.resumes_a_step for one in its) for caller, its in self._tasks.items()}

    @property
    def channels(self) -> set[Channel[Any]]:
        return {task.result for tasks in self._tasks.values() for task in tasks}

    def add(self, caller: str, task: PendingTask) -> None:
        self._tasks.setdefault(caller, deque()).append(task)

    def advance(self) -> list[Message]:
        """Run the first caller's first task to its next yield, and move both to the back of their queues."""
        with self._lock:
            caller, tasks = next(iter(self._tasks.items()))
            cancelled = [one for its in self._tasks.values() for one in its if one.result.closed]
        # Or this task might run their pooled rows, and write to slots that another request has by now.
        for one in cancelled:
            one.steps.close()
        task = tasks[0]
        outcome: list[Message] | None = None
        try:
            if not task.result.closed:
                task.on_progress(next(task.steps))
        except StopIteration as done:
            outcome = done.value if task.resumes_a_step else [(task.result, done.value)]
        except torch.OutOfMemoryError:
            outcome = [(task.result, OutOfMemory())]
        except Exception as error:
            self._device.check()  # raises if the device is broken, which stops the model's thread
            outcome = [(task.result, error)]
        if not (goes_on := outcome is None and not task.result.closed):
            task.steps.close()  # here, and not on whichever thread drops the last reference to it
        with self._lock:
            del self._tasks[caller]
            tasks.popleft()
            if goes_on:
                tasks.append(task)
            if tasks:
                self._tasks[caller] = tasks
        return outcome or []


def check_share(waiting: Mapping[str, int], caller: str, max_queue: int) -> None:
    """Refuse a caller if the queue is full, unless it has less than an equal part of it."""
    part, total = max(max_queue // len(waiting.keys() | {caller}), 1), sum(waiting.values())
    if total >= max_queue and waiting.get(caller, 0) >= part and caller != JOBS:
        raise Overloaded(f"The queue is full, with {total} requests waiting. Try again shortly.")


async def on_own_thread(
    task: Task[T], begin: Callable[[], None], on_progress: OnProgress = lambda _: None
) -> T:
    """Run a task on a new thread, which first calls `begin`. It can be cancelled whenever it yields."""

    @torch.inference_mode()
    def advance() -> list[T]:
        try:
            on_progress(next(task))
        except StopIteration as done:
            return [done.value]
        return []

    with ThreadPoolExecutor(1, initializer=begin) as thread:
        while not (result := await asyncio.wrap_future(thread.submit(advance))):
            continue
    return result[0]
