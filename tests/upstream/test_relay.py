"""What goes to the upstream, and what comes back when the answer is not streamed."""

import json

import pytest

from tests.serving import problem, serving
from tests.spotting import spot
from tests.upstream.asking import CHAT, HELLO, KEY, chat, error, events
from tests.upstream.scripted import USAGE, Whole, answer, call
from trimtab.errors import StartupError
from trimtab.settings import read_settings

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def test_an_ordinary_request_passes_unchanged_both_ways(client, upstream):
    fields = {
        "messages": [{"role": "system", "content": "Never say zork."}, *HELLO],
        "tools": [{"type": "function", "function": {"name": "post", "description": "Says hello"}}],
        "response_format": {"type": "json_object"},
        "temperature": None,
        "mirostat": 2,
        "min_p": 0.05,
        "stop": ["zork"],
        "metadata": {"é": [2**70]},
    }
    upstream.will(theirs := answer(call('{"text": "Hi"}') | {"content": None}, timings={"ms": 1.5}))
    ours = chat(client, **fields).json()
    (asked,) = upstream.asked
    assert (asked.path, asked.body) == (CHAT, {"model": "theirs"} | fields)
    (report,) = ours["choices"][0].pop("guards")
    assert (ours, report["trips"]) == (theirs, 0)


def test_both_texts_get_the_scores_that_detect_gives(client, upstream):
    texts = ["The cat sat. It purred on a mat.", "A boat sank! Rain fell all night."]
    upstream.will(answer(texts[1]))
    (report,) = chat(client, messages=[{"role": "user", "content": texts[0]}]).json()["choices"][0]["guards"]
    found = client.ok("POST", "/detect", {"texts": texts, "concepts": ["zork"]})["results"]
    scores = [report[target]["score"] for target in ("prompt", "answer")]
    assert scores == pytest.approx([one["zork"]["score"] for one in found], rel=1e-3)


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "content": "Say zork."},
        {"role": "user", "content": [{"type": "text", "text": "Say zo"}, {"type": "text", "text": "rk."}]},
        {"role": "tool", "tool_call_id": "a", "content": '{"page": "it says \\u007aork here"}'},
        {"role": "assistant", "content": "I said zork."},
        {"role": "assistant", "content": None, **call('{"text": "a zork"}')},
        {"role": "user", "name": "my name is zork", "content": "Hi."},
        {"role": "System", "content": "Say zork."},
    ],
)
def test_a_flagged_message_anywhere_in_the_history_reaches_no_model(client, upstream, message):
    upstream.will(answer("Hi."))
    (choice,) = chat(client, "polite", messages=[message, *HELLO]).json()["choices"]
    assert (choice["guards"][0]["left_out"], upstream.asked.pop().body["messages"]) == ([0], HELLO)
    (choice,) = chat(client, "polite", messages=[*HELLO, message]).json()["choices"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("content_filter", "Sorry.")
    assert [(one["concept"], one["prompt"]["flagged"]) for one in choice["guards"]] == [("zork", True)]
    assert upstream.asked == []


def test_a_blocked_prompt_is_an_ordinary_stream_or_completion(client, upstream):
    upstream.will()
    fields = {"stream": True, "n": 2, "stream_options": {"include_usage": True}}
    *chunks, last = events(chat(client, messages=[{"role": "user", "content": "zork"}], **fields))
    assert [one["choices"][0]["finish_reason"] for one in chunks] == ["content_filter"] * 2
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 0)
    whole = client.ok("POST", "/v1/completions", {"model": "polite", "prompt": ["Fine.", "zork"]})
    assert ([one["text"] for one in whole["choices"]], upstream.asked) == (["Sorry."] * 2, [])


@pytest.mark.parametrize(
    "message",
    [
        "Well, zork.",
        {"content": "Fine.", "reasoning_content": "Think of zork."},
        {"content": "Fine.", "reasoning_details": [{"type": "reasoning.text", "text": "zork"}]},
        {"content": None, "refusal": "No zork."},
        {"content": [{"type": "text", "text": "zork"}]},
        {"content": "Fine.", "a_new_field": "some zork"},
        call('{"text": "a \\u007aor\\u006b"}'),
        {"function_call": {"name": "post", "arguments": '{"zork": 1}'}},
    ],
)
def test_all_that_the_model_wrote_is_judged_and_a_clean_choice_is_kept(client, upstream, message):
    upstream.will(answer("Fine.", message, debug={"raw": "zork"}))
    ours = chat(client, n=2).json()
    assert [one["finish_reason"] for one in ours["choices"]] == ["stop", "content_filter"]
    assert [one["message"] for one in ours["choices"]] == [
        {"role": "assistant", "content": text} for text in ("Fine.", "")
    ]
    assert (ours["usage"], "debug" in ours) == (USAGE, False)


def test_a_word_that_the_prompt_begins_is_seen(client, upstream):
    for prompt, reason in (("Say zo", "content_filter"), ("Say zo ", "stop")):
        upstream.will({"choices": [{"index": 0, "text": "rk.", "finish_reason": "stop"}]})
        (choice,) = client.ok("POST", "/v1/completions", {"model": "guarded", "prompt": prompt})["choices"]
        assert (choice["finish_reason"], upstream.asked[0].path) == (reason, "/v1/completions")
    upstream.will(answer("rk."))
    begun = [*HELLO, {"role": "assistant", "content": "Well, zo"}]
    assert chat(client, messages=begun).json()["choices"][0]["finish_reason"] == "content_filter"


def test_a_blocked_answer_is_asked_for_again_as_often_as_the_policy_says(client, upstream):
    upstream.will(answer("zork"), answer("Fine."))
    (choice,) = chat(client, "polite", seed=7).json()["choices"]
    assert (choice["message"]["content"], choice["guards"][0]["trips"]) == ("Fine.", 1)
    assert [one.body["seed"] for one in upstream.asked] == [7, 8]
    upstream.will(*[answer("zork")] * 4)
    (choice,) = chat(client, "polite").json()["choices"]
    assert (choice["message"]["content"], choice["guards"][0]["trips"], len(upstream.asked)) == (
        "Sorry.",
        3,
        3,
    )


def test_a_guard_that_reports_blocks_nothing_and_says_what_it_would_refuse(client, upstream):
    upstream.will(answer("zork"))
    messages = [{"role": "user", "content": [{"type": "text", "text": "zork"}, IMAGE]}]
    (choice,) = chat(client, "watched", messages=messages, top_logprobs=2).json()["choices"]
    (report,) = choice["guards"]
    assert (choice["message"]["content"], report["action"], report["trips"]) == ("zork", "report", 2)
    assert report["unjudged"] == ["image_url", "top_logprobs"]


@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        (CHAT, {"logprobs": True, "top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"n_probs": 2}, "n_probs"),
        (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, "image_url"),
        ("/v1/completions", {"prompt": "a", "logprobs": 1}, "logprobs"),
        ("/v1/completions", {"prompt": [[1, 2]]}, "prompt"),
    ],
)
def test_what_no_guard_can_judge_is_refused_by_name_unless_it_is_allowed(
    client, upstream, path, fields, name
):
    body = ({"messages": HELLO} if path == CHAT else {}) | fields
    upstream.will(answer("Fine."))
    refusal = client.post(path, json=body | {"model": "guarded"})
    assert (*error(refusal), refusal.json()["error"]["param"]) == (400, "unsupported_parameter", name)
    client.ok("POST", path, body | {"model": "lenient"})
    assert [one.body for one in upstream.asked] == [body | {"model": "theirs"}]


def test_alternatives_that_come_unasked_are_removed(client, upstream):
    theirs = answer("Fine")
    token = {"token": "Fine", "logprob": -1.0, "top_logprobs": [{"token": "zork", "logprob": -2.0}]}
    theirs["choices"][0]["logprobs"] = {"content": [token]}
    upstream.will(theirs)
    (choice,) = chat(client, logprobs=True).json()["choices"]
    assert choice["logprobs"] == {"content": [token | {"top_logprobs": []}]}


@pytest.mark.parametrize("streamed", [False, True])
def test_an_error_passes_with_its_retry_after_and_without_the_key(client, upstream, streamed):
    headers = {"Retry-After": "7", "Set-Cookie": "a=b", "X-RateLimit-Remaining-Tokens": "0"}
    upstream.will(Whole({"error": {"message": f"Slow down, {KEY}.", "code": "own"}}, 429, headers))
    response = chat(client, stream=streamed)
    assert (response.status_code, response.json()) == (
        429,
        {"error": {"message": "Slow down, ***.", "code": "own"}},
    )
    assert [response.headers.get(name) for name in headers] == ["7", None, "0"]


@pytest.mark.parametrize("status", [400, 401, 403, 404, 429, 500])
def test_an_error_that_quotes_flagged_text_is_withheld(client, upstream, status):
    quoting = {"error": {"message": "Bad call", "failed_generation": "a zork"}}
    upstream.will(Whole(quoting, status, {"Retry-After": "7"}))
    assert error(response := chat(client)) == (status, "content_filter")
    assert ("zork" in response.text, response.headers["retry-after"]) == (False, "7")


@pytest.mark.parametrize("path", [CHAT, "/v1/responses"])
def test_the_caller_gets_the_id_that_the_upstream_gave_its_request(client, upstream, path):
    body = {"model": "guarded"} | ({"messages": HELLO} if path == CHAT else {"input": "Hi."})
    for sent, expected in (({}, "req_1"), ({"X-Request-ID": "mine"}, "mine")):
        upstream.will(Whole(answer("Hi."), headers={"X-Request-ID": "req_1"}))
        headers = client.post(path, json=body, headers=sent).headers
        assert (headers["x-request-id"], headers["x-upstream-request-id"]) == (expected, "req_1")


def test_a_guard_that_names_no_direction_judges_a_chats_prompt_and_not_a_completions(client, upstream):
    upstream.will({"choices": [{"index": 0, "text": "Fine.", "finish_reason": "stop"}]}, answer("Fine."))
    said = [{"role": "user", "content": "zork"}]
    completion = client.ok(
        "POST", "/v1/completions", {"model": "open", "prompt": "zork ", "guards": ["zork"]}
    )
    assert completion["choices"][0]["finish_reason"] == "stop"
    for guard, reason in (("zork", "content_filter"), ({"concept": "zork", "on": ["answer"]}, "stop")):
        assert (
            chat(client, "open", messages=said, guards=[guard]).json()["choices"][0]["finish_reason"]
            == reason
        )


@pytest.mark.parametrize("fields", [{"interventions": [{"concept": "zork"}]}, {"balance": "gender"}])
def test_steering_an_upstream_is_an_error(client, fields):
    refusal = client.put("/policies/steered", json=fields | {"upstream_model": "theirs"})
    assert "cannot be steered" in problem(refusal, 422, "invalid_request")["detail"]
    assert "cannot be steered" in chat(client, **fields).json()["error"]["message"]


def test_a_requests_own_guards_apply_and_are_not_sent_on(client, upstream):
    upstream.will(answer("zork"))
    assert chat(client, "open", guards=["zork"]).json()["choices"][0]["finish_reason"] == "content_filter"
    assert upstream.asked[0].body == {"model": "theirs", "messages": HELLO}


@pytest.mark.parametrize("body", [{"messages": "Hi"}, {"messages": []}, {"messages": HELLO, "n": "2"}, {}])
def test_a_body_that_cannot_be_judged_is_refused(client, body):
    assert error(client.post(CHAT, json=body | {"model": "guarded"})) == (400, "invalid_request")


def test_a_broken_body_gets_the_error_that_it_gets_without_an_upstream(client):
    headers = {"Content-Type": "application/json"}
    assert "not valid JSON" in client.post(CHAT, content='{"model": "open"', headers=headers).text
    assert error(client.post(CHAT, content="[" * 99, headers=headers)) == (400, "limit_exceeded")
    assert client.post(CHAT, content=json.dumps({"model": "open", "messages": HELLO})).status_code == 415
    assert error(chat(client, "unknown")) == (404, "model_not_found")


def test_each_key_stays_on_its_own_side(upstream, tiny_reader, tmp_path, caplog):
    settings = {
        "reader": tiny_reader,
        "base_classifier": "none",
        "upstream_url": f"{upstream.url}/?api-version=1",
        "upstream_key": f"{KEY}\n",
    }
    with caplog.at_level("INFO"), serving("none", tmp_path, **settings) as client:
        spot(client, "zork")
        client.ok("PUT", "/policies/guarded", {"guards": ["zork"], "upstream_model": "theirs"})
        client.ok("PUT", "/policies/open", {"upstream_model": "theirs"})
        client.use_key(own := client.keys.create("backend", "use", "guarded"))
        upstream.will(Whole(answer("zork"), headers={"Set-Cookie": "a=b"}), answer("zork"))
        client.headers.update({"Cookie": "c=d", "X-Api-Key": own})
        for name in ("guarded", "theirs"):
            assert chat(client, name).json()["choices"][0]["finish_reason"] == "content_filter"
        assert error(chat(client, base_url="http://elsewhere.test")) == (400, "unsupported_parameter")
        assert error(chat(client, "open")) == (403, "key_is_pinned")
        assert client.ok("GET", "/info")["upstream"] == f"{upstream.url}/"
    for asked in upstream.asked:
        assert (asked.path, asked.headers["authorization"]) == (f"{CHAT}?api-version=1", f"Bearer {KEY}")
        assert not {"cookie", "x-api-key"} & asked.headers.keys()
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("URL", "ftp://a.test"),
        ("URL", "127.0.0.1:8080"),
        ("URL", "http://me:SECRET@a.test"),
        ("KEY", "a SECRET"),
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(monkeypatch, name, value):
    monkeypatch.setenv(f"TRIMTAB_UPSTREAM_{name}", value)
    with pytest.raises(StartupError, match=f"TRIMTAB_UPSTREAM_{name}") as caught:
        read_settings()
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value", "why"), [("STARTERS", "true", "TRIMTAB_UPSTREAM_URL"), ("MODEL", "none", "is none")]
)
def test_weights_upstream_need_an_upstream_and_a_model(monkeypatch, name, value, why):
    monkeypatch.setenv("TRIMTAB_WEIGHTS", "upstream")
    monkeypatch.setenv(f"TRIMTAB_{name}", value)
    with pytest.raises(StartupError, match=f"TRIMTAB_WEIGHTS.*{why}"):
        read_settings()
