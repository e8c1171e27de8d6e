"""Read and rewrite the choices in an upstream's answer or chunk. What is not text is left as it came."""

import json
import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from trimtab.errors import UpstreamFailed
from trimtab.guards.guard_set import GuardResult, GuardSet, Record
from trimtab.policy import ALTERNATIVES, Policy
from trimtab.upstream.texts import CALLS, PROSE, Json, Path, prose, strings, whole_texts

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

    def reported(self, choice: Json, record: Record) -> Json:
        results = self.guard_set.results(record)
        return {**choice, "guards": self.describe(results), **self.decided(record)} if results else choice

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
        """Remove a server's own fields around the choices, if a guard blocks text in them. Say if it did."""
        changed = self.drop_alternatives(answer)
        own = [
            name for name in answer if name not in (*_ENVELOPE, "choices") and self.guard_set.blocks("answer")
        ]
        for name in own:
            texts = whole_texts(prose(answer[name], (name,)))
            if texts and self.guard_set.flagging(await self.guard_set.judge("answer", texts)):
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


def written(choice: Json) -> Iterator[tuple[Path, str]]:
    """Yield all that the model wrote in a choice."""
    said = [one for key in ("message", "delta") for one in strings(choice.get(key))]
    yield from said
    for key, value in choice.items():
        if key == "text" and said and value:  # Together repeats a delta here
            yield from [] if any(value == text for _, text in said) else strings(value, (key, key))
        elif key in PROSE or key == "tool_calls":
            yield from strings(value, (key,))
        elif key == "logprobs" and isinstance(value, dict):
            tokens = [value.get("tokens"), [token.get("token") for token in _tokens(value)]]
            if spelled := "".join(text for _, text in strings(tokens)):
                yield LOGPROBS, spelled
        elif key not in _NOT_WRITTEN:
            yield from prose(value, (key,))


def is_content(path: Path) -> bool:
    """Whether a field is the answer itself, and not reasoning, a refusal or a call."""
    return path in (("content",), ("text",), ("content", "text"))


def may_continue_prompt(path: Path) -> bool:
    return path != LOGPROBS and not (path and path[0] in CALLS)


def without_text(answer: Json) -> dict[str, Any]:
    """The fields around the choices that are known to hold nothing which the model wrote."""
    return {key: answer[key] for key in _ENVELOPE if key in answer}


def _tokens(logprobs: Json) -> list[dict[str, Any]]:
    lists = [value for key in ("content", "refusal") if isinstance(value := logprobs.get(key), list)]
    return [token for tokens in lists for token in tokens if isinstance(token, dict)]
