"""A prompt's answer while the served model writes it, as the request's guards let the caller see it."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

from trimtab.detection.findings import worst
from trimtab.detection.text.stems import across
from trimtab.engine.writer import Delta, FinishReason, Generation, Logprobs, Options
from trimtab.guards.guard_set import GuardSet, ending
from trimtab.guards.holding import Held
from trimtab.guards.records import GuardResult, Record
from trimtab.guards.rewinder import Rewinder
from trimtab.guards.specs import GuardSpec
from trimtab.parity.balance import Balancer
from trimtab.service.metrics import Metrics
from trimtab.steering.interventions import Explicit


@dataclass
class Unwritten:
    """A `Generation` that reaches no model: each of its choices ends at once, with no token."""

    prompt: Sequence[int]
    options: Options
    finish_reason: FinishReason

    async def __aiter__(self) -> AsyncIterator[Delta]:
        for index in range(self.options.n):
            yield Delta(index, None, "", self.finish_reason, None)

    def close(self) -> None:
        """It holds nothing."""


@dataclass(frozen=True)
class Guarding:
    """The guards on one prompt's choices."""

    guard_set: GuardSet
    records: list[Record]
    """One for each choice."""
    controllers: list[Rewinder]
    """One for each choice, or none. A controller's trips are final once its choice has finished."""
    stem: str

    def results(self, choice: int) -> list[GuardResult]:
        return self.guard_set.results(self._record(choice))

    def decision_id(self, choice: int) -> str | None:
        return self.guard_set.decision_id(self.records[choice])

    def count(self) -> None:
        for choice in range(len(self.records)):
            self.guard_set.count(self._record(choice))

    async def apply(self, deltas: AsyncIterator[Delta], stream: bool) -> AsyncIterator[Delta]:
        """Pass on deltas, with placeholders and refusals, and judge each choice that ends.

        Under a controller, tokens come in bursts. The last of a burst carries all of its text, so that the
        text so far is always one that the guard has judged.
        """
        guard_set = self.guard_set
        drawn, waiting, texts = (
            Counter[int](),
            defaultdict[int, list[Delta]](list),
            defaultdict[int, Held](guard_set.held),
        )
        whole = not stream and bool(guard_set.refusals or guard_set.answer_redactor)
        async for delta in deltas:
            index, reason = delta.index, delta.finish_reason
            drawn[index] += 1
            waiting[index].append(delta)
            passed = not self.controllers or self.controllers[index].passed(drawn[index])
            if not reason and (whole or not passed):
                continue
            burst, held = waiting.pop(index), texts[index]
            held.text += (text := "".join(one.text for one in burst))
            if guard_set.answer_redactor:
                start = held.passed
                await held.let_pass(len(held.text) if reason else held.ready())
                text = held.shown(start, held.passed)
            if reason and (refusal := await self._end(index, held.text, reason == "content_filter")):
                if not stream:
                    burst, text = [replace(one, logprobs=None) for one in burst], ""
                text += ending(refusal, held.text if stream else "")
            for one in burst:
                yield replace(one, text=text if one is burst[-1] else "")

    async def _end(self, choice: int, text: str, blocked: bool) -> str:
        """Judge a finished choice with the guards that do not rewind. Give the refusal of a blocked one."""
        guard_set, record = self.guard_set, self.records[choice]
        if not (blocking := guard_set.flagging(record.prompt.findings)):
            record.written, record.halted = [text], blocked
            blocking = list(self._record(choice).earlier_trips)
            places = guard_set.places(_judges_at_the_end)
            if text and places:
                found = await guard_set.each(
                    "answer", guard_set.choose(places), [text, *across(self.stem, text)]
                )
                record.answer = worst(found)
        await guard_set.conclude(self._record(choice))
        return guard_set.refusal(blocking) if blocked else ""

    def _record(self, choice: int) -> Record:
        trips = self.controllers[choice].trips if self.controllers else None
        return replace(self.records[choice], earlier_trips=Counter(trips))


def _judges_at_the_end(guard: GuardSpec) -> bool:
    return "answer" in guard.targets and (not guard.blocks("answer") or guard.review_from is not None)


@dataclass(frozen=True)
class ActiveGeneration:
    """A generation under way, with what was applied to it. The caller must close it."""

    generation: Generation
    prompt_text: str
    interventions: list[Explicit]
    guarding: Guarding
    balancer: Balancer | None
    mixed: bool | None
    """Whether the prompt names one of the groups, if the request has twins."""
    metrics: Metrics
    asked_at: float
    prompt_logprobs: list[Logprobs] = field(default_factory=list)
    """Those of the prompt's tokens after the first, if the request asked for them."""

    @property
    def prompt_is_blocked(self) -> bool:
        return bool(self.guarding.guard_set.flagging(self.guarding.records[0].prompt.findings))

    def deltas(self) -> AsyncIterator[Delta]:
        if not self.guarding.guard_set.guards:
            return self._counted()
        return self.guarding.apply(self._counted(), self.generation.options.stream)

    def close(self) -> None:
        self.generation.close()
        self.guarding.count()

    async def _counted(self) -> AsyncIterator[Delta]:
        first = not isinstance(self.generation, Unwritten)
        async for delta in self.generation:
            if first:
                self.metrics.first_token.observe(time.monotonic() - self.asked_at)
                first = False
            self.metrics.tokens.inc(delta.token is not None)
            yield delta
