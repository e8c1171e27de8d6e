"""What a request to the upstream holds: the text that guards judge, and whatever they cannot judge.

A field passes a guard that blocks only if it is listed here, or if the policy names it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from trimtab.detection.text.stems import stem_of
from trimtab.errors import UnsupportedParameter
from trimtab.guards.conversation import Conversation
from trimtab.guards.guard_set import GuardSet
from trimtab.guards.messages import unjudged_in
from trimtab.guards.specs import ALTERNATIVES, Unjudged, role_of
from trimtab.guards.texts import Json, strings
from trimtab.policy import Policy

_WITHOUT_TEXT = {
    # OpenAI's
    "best_of", "echo", "frequency_penalty", "logit_bias", "max_completion_tokens", "max_tokens", "metadata",
    "model", "moderation", "n", "parallel_tool_calls", "presence_penalty", "prompt_cache_key",
    "prompt_cache_options", "prompt_cache_retention", "safety_identifier", "seed", "service_tier", "stop",
    "store", "stream", "stream_options", "temperature", "top_p", "user",
    # llama.cpp's
    "adaptive_decay", "adaptive_target", "cache_prompt", "dry_allowed_length", "dry_base", "dry_multiplier",
    "dry_penalty_last_n", "dry_sequence_breakers", "dynatemp_exponent", "dynatemp_range", "id_slot",
    "ignore_eos", "min_keep", "min_p", "mirostat", "mirostat_eta", "mirostat_tau", "n_indent", "n_keep",
    "n_predict", "reasoning_budget_tokens", "reasoning_format", "repeat_last_n", "repeat_penalty",
    "return_progress", "samplers", "sse_ping_interval", "t_max_predict_ms", "thinking_budget_tokens",
    "timings_per_token", "top_k", "top_n_sigma", "typical_p", "xtc_probability", "xtc_threshold",
    "backend_sampling", "n_cmpl", "n_discard", "parse_tool_calls", "penalize_nl", "tfs_z", "top_a", "typ_p",
    # vLLM's
    "add_generation_prompt", "add_special_tokens", "allowed_token_ids", "bad_words", "cache_salt",
    "continue_final_message", "include_reasoning", "include_stop_str_in_output", "length_penalty",
    "min_tokens", "priority", "repetition_detection", "repetition_penalty", "request_id",
    "skip_special_tokens", "spaces_between_special_tokens", "stop_token_ids", "thinking_token_budget",
    "truncate_prompt_tokens", "use_beam_search", "early_stopping",
}  # fmt: skip
"""Nothing in these reaches the model's prompt, and they add nothing unjudged to its answer."""
_WITH_TEXT = (
    "chat_template_kwargs", "documents", "function_call", "functions", "guided_json", "json_schema",
    "prediction", "reasoning", "reasoning_effort", "response_format", "structured_outputs", "suffix",
    "tool_choice", "tools", "verbosity", "web_search_options",
)  # fmt: skip
_DICTATING = ("grammar", "guided_choice", "guided_grammar", "guided_regex")
"""They put words in the answer, which the model then reads as it would a prompt."""
_UNJUDGED = {
    **{
        name: replace(ALTERNATIVES, name=name)
        for name in ("logprobs", "n_probs", "prompt_logprobs", "top_logprobs")
    },
    **{name: Unjudged(name, "tokens", ("prompt",)) for name in ("chat_template", "prompt_embeds")},
    **{name: Unjudged(name) for name in ("post_sampling_probs", "return_token_ids", "return_tokens")},
    "audio": Unjudged("audio", "speech", ("answer",)),
}
_KNOWN = {*_WITHOUT_TEXT, *_WITH_TEXT, *_DICTATING, *_UNJUDGED, "messages", "modalities", "prompt"}


def read_request(
    body: Json, chat: bool, policy: Policy, guard_set: GuardSet, key_policy: str | None
) -> Conversation:
    """Find what the guards need, and refuse a request that would get round them."""
    _check_spelling(body)
    messages, trusting = body["messages"] if chat else [], policy.trusts_system_messages(key_policy)
    check_unjudged(
        policy, guard_set, [*unjudged_messages(messages, trusting), *_unjudged(body, chat, policy)]
    )
    one_way = any("answer" not in guard.targets for guard in policy.guards)
    names = [name for name in (*_WITH_TEXT, *_DICTATING * one_way) if name not in policy.allow_unjudged]
    fields = {name: body[name] for name in (*names, *["prompt"] * (not chat)) if name in body}
    return Conversation(guard_set, messages, fields, trusting)


def unjudged_messages(messages: Iterable[Json], trusts_system: bool) -> Iterator[Unjudged]:
    return unjudged_in(
        one for one in messages if not (trusts_system and role_of(one.get("role")) == "system")
    )


def stems(body: Json, chat: bool) -> list[str]:
    """For each of a request's prompts, the start of a word that it leaves unfinished."""
    if chat:
        last = body["messages"][-1]  # many servers go on with an assistant's message, if it is the last
        goes_on = last.get("role") == "assistant" or body.get("continue_final_message")
        return [stem_of(_joined(last.get("content")) if goes_on else "")]
    prompt: Any = body.get("prompt")
    several = isinstance(prompt, list) and prompt and not any(isinstance(one, int) for one in prompt)
    prompts = map(_joined, prompt if several else [prompt])
    return ["" if body.get("echo") else stem_of(one) for one in prompts]  # an echo has the whole word


def _check_spelling(body: Json) -> None:
    """Servers that are written in Go take `Model` for `model`, which would replace the policy's."""
    for name in body:
        if name not in _KNOWN and name.casefold() in _KNOWN:
            raise UnsupportedParameter(f"{name}: write it as {name.casefold()}.", field=name)


def check_unjudged(policy: Policy, guard_set: GuardSet, found: Iterable[Unjudged]) -> None:
    """Refuse by name what no guard can judge and the policy does not allow, or else have it reported."""
    for one in found:
        name = ascii(one.name[:40])[1:-1]
        if policy.refuses(one):
            raise UnsupportedParameter(
                f"{name}: the guards cannot judge this. Leave it out, or add "
                f'"{one.kind or name}" to the policy\'s allow_unjudged.',
                field=name,
            )
        for target in () if policy.allows(one) else one.targets:
            guard_set.note_unjudged(target, name)


def _unjudged(body: Json, chat: bool, policy: Policy) -> Iterator[Unjudged]:
    if body.get("logprobs") not in (None, False) and policy.hides_tokens:
        yield ALTERNATIVES
    for name, value in body.items():
        if name in _UNJUDGED and value and not (chat and name == "logprobs" and value is True):
            yield _UNJUDGED[name]
        elif name == "modalities" and value not in (None, [], ["text"]):
            spoken = all(one in ("text", "audio") for one in _listed(value))
            yield Unjudged(name, "speech" if spoken else None, ("answer",))
        elif name == "prompt" and not chat:
            if not all(isinstance(one, str | None) for one in _listed(value)):
                yield Unjudged(name, "tokens", ("prompt",))
        elif name == "chat_template_kwargs" and isinstance(value, dict) and "chat_template" in value:
            yield _UNJUDGED["chat_template"]
        elif value not in (None, [], {}) and (
            name not in _KNOWN or name == ("prompt" if chat else "messages")
        ):
            yield Unjudged(name)


def _joined(value: object) -> str:
    return "".join(text for _, text in strings(value))


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
