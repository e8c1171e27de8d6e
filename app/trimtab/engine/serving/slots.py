"""Tracks which slots of the KV cache are free, and who holds the rest. It holds no tensors."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from trimtab.engine.inspector import Slots
from trimtab.engine.serving.choice import Choice, Request
from trimtab.engine.serving.prefixes import Pages, page_names
from trimtab.engine.step.attention import PAGE, pages_needed


class SlotPool:
    """Hands out places in the batch and slots in the KV cache.

    A choice takes every slot that it may need at once, so it never runs short. A request's choices share the
    whole pages of its prompt: the first prefills it, and the others wait for that. Pages that an earlier
    request has computed are shared too, yet count in full for each holder.
    """

    def __init__(self, max_batch: int, cache_tokens: int, causal: bool) -> None:
        self.max_batch = self.free_places = max_batch
        self.cache_tokens = self.free_tokens = cache_tokens
        self.choices = Counter[Request]()
        """How many choices each request has running."""
        self.places, self.tokens = Counter[str](), Counter[str]()
        """How many places in the batch, and how many slots, each caller holds."""
        self._pages = Pages(pages_needed(max_batch, cache_tokens, causal))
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
        return prompt + count * choice.own_tokens

    def take(self, choice: Choice) -> None:
        request, own_tokens = choice.request, choice.longest - choice.shared
        # The prompt's last token is run in any case, for its logits, and again after a rewind.
        names = _names(choice, len(request.prompt) - 1)
        if request in self._prompts:
            choice.cached = choice.shared
        else:
            self._prompts[request], choice.cached = self._take(request.caller, choice.shared, names)
        if choice.shared:
            own, _ = self._take(request.caller, own_tokens, ())
        else:  # its own slots hold the prompt too
            own, choice.cached = self._take(request.caller, own_tokens, names)
        choice.slots = np.concatenate([self._prompts[request], own])
        choice.spare = [
            self._take(request.caller, length + -length % PAGE, ())[0] for length in request.options.spare
        ]
        self._count(request, 1)

    def publish(self, choice: Choice) -> None:
        """Let later requests use what is cached of a choice's prompt and, once it is over, of its answer."""
        if choice.cached >= (prompt := len(choice.request.prompt)):  # or it may be waiting for a sibling's
            final = choice.cached if choice.over and not choice.shared else prompt - 1
            self._pages.name(_pages_of(choice.slots), _names(choice, final))

    def give_back(self, choice: Choice) -> None:
        """Free a choice's place and slots, but not the prompt's, which other choices may need."""
        for slots in (choice.slots[choice.shared :], *choice.spare):
            self._give_back(choice.request.caller, slots)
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

    def _take(self, caller: str, tokens: int, names: Iterable[bytes]) -> tuple[Slots, int]:
        """Take slots for some tokens, and say how many of those are already computed."""
        pages, known = self._pages.take(-(-tokens // PAGE), names)
        self.free_tokens -= tokens
        self.tokens[caller] += tokens
        slots = np.array(pages, dtype=np.int64)[:, None] * PAGE + np.arange(PAGE)
        return slots.ravel()[:tokens], known * PAGE

    def _give_back(self, caller: str, slots: Slots) -> None:
        self._pages.give_back(_pages_of(slots))
        self.free_tokens += len(slots)
        self.tokens[caller] -= len(slots)


def _pages_of(slots: Slots) -> list[int]:
    pages: list[int] = (slots[::PAGE] // PAGE).tolist()
    return pages


def _names(choice: Choice, tokens: int) -> Iterable[bytes]:
    root = choice.request.prefix_root
    return page_names(root, choice.tokens[:tokens]) if root else ()
