"""Which choices run in the next step, and which cache slots they hold. No tensors here."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from trimtab.engine.cache import PAGE, Slots
from trimtab.engine.choice import Choice
from trimtab.engine.generation import Generation

Batch: TypeAlias = list[tuple[Choice, int]]
"""Each choice in a step, with how many of its tokens the step takes."""


@dataclass(frozen=True)
class Load:
    running: int
    """Choices in the batch."""
    waiting: int
    """Requests with a choice that is not yet in it."""
    free_cache_tokens: int


def pages_needed(max_batch: int, cache_tokens: int) -> int:
    """With the padding's page, and for each place in the batch the ends of a choice and of two prompts."""
    return 1 + cache_tokens // PAGE + 3 * max_batch


def serves_users(choices: Iterable[Choice]) -> bool:
    return not all(choice.generation.background for choice in choices)


class Scheduler:
    """First come, first served. A choice reserves every slot that it may need, so it is never evicted.

    A request's choices share the slots of its prompt. The first reads it, and the others wait for that.
    """

    def __init__(self, max_batch: int, cache_tokens: int, prompt_tokens_per_step: int) -> None:
        self._max_batch = max_batch
        self._prompt_tokens_per_step = prompt_tokens_per_step
        self._free_tokens = cache_tokens
        # A stack, so a quiet server touches little memory.
        self._free_pages = list(range(pages_needed(max_batch, cache_tokens) - 1, 0, -1))
        self._waiting: deque[deque[Choice]] = deque()
        self._running: list[Choice] = []
        self._prompts: dict[Generation, Slots] = {}

    @property
    def load(self) -> Load:
        return Load(len(self._running), len(self._waiting), self._free_tokens)

    @property
    def choices(self) -> list[Choice]:
        return self._running + [choice for request in self._waiting for choice in request]

    def add(self, request: Iterable[Choice]) -> None:
        self._waiting.append(deque(request))

    def schedule(self) -> Batch:
        self._retire()
        self._admit()  # before prompts are let go, since the rest of an `n` may want them
        if unused := self._prompts.keys() - {choice.generation for choice in self._running}:
            for generation in unused:
                self._give_back(self._prompts.pop(generation))
            self._admit()
        batch: Batch = []
        budget = self._prompt_tokens_per_step
        kept_for_users = budget * 7 // 8 if serves_users(self._running) else 0
        unread: set[Generation] = set()
        for choice in self._running:
            if choice.generation.paused or choice.generation in unread:
                continue
            count = len(choice.tokens) - choice.cached
            if count > 1:  # a long prompt goes in slices, beside the rows that are writing
                room = max(budget - kept_for_users, 0) if choice.generation.background else budget
                if count > room:
                    unread.add(choice.generation)
                count = min(count, room)
                budget -= count
            if count:
                batch.append((choice, count))
        return batch

    def _retire(self) -> None:
        """The only place where a choice's slots come back, whether it finished, failed or was cancelled."""
        running, self._running = self._running, []
        for choice in running:
            if choice.over:
                self._give_back(choice.slots[choice.shared :])
            else:
                self._running.append(choice)
        self._waiting = deque(request for request in self._waiting if not request[0].over)

    def _admit(self) -> None:
        served = {choice.generation for choice in self._running}
        while self._waiting and self._fits((request := self._next_in_line(served))[0]):
            choice = request.popleft()
            if not request:
                self._waiting.remove(request)
            if choice.generation in self._prompts:
                choice.cached = choice.shared
            else:
                self._prompts[choice.generation] = self._take(choice.shared)
            own = self._take(choice.cache_tokens - choice.shared)
            choice.slots = np.concatenate([self._prompts[choice.generation], own])
            self._running.append(choice)
            served.add(choice.generation)

    def _next_in_line(self, served: set[Generation]) -> deque[Choice]:
        """A request with nothing running goes before the rest of another's `n`. Exclusive ones keep order."""
        line = takewhile(lambda request: not request[0].generation.options.exclusive, self._waiting)
        unserved = (request for request in line if request[0].generation not in served)
        return next(unserved, self._waiting[0])

    def _fits(self, choice: Choice) -> bool:
        if self._running:
            mine, theirs = choice.generation, self._running[0].generation
            if mine is not theirs and (mine.options.exclusive or theirs.options.exclusive):
                return False
        needed = choice.cache_tokens - (choice.shared if choice.generation in self._prompts else 0)
        return len(self._running) < self._max_batch and needed <= self._free_tokens

    def _take(self, tokens: int) -> Slots:
        pages = np.array([self._free_pages.pop() for _ in range(0, tokens, PAGE)], dtype=np.int64)
        self._free_tokens -= tokens
        return (pages[:, None] * PAGE + np.arange(PAGE)).ravel()[:tokens]

    def _give_back(self, slots: Slots) -> None:
        self._free_pages += reversed((slots[::PAGE] // PAGE).tolist())
        self._free_tokens += len(slots)
