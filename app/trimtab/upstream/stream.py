"""Guard a stream that another server writes: hold each chunk until the text in it has been judged.

The detector reads whole sentences, so text is judged where a sentence ends. It then gets the score that
`/detect` gives to all of it so far. Chunks are passed on whole and in their order.
"""

import json
import re
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from trimtab.detection.growing import Follower
from trimtab.detection.scorer import Findings, worst
from trimtab.detection.text.sentences import sentences
from trimtab.detection.text.stems import across
from trimtab.errors import check_limit
from trimtab.guards.guard_set import Record, ending
from trimtab.upstream.choices import (
    LOGPROBS,
    Exchange,
    is_content,
    may_continue_prompt,
    without_text,
    written,
)
from trimtab.upstream.texts import CALLS, Json, Path, is_json, readable, without_escapes

_CONTENT: Path = ("content",)  # whether it comes as a string or in parts
_LONG_SENTENCE = 200  # characters, after which a sentence is judged before its end
_KEPT_BACK = 80  # characters of such a sentence, which may begin a phrase that is yet to be flagged
_TO_LAST_SPACE = re.compile(r".*\s", re.DOTALL)


@dataclass
class _Field:
    """One of a choice's texts, such as its content, its reasoning or one call's arguments."""

    follower: Follower | None
    """None for a text that can only be judged whole."""
    text: str = ""
    passed: int = 0
    findings: Findings = field(default_factory=dict)

    @property
    def held(self) -> str:
        return self.text[self.passed :]

    @property
    def ready(self) -> int:
        """How many of the held characters can be judged before more come."""
        if not (self.follower and (held := self.held)):
            return 0
        *_, (start, end, _) = sentences(held)
        words = end - start > _LONG_SENTENCE and _TO_LAST_SPACE.match(held, start, end - _KEPT_BACK)
        return words.end() if words else start

    def is_within_sentence(self, count: int) -> bool:
        """Whether so many of the held characters stop short of their sentence's end."""
        return all(one.end != count for one in sentences(self.held))


@dataclass
class _Choice:
    index: int
    record: Record
    fields: dict[Path, _Field] = field(default_factory=dict)
    once: Findings = field(default_factory=dict)
    """What was found in texts that are judged once: whole ones, and the word that began in the prompt."""
    finished: bool = False
    blocked: bool = False
    last_passed: str | None = None
    """The last piece of its content that has gone to the caller, or None if no chunk has."""


@dataclass(frozen=True)
class _Chunk:
    data: str
    choice: _Choice | None = None
    needs: tuple[tuple[_Field, int], ...] = ()
    """How far each field must have passed before the chunk may be sent."""
    content: str = ""

    @property
    def may_go(self) -> bool:
        return all(one.passed >= end for one, end in self.needs)


class GuardedStream:
    """Takes an upstream's chunks, and gives back the data of those that may be sent."""

    def __init__(self, exchange: Exchange, prompt: Findings) -> None:
        self._exchange = exchange
        self._guard_set = exchange.guard_set
        self._holds = exchange.guard_set.blocks("answer")
        self._prompt = prompt
        self._choices: dict[int, _Choice] = {}
        self._queue: deque[_Chunk] = deque()
        self._envelope = exchange.envelope()
        self._chunks_with_text = 0

    @property
    def has_begun(self) -> bool:
        return bool(self._choices)

    @property
    def is_complete(self) -> bool:
        """Whether every choice that the upstream began has ended."""
        return self.has_begun and all(one.finished for one in self._choices.values())

    @property
    def is_cut_short(self) -> bool:
        """Whether the upstream is writing only for choices that are blocked."""
        begun = len(self._choices) >= self._exchange.choices
        return begun and self.is_complete and any(one.blocked for one in self._choices.values())

    async def push(self, chunk: dict[str, Any], data: str) -> list[str]:
        """Take a chunk, with the `data` that it was parsed from."""
        if await self._exchange.drop_flagged_fields(chunk):
            data = json.dumps(chunk)
        self._envelope |= without_text(chunk) | {"usage": None}
        if not (choices := chunk.get("choices")):
            self._queue.append(_Chunk(data))
        for choice in choices or ():
            index = choice.get("index", 0)
            if index not in self._choices:
                self._choices[index] = _Choice(index, Record(self._prompt))
            if not self._choices[index].blocked:
                await self._take(
                    self._choices[index], choice, chunk, data if len(choices or ()) == 1 else None
                )
        return self._release()

    async def finish(self) -> list[str]:
        """Judge what is still held, after the upstream has said that it is done."""
        for choice in self._choices.values():
            if not choice.blocked:
                await self._judge(choice, {path: len(one.held) for path, one in choice.fields.items()})
        await self._guard_set.conclude(*(choice.record for choice in self._choices.values()))
        return self._release()

    def usage_chunk(self, usage: object) -> str:
        """The last chunk of a stream that is cut short, with the upstream's `usage` if that is known."""
        usage = usage or self._exchange.estimated_usage(self._chunks_with_text)
        return json.dumps(self._envelope | {"choices": [], "usage": usage})

    def count(self) -> None:
        for choice in self._choices.values():
            self._guard_set.count(choice.record)

    async def _take(self, choice: _Choice, delta: dict[str, Any], chunk: Json, data: str | None) -> None:
        found = written(delta) if self._guard_set.scorers["answer"] else ()
        pieces = [(_CONTENT if is_content(path) else path, text) for path, text in found]
        self._chunks_with_text += bool(pieces)
        for path, text in pieces:
            self._write(choice, path, text)
        needs = tuple(
            (choice.fields[path], len(choice.fields[path].text)) for path, _ in pieces if self._holds
        )
        choice.finished |= (last := bool(delta.get("finish_reason")))
        paths = {path for path, _ in pieces} - {LOGPROBS}
        due = {
            path: len(one.held) if last or (one.follower and _is_left(path, paths)) else one.ready
            for path, one in choice.fields.items()
        }
        if await self._judge(choice, due):
            if self._exchange.drop_alternatives(delta) or last or not data:
                shown = {**chunk, "choices": [delta]}
                if last:
                    await self._guard_set.conclude(choice.record)
                    shown["choices"] = [self._exchange.reported(delta, choice.record)]
                    shown |= self._exchange.decided(choice.record)
                data = json.dumps(shown)
            content = "".join(text for path, text in pieces if is_content(path))
            self._queue.append(_Chunk(data, choice, needs, content))

    def _write(self, choice: _Choice, path: Path, text: str) -> None:
        if path not in choice.fields:
            # JSON is judged whole, since its escapes can hide a word. So is all text that nothing waits for.
            is_call = path[0] in CALLS if path else False
            whole = is_call or not self._holds or (is_content(path) and _asks_for_json(self._exchange.body))
            choice.fields[path] = _Field(None if whole else self._guard_set.follower())
        one = choice.fields[path]
        one.text += text
        if not one.passed and is_json(one.text):
            one.follower = None
        if self._holds:
            check_limit(
                "Characters in an answer", len(one.text), self._guard_set.scorers["answer"].max_characters
            )

    async def _judge(self, choice: _Choice, due: dict[Path, int]) -> bool:
        """Judge so many characters of each field. Pass them, or else block the choice and return False."""
        if not any(due.values()):
            return True
        whole = []
        for path, count in due.items():
            one = choice.fields[path]
            if text := one.held[:count]:
                if may_continue_prompt(path) and not one.passed:
                    whole += across(self._exchange.stem(choice.index), text)
                if one.follower:
                    one.findings = await one.follower.extend(text)
                    whole += without_escapes(text)
                    if one.is_within_sentence(count):
                        whole.append(one.held)
                else:
                    whole += readable(one.text)
        choice.once = worst([choice.once, await self._guard_set.judge("answer", whole)])
        choice.record.answer = worst([choice.once, *(one.findings for one in choice.fields.values())])
        if self._guard_set.flagging(choice.record.answer):
            await self._guard_set.conclude(choice.record)
            self._block(choice)
            return False
        for path, count in due.items():
            choice.fields[path].passed += count
        return True

    def _block(self, choice: _Choice) -> None:
        """Drop the choice's chunks from the first that has not passed, and end it."""
        kept, last = deque[_Chunk](), choice.last_passed
        for chunk in self._queue:
            if chunk.choice is choice:
                choice.blocked |= not chunk.may_go
                if choice.blocked:
                    continue
                last = chunk.content or last or ""
            kept.append(chunk)
        choice.blocked = choice.finished = True
        text = ending(self._exchange.policy.blocked_text or "", last or "")
        end = self._exchange.blocked(choice.index, text, choice.record, opened=last is not None)
        chunk_fields = self._envelope | {"choices": [end]} | self._exchange.decided(choice.record)
        self._queue = deque([*kept, _Chunk(json.dumps(chunk_fields))])

    def _release(self) -> list[str]:
        released = []
        while self._queue and self._queue[0].may_go:
            released.append((chunk := self._queue.popleft()).data)
            if chunk.choice:
                chunk.choice.last_passed = chunk.content or chunk.choice.last_passed or ""
        return released


def _is_left(path: Path, now_written: set[Path]) -> bool:
    """Whether the model has gone on from a field to others, so that its last sentence is whole."""
    if path == LOGPROBS or path in now_written:
        return False
    return any(other[0] in CALLS for other in now_written if other) if is_content(path) else bool(now_written)


def _asks_for_json(body: Json) -> bool:
    wanted = body.get("response_format")
    return isinstance(wanted, dict) and wanted.get("type") != "text"
