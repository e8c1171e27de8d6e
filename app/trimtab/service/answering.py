"""A prompt's answer while the served model writes it, as the request's guards let the caller see it."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

from trimtab.detection.text.stems import across
from trimtab.engine.writer import Delta, FinishReason, Generation, Logprobs, Options
from trimtab.guards.guard_set import GuardResult, GuardSet, Record, ending
from trimtab.guards.rewinder import Rewinder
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
    blocked_text: str

    def results(self, choice: int) -> list[GuardResult]:
        return self.guard_set.results(self._record(choice))

    def decision_id(self, choice: int) -> str | None:
        return self.guard_set.decision_id(self.records[choice])

    def count(self) -> None:
        for choice in range(len(self.records)):
            self.guard_set.count(self._record(choice))

    async def apply(self, deltas: AsyncIterator[Delta], stream: bool) -> AsyncIterator[Delta]:
        """Pass on deltas, with the policy's text for a blocked answer, and judge each choice that ends.

        Under a controller, tokens come in bursts. The last of a burst carries all of its text, so that the
        text so far is always one that the guard has judged.
        """
        drawn, held, sent = Counter[int](), defaultdict[int, list[Delta]](list), defaultdict[int, str](str)
        replaceable = self.blocked_text and not stream
        async for delta in deltas:
            index, reason = delta.index, delta.finish_reason
            drawn[index] += 1
            held[index].append(delta)
            passed = not self.controllers or self.controllers[index].passed(drawn[index])
            if not reason and (replaceable or not passed):
                continue
            burst = held.pop(index)
            text = "".join(one.text for one in burst)
            if reason and not self.guard_set.flagging((record := self.records[index]).prompt):
                record.written, record.halted = sent[index] + text, reason == "content_filter"
            if reason == "content_filter" and replaceable:
                burst, text = [replace(one, logprobs=None) for one in burst], ""
            sent[index] += text
            if reason:
                await self._report_on(index, sent[index])
                await self.guard_set.conclude(self._record(index))
            if reason == "content_filter":
                text += ending(self.blocked_text, sent[index])
            for one in burst:
                yield replace(one, text=text if one is burst[-1] else "")

    async def _report_on(self, choice: int, text: str) -> None:
        """Score a finished choice for the guards that only report, which have no say while it is written."""
        guards = self.guard_set.guards
        if text and any(one.action == "report" and "answer" in one.targets for one in guards):
            found = await self.guard_set.judge("answer", [text, *across(self.stem, text)])
            self.records[choice].answer = {
                at: one for at, one in found.items() if guards[at].action == "report"
            }

    def _record(self, choice: int) -> Record:
        trips = self.controllers[choice].trips if self.controllers else None
        return replace(self.records[choice], earlier_trips=Counter(trips))


@dataclass(frozen=True)
class ActiveGeneration:
    """A generation under way, with what was applied to it. The caller must close it."""

    generation: Generation
    prompt_text: str
    interventions: list[Explicit]
    guarding: Guarding
    balancer: Balancer | None
    metrics: Metrics
    asked_at: float
    prompt_logprobs: list[Logprobs] = field(default_factory=list)
    """Those of the prompt's tokens after the first, if the request asked for them."""

    @property
    def prompt_is_blocked(self) -> bool:
        return bool(self.guarding.guard_set.flagging(self.guarding.records[0].prompt))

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
