"""Make decisions of what a request's guards found. Their texts are redacted as the policy's are."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from trimtab.decisions.decision import GRAVITY, Decision, GuardScore, Outcome
from trimtab.detection.findings import Findings
from trimtab.detection.text.parts import Names
from trimtab.errors import TrimtabError
from trimtab.guards.guard_set import GuardSet
from trimtab.guards.records import Judged, Record, new_id
from trimtab.guards.redaction import Redactor
from trimtab.guards.specs import Action, Target
from trimtab.guards.texts import is_json
from trimtab.sentences.labelled import NOT_TEXT

_TRIPPED: dict[Action, Outcome] = {
    "block": "blocked",
    "allow": "blocked",
    "redact": "redacted",
    "report": "reported",
}
_WITHHELD = "[REDACTED]"


@dataclass(frozen=True)
class Keeping:
    """What all the decisions of one request share."""

    policy: str
    days: float
    key: str | None
    user: str | None
    request: str = field(default_factory=new_id)
    _heard: set[str] = field(default_factory=set)

    async def of_texts(self, guard_set: GuardSet, judged: Sequence[Judged]) -> list[Decision]:
        """A decision for each text that was sent to be checked."""
        return [self._decision(guard_set, "text", *one) for one in await _stored(guard_set, judged)]

    async def of_choice(self, guard_set: GuardSet, record: Record) -> list[Decision]:
        """Those of a choice that has ended, and of its prompt if it is the first. The gravest has its id."""
        prompt, is_first = record.prompt, record.prompt.id not in self._heard
        self._heard.add(prompt.id)
        made = [
            self._decision(guard_set, "prompt", *one)
            for one in await _stored(guard_set, prompt.new if is_first else ())
        ]
        if not made or (record.written is not None and guard_set.scorers["answer"]):
            answer = Judged(
                "assistant", prompt.messages, record.written or (), await _scores(guard_set, record)
            )
            ((answer, text),) = await _stored(guard_set, [answer])
            made.append(self._decision(guard_set, "answer", answer, text, record))
        gravest = max(made, key=lambda one: (not one.shadow and one.flagged, one.gravity))
        return [replace(one, id=record.id) if one is gravest else one for one in made]

    def _decision(
        self,
        guard_set: GuardSet,
        target: Target | Literal["text"],
        judged: Judged,
        text: str,
        record: Record | None = None,
    ) -> Decision:
        scores, earlier = {}, record.earlier_trips if record else Counter[int]()
        for place, found in sorted(judged.findings.items()):
            guard, used = guard_set.guards[place], guard_set.applied[place]
            action: Outcome = "review" if guard.asks_for_review(found) else "passed"
            if found.flagged:
                action = _TRIPPED[guard.action]
            elif record and earlier[place]:
                action = "blocked" if record.halted else "rewritten"
            flagged = found.flagged or earlier[place] > 0
            scores[place] = GuardScore(
                used.name, used.version, used.threshold, found.score, flagged, found.spans or [], action
            )
        gravity = {
            place: (one.flagged and not guard_set.guards[place].shadow, GRAVITY(one.action))
            for place, one in scores.items()
        }
        deciding, now = max(gravity, key=gravity.__getitem__, default=None), datetime.now(UTC)
        return Decision(
            id=new_id(),
            created_at=now,
            expires_at=now + timedelta(days=self.days),
            policy=self.policy,
            key=self.key,
            target=target,
            action="passed" if deciding is None else scores[deciding].action,
            text=text,
            guard_scores=list(scores.values()),
            request=self.request,
            user=self.user,
            role=judged.role,
            position=judged.position,
            shadow=deciding is not None and guard_set.guards[deciding].shadow,
        )


async def _scores(guard_set: GuardSet, record: Record) -> Findings:
    """A guard that rewinds has left no score for the whole answer."""
    scorer = guard_set.scorers["answer"]
    if len(record.answer) < len(scorer.places) + len(scorer.matching.matchers):
        with suppress(TrimtabError):
            return (await scorer.detect([_clean("\n".join(record.written or ()))]))[0] | record.answer
    return record.answer


async def _stored(guard_set: GuardSet, judged: Sequence[Judged]) -> list[tuple[Judged, str]]:
    """Each with the text that is kept of it, and with spans that point into that text."""
    stored = []
    every = await _redacted(guard_set.log_redactor, [_texts(guard_set, one) for one in judged])
    for one, texts in zip(judged, every, strict=True):
        text, findings = "\n".join(texts), dict(one.findings)
        stale = [
            at for at, found in findings.items() if found.flagged and (not found.spans or one.said != [text])
        ]
        findings |= {at: replace(findings[at], spans=[]) for at in stale}
        if places := tuple(at for at in stale if guard_set.guards[at].action in ("block", "report")):
            with suppress(TrimtabError):  # it is still kept, without them
                (again,) = await guard_set.choose(places).detect([text], with_spans=True)
                findings |= {at: replace(findings[at], spans=again[at].spans) for at in places}
        stored.append((replace(one, findings=findings), text))
    return stored


def _texts(guard_set: GuardSet, judged: Judged) -> list[str]:
    """What was said, and anything beside it that was flagged, such as a name."""
    texts = list(judged.said)
    for place, found in judged.findings.items():
        is_within = any(found.text in one or is_json(one) for one in texts) and not isinstance(
            found.text, Names
        )
        if (
            found.flagged
            and found.text
            and not is_within
            and (guard_set.guards[place].action in ("block", "report") or not texts)
        ):
            texts.append(found.text)
    return list(dict.fromkeys(map(_clean, texts)))


async def _redacted(redactor: Redactor | None, every: list[list[str]]) -> list[list[str]]:
    if not redactor:
        return every
    try:
        flat = await redactor.redacted([text for texts in every for text in texts])
        if any("\n" in text for text in flat):  # which may stand where a message's parts were joined
            flat = await redactor.redacted(flat, unbroken=True)
    except TrimtabError:
        return [[_WITHHELD] for _ in every]
    redacted = iter(flat)
    return [[next(redacted) for _ in texts] for texts in every]


def _clean(text: str) -> str:
    """A model can write NUL, which PostgreSQL refuses."""
    return NOT_TEXT.sub("\ufffd", text)
