"""A request's guards, as they apply to its prompt and to its answer."""

import hashlib
import secrets
from asyncio import Future, shield
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from cachetools import LRUCache

from trimtab.detection.findings import Finding
from trimtab.detection.growing import Backlog, Follower
from trimtab.detection.scorer import Findings, Scorer, worst
from trimtab.detection.specs import AppliedDetector, DetectorSpec
from trimtab.detection.text.parts import Names
from trimtab.errors import TrimtabError, check_limit
from trimtab.guards.rewinder import Rewinder

Target: TypeAlias = Literal["prompt", "answer"]
Action: TypeAlias = Literal["block", "report"]

_REMEMBERED = 8192  # texts
_MOST_NOTED = 32


@dataclass(frozen=True)
class GuardSpec(DetectorSpec):
    """A guard as a request or a policy names it."""

    on: tuple[Target, ...] | None = None
    """Left out, it judges answers, and also prompts that are messages."""
    action: Action = "block"

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.on or ("answer",)

    def blocks(self, target: Target) -> bool:
        return self.action == "block" and target in self.targets


def new_decision_id() -> str:
    return secrets.token_hex(12)


@dataclass
class Record:
    """What a request's guards have found in one choice and its prompt, by the guards' places."""

    prompt: Findings = field(default_factory=dict)
    answer: Findings = field(default_factory=dict)
    earlier_trips: Counter[int] = field(default_factory=Counter)
    """Trips on text that was taken back, by a rewind or by asking again."""
    written: str | None = None
    """The served model's answer, once it has ended."""
    halted: bool = False
    """Whether that ended because its rewinds were used up."""
    id: str = field(default_factory=new_decision_id)


@dataclass(frozen=True)
class GuardResult:
    """What one guard did to a choice. A finding is None if there was no such text for it to score."""

    detector: AppliedDetector
    action: Action
    trips: int
    prompt: Finding | None
    answer: Finding | None
    unjudged: list[str]
    """What it could not judge, and would have refused if it blocked."""


class PromptMemory:
    """The findings for recent prompts' texts, since a chat sends its whole history again at every turn.

    It holds hashes, and no text. Callers share nothing, so none can tell by the time taken what another sent.
    """

    def __init__(self) -> None:
        self._found = LRUCache[bytes, Findings](_REMEMBERED)

    async def detect(self, scorer: Scorer, applied: object, texts: Sequence[str]) -> list[Findings]:
        """`scorer.detect`. `applied` must tell the scorer's detectors from any others."""
        check_limit("Characters in the prompt", sum(map(len, texts)), scorer.max_characters)
        salt = hashlib.blake2b(repr((scorer.caller, applied)).encode()).digest()
        by_key = {_digest(text, salt): text for text in texts}
        found = {key: self._found[key] for key in by_key if key in self._found}
        new = [key for key in by_key if key not in found]
        found.update(zip(new, await scorer.detect([by_key[key] for key in new]), strict=True))
        self._found.update(found)
        return [_about(by_key[key], findings) for key, findings in found.items()]


@dataclass(frozen=True)
class Shared:
    """What the guards of a server's requests share, to save work."""

    prompts: PromptMemory = field(default_factory=PromptMemory)
    streamed: Backlog = field(default_factory=dict)
    """Upstreams' answers, which the reader's thread reads."""
    written: Backlog = field(default_factory=dict)
    """The served model's, which its own thread reads between steps."""


@dataclass(frozen=True)
class GuardSet:
    """A request's guards with their detectors. Use it on one event loop."""

    guards: Sequence[GuardSpec]
    applied: Sequence[AppliedDetector]
    scorers: Mapping[Target, Scorer]
    rewinding: Scorer
    """The guards that block answers, which on the served model rewind them."""
    shared: Shared
    keeps_decisions: bool
    on_end: Callable[["GuardSet", Record], Future[None] | None]
    """It may begin to store the choice's decision."""
    _unjudged: dict[tuple[Target, str], None] = field(default_factory=dict)
    _ended: dict[str, Future[None] | None] = field(default_factory=dict)

    def blocks(self, target: Target) -> bool:
        return any(guard.blocks(target) for guard in self.guards)

    def flagging(self, findings: Findings) -> list[AppliedDetector]:
        """The detectors of the guards that block a text with these findings."""
        return [
            self.applied[place]
            for place, finding in sorted(findings.items())
            if finding.flagged and self.guards[place].action == "block"
        ]

    async def judge(self, target: Target, texts: Sequence[str]) -> Findings:
        """Each guard's highest finding in some texts. Guards that only report never fail a request."""
        if not (scorer := self.scorers[target]):
            return {}
        try:
            if target == "prompt":
                return worst(await self.shared.prompts.detect(scorer, (self.guards, self.applied), texts))
            return worst(list(map(_about, texts, await scorer.detect(texts))))
        except TrimtabError as error:
            if self.blocks(target):
                raise
            self.note_unjudged(target, error.code)
            return {}

    def note_unjudged(self, target: Target, name: str) -> None:
        """Have the guards that only report say that something passed them unread."""
        if len(self._unjudged) < _MOST_NOTED:
            self._unjudged[target, name] = None

    def follower(self) -> Follower:
        """What scores an answer that another server streams."""
        return Follower(self.scorers["answer"], self.shared.streamed)

    def rewinder(self, max_rewinds: int, stem: str) -> Rewinder:
        """What guards a choice of the served model."""
        return Rewinder(self.rewinding, self.shared.written, max_rewinds, stem)

    def results(self, record: Record) -> list[GuardResult]:
        results = []
        for place, (guard, detector) in enumerate(zip(self.guards, self.applied, strict=True)):
            prompt, answer = record.prompt.get(place), record.answer.get(place)
            trips = record.earlier_trips[place] + sum(one.flagged for one in (prompt, answer) if one)
            unjudged = dict.fromkeys(name for target, name in self._unjudged if target in guard.targets)
            results.append(GuardResult(detector, guard.action, trips, prompt, answer, list(unjudged)))
        return results

    def count(self, record: Record) -> None:
        """Add a choice that has ended to the server's metrics, and begin to keep its decision, once."""
        if record.id not in self._ended:
            self._ended[record.id] = self.on_end(self, record)

    async def conclude(self, *records: Record) -> None:
        """`count` choices, and wait until their decisions are stored. Only then may their ids be sent."""
        for record in records:
            self.count(record)
        for storing in filter(None, (self._ended[record.id] for record in records)):
            await shield(storing)

    def decision_id(self, record: Record) -> str | None:
        return record.id if self.keeps_decisions else None

    def gravest_text(self, findings: Findings) -> str:
        """Of the texts behind some findings, the one that was blocked, or else came nearest to it."""

        def gravity(place: int) -> tuple[bool, float]:
            blocked = findings[place].flagged and self.guards[place].action == "block"
            return blocked, findings[place].score - self.applied[place].threshold

        return findings[max(findings, key=gravity)].text if findings else ""


def _digest(text: str, salt: bytes) -> bytes:
    kind = b"names" if isinstance(text, Names) else b""
    return hashlib.blake2b(text.encode(), key=salt, person=kind, digest_size=16).digest()


def _about(text: str, findings: Findings) -> Findings:
    return {place: replace(finding, text=text) for place, finding in findings.items()}


def ending(blocked_text: str, sent: str) -> str:
    """What follows the text that has been `sent` of a blocked answer."""
    return f" {blocked_text}" if blocked_text and sent[-1:].strip() else blocked_text
