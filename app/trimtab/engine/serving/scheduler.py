"""Chooses what runs in the next step, so that callers share the engine fairly. It holds no tensors."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from trimtab.engine.inspector import Slots
from trimtab.engine.serving.choice import Choice, Request
from trimtab.engine.serving.slots import SlotPool
from trimtab.engine.tasks import JOBS
from trimtab.engine.writer import Load

Batch: TypeAlias = list[tuple[Choice, int]]
"""Each choice in a step, with how many of its tokens the step takes."""
_Queued: TypeAlias = deque[Choice]
"""The choices of one request that are waiting to run."""


def serves_users(choices: Iterable[Choice]) -> bool:
    return any(choice.request.caller != JOBS for choice in choices)


class Scheduler:
    """Admits choices to the batch: first those of the caller that holds the least, in order of arrival.

    If there is no room, a caller that holds much more has choices preempted: they give their slots back, and
    are prefilled again later. An exclusive request is never preempted, as that would change its rounding. So
    it may hold only a quarter of the engine, and all of them together half.
    """

    def __init__(
        self,
        max_batch: int,
        cache_tokens: int,
        prefill_tokens: int,
        copy: Callable[[Slots, Slots], None],
        causal: bool = True,
    ) -> None:
        """`copy` copies the contents of some slots into others."""
        self._copy = copy
        self._pool = SlotPool(max_batch, cache_tokens, causal)
        self._prefill_tokens = prefill_tokens
        self._waiting: dict[str, list[_Queued]] = {}
        self._running: list[Choice] = []
        self._prefilling: list[Choice] = []  # those that have yet to publish their prompt

    @property
    def load(self) -> Load:
        return Load(len(self._running), sum(self.waiting.values()), self._pool.free_tokens)

    @property
    def waiting(self) -> dict[str, int]:
        """How many requests each caller has in line."""
        return {caller: len(line) for caller, line in self._waiting.items()}

    @property
    def choices(self) -> list[Choice]:
        return self._running + [one for line in self._waiting.values() for queued in line for one in queued]

    def add(self, choices: Sequence[Choice]) -> None:
        self._waiting.setdefault(choices[0].request.caller, []).append(deque(choices))

    def schedule(self) -> dict[Request | None, Batch]:
        """The batches that could run now: the shared one under None, and each exclusive request's own."""
        self._hand_on_prompts()  # before a choice that has finished gives its slots back
        self._retire()
        self._admit()  # before idle prompts are freed, since a request's other choices may need them
        if self._pool.drop_idle_prompts():
            self._admit()
        self._hand_on_prompts()
        members: dict[Request | None, list[Choice]] = defaultdict(list, {None: []})
        for choice in self._running:
            if not choice.request.paused:
                members[choice.request if choice.request.options.exclusive else None].append(choice)
        return {lane: batch for lane, choices in members.items() if (batch := self._batch(choices))}

    def _hand_on_prompts(self) -> None:
        """Copy the end of a prompt, which fills no page, from a choice that has read it to the others."""
        donors = {one.request: one for one in self._running if one.cached >= one.common > one.shared}
        for choice in self._running if donors else ():
            if choice.cached < choice.common and choice.request in donors:
                rest, choice.cached = slice(choice.shared, choice.common), choice.common
                self._copy(donors[choice.request].slots[rest], choice.slots[rest])

    def _batch(self, choices: Sequence[Choice]) -> Batch:
        """Decide how many tokens each choice runs. A long prompt is prefilled in chunks, beside decoding."""
        batch: Batch = []
        budget, unread = self._prefill_tokens, set[Request]()
        allowed = self._prefill_allowances({choice.request.caller for choice in choices})
        for choice in choices:
            if (request := choice.request) in unread:
                continue
            count = len(choice.tokens) - choice.cached
            if count > 1:
                room = max(min(budget, allowed[request.caller]), 0)
                if room:  # an encoder's source cannot be cut, so it may overdraw the budget
                    room = max(room, choice.source + 1 - choice.cached)
                if count > room or choice.cached < choice.common > choice.shared:
                    unread.add(request)
                count = min(count, room)
                budget -= count
                allowed[request.caller] -= count
            if count:
                batch.append((choice, count))
        return batch

    def _prefill_allowances(self, callers: set[str]) -> dict[str, int]:
        """How many tokens each caller may prefill in this step.

        Prefill slows a step for everyone. So a caller with more than the mean share gets smaller chunks, and
        so do jobs while a user is in the batch.
        """
        whole, shares = self._prefill_tokens, {one: self._pool.share(one) for one in callers - {JOBS}}
        heavy = [one for one, share in shares.items() if share * len(shares) > sum(shares.values()) + 1e-9]
        allowed = dict.fromkeys(callers, whole) | {one: max(whole // 4 // len(heavy), 2) for one in heavy}
        return allowed | ({JOBS: whole // 8} if shares else {})

    def _retire(self) -> None:
        """Take back the slots of each choice that has finished, failed or been cancelled."""
        prefilling, self._prefilling = self._prefilling, []
        for choice in prefilling:
            if choice.cached >= len(choice.request.prompt):
                self._pool.publish(choice)
            elif not choice.over:
                self._prefilling.append(choice)
        running, self._running = self._running, []
        for choice in running:
            if choice.over:
                self._pool.publish(choice)
                self._pool.give_back(choice)
            else:
                self._running.append(choice)
        lines = ((caller, [r for r in line if not r[0].over]) for caller, line in self._waiting.items())
        self._waiting = {caller: line for caller, line in lines if line}

    def _admit(self) -> None:
        # An exclusive request refills the places that it has, so its steps do not depend on anybody else.
        for queued in [queued for line in self._waiting.values() for queued in line]:
            if (request := queued[0].request).options.exclusive and self._pool.holds_prompt(request):
                self._start(queued, self._width(queued[0]) - self._pool.choices[request])
        while self._admit_next():
            continue

    def _admit_next(self) -> bool:
        """Start the next waiting choice that can run, and return whether there was one.

        Once a choice has to wait for room, only those that will end before the running ones may overtake it.
        """
        horizon, tried = None, set[str]()
        for queued in self._line():
            choice, caller = queued[0], queued[0].request.caller
            if horizon is not None and choice.tokens_left * len(queued) > horizon:
                continue
            count = self._width(choice) if choice.request.options.exclusive else 1
            tokens = self._pool.tokens_for(choice, count)
            if choice.request.options.exclusive and not self._may_be_exclusive(caller, count, tokens):
                continue
            fits = count <= self._pool.free_places and tokens <= self._pool.free_tokens
            if fits or (caller not in tried and self._preempt_for(caller, count, tokens)):
                self._start(queued, count)
                return True
            tried.add(caller)
            if horizon is None:
                horizon = max((one.tokens_left for one in self._running), default=0)
        return False

    def _line(self) -> Iterator[_Queued]:
        """The waiting requests in order of admission, from the caller that holds the least.

        Of one caller's requests, one with nothing running goes before the rest of another's `n`.
        """
        for caller in sorted(self._waiting, key=self._pool.share):
            line = self._waiting[caller]
            yield from (queued for queued in line if not self._pool.choices[queued[0].request])
            yield from (queued for queued in line if self._pool.choices[queued[0].request])

    def _start(self, queued: _Queued, count: int) -> None:
        caller = queued[0].request.caller
        for _ in range(min(count, len(queued))):
            self._pool.take(choice := queued.popleft())
            self._running.append(choice)
            self._prefilling.append(choice)
        if not queued:
            self._waiting[caller].remove(queued)
            if not self._waiting[caller]:
                del self._waiting[caller]

    def _width(self, choice: Choice) -> int:
        """How many of an exclusive request's choices run at once. It depends on the request alone."""
        by_cache = (self._pool.cache_tokens // 4 - choice.shared) // choice.own_tokens
        return max(min(choice.request.options.n, self._pool.max_batch // 4, by_cache), 1)

    def _may_be_exclusive(self, caller: str, places: int, tokens: int) -> bool:
        """Whether an exclusive request may start: one per caller, and together within half of the engine.

        One that would be the only exclusive request always may.
        """
        others = [choice for choice in self._running if choice.request.options.exclusive]
        if any(choice.request.caller == caller for choice in others):
            return False
        tokens += sum(one.own_tokens for one in others)
        tokens += sum({one.request: one.shared for one in others}.values())
        within_half = (
            2 * (places + len(others)) <= self._pool.max_batch and 2 * tokens <= self._pool.cache_tokens
        )
        return within_half or not others

    def _preempt_for(self, caller: str, places: int, tokens: int) -> bool:
        """Make this much room by preempting the callers that hold most, or return False and do nothing."""
        pool = self._pool
        # A second prefill is waste, so a running caller preempts only those with over twice its share.
        least = pool.share(caller, places, tokens) * (2 if pool.places[caller] else 1)
        rich = {one for one in +pool.places if one != JOBS and pool.share(one) > least}
        if caller == JOBS or not rich:
            return False
        candidates: dict[str, list[Choice]] = defaultdict(list)
        for choice in self._running:
            request = choice.request
            if request.caller in rich and not (request.options.exclusive or request.paused):
                candidates[request.caller].append(choice)

        victims: list[Choice] = []
        lost_places, lost_tokens, lost_choices = Counter[str](), Counter[str](), Counter[Request]()

        def share(one: str) -> float:
            return pool.share(one, -lost_places[one], -lost_tokens[one])

        while places > pool.free_places + len(victims) or tokens > pool.free_tokens + lost_tokens.total():
            victim_of = max((one for one in candidates if candidates[one]), key=share, default=None)
            if victim_of is None or share(victim_of) <= least:
                return False
            # The newest has the least to prefill again, and is never the one prefilling a shared prompt.
            victim = candidates[victim_of].pop()
            if victim.is_catching_up and pool.places[victim_of] - lost_places[victim_of] == 1:
                continue  # or a caller with one long text might never get further
            victims.append(victim)
            lost_places[victim_of] += 1
            lost_choices[victim.request] += 1
            its_last = lost_choices[victim.request] == pool.choices[victim.request]
            lost_tokens[victim_of] += victim.own_tokens + victim.shared * its_last
        for victim in victims:
            self._preempt(victim)
        return True

    def _preempt(self, choice: Choice) -> None:
        self._running.remove(choice)
        self._pool.give_back(choice)
        if not self._pool.choices[choice.request]:
            self._pool.drop_prompt(choice.request)
        choice.forget_cache()
        line = self._waiting.setdefault(choice.request.caller, [])
        if queued := next((one for one in line if one[0].request is choice.request), None):
            queued.appendleft(choice)
        else:
            line.insert(0, deque([choice]))
