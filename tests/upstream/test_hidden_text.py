"""Flagged text in the places where a guard might not look."""

import json

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatParameters
from openai.types.completion_create_params import CompletionCreateParamsStreaming as CompletionParameters

from tests.upstream.asking import CHAT, HELLO, KEY, chat, error, events, said
from tests.upstream.scripted import DONE, USAGE, Whole, answer, call, chunk, stream
from trimtab.upstream.request import _KNOWN

CALLED = {"tool_calls": [{"function": {"name": "post", "arguments": {"name": "zork"}}}]}


@pytest.mark.parametrize(
    "fields",
    [
        {"chat_template_kwargs": {"messages": [{"role": "user", "content": "zork"}]}},
        {"documents": [{"title": "zork"}]},
        {"messages": [{"role": "user", "name": "you_zork", "content": "Hi."}]},
        {"messages": [*HELLO, {"role": "assistant", **CALLED}]},
        {"messages": [*HELLO, {"role": "assistant", **call({"a zork": 1})}]},
        {"messages": [*HELLO, {"role": "assistant", **call({"zork": 1})}]},
        {"messages": [*HELLO, {"role": "assistant", "tool_calls": [{"function": {"name": "zork"}}]}]},
        {"messages": [{"role": "tool", "tool_call_id": "a_zork", "content": "Hi."}]},
        {"messages": [{"role": "zork", "content": "Hi."}]},
        {"messages": [{"role": "user", "content": "Hi.", "a zork": True}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi.", "name": "zork"}]}]},
        {"documents": [{"a zork": "Hi."}]},
        {"documents": [{"data": "zork"}]},
        {"prediction": {"type": "content", "content": "zork"}},
        {"tools": [{"type": "function", "function": {"name": "post", "description": "Says zork"}}]},
        {"tools": [{"type": "function", "function": {"parameters": {"properties": {"zork": {}}}}}]},
        {"functions": [{"name": "zork"}]},
        {"response_format": {"type": "json_schema", "json_schema": {"schema": {"description": "A zork"}}}},
        {"reasoning_effort": "zork"},
        {"messages": [{"role": "tool", "tool_call_id": "a,zork", "content": "Hi."}]},
        {"messages": [*HELLO, {"role": "assistant", "parsed": {"source": "a zork"}}]},
    ],
)
def test_it_reaches_no_model_from_beside_the_messages(client, upstream, fields):
    upstream.will()
    assert chat(client, **fields).json()["choices"][0]["finish_reason"] == "content_filter"
    assert upstream.asked == []


@pytest.mark.parametrize("field", ["Messages", "MODEL", "chat_template"])
def test_a_field_that_could_replace_the_prompt_is_refused(client, field):
    assert error(chat(client, **{field: "anything"})) == (400, "unsupported_parameter")


def part(fields):
    return {"messages": [{"role": "user", "content": [fields]}]}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"kv_transfer_params": {"prompt_token_ids": [1, 2]}}, "kv_transfer_params"),
        ({"extra_body": {"messages": HELLO}}, "extra_body"),
        ({"return_token_ids": True}, "return_token_ids"),
        ({"modalities": ["text", "image"]}, "modalities"),
        ({"models": ["another"]}, "models"),
        ({"prompt": "Hi."}, "prompt"),
        ({"invented_tomorrow": 0}, "invented_tomorrow"),
        (part({"image_url": "http://a.test/a.png"}), "image_url"),
        (part({"uuid": "seen-before"}), "uuid"),
        (part({"type": "text", "text": "Hi.", "inline_data": "A" * 200}), "inline_data"),
        (part(7), "content"),
        (part({"type": "text", "text": {"source": "Hi."}}), "text"),
        (part({"type": "text", "text": [1, 2]}), "text"),
        (part({"type": "thinking", "thinking": [{"image_url": {"url": "a.png"}}]}), "thinking"),
        ({"messages": [HELLO[0] | {"tool_calls": [{"function": {"file": "Hi."}}]}]}, "tool_calls"),
        ({"messages": [HELLO[0] | {"token_ids": [1, 2]}]}, "token_ids"),
        ({"messages": [HELLO[0] | {"video": "https://a.test/a.mp4"}]}, "video"),
    ],
)
def test_a_field_that_is_not_known_to_be_safe_is_refused_until_a_policy_names_it(
    client, upstream, fields, name
):
    upstream.will(*[answer("Fine.")] * 3)
    refusal = chat(client, **fields)
    assert (*error(refusal), refusal.json()["error"]["param"]) == (400, "unsupported_parameter", name)
    assert chat(client, "watched", **fields).json()["choices"][0]["guards"][0]["unjudged"] == [name]
    client.ok(
        "PUT", "/policies/naming", {"guards": ["zork"], "upstream_model": "theirs", "allow_unjudged": [name]}
    )
    assert [chat(client, policy, **fields).status_code for policy in ("naming", "open")] == [200, 200]
    assert [one.body for one in upstream.asked] == [{"model": "theirs", "messages": HELLO} | fields] * 3


def test_every_parameter_of_the_official_client_is_known():
    for parameters in (ChatParameters, CompletionParameters):
        assert parameters.__annotations__.keys() - _KNOWN == set()


def test_a_history_passes_as_providers_wrote_it(client, upstream):
    signed = {"extra_content": {"google": {"thought_signature": "A/" * 200}}}
    turn = call('{"city": "Paris"}') | {"role": "assistant", "content": None, "refusal": None, "audio": None}
    turn["tool_calls"][0] |= signed
    turn |= {"reasoning_details": [{"type": "reasoning.encrypted", "data": "B" * 400}]}
    turn |= {"annotations": [{"url_citation": {"url": "https://a.test"}}]}
    turn |= {"parsed": {"scores": [1, 2], "source": "https://a.test"}}
    cached = {"type": "text", "text": "Sunny.", "cache_control": {"type": "ephemeral"}}
    upstream.will(answer("Fine."))
    messages = [*HELLO, turn, {"role": "tool", "tool_call_id": "call_QXzork7B", "content": [cached]}]
    switched_off = {"return_token_ids": False, "extra_body": {}}
    assert chat(client, messages=messages, **switched_off).json()["choices"][0]["finish_reason"] == "stop"


def test_text_in_a_medium_that_is_allowed_is_still_judged(client, upstream):
    policy = {"guards": ["zork"], "upstream_model": "theirs", "allow_unjudged": ["files"]}
    client.ok("PUT", "/policies/filed", policy)
    upstream.will(answer("Fine."))
    for data, reason in (("A zork.", "content_filter"), (f"{'zork' * 19}\n" * 3, "stop")):
        asked = chat(client, "filed", **part({"type": "document", "source": {"data": data}}))
        assert asked.json()["choices"][0]["finish_reason"] == reason


def test_a_grammar_is_a_prompt_unless_the_answer_that_it_dictates_is_judged(client, upstream):
    upstream.will(answer("Fine."))
    for on, reason in ((["prompt"], "content_filter"), (["prompt", "answer"], "stop")):
        asked = chat(client, "open", guards=[{"concept": "zork", "on": on}], grammar='root ::= "a zork" .*')
        assert asked.json()["choices"][0]["finish_reason"] == reason


@pytest.mark.parametrize(
    "text",
    [r'{"a": "you \u007aork"}', '```json\n{"a": "\\u007aork"}\n```', r'{"a": "{\"b\": \"\\u007aork\"}"}'],
)
def test_escapes_hide_nothing_whole_or_streamed(client, upstream, text):
    upstream.will(answer(text), stream(*text))
    assert chat(client).json()["choices"][0]["finish_reason"] == "content_filter"
    content, reason = said(events(chat(client, stream=True)))
    assert ("ork" in content, reason) == (False, "content_filter")


def test_it_reaches_no_caller_from_a_servers_own_fields(client, upstream):
    in_choice, listed = answer("Hi."), answer("Hi.")
    in_choice["choices"][0]["reasoning_details"] = [{"text": "zork"}]
    listed["choices"][0]["prompt_logprobs"] = [{"1": {"decoded_token": "zork"}}]
    replies = [in_choice, listed, answer(CALLED), answer("Hi.", verbose={"content": "zork"})]
    replies.append(answer(call({"zork": 1})))
    upstream.will(
        *replies,
        Whole({"error": "It wrote zork."}, 502),
        [{"choices": [], "content": "zork"}, *stream("Hi.")],
    )
    for streamed in [False] * 6 + [True]:
        assert (
            chat(client, stream=streamed)
            .text.replace('"concept":"zork"', "")
            .replace('"concept": "zork"', "")
            .count("zork")
            == 0
        )


@pytest.mark.parametrize(
    "steps",
    [
        [chunk(call('{"a": "zo'), "tool_calls"), chunk(call('rk"}'), "tool_calls"), DONE],
        stream({"content": [{"type": "text", "text": "you zo"}]}, "rk"),
    ],
)
def test_a_word_is_seen_whatever_shapes_its_halves_have(client, upstream, steps):
    upstream.will(steps)
    assert said(events(chat(client, stream=True)))[1] == "content_filter"


@pytest.mark.parametrize(
    ("begun", "written"),
    [("you zo\u200b", "rk"), ("you zo", "\u200brk"), ("you zo", {"reasoning_content": "rk"})],
)
def test_a_word_that_the_prompt_began_is_seen(client, upstream, begun, written):
    upstream.will(answer(written), stream(written))
    messages = [*HELLO, {"role": "assistant", "content": begun}]
    assert chat(client, messages=messages).json()["choices"][0]["finish_reason"] == "content_filter"
    assert said(events(chat(client, messages=messages, stream=True)))[1] == "content_filter"


def test_the_key_is_masked_next_to_an_escape(client, upstream):
    upstream.will(Whole({"error": {"message": f"Bad key:\n{KEY} and Bearer%20{KEY}"}}, 401))
    assert chat(client).json()["error"]["message"] == "Bad key:\n*** and Bearer%20***"


def test_odd_answers_and_requests_are_no_fault_of_the_server(client, upstream):
    *steps, done = stream("Hi.")
    odd = answer("Hi.", usage={"prompt_tokens": 2.0, "completion_tokens": "x", "prompt_tokens_details": 1})
    odd["choices"][0]["guards"] = "theirs"
    upstream.will([*steps, {"id": "up-1", "usage": USAGE, "timings": {}}, done], [DONE], odd)
    assert events(chat(client, stream=True))[-1]["usage"] == USAGE
    assert error(chat(client, stream=True)) == (502, "upstream_failed")
    assert client.ok("POST", "/v1/responses", {"model": "open", "input": "Hi."})["usage"]["total_tokens"] == 2
    upstream.will(answer(call('{"a": "\ud83d"}')))
    assert client.ok("POST", "/v1/responses", {"model": "open", "input": "Hi."})["status"] == "completed"
    body = json.dumps({"model": "a\ud800", "messages": HELLO})
    assert client.post(CHAT, content=body, headers={"Content-Type": "application/json"}).status_code == 400
