"""Tracks which slots of the KV cache are free, and who holds the rest. It holds no tensors."""

from collections import Counter

import numpy as np

from trimtab.engine.attention import PAGE
from trimtab.engine.choice import Choice, Request
from trimtab.engine.reader import Slots


def pages_needed(max_batch: int, cache_tokens: int) -> int:
    """How many pages the KV cache needs in order to hold `cache_tokens` tokens.

    That includes the padding's page and, for each place in the batch, the partly filled last pages of a
    choice and two prompts.
    """
    return 1 + cache_tokens // PAGE + 3 * max_batch


class SlotPool:
    """Hands out places in the batch and slots in the KV cache.

    A choice takes every slot that it may need at once, so it never runs short. A request's choices share the
    slots of its prompt: the first prefills it, and the others wait for that.
    """

    def __init__(self, max_batch: int, cache_tokens: int) -> None:
        self.max_batch = self.free_places = max_batch
        self.cache_tokens = self.free_tokens = cache_tokens
        self.choices = Counter[Request]()
        """How many choices each request has running."""
        self.places, self.tokens = Counter[str](), Counter[str]()
        """How many places in the batch, and how many slots, each caller holds."""
        # A stack, so a quiet server touches little memory.
        self._free_pages = list(range(pages_needed(max_batch, cache_tokens) - 1, 0, -1))
        self._prompts: dict[Request, Slots] = {}

    def share(self, caller: str, more_places: int = 0, more_tokens: int = 0) -> float:
        """The fraction that a caller holds of the batch or of the KV cache, whichever is larger."""
        places, tokens = self.places[caller] + more_places, self.tokens[caller] + more_tokens
        return max(places / self.max_batch, tokens / self.cache_tokens)

    def holds_prompt(self, request: Request) -> bool:
        return request in self._prompts

    def tokens_for(self, choice: Choice, count: int) -> int:
        """How many slots `count` choices like this one would take."""
        prompt = 0 if self.holds_prompt(choice.request) else choice.shared
        return prompt + count * (choice.cache_tokens - choice.shared)

    def take(self, choice: Choice) -> None:
        request = choice.request
        if request in self._prompts:
            choice.cached = choice.shared
        else:
            self._prompts[request] = self._take(request.caller, choice.shared)
        own = self._take(request.caller, choice.cache_tokens - choice.shared)
        choice.slots = np.concatenate([self._prompts[request], own])
        self._count(request, 1)

    def give_back(self, choice: Choice) -> None:
        """Free a choice's place and slots, but not the prompt's, which other choices may need."""
        self._give_back(choice.request.caller, choice.slots[choice.shared :])
        self._count(choice.request, -1)

    def drop_idle_prompts(self) -> bool:
        """Free the prompts of requests that have nothing running, and return whether there were any."""
        idle = [request for request in self._prompts if not self.choices[request]]
        for request in idle:
            self.drop_prompt(request)
        return bool(idle)

    def drop_prompt(self, request: Request) -> None:
        self._give_back(request.caller, self._prompts.pop(request))
        del self.choices[request]

    def _count(self, request: Request, change: int) -> None:
        self.free_places -= change
        self.choices[request] += change
        self.places[request.caller] += change

    def _take(self, caller: str, tokens: int) -> Slots:
        pages = np.array([self._free_pages.pop() for _ in range(0, tokens, PAGE)], dtype=np.int64)
        self.free_tokens -= tokens
        self.tokens[caller] += tokens
        return (pages[:, None] * PAGE + np.arange(PAGE)).ravel()[:tokens]

    def _give_back(self, caller: str, slots: Slots) -> None:
        self._free_pages += reversed((slots[::PAGE] // PAGE).tolist())
        self.free_tokens += len(slots)
        self.tokens[caller] -= len(slots)
