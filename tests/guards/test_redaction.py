"""No redacted character reaches a model, a caller or the log, and all else stays whole."""

import json
import random
from itertools import pairwise
from unittest.mock import patch

import pytest

from tests.guards.talking import CARD, GUARDRAIL, ask, logged, redacting, turns, writing
from tests.serving import problem, request
from tests.upstream.asking import chat, error, events, said
from tests.upstream.scripted import DONE, HANG, Whole, answer, call, chunk, stream

ALL = redacting("private", "rivals", "order")
KEY = "-----BEGIN PRIVATE KEY-----\nMIIB is here. And\nAAAA\n-----END PRIVATE KEY-----"
TEXTS = {
    f"Hi. Pay by {CARD}. Or mail a.b@example.com! Bye": "Hi. Pay by [CARD]. Or mail [EMAIL]! Bye",
    "I do like Northwind\nBank, St. Elmo Trust. Assist": "I do like [REDACTED], [REDACTED]. Assist",
    "See the note <<one. Two. Three>> on ORD-1234.": "See the note [REDACTED] on [REDACTED].",
    "It is 4111 1111\n1111 1111 and the phone:\n555 0187": "It is [CARD] and the phone:\n[PHONE]",
    f"Use {KEY} now.": "Use [SECRET] now.",
}


def pieces(text, cuts):
    return [text[start:end] for start, end in pairwise([0, *sorted(cuts), len(text)])]


def test_every_part_of_a_prompt_is_redacted_and_a_programs_names_are_not(client, upstream, policy):
    def request(card, halves, email, arguments):
        return {
            "messages": [
                {"role": "system", "content": f"The customer is {email}."},
                {"role": "user", "name": email, "content": [{"type": "text", "text": one} for one in halves]},
                {"role": "assistant", "content": None, **call(arguments)},
                {"role": "tool", "tool_call_id": "Contoso", "content": json.dumps({"card": card, "n": 1})},
            ],
            "documents": [{"text": f"Paid by {card}", "name": email, "source": email}],
            "tools": [
                {"type": "function", "function": {"name": "ask_Contoso_now", "description": f"As {email}"}}
            ],
        }

    sent = request(CARD, ["It is 4111 1111", " 1111 1111, yes"], "a@example.com", '{"n": 4111111111111111}')
    choice, _ = ask(client, upstream, name := policy(*ALL), **sent)
    expected = request("[CARD]", ["It is [CARD]", ", yes"], "[EMAIL]", '{"n": "[CARD]"}')
    assert upstream.asked[0].body == expected | {"model": "theirs"}
    assert (choice["finish_reason"], choice["guards"][0]["trips"]) == ("stop", 1)
    kept = client.get("/decisions", params={"policy": name}).text
    assert [text for text in ("4111 1", "a@example") if text in kept] == []
    upstream.will({"choices": [{"index": 0, "text": " Or b@example.com", "finish_reason": "stop"}]})
    found = client.ok("POST", "/v1/completions", {"model": name, "prompt": [f"A {CARD}"]})
    assert (upstream.asked[0].body["prompt"], found["choices"][0]["text"]) == (["A [CARD]"], " Or [EMAIL]")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"to": "x\nann@example.com", "q": 'a "Contoso" b'}, {"to": "x\n[EMAIL]", "q": 'a "[REDACTED]" b'}),
        ({"card": 4111111111111111, "ok": True}, {"card": "[CARD]", "ok": True}),
        ({"phone": "555 0187", "n": "555 0188"}, {"phone": "[PHONE]", "n": "555 0188"}),
        ({"jörg@example.com": ["😀 Cöntoso 😀"]}, {"[EMAIL]": ["😀 [REDACTED] 😀"]}),
        (["a <<", {"b": 1}, ">> c"], ["a [REDACTED]", {"[REDACTED]": "[REDACTED]"}, "[REDACTED] c"]),
    ],
)
def test_a_calls_arguments_stay_valid_json(client, upstream, policy, arguments, expected):
    name, text = policy(*ALL), json.dumps(arguments)
    for given in (text, arguments) if isinstance(arguments, dict) else (text,):
        choice, _ = ask(client, upstream, name, turns("Hi."), call(given))
        found = choice["message"]["tool_calls"][0]["function"]["arguments"]
        assert (json.loads(found) if given is text else found) == expected
    upstream.will(stream(*map(call, text)))
    deltas = [one["choices"][0]["delta"] for one in events(chat(client, name, stream=True))]
    parts = [one["tool_calls"][0]["function"]["arguments"] for one in deltas if "tool_calls" in one]
    assert json.loads("".join(parts)) == expected


@pytest.mark.parametrize(("text", "expected"), TEXTS.items(), ids=range(len(TEXTS)))
def test_a_stream_is_the_same_wherever_it_is_cut(client, upstream, policy, text, expected):
    name = policy(*ALL, keep_decisions=None)
    assert ask(client, upstream, name, turns("Hi."), text)[0]["message"]["content"] == expected
    for cuts in (range(1, len(text)), *([at] for at in range(1, len(text)))):
        upstream.will(stream(*pieces(text, cuts)))
        assert said(events(chat(client, name, stream=True))) == (expected, "stop"), cuts


@pytest.mark.parametrize("seed", range(6))
def test_a_long_stream_with_few_full_stops_is_the_same_as_a_whole_answer(client, upstream, policy, seed):
    draw, name = random.Random(seed), policy(*ALL)
    secrets = [
        CARD,
        "Northwind Bank",
        "GB82 WEST 1234 5698 7654 32",
        "+44 20 7946 0958",
        "C o n t o s o",
        KEY,
    ]
    secrets += ["4111 **1111 1111** 1111", 'North<b title="a. B">wind</b> Bank', "ann [at] example [dot] com"]
    words = draw.choices([*secrets, *["word"] * 12, "end."], k=120)
    text = " then ".join(words)
    whole = ask(client, upstream, name, turns("Hi."), text)[0]["message"]["content"]
    assert whole.count("[") == sum(word in secrets for word in words)
    upstream.will(stream(*pieces(text, draw.sample(range(1, len(text)), len(text) // 3))))
    assert said(events(chat(client, name, stream=True))) == (whole, "stop")


def test_a_stream_is_not_held_to_its_end_and_a_match_across_sentences_blocks_it(client, upstream, policy):
    upstream.will([chunk(f"Use {CARD}. "), chunk("And"), HANG])
    with client.stream(
        "POST", "/v1/chat/completions", json={"model": policy(*ALL), "messages": turns("Hi."), "stream": True}
    ) as response:
        assert "Use [CARD]. " in next(response.iter_lines())
    upstream.will(stream("Hi. ", "Try St. ", "Elmo ", "Trust. ", "Bye."))
    assert said(events(chat(client, policy("rivals"), stream=True))) == ("Hi. ", "content_filter")


def test_a_text_that_is_broken_up_is_redacted_in_a_stream_and_in_the_log(client, upstream, policy):
    upstream.will(
        stream("By 4111 1111 ", call("{}"), "1111 1111, or ann@exa", {"reasoning": "Hm."}, "mple.com")
    )
    parts = [{"type": "text", "text": one} for one in ("jo@exam", "ple.com")]
    chunks = events(chat(client, name := policy(*ALL), stream=True, messages=turns(parts)))
    assert said(chunks) == ("By [CARD], or [EMAIL]", "stop")
    assert logged(client, name, "text", role="user") == [("[EMAIL]",)]


def test_nothing_beside_an_answer_spells_it_again(client, upstream, policy):
    name, tokens = policy(*ALL), {"content": [{"token": CARD, "logprob": 0}]}
    assert error(chat(client, name, logprobs=True)) == (400, "unsupported_parameter")
    whole = answer({"content": CARD, "reasoning_content": f"It is {CARD}"}, verbose={"content": CARD})
    whole["choices"][0]["logprobs"] = tokens
    chunks = [chunk(CARD, logprobs=tokens, text=CARD) | {"content": CARD}, chunk({}, "stop"), DONE]
    refusal = {"error": {"message": f"Cannot use {CARD}"}}
    upstream.will(whole, chunks, Whole(refusal, 400), [refusal])
    for streamed in (False, True, False, True):
        text = chat(client, name, stream=streamed).text
        assert ("4111 1" in text, "[CARD]" in text) == (False, True)


def test_a_learned_concept_is_redacted_in_each_sentence(client, upstream, policy):
    choice, sent = ask(
        client, upstream, policy(*redacting("zork")), turns("A zork. Fine. My zork."), "No zork"
    )
    assert ["zork" in text for text in (sent[0]["content"], choice["message"]["content"])] == [False, False]
    assert "Fine." in sent[0]["content"]


def test_the_served_model_reads_and_writes_only_what_is_redacted(client, policy):
    name, (text, expected) = policy(*ALL, upstream_model=None), next(iter(TEXTS.items()))
    with (
        patch.object(client.engine, "generate", wraps=client.engine.generate) as generate,
        writing(client, text),
    ):
        body = request(prompt=f"By {CARD}.", policy=name, max_tokens=len(text))
        assert client.ok("POST", "/generate", body)["choices"][0]["text"] == expected
        streamed = [one["text"] for one in client.events(body)]
        assert ("".join(streamed), streamed[0]) == (expected, "Hi. ")
        chat(client, name, messages=turns(f"By {CARD}."), max_tokens=len(text)).raise_for_status()
    read = [client.engine.model.tokenizer.decode(one.args[0]) for one in generate.call_args_list]
    assert ["By [CARD]." in one for one in read] == [True] * 3
    assert {*logged(client, name, "text", "action")} == {("By [CARD].", "redacted"), (expected, "redacted")}
    problem(client.post("/generate", json=body | {"logprobs": True}), 422, "invalid_request")


def test_decisions_are_redacted_whatever_the_door_and_the_guards_direction(client, upstream, policy):
    name, text = policy("zork", *redacting("private", on=["answer"])), f"{CARD} zork"
    ask(client, upstream, name, turns(text))
    client.ok("POST", "/detect", {"texts": [text], "policy": name})
    client.ok("POST", "/v1/moderations", {"input": text, "model": name})
    client.ok("PUT", "/policies/moderation", client.ok("GET", f"/policies/{name}") | {"name": None})
    client.ok(
        "POST", "/v1alpha1/comments:analyze", {"comment": {"text": text}, "requestedAttributes": {"ZORK": {}}}
    )
    kept = [*logged(client, name, "text", "concepts"), *logged(client, "moderation", "text", "concepts")]
    assert [text for text, _ in kept] == ["[CARD] zork"] * 4
    for text, concepts in kept:
        assert [text[one["start"] : one["end"]] for one in concepts["zork"]["spans"]] == ["zork"]
        assert "4111 1" not in json.dumps(concepts)


def test_litellm_is_given_the_redacted_texts_and_told_what_to_hold_back(client, policy):
    def guardrail(**body):
        return client.post(GUARDRAIL, json=body, headers={"X-Trimtab-Policy": name}).json()

    name, calls = policy(*ALL), [call(f'{{"n": "{card}"}}')["tool_calls"] for card in (CARD, "[CARD]")]
    found = guardrail(input_type="request", texts=["Hi.", CARD], structured_messages=turns("Hi.", CARD))
    assert (found["action"], found["texts"]) == ("GUARDRAIL_INTERVENED", ["Hi.", "[CARD]"])
    assert found["structured_messages"] == turns("Hi.", "[CARD]")
    found = guardrail(input_type="request", texts=[CARD], tool_calls=calls[0])
    assert (found["texts"], found["tool_calls"]) == (["[CARD]"], calls[1])
    found = guardrail(input_type="response", texts=[f"By {CARD}. Or 4111 11"], tool_calls=calls[0])
    assert (found["texts"], found["tool_calls"]) == (["By [CARD]. Or 4111 11"], calls[1])
    assert found["stream_holdback_chars"] == [len("Or 4111 11")]
    by_release = (
        guardrail(input_type="response", tool_calls=calls[0], litellm_version=one)
        for one in ("1.108.22", "1.114.3")
    )
    assert [one["action"] for one in by_release] == ["BLOCKED", "GUARDRAIL_INTERVENED"]
    assert guardrail(input_type="request", texts=["Hi."])["action"] == "NONE"
