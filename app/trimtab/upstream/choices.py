"""Read and rewrite the choices in an upstream's answer or chunk. What is not text is left as it came."""

import json
import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from trimtab.errors import UpstreamFailed
from trimtab.guards.guard_set import GuardSet
from trimtab.guards.records import GuardResult, Record
from trimtab.guards.specs import ALTERNATIVES
from trimtab.guards.texts import (
    CALLS,
    PROSE,
    Json,
    Path,
    Written,
    only_prose,
    prose,
    strings,
    strings_at,
    whole_texts,
)
from trimtab.policy import Policy

Describe: TypeAlias = Callable[[Sequence[GuardResult]], object]
"""Turns a choice's results into the JSON of its field `guards`."""

LOGPROBS: Path = ("logprobs",)
"""The path of the text that a choice's log-probabilities spell, which may be more than its content."""
_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint", "service_tier", "usage")
_NOT_WRITTEN = (
    "delta", "finish_reason", "logprobs", "matched_stop", "message", "prompt_logprobs", "stop_reason",
)  # fmt: skip
_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class Exchange:
    """One request to the upstream, and what its answer is to be judged by."""

    chat: bool
    body: dict[str, Any]
    policy: Policy
    guard_set: GuardSet
    describe: Describe
    stems: Sequence[str]
    """For each prompt, the start of a word that it leaves unfinished."""
    n: int

    @property
    def path(self) -> str:
        return "chat/completions" if self.chat else "completions"

    @property
    def stream(self) -> bool:
        return self.body.get("stream") is True

    @property
    def wants_usage(self) -> bool:
        options = self.body.get("stream_options")
        return isinstance(options, dict) and bool(options.get("include_usage"))

    @property
    def choices(self) -> int:
        return self.n * len(self.stems)

    def stem(self, index: int) -> str:
        return self.stems[index // self.n] if index in range(self.choices) else ""

    def reported(self, choice: dict[str, Any], record: Record) -> Json:
        """A choice, which has gained its guards' reports."""
        if results := self.guard_set.results(record):
            choice |= {"guards": self.describe(results), **self.decided(record)}
        return choice

    def decided(self, record: Record) -> dict[str, str]:
        """The field that names a choice's decision, if the policy keeps them."""
        return {"decision_id": record.id} if self.guard_set.keeps_decisions else {}

    def blocked(self, index: int, text: str, record: Record, opened: bool = False) -> Json:
        """A choice that a guard has ended. One that a stream has `opened` already has its role."""
        message = {"content": text} if opened else {"role": "assistant", "content": text}
        said = {"delta" if self.stream else "message": message} if self.chat else {"text": text}
        choice = {"index": index, **said, "logprobs": None, "finish_reason": "content_filter"}
        return self.reported(choice, record)

    def envelope(self) -> dict[str, Any]:
        """What surrounds the choices of an answer that no model wrote."""
        kind = ("chat.completion" + ".chunk" * self.stream) if self.chat else "text_completion"
        return {
            "id": f"{'chatcmpl' if self.chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": self.policy.upstream_model,
        }

    def estimated_usage(self, chunks: int) -> dict[str, int | bool]:
        """The usage of a stream that was left after so many chunks, before the upstream gave its own."""
        prompt = strings([self.body.get(name) for name in ("messages", "prompt", "tools")])
        read = math.ceil(sum(len(text) for _, text in prompt) / _CHARACTERS_A_TOKEN)
        counts = {"prompt_tokens": read, "completion_tokens": chunks, "total_tokens": read + chunks}
        return {**counts, "estimated": True}

    def drop_alternatives(self, choice: dict[str, Any]) -> bool:
        """Remove the likeliest tokens, which llama.cpp lists unasked. Return whether anything changed."""
        if not self.policy.refuses(ALTERNATIVES):
            return False
        if self.policy.hides_tokens:
            return _drop_tokens(choice)
        if listed := bool(choice.get("prompt_logprobs")):
            choice["prompt_logprobs"] = None
        if not isinstance(logprobs := choice.get("logprobs"), dict):
            return listed
        for token in _tokens(logprobs):
            token["top_logprobs"] = []
        if "top_logprobs" in logprobs:
            logprobs["top_logprobs"] = None
        return True

    async def drop_flagged_fields(self, answer: dict[str, Any]) -> bool:
        """Remove a server's own fields around the choices, if guards block or redact text. Say if it did."""
        changed = self.drop_alternatives(answer)
        guard_set = self.guard_set
        for name in [*answer.keys() - {*_ENVELOPE, "choices"}] if guard_set.enforces("answer") else ():
            texts = whole_texts(prose(answer[name], (name,)))
            if texts and (
                guard_set.answer_redactor or guard_set.flagging(await guard_set.judge_answer(texts))
            ):
                del answer[name]
                changed = True
        return changed


def parse(data: str | bytes) -> dict[str, Any]:
    """Parse an answer or a chunk, and raise unless it is an error or has OpenAI's shape."""
    try:
        answer = json.loads(data)
    except (ValueError, RecursionError):
        answer = None
    match answer:
        case {"error": error} if error:
            return dict(answer)
        case {"choices": list(choices)} if all(
            isinstance(one, dict) and isinstance(one.get("index", 0), int) for one in choices
        ):
            return dict(answer)
        case {"usage": _} if answer.get("choices") is None and not any(prose(answer)):
            return dict(answer)
    raise UpstreamFailed("The upstream's answer is not in OpenAI's protocol. Check TRIMTAB_UPSTREAM_URL.")


def written(choice: Json) -> Iterator[tuple[Path, Written]]:
    """Yield all that the model wrote in a choice."""
    said = [one for key in ("message", "delta") for one in strings(choice.get(key))]
    yield from said
    for key, value in choice.items():
        if key == "text" and said and value:  # Together repeats a delta here
            yield from [] if any(value == text for _, text in said) else strings_at(choice, key, (key, key))
        elif key in PROSE or key == "tool_calls":
            yield from strings_at(choice, key, (key,))
        elif key == "logprobs" and isinstance(value, dict):
            tokens = [value.get("tokens"), [token.get("token") for token in _tokens(value)]]
            yield from strings("".join(text for _, text in strings(tokens)), LOGPROBS)
        elif key not in _NOT_WRITTEN:
            yield from only_prose(strings_at(choice, key, (key,)))


def is_content(path: Path) -> bool:
    """Whether a field is the answer itself, and not reasoning, a refusal or a call."""
    return path in (("content",), ("text",), ("content", "text"))


def may_continue_prompt(path: Path) -> bool:
    return path != LOGPROBS and not (path and path[0] in CALLS)


def without_text(answer: Json) -> dict[str, Any]:
    """The fields around the choices that are known to hold nothing which the model wrote."""
    return {key: answer[key] for key in _ENVELOPE if key in answer}


def _drop_tokens(choice: dict[str, Any]) -> bool:
    """Remove whatever would spell a choice's text again, once that is redacted. Say if there was any."""
    said, found = choice.get("delta") or choice.get("message"), False
    if isinstance(said, dict):  # Together adds both of these
        found = bool(said.pop("token_id", None)) | bool(choice.pop("text", None))
    again = [name for name in ("logprobs", "prompt_logprobs", "token_ids") if choice.get(name)]
    choice |= dict.fromkeys(again)
    return found or bool(again)


def _tokens(logprobs: Json) -> list[dict[str, Any]]:
    lists = [value for key in ("content", "refusal") if isinstance(value := logprobs.get(key), list)]
    return [token for tokens in lists for token in tokens if isinstance(token, dict)]
