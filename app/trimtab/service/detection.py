"""Check texts and build guards for every protocol. What is decided is counted, and kept if a policy asks."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from trimtab.decisions.decision import Decision
from trimtab.decisions.keeping import Keeping
from trimtab.detection.findings import Finding
from trimtab.detection.measures.thresholds import for_topic
from trimtab.detection.specs import AppliedDetector
from trimtab.guards.guard_set import GuardSet, Shared
from trimtab.guards.records import Judged, Record
from trimtab.guards.specs import GuardSpec
from trimtab.policy import Asker, Policy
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
        asker: Asker,
        guards: Sequence[GuardSpec] | None = None,
        with_spans: bool = False,
        parts: Sequence[str] = (),
    ) -> Checked:
        """Score texts with some of a policy's `guards`, or else with all of them.

        `parts` are pieces of the texts. Their findings come last, and are neither counted nor kept.
        """
        guards = policy.guards if guards is None else guards
        redacting = [one for one in policy.guards if one.action == "redact" and one not in guards]
        own, places = replace(policy, guards=(*guards, *redacting), allow=()), tuple(range(len(guards)))
        guard_set, members, keeping = await asyncio.to_thread(self._guard_set, own, asker, "concepts")
        found = await guard_set.choose(places).detect([*texts, *parts], with_spans or bool(keeping))
        for place in places:
            flagged = sum(findings[place].flagged for findings in found[: len(texts)])
            self.metrics.count_texts(guard_set.applied[place].name, len(texts), flagged)
        rows, decisions = [[findings[place] for place in places] for findings in found], list[Decision]()
        if keeping:
            judged = [Judged(None, at, [text], found[at]) for at, text in enumerate(texts)]
            await self._keep(decisions := await keeping.of_texts(guard_set, judged))
            rows = rows if with_spans else [[replace(one, spans=None) for one in row] for row in rows]
        return Checked(rows, members[: len(guards)], [one.id for one in decisions] or None)

    def guard_set(self, policy: Policy, asker: Asker) -> GuardSet:
        return self._guard_set(policy, asker, "guards")[0]

    @again_if_deleted
    def _guard_set(
        self, policy: Policy, asker: Asker, field: str
    ) -> tuple[GuardSet, Members, Keeping | None]:
        members, keeping = list(self.scorers.resolve(field, policy.checks)), None
        for at, topic in enumerate(policy.allow, len(policy.guards)):
            version, applied = members[at]
            if topic.threshold is None and version.threshold_is_own and version.false_positive_rate is None:
                members[at] = (
                    version,
                    replace(applied, threshold=for_topic(version.thresholds, applied.threshold)),
                )
        if asker.policy and policy.keep_decisions and members:
            keeping = Keeping(asker.policy, policy.keep_decisions.days, asker.caller or None, asker.user)
        guard_set = GuardSet(
            policy.checks,
            [applied for _, applied in members],
            self.scorers.chooser(members, asker.caller),
            policy.blocked_text,
            self._shared,
            bool(keeping),
            partial(self._ended, keeping),
        )
        return guard_set, members, keeping

    def _ended(
        self, keeping: Keeping | None, guard_set: GuardSet, record: Record
    ) -> asyncio.Task[None] | None:
        for guard, result in zip(guard_set.guards, guard_set.results(record), strict=True):
            flags = [one.flagged for one in (result.prompt, result.answer) if one]
            if record.written and guard.blocks("answer") and not result.answer:  # it has rewound instead
                flags.append(result.trips > sum(flags))
            self.metrics.count_trips(result.detector.name, result.trips)
            self.metrics.count_texts(result.detector.name, len(flags), sum(flags))
        if not keeping:
            return None
        self._storing.add(task := asyncio.create_task(self._decide(keeping, guard_set, replace(record))))
        task.add_done_callback(self._forget)
        return task

    async def _decide(self, keeping: Keeping, guard_set: GuardSet, record: Record) -> None:
        await self._keep(await keeping.of_choice(guard_set, record))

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
