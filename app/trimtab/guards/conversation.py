"""Apply a request's guards to its prompt: what blocks it, what is left out of it, and what is redacted.

A *turn* is a user's message with the answers and tools' results that follow it. Only the newest turn can
block. A client can invent a history, so the earlier ones are judged too, and a flagged one is left out.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from trimtab.detection.findings import Findings, worst
from trimtab.guards.follow_ups import is_follow_up
from trimtab.guards.guard_set import GuardSet
from trimtab.guards.messages import field_texts, message_texts
from trimtab.guards.records import Hearing, Judged
from trimtab.guards.specs import GuardSpec, Role, role_of
from trimtab.guards.texts import (
    Json,
    Path,
    Written,
    as_said,
    only_prose,
    prose,
    readable,
    redactable,
    strings,
    strings_at,
)

_VALUES = ("const", "default", "enum", "examples")
_LEFT_OUT = "[REMOVED]"
_SPEAKERS: dict[str, Role] = {
    **dict.fromkeys(("chat_template_kwargs", "prediction", "prompt", "suffix"), "user"),
    "documents": "tool",
    "tool_calls": "assistant",
}
"""Whose words a field beside the messages holds. The others, such as `tools`, are the system's."""


@dataclass
class _Part:
    """A message or a field, with the texts that guards read in it."""

    key: int | str
    """A message's position, or a field's name."""
    role: Role | None
    said: list[str]
    texts: list[str]
    trusted: bool = False
    is_turn: bool = False
    """Whether a user has asked it, so that it must be on topic."""
    findings: Findings = field(default_factory=dict)
    shows_topic: bool = False

    def is_heard_by(self, guard: GuardSpec) -> bool:
        return self.is_turn if guard.action == "allow" else guard.hears(self.role, self.trusted)


@dataclass
class _Before:
    """What the model will have seen: the last turn, and whether any has shown an allowed topic."""

    texts: Sequence[str] = ()
    on_topic: bool = False


class Conversation:
    """A prompt: some messages, and the fields beside them. A completion's text is the field `prompt`.

    Make it on a thread, since that reads all of it. `hear` then leaves in `messages` and `fields` what a
    model may see.
    """

    def __init__(
        self, guard_set: GuardSet, messages: Sequence[Json], fields: Mapping[str, Any], trusts_system: bool
    ) -> None:
        self.replacements: dict[str, str] = {}
        """What each string that was redacted or left out has become."""
        self.changed = False
        self.messages, self.fields = list(messages), dict(fields)
        self._guard_set = guard_set
        self._parts: list[_Part] = []
        if not guard_set.scorers["prompt"]:
            return
        if any(guard.redacts("prompt") for guard in guard_set.guards):
            self.messages, self.fields = deepcopy((self.messages, self.fields))
        for position, message in enumerate(messages):
            role = role_of(message.get("role"))
            texts = [text for text in message_texts(message) if text not in guard_set.refusals]
            trusted, is_turn = trusts_system and role == "system", role in ("user", None)
            self._parts.append(_Part(position, role, as_said(prose(message)), texts, trusted, is_turn))
        for name, value in fields.items():
            if name == "prompt":
                each = [text for _, text in strings(value)]
                self._parts += [_Part(name, "user", [text], readable(text), is_turn=True) for text in each]
            elif texts := field_texts(value):
                self._parts.append(_Part(name, _SPEAKERS.get(name, "system"), [], texts))

    async def hear(self) -> Hearing:
        if not self._parts:
            return Hearing(messages=len(self.messages) or None)
        await self._judge()
        guards, (*earlier, _) = self._guard_set.guards, self._turns()
        before, left_out = _Before(), defaultdict[int, list[int]](list)
        for turn in earlier:
            self._hold_to_topics(turn, before)
            flagged = [at for at, one in worst(part.findings for part in turn).items() if one.flagged]
            for place in (refusing := [at for at in flagged if guards[at].refuses]):
                left_out[place] += [int(part.key) for part in turn]
            if turn and not refusing:
                before.texts = [text for part in turn for text in part.said]
                before.on_topic |= any(part.shows_topic for part in turn)
        old = {id(part) for turn in earlier for part in turn}
        current = [part for part in self._parts if id(part) not in old]
        self._hold_to_topics(current, before)
        hearing = Hearing(
            worst(part.findings for part in current), self._new(old), left_out, len(self.messages) or None
        )
        if not self._guard_set.flagging(hearing.findings):
            gone = {at for place, its in left_out.items() if not guards[place].shadow for at in its}
            dropped = {text for at in gone for _, text in strings(self.messages[at])}
            kept = [message for at, message in enumerate(self.messages) if at not in gone]
            for text in dropped and dropped - {text for message in kept for _, text in strings(message)}:
                self.replacements[text] = "{}" if text.startswith("{") else _LEFT_OUT
            await self._redact([part for part in self._parts if part.key not in gone])
            self.messages, self.changed = kept, bool(gone or self.replacements)
        return hearing

    async def _judge(self) -> None:
        """Parts that the same guards hear are read together."""
        guard_set, groups = self._guard_set, defaultdict[tuple[int, ...], list[_Part]](list)
        for part in self._parts:
            groups[guard_set.places(part.is_heard_by)].append(part)
        for places, parts in groups.items():
            texts = [text for part in parts for text in part.texts] if places else []
            found = iter(await guard_set.each("prompt", guard_set.choose(places), texts))
            for part in parts:
                part.findings = worst(islice(found, len(part.texts)))

    def _turns(self) -> list[list[_Part]]:
        """The first is what comes before the user's first message. System messages belong to none."""
        turns: list[list[_Part]] = [[]]
        for part in self._parts:
            if isinstance(part.key, int) and part.role != "system":
                turns += [[]] if part.is_turn else []
                turns[-1].append(part)
        return turns

    def _hold_to_topics(self, parts: Sequence[_Part], before: _Before) -> None:
        """Turn the topics' findings round: they trip if a turn shows none, and does not follow one up."""
        topics = self._guard_set.places(lambda guard: guard.action == "allow")
        for part in parts:
            if shown := {place: part.findings[place] for place in topics if place in part.findings}:
                part.shows_topic = any(one.flagged for one in shown.values())
                on_topic = part.shows_topic or is_follow_up(
                    "\n".join(part.said), before.texts, before.on_topic
                )
                part.findings |= {place: replace(one, flagged=not on_topic) for place, one in shown.items()}

    def _new(self, old: set[int]) -> list[Judged]:
        """What follows the last answer is new. So that every block has its cause, so is what blocks."""
        answers = (at for at, one in enumerate(self.messages[:-1]) if one.get("role") == "assistant")
        answered, new = max(answers, default=-1), []
        for part in self._parts:
            flagged = [self._guard_set.guards[at] for at, one in part.findings.items() if one.flagged]
            position = part.key if isinstance(part.key, int) else None
            if position is None or position > answered:
                wanted = flagged or part.is_turn or not (position is None or part.trusted)
            else:
                wanted = id(part) not in old and any(guard.refuses for guard in flagged)
            if wanted and part.findings and (self._is_first_time(part) or id(part) not in old):
                new.append(Judged(part.role, position, part.said, part.findings))
        return new

    def _is_first_time(self, part: _Part) -> bool:
        """A client that keeps no refusal sends the refused message again, with no answer after it."""
        guard_set = self._guard_set
        asked = guard_set.scorers["prompt"].caller, guard_set.applied, part.key, part.said
        return guard_set.keeps_decisions and guard_set.shared.prompts.is_new(asked)

    async def _redact(self, parts: Sequence[_Part]) -> None:
        groups = defaultdict[tuple[int, ...], dict[int | str, _Part]](dict)
        for part in parts:
            groups[self._guard_set.places(partial(_redacts, part))][part.key] = part
        for places, its in groups.items():
            if redactor := self._guard_set.redactor(places, of_prompts=True):
                self.replacements |= await redactor.rewrite(map(self._strings, its.values()))

    def _strings(self, part: _Part) -> Iterator[tuple[Path, Written]]:
        if isinstance(part.key, int):
            yield from redactable(strings(message := self.messages[part.key]))
            if part.role != "tool" and "name" in message:  # a tool's is that of its function
                yield from strings_at(message, "name", ())
        elif part.role in ("user", "tool"):
            yield from strings_at(self.fields, part.key, (part.key,), labels=set())
        else:  # in a schema, a single word is a name unless it is given as a value
            for one in redactable(strings_at(self.fields, part.key, (part.key,))):
                yield from [one] if one[0][-1] in _VALUES else only_prose([one])


def _redacts(part: _Part, guard: GuardSpec) -> bool:
    return guard.redacts("prompt") and part.is_heard_by(guard)
