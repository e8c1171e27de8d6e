"""Check texts and build guards for every protocol. What is decided is counted, and kept if a policy asks."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from trimtab.decisions.decision import Decision, Keeping, Undecided
from trimtab.detection.findings import Finding
from trimtab.detection.scorer import Scorer
from trimtab.detection.specs import AppliedDetector
from trimtab.guards.guard_set import GuardSet, GuardSpec, Record, Shared, new_decision_id
from trimtab.policy import Policy
from trimtab.service.keeper import Keeper
from trimtab.service.library import again_if_deleted
from trimtab.service.metrics import Metrics
from trimtab.service.scorers import Members, Scorers


@dataclass(frozen=True)
class Checked:
    """What a policy's guards found in some texts."""

    findings: list[list[Finding]]
    """For each text, one for each guard."""
    members: Members
    decision_ids: list[str] | None
    """One for each text, if the policy keeps its decisions."""

    @property
    def applied(self) -> list[AppliedDetector]:
        return [applied for _, applied in self.members]


@dataclass(frozen=True)
class Detection:
    """Scores texts for `/detect` and the moderation protocols, and builds the guards for generation."""

    scorers: Scorers
    metrics: Metrics
    keeper: Keeper
    _shared: Shared = field(default_factory=Shared)
    _storing: set[asyncio.Task[None]] = field(default_factory=set)
    """The event loop would not keep a task alive whose caller has left."""

    async def check(
        self,
        texts: Sequence[str],
        policy: Policy,
        name: str | None,
        caller: str,
        with_spans: bool = False,
        parts: Sequence[str] = (),
    ) -> Checked:
        """Score texts with all of a policy's guards. `name` is the policy's, if it is a stored one.

        `parts` are pieces of the texts. Their findings come last, and are neither counted nor kept.
        """
        scorer, members = await asyncio.to_thread(self.scorers.named, policy.guards, caller)
        keeping = _keeping(policy, name, caller, members)
        found = await scorer.detect([*texts, *parts], with_spans or bool(keeping))
        for place, (_, applied) in enumerate(members):
            flagged = sum(findings[place].flagged for findings in found[: len(texts)])
            self.metrics.count_texts(applied.name, len(texts), flagged)
        ids = [new_decision_id() for _ in texts] if keeping else None
        if keeping and ids:
            await self._keep(list(map(keeping.decide, ids, texts, found)))
        rows = [[findings[place] for place in range(len(members))] for findings in found]
        if keeping and not with_spans:
            rows = [[replace(one, spans=None) for one in row] for row in rows]
        return Checked(rows, members, ids)

    @again_if_deleted
    def guard_set(self, policy: Policy, name: str | None, caller: str) -> GuardSet:
        guards = policy.guards
        members = self.scorers.resolve("guards", guards)
        keeping = _keeping(policy, name, caller, members)

        def of(chosen: Callable[[GuardSpec], bool]) -> Scorer:
            return self.scorers.of(members, [at for at, guard in enumerate(guards) if chosen(guard)], caller)

        return GuardSet(
            guards,
            [applied for _, applied in members],
            {
                "prompt": of(lambda one: "prompt" in one.targets),
                "answer": of(lambda one: "answer" in one.targets),
            },
            of(lambda one: one.blocks("answer")),
            self._shared,
            bool(keeping),
            partial(self._ended, keeping),
        )

    def _ended(
        self, keeping: Keeping | None, guard_set: GuardSet, record: Record
    ) -> asyncio.Task[None] | None:
        for guard, result in zip(guard_set.guards, guard_set.results(record), strict=True):
            flags = [one.flagged for one in (result.prompt, result.answer) if one]
            if record.written is not None and guard.blocks("answer"):  # a guard that rewinds has no finding
                flags.append(result.trips > sum(flags))
            self.metrics.count_trips(result.detector.name, result.trips)
            self.metrics.count_texts(result.detector.name, len(flags), sum(flags))
        if not keeping:
            return None
        self._storing.add(task := asyncio.create_task(self._decide(Undecided.of(keeping, guard_set, record))))
        task.add_done_callback(self._forget)
        return task

    async def _decide(self, undecided: Undecided) -> None:
        await self._keep([await undecided.decide()])

    async def _keep(self, decisions: Sequence[Decision]) -> None:
        try:
            await asyncio.wrap_future(self.keeper.keep(decisions))
        except Exception:
            self.metrics.dropped_decisions.inc(len(decisions))
            raise

    def _forget(self, task: asyncio.Task[None]) -> None:
        """A failure has been counted, and has gone to the caller unless that has left."""
        self._storing.remove(task)
        if not task.cancelled():
            task.exception()


def _keeping(policy: Policy, name: str | None, caller: str, members: Members) -> Keeping | None:
    if not (name and policy.keep_decisions and members):
        return None
    applied = [applied for _, applied in members]
    return Keeping(name, policy.keep_decisions.days, caller or None, policy.guards, applied)
