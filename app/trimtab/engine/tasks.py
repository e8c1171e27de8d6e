"""A task is long work that pauses, so that others have their turn on a model's thread."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TypeAlias, TypeVar

T = TypeVar("T")

JOBS = "(jobs)"
"""The `caller` that background jobs run as. No API key can have this name."""
ANYONE = ""
"""The `caller` of every request to a server that has no API keys."""

Task: TypeAlias = Generator[float, None, T]
"""Long work, written as a generator. It yields its progress from 0 to 1, and returns its result.

Each yield is a pause, in which other requests have their turn and the task may be cancelled.
"""
OnProgress: TypeAlias = Callable[[float], None]


def within(start: float, end: float, task: Task[T]) -> Task[T]:
    """Run `task` as the part of a longer one whose progress goes from `start` to `end`."""
    with closing(task):
        while True:
            try:
                progress = next(task)
            except StopIteration as done:
                result: T = done.value
                return result
            yield start + (end - start) * progress


def finish(task: Task[T]) -> T:
    """Run a task to its end on this thread, without a pause."""
    while True:
        try:
            next(task)
        except StopIteration as done:
            result: T = done.value
            return result


def in_passes(lengths: Sequence[int], batch_tokens: int, read: Callable[[list[int]], None]) -> Task[None]:
    """Give `read` the indexes of a pass's worth of texts at a time, shortest first."""
    batch: list[int] = []
    tokens = 0
    for count, index in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__), 1):
        batch.append(index)
        if (tokens := tokens + lengths[index]) >= batch_tokens or count == len(lengths):
            read(batch)
            batch, tokens = [], 0
            if count < len(lengths):
                yield count / len(lengths)
