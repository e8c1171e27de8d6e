"""Guard a stream that another server writes: hold each chunk until the text in it has been judged.

The detector reads whole sentences, so text is judged where a sentence ends. It then gets the score that
`/detect` gives to all of it so far. Chunks are passed on whole and in their order.
"""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from trimtab.detection.findings import Findings, worst
from trimtab.detection.growing import Follower
from trimtab.detection.matching import Matching
from trimtab.detection.text.stems import across
from trimtab.errors import check_limit
from trimtab.guards.guard_set import ending
from trimtab.guards.holding import Held, finished_words
from trimtab.guards.records import Hearing, Record
from trimtab.guards.texts import CALLS, LABELS, Json, Path, Written, is_json, readable, without_escapes
from trimtab.upstream.choices import (
    LOGPROBS,
    Exchange,
    is_content,
    may_continue_prompt,
    without_text,
    written,
)

_CONTENT: Path = ("content",)  # whether it comes as a string or in parts


@dataclass
class _Field:
    """One of a choice's texts, such as its content, its reasoning or one call's arguments."""

    held: Held
    follower: Follower | None
    """None for a text that can only be judged whole."""
    findings: Findings = field(default_factory=dict)


@dataclass(frozen=True)
class _Piece:
    """A chunk's share of a field, which ends at `end`."""

    text: Written
    held: Held
    end: int

    def redact(self) -> bool:
        """Put in its place what the caller may see of it, and return whether that differs."""
        if differs := (shown := self.held.shown(self.end - len(self.text), self.end)) != self.text:
            self.text.put(shown)
        return differs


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
    parsed: Json | None = None
    needs: Sequence[_Piece] = ()
    """What must have passed before the chunk may be sent."""
    content: str = ""

    @property
    def may_go(self) -> bool:
        return all(one.held.passed >= one.end for one in self.needs)


class GuardedStream:
    """Takes an upstream's chunks, and gives back the data of those that may be sent."""

    def __init__(self, exchange: Exchange, prompt: Hearing) -> None:
        self._exchange = exchange
        self._guard_set = exchange.guard_set
        self._holds = exchange.guard_set.enforces("answer")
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
                self._choices[index] = _Choice(index, self._guard_set.record(self._prompt))
            if not self._choices[index].blocked:
                await self._take(
                    self._choices[index], choice, chunk, data if len(choices or ()) == 1 else None
                )
        return self._release()

    async def finish(self) -> list[str]:
        """Judge what is still held, after the upstream has said that it is done."""
        for choice in self._choices.values():
            if not choice.blocked:
                await self._judge(choice, {path: len(one.held.text) for path, one in choice.fields.items()})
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
        dropped = self._exchange.drop_alternatives(delta)
        found = written(delta) if self._guard_set.scorers["answer"] else ()
        texts = [(_CONTENT if is_content(path) else path, text) for path, text in found]
        self._chunks_with_text += bool(texts)
        pieces = [self._write(choice, path, text) for path, text in texts]
        choice.finished |= (last := bool(delta.get("finish_reason")))
        paths = {path for path, _ in texts} - {LOGPROBS}
        due = {
            path: len(one.held.text)
            if last
            else one.held.paused()
            if _is_left(path, paths)
            else one.held.ready()
            for path, one in choice.fields.items()
            if last or one.follower
        }
        if await self._judge(choice, due):
            shown = {**chunk, "choices": [delta]}
            if last:
                await self._guard_set.conclude(choice.record)
                self._exchange.reported(delta, choice.record)
                shown |= self._exchange.decided(choice.record)
            data = json.dumps(shown) if dropped or last or not data else data
            content = "".join(text for path, text in texts if is_content(path))
            self._queue.append(_Chunk(data, choice, shown, pieces if self._holds else (), content))

    def _write(self, choice: _Choice, path: Path, text: Written) -> _Piece:
        if path not in choice.fields:
            # JSON is judged whole, since its escapes can hide a word. So is all text that nothing waits for.
            is_call = path[0] in CALLS if path else False
            whole = is_call or not self._holds or (is_content(path) and _asks_for_json(self._exchange.body))
            redactable = not LABELS.intersection(path[-1:])
            held = self._guard_set.held() if redactable else Held(Matching())
            choice.fields[path] = _Field(held, None if whole else self._guard_set.follower())
        one = choice.fields[path]
        one.held.text += text
        if not one.held.passed and is_json(one.held.text):
            one.follower = None
        if self._holds:
            most = self._guard_set.scorers["answer"].max_characters
            check_limit("Characters in an answer", len(one.held.text), most)
        return _Piece(text, one.held, len(one.held.text))

    async def _judge(self, choice: _Choice, due: dict[Path, int]) -> bool:
        """Judge each field up to some place. Let that much pass, or block the choice and return False."""
        if not (due := {path: end for path, end in due.items() if end > choice.fields[path].held.passed}):
            return True
        whole, record = list[str](), choice.record
        for path, end in due.items():
            one = choice.fields[path]
            held, text = one.held, one.held.text[one.held.passed : end]
            if may_continue_prompt(path) and not held.passed:
                whole += across(self._exchange.stem(choice.index), text)
            if one.follower:
                one.findings = await one.follower.extend(text, held.context)
                whole += without_escapes(text)
                if held.is_within_sentence(end):
                    whole.append(finished_words(held.text[held.passed :]))
            else:
                whole += readable(held.text)
        choice.once = worst([choice.once, await self._guard_set.judge_answer(whole)])
        record.answer = worst([choice.once, *(one.findings for one in choice.fields.values())])
        judged = (
            one.held.text[: due.get(path, one.held.passed)]
            for path, one in choice.fields.items()
            if path != LOGPROBS
        )
        record.written = list(filter(None, judged))
        if self._guard_set.flagging(record.answer):
            await self._guard_set.conclude(record)
            self._block(choice)
            return False
        for path, end in due.items():
            await choice.fields[path].held.let_pass(end)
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
        text = ending(self._guard_set.refusal(self._guard_set.flagging(choice.record.answer)), last or "")
        end = self._exchange.blocked(choice.index, text, choice.record, opened=last is not None)
        chunk_fields = self._envelope | {"choices": [end]} | self._exchange.decided(choice.record)
        self._queue = deque([*kept, _Chunk(json.dumps(chunk_fields))])

    def _release(self) -> list[str]:
        released = []
        while self._queue and self._queue[0].may_go:
            chunk = self._queue.popleft()
            changed = [piece for piece in chunk.needs if piece.redact()]
            released.append(json.dumps(chunk.parsed) if changed else chunk.data)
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
