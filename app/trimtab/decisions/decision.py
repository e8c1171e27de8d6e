"""A decision, and how one is made from what a request's guards found."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, Self, TypeAlias

from trimtab.detection.findings import Span
from trimtab.detection.scorer import Findings
from trimtab.detection.specs import AppliedDetector
from trimtab.errors import TrimtabError
from trimtab.guards.guard_set import GuardSet, GuardSpec, Record, Target
from trimtab.sentences.labelled import NOT_TEXT

Outcome: TypeAlias = Literal["blocked", "rewritten", "reported", "passed"]
_GRAVITY: tuple[Outcome, ...] = ("passed", "reported", "rewritten", "blocked")


@dataclass(frozen=True)
class GuardScore:
    """One guard's part in a decision."""

    concept: str
    version: int
    threshold: float
    score: float
    flagged: bool
    spans: list[Span]
    mark: bool | None = None
    """Whether a moderator has said that the text shows the concept."""


@dataclass(frozen=True)
class Mark:
    """What a moderator has said of a decision's text. It has its own copy, and outlives the decision."""

    decision_id: str
    concept: str
    text: str
    positive: bool
    marked_at: datetime
    overruled: bool
    """Whether an upload has since given the text the other label."""


@dataclass(frozen=True)
class Decision:
    """One text, with what a policy's guards made of it."""

    id: str
    created_at: datetime
    expires_at: datetime
    policy: str
    key: str | None
    target: Target | Literal["text"]
    action: Outcome
    text: str
    guard_scores: list[GuardScore]

    @property
    def flagged(self) -> bool:
        return self.action != "passed"

    @property
    def gravity(self) -> tuple[int, float]:
        """Higher for the decision that a moderator should rather see."""
        return _GRAVITY.index(self.action), max(
            (one.score - one.threshold for one in self.guard_scores), default=-1
        )


@dataclass(frozen=True)
class Keeping:
    """What all the decisions of one request share."""

    policy: str
    days: float
    key: str | None
    guards: Sequence[GuardSpec]
    applied: Sequence[AppliedDetector]

    def decide(self, decision_id: str, text: str, findings: Findings) -> Decision:
        guard_scores = [
            GuardScore(used.name, used.version, used.threshold, found.score, found.flagged, found.spans or [])
            for used, found in ((self.applied[place], findings[place]) for place in sorted(findings))
        ]
        actions = {self.guards[place].action for place, found in findings.items() if found.flagged}
        action: Outcome = "blocked" if "block" in actions else "reported" if actions else "passed"
        now = datetime.now(UTC)
        expires_at = now + timedelta(days=self.days)
        return Decision(
            decision_id, now, expires_at, self.policy, self.key, "text", action, text, guard_scores
        )


@dataclass(frozen=True)
class Undecided:
    """A choice that has ended. A text is scored again if it lacks spans or scores."""

    keeping: Keeping
    guard_set: GuardSet
    record: Record
    texts: dict[Target, str]
    found: dict[Target, Findings]

    @classmethod
    def of(cls, keeping: Keeping, guard_set: GuardSet, record: Record) -> Self:
        found: dict[Target, Findings] = {"prompt": record.prompt, "answer": record.answer}
        texts = {target: guard_set.gravest_text(findings) for target, findings in found.items() if findings}
        if record.written is not None:
            texts["answer"] = record.written
        # A model can write NUL, which PostgreSQL refuses.
        texts = {its: NOT_TEXT.sub("\ufffd", text) for its, text in texts.items() if guard_set.scorers[its]}
        if not texts:
            texts = {guard_set.guards[0].targets[0]: ""}  # the caller has an id all the same
        return cls(keeping, guard_set, replace(record, prompt={}, answer={}), texts, found)

    async def decide(self) -> Decision:
        """The decision on the prompt or on the answer, whichever is graver."""
        record, decisions = self.record, []
        for target, text in self.texts.items():
            findings = await self._findings(target, text)
            made = replace(self.keeping.decide(record.id, text, findings), target=target)
            if target == "answer" and made.action != "blocked" and any(record.earlier_trips.values()):
                guard_scores = [
                    replace(guard_score, flagged=guard_score.flagged or record.earlier_trips[place] > 0)
                    for place, guard_score in zip(sorted(findings), made.guard_scores, strict=True)
                ]
                made = replace(
                    made, action="blocked" if record.halted else "rewritten", guard_scores=guard_scores
                )
            decisions.append(made)
        return max(decisions, key=lambda one: one.gravity)

    async def _findings(self, target: Target, text: str) -> Findings:
        """If the text cannot be scored again, the decision is still kept, with what the guards had found."""
        found = self.found[target]
        complete = len(found) == sum(target in guard.targets for guard in self.guard_set.guards)
        if not (complete and all(one.text == text and not one.flagged for one in found.values())):
            with suppress(TrimtabError):
                (found,) = await self.guard_set.scorers[target].detect([text], with_spans=True)
        return found
