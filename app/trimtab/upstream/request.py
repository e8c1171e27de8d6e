"""What a request to the upstream holds: the text that guards judge, and whatever they cannot judge."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from trimtab.detection.seam import stem_of
from trimtab.errors import UnsupportedParameter
from trimtab.policy import Policy, Unjudged
from trimtab.upstream.texts import Json, media, prompt_texts, strings

# Parameters that ask for the likeliest tokens: OpenAI's two, llama.cpp's and vLLM's.
_ALTERNATIVES = ("top_logprobs", "logprobs", "n_probs", "prompt_logprobs")


@dataclass(frozen=True)
class Contents:
    """A request's texts, and for each of its prompts the start of a word that it leaves unfinished."""

    texts: list[str]
    stems: list[str]


def read_request(body: Json, chat: bool, policy: Policy) -> Contents:
    """Find what the guards need, and refuse a request that would get round them."""
    check_unjudged(policy, _unjudged(body, chat))
    if chat:
        last = body["messages"][-1]  # many servers go on with an assistant's message, if it is the last
        begun = (
            "".join(text for _, text in strings(last.get("content")))
            if last.get("role") == "assistant"
            else ""
        )
        return Contents(prompt_texts(body["messages"], policy.blocked_text), [stem_of(begun)])
    prompt: Any = body.get("prompt")
    several = isinstance(prompt, list) and prompt and not any(isinstance(one, int) for one in prompt)
    prompts = ["".join(text for _, text in strings(one)) for one in (prompt if several else [prompt])]
    return Contents(
        [*prompts, *(text for _, text in strings(body.get("suffix")))], list(map(stem_of, prompts))
    )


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
    if body.get("prompt_embeds"):
        yield "prompt_embeds", "tokens"
    if chat:
        yield from unjudged_parts(body["messages"])
    elif not all(isinstance(one, str | None) for one in _listed(body.get("prompt"))):
        yield "prompt", "tokens"


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
