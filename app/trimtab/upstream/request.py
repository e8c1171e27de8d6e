"""What a request to the upstream holds: the text that guards judge, and whatever they cannot judge."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from trimtab.detection.seam import stem_of
from trimtab.errors import UnsupportedParameter
from trimtab.policy import Policy, Unjudged
from trimtab.upstream.texts import Json, media, prompt_texts, strings, template_texts

# Parameters that ask for the likeliest tokens: OpenAI's two, llama.cpp's and vLLM's.
_ALTERNATIVES = ("top_logprobs", "logprobs", "n_probs", "prompt_logprobs")
_FOR_THE_TEMPLATE = ("chat_template_kwargs", "documents")
_READ = {
    *_ALTERNATIVES, *_FOR_THE_TEMPLATE, "audio", "chat_template", "messages", "modalities", "model", "n",
    "prompt", "prompt_embeds", "stream", "suffix",
}  # fmt: skip


@dataclass(frozen=True)
class Contents:
    """A request's texts, and for each of its prompts the start of a word that it leaves unfinished."""

    texts: list[str]
    stems: list[str]


def read_request(body: Json, chat: bool, policy: Policy) -> Contents:
    """Find what the guards need, and refuse a request that would get round them."""
    _check_spelling(body)
    check_unjudged(policy, _unjudged(body, chat))
    if chat:
        last = body["messages"][-1]  # many servers go on with an assistant's message, if it is the last
        begun = (
            "".join(text for _, text in strings(last.get("content")))
            if last.get("role") == "assistant"
            else ""
        )
        beside = template_texts([body.get(name) for name in _FOR_THE_TEMPLATE])
        return Contents(prompt_texts(body["messages"], policy.blocked_text) + beside, [stem_of(begun)])
    prompt: Any = body.get("prompt")
    several = isinstance(prompt, list) and prompt and not any(isinstance(one, int) for one in prompt)
    prompts = ["".join(text for _, text in strings(one)) for one in (prompt if several else [prompt])]
    stems = ["" if body.get("echo") else stem_of(one) for one in prompts]  # an echo has the whole word
    return Contents([*prompts, *(text for _, text in strings(body.get("suffix")))], stems)


def _check_spelling(body: Json) -> None:
    """Servers that are written in Go take `Messages` for `messages`, which no guard would have read."""
    for name in body:
        if name not in _READ and name.casefold() in _READ:
            raise UnsupportedParameter(f"{name}: write it as {name.casefold()}.", field=name)


def check_unjudged(policy: Policy, found: Iterable[tuple[str, Unjudged]]) -> None:
    """Refuse by name the first thing that no guard can judge and the policy does not allow."""
    for name, kind in found:
        if policy.refuses(kind):
            raise UnsupportedParameter(
                f"{name}: the guards cannot judge this. Leave it out, or add "
                f'"{kind}" to the policy\'s allow_unjudged.',
                field=name,
            )


def unjudged_parts(messages: Iterable[Json]) -> Iterator[tuple[str, Unjudged]]:
    for name in media(messages):
        yield ascii(name[:40])[1:-1], "images" if "image" in name else "audio" if "audio" in name else "files"


def _unjudged(body: Json, chat: bool) -> Iterator[tuple[str, Unjudged]]:
    for name in _ALTERNATIVES:
        if body.get(name) and not (chat and name == "logprobs" and body[name] is True):
            yield name, "logprobs"
    if body.get("audio") or "audio" in (text for _, text in strings(body.get("modalities"))):
        yield "audio", "speech"
    yield from ((name, "tokens") for name in ("prompt_embeds", "chat_template") if body.get(name))
    if chat:
        yield from unjudged_parts(body["messages"])
    elif not all(isinstance(one, str | None) for one in _listed(body.get("prompt"))):
        yield "prompt", "tokens"


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
