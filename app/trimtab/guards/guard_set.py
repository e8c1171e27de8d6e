"""A request's guards, as they apply to its prompt and to its answer."""

from asyncio import Future, shield
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from trimtab.detection.backlog import Backlog
from trimtab.detection.findings import Findings, worst
from trimtab.detection.growing import Follower
from trimtab.detection.scorer import Choose, Scorer
from trimtab.detection.specs import AppliedDetector
from trimtab.errors import TrimtabError
from trimtab.guards.holding import Held
from trimtab.guards.memory import PromptMemory
from trimtab.guards.records import GuardResult, Hearing, Record
from trimtab.guards.redaction import Redactor
from trimtab.guards.rewinder import Rewinder
from trimtab.guards.specs import BOTH, GuardSpec, Target

_MOST_NOTED = 32


@dataclass(frozen=True)
class Shared:
    """What the guards of a server's requests share, to save work."""

    prompts: PromptMemory = field(default_factory=PromptMemory)
    written: Backlog = field(default_factory=Backlog)
    """The served model's texts, which its own thread reads between steps."""


@dataclass(frozen=True)
class GuardSet:
    """A request's guards with their detectors. Use it on one event loop."""

    guards: Sequence[GuardSpec]
    applied: Sequence[AppliedDetector]
    choose: Choose
    blocked_text: str | None
    shared: Shared
    keeps_decisions: bool
    on_end: Callable[["GuardSet", Record], Future[None] | None]
    """It may begin to store the choice's decisions."""
    _unjudged: dict[tuple[Target, str], None] = field(default_factory=dict)
    _ended: dict[str, Future[None] | None] = field(default_factory=dict)

    def places(self, chosen: Callable[[GuardSpec], object]) -> tuple[int, ...]:
        return tuple(place for place, guard in enumerate(self.guards) if chosen(guard))

    @cached_property
    def scorers(self) -> dict[Target, Scorer]:
        return {
            target: self.choose(tuple(at for at, one in enumerate(self.guards) if target in one.targets))
            for target in BOTH
        }

    @cached_property
    def rewinding(self) -> Scorer:
        """The guards that block answers, which on the served model rewind them."""
        return self.choose(self.places(lambda guard: guard.blocks("answer")))

    @cached_property
    def answer_redactor(self) -> Redactor | None:
        return self.redactor(self.places(lambda guard: guard.redacts("answer")))

    @cached_property
    def log_redactor(self) -> Redactor | None:
        """For decisions and errors, which keep nothing that any guard would redact anywhere."""
        return self.redactor(self.places(lambda guard: guard.action == "redact"))

    def redactor(self, places: tuple[int, ...], of_prompts: bool = False) -> Redactor | None:
        if not (scorer := self.choose(places)):
            return None
        remembering = partial(self.shared.prompts.detect, scorer, self.applied, with_matches=True)
        return Redactor(remembering if of_prompts else partial(scorer.detect, with_spans=True), scorer.places)

    def blocks(self, target: Target) -> bool:
        return any(guard.blocks(target) for guard in self.guards)

    def enforces(self, target: Target) -> bool:
        return any(guard.enforces(target) for guard in self.guards)

    def flagging(self, findings: Findings) -> list[int]:
        """The places of the guards that block a text with these findings."""
        blocking = self.places(lambda guard: guard.refuses and not guard.shadow)
        return [place for place in blocking if place in findings and findings[place].flagged]

    def refusal(self, places: Iterable[int]) -> str:
        """What a choice says once these guards have blocked it: the first's own text, or the policy's."""
        own = (text for place in sorted(places) if (text := self.guards[place].blocked_text) is not None)
        return next(own, self.blocked_text or "")

    @cached_property
    def refusals(self) -> set[str]:
        return {text for text in (self.blocked_text, *(guard.blocked_text for guard in self.guards)) if text}

    async def each(self, target: Target, scorer: Scorer, texts: Sequence[str]) -> list[Findings]:
        """The findings in each of some texts. Guards that change nothing never fail a request."""
        detect = (
            partial(self.shared.prompts.detect, scorer, self.applied) if target == "prompt" else scorer.detect
        )
        try:
            found = zip(texts, await detect(texts), strict=True)
        except TrimtabError as error:
            if self.enforces(target):
                raise
            self.note_unjudged(target, error.code)
            return [{} for _ in texts]
        return [{place: replace(one, text=text) for place, one in its.items()} for text, its in found]

    async def judge_answer(self, texts: Sequence[str]) -> Findings:
        """Each guard's highest finding in some texts of an answer."""
        return worst(await self.each("answer", scorer, texts)) if (scorer := self.scorers["answer"]) else {}

    def note_unjudged(self, target: Target, name: str) -> None:
        """Have the guards that only report say that something passed them unread."""
        if len(self._unjudged) < _MOST_NOTED:
            self._unjudged[target, name] = None

    def follower(self) -> Follower:
        """What scores an answer that another server streams."""
        return Follower(self.scorers["answer"])

    def held(self, text: str = "") -> Held:
        """What holds back one text of a streamed answer."""
        return Held(self.scorers["answer"].matching, self.answer_redactor, text)

    def rewinder(self, max_rewinds: int, stem: str) -> Rewinder:
        """What guards a choice of the served model."""
        return Rewinder(self.rewinding, self.shared.written, max_rewinds, stem)

    def record(self, prompt: Hearing) -> Record:
        """A new choice's. Choices whose answers are not judged share their prompt's decision."""
        if self.scorers["answer"] and not self.flagging(prompt.findings):
            return Record(prompt)
        return Record(prompt, id=prompt.id)

    def results(self, record: Record) -> list[GuardResult]:
        results = []
        for place, (guard, detector) in enumerate(zip(self.guards, self.applied, strict=True)):
            prompt, answer = record.prompt.findings.get(place), record.answer.get(place)
            found = [one for one in (prompt, answer) if one]
            unjudged = dict.fromkeys(name for target, name in self._unjudged if target in guard.targets)
            result = GuardResult(
                detector=detector,
                action=guard.action,
                shadow=guard.shadow,
                trips=record.earlier_trips[place] + sum(one.flagged for one in found),
                review=any(map(guard.asks_for_review, found)),
                prompt=prompt,
                answer=answer,
                left_out=record.prompt.left_out.get(place, ()),
                unjudged=list(unjudged),
            )
            results.append(result)
        return results

    def count(self, record: Record) -> None:
        """Add a choice that has ended to the server's metrics, and begin to keep its decisions, once."""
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


def ending(blocked_text: str, sent: str) -> str:
    """What follows the text that has been `sent` of a blocked answer."""
    return f" {blocked_text}" if blocked_text and sent[-1:].strip() else blocked_text
