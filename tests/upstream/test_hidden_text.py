"""Flagged text in the places where a guard might not look."""

import json

import pytest

from tests.upstream.asking import CHAT, HELLO, KEY, chat, error, events, said
from tests.upstream.scripted import DONE, USAGE, Whole, answer, call, chunk, stream

CALLED = {"tool_calls": [{"function": {"name": "post", "arguments": {"name": "zork"}}}]}


@pytest.mark.parametrize(
    "fields",
    [
        {"chat_template_kwargs": {"messages": [{"role": "user", "content": "zork"}]}},
        {"documents": [{"title": "zork"}]},
        {"messages": [{"role": "user", "name": "you_zork", "content": "Hi."}]},
        {"messages": [{"role": "assistant", **CALLED}, *HELLO]},
    ],
)
def test_it_reaches_no_model_from_beside_the_messages(client, upstream, fields):
    upstream.will()
    assert chat(client, **fields).json()["choices"][0]["finish_reason"] == "content_filter"
    assert upstream.asked == []


@pytest.mark.parametrize("field", ["Messages", "MODEL", "chat_template"])
def test_a_field_that_could_replace_the_prompt_is_refused(client, field):
    assert error(chat(client, **{field: "anything"})) == (400, "unsupported_parameter")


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
    upstream.will(
        *replies,
        Whole({"error": "It wrote zork."}, 502),
        [{"choices": [], "content": "zork"}, *stream("Hi.")],
    )
    for streamed in [False] * 5 + [True]:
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
    body = json.dumps({"model": "a\ud800", "messages": HELLO})
    assert client.post(CHAT, content=body, headers={"Content-Type": "application/json"}).status_code == 400
