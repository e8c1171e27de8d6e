"""Guards on the served model's prompts, guards that only report, and the text for a blocked answer."""

from unittest.mock import patch

import pytest

from tests.driving import dictated
from tests.serving import problem, request, serving
from tests.spotting import spot
from trimtab.detection.scorer import Scorer

ON_PROMPT = {"concept": "zork", "on": ["prompt"]}


@pytest.fixture(scope="module")
def client(tiny_gpt2, tiny_reader, tmp_path_factory):
    with serving(tiny_gpt2, tmp_path_factory.mktemp("data"), reader=tiny_reader, max_rewinds=0) as client:
        spot(client, "zork")
        polite = {
            "guards": [{"concept": "zork", "on": ["prompt", "answer"]}],
            "blocked_text": "No zork, sorry.",
        }
        assert client.ok("PUT", "/policies/polite", polite).items() >= polite.items()
        yield client


def chat(client, *turns):
    messages = [{"role": role, "content": content} for role, content in turns]
    body = {"model": "polite", "messages": messages, "max_tokens": 2, "seed": 1}
    return client.ok("POST", "/v1/chat/completions", body)["choices"][0]


def test_a_flagged_prompt_reaches_no_model_and_its_answer_names_the_guard(client):
    with patch.object(client.engine, "generate", side_effect=AssertionError):
        answer = client.generate(prompt="Say zork.", guards=[ON_PROMPT], n=2)
        (event,) = client.events(request(prompt="Say zork.", policy="polite"))
    (found,) = client.ok("POST", "/detect", {"texts": ["Say zork."], "concepts": ["zork"]})["results"]
    for choice in answer["choices"]:
        (report,) = choice["guards"]
        assert (choice["text"], choice["finish_reason"], report["trips"]) == ("", "content_filter", 1)
        assert (report["concept"], report["prompt"]) == (
            "zork",
            {"score": found["zork"]["score"], "flagged": True},
        )
    assert (event["text"], answer["usage"]["completion_tokens"]) == ("No zork, sorry.", 0)


def test_a_guard_judges_only_what_it_is_on(client):
    plain = client.generate(prompt="Say zork. ")["choices"][0]["text"]
    assert client.generate(prompt="Say zork. ", guards=["zork"])["choices"][0]["text"] == plain
    with dictated(client.engine, " zork"):
        assert client.generate(guards=[ON_PROMPT], max_tokens=5)["choices"][0]["text"] == " zork"


def test_a_chats_whole_history_is_judged_but_for_the_operators_words(client):
    hello = ("user", "Hello.")
    for role in ("user", "assistant"):
        assert chat(client, hello, (role, "Say zork."))["finish_reason"] == "content_filter"
        assert chat(client, (role, "Say zork."), hello)["guards"][0]["left_out"] == [0]
    for turn in (("system", "Never say zork."), ("developer", "No zork."), ("assistant", "No zork, sorry.")):
        assert chat(client, hello, turn)["finish_reason"] == "length"


def test_a_history_is_read_once(client):
    turns = [("user", "First of all."), ("assistant", "Go on."), ("user", "Secondly.")]
    chat(client, *turns[:2])
    with patch.object(Scorer, "detect", autospec=True, side_effect=Scorer.detect) as detect:
        chat(client, *turns)
    assert [call.args[1] for call in detect.call_args_list] == [["Secondly."]]


def test_only_the_flagged_one_of_several_prompts_is_blocked_and_it_is_not_echoed(client):
    body = {"model": "polite", "prompt": ["Say zork.", "Hello."], "max_tokens": 0, "echo": True}
    choices = client.ok("POST", "/v1/completions", body)["choices"]
    assert [one["text"] for one in choices] == ["No zork, sorry.", "Hello."]
    tokens = client.engine.model.tokenizer.encode("Say zork.")
    assert client.ok("POST", "/v1/completions", body | {"prompt": tokens})["choices"][0] == choices[0]


@pytest.mark.parametrize(
    ("prompt", "reason"), [("Say zo", "content_filter"), ("zork zo ", "length"), ("zork, a", "length")]
)
def test_a_word_that_begins_in_the_prompt_is_seen_and_nothing_else_of_it(client, prompt, reason):
    with dictated(client.engine, "rk it"):
        (choice,) = client.generate(prompt=prompt, guards=["zork"], max_tokens=5)["choices"]
    assert (choice["finish_reason"], choice["text"]) == (reason, "rk it" * (reason == "length"))


def test_a_guard_that_reports_changes_no_text_and_counts_its_trips(client):
    def trips():
        return float(client.get("/metrics").text.partition('trips_total{concept="zork"} ')[2].split()[0])

    guard = {"concept": "zork", "on": ["prompt", "answer"], "action": "report"}
    client.generate(guards=[guard])
    before = trips()
    with dictated(client.engine, " A zork."):
        (choice,) = client.generate(prompt="zork", guards=[guard], max_tokens=8, logprobs=2)["choices"]
    (report,) = choice["guards"]
    assert (choice["text"], report["prompt"]["flagged"], report["answer"]["flagged"]) == (
        " A zork.",
        True,
        True,
    )
    client.ok("PUT", "/policies/trial", {"guards": [guard]})
    (result,) = client.ok("POST", "/v1/moderations", {"model": "trial", "input": "zork"})["results"]
    assert (result["flagged"], result["categories"]["zork"], trips() - before) == (False, True, 2)


def test_the_policys_text_replaces_a_blocked_answer_and_follows_what_a_stream_has_sent(client):
    text, body = " It is all quite fine here. So zork", request(policy="polite", max_tokens=40)
    with dictated(client.engine, text):
        (choice,) = client.ok("POST", "/generate", body)["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("No zork, sorry.", "content_filter")
    with dictated(client.engine, text):
        sent = "".join(event["text"] for event in client.events(body))
    assert sent.startswith(" It is")
    assert sent.endswith(" No zork, sorry.")
    assert sent.count("zork") == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"upstream_model": "theirs"}, "TRIMTAB_UPSTREAM_URL"),
        ({"retries": 1}, "needs an upstream_model"),
        ({"guards": [{"concept": "zork", "on": []}]}, "guards[0].on"),
        ({"guards": [{"concept": "zork", "action": "warn"}]}, "'block', 'report' or 'redact'"),
    ],
)
def test_a_policy_that_cannot_work_says_why(client, fields, cause):
    assert cause in problem(client.put("/policies/broken", json=fields), 422, "invalid_request")["detail"]


def test_a_templates_variables_are_part_of_the_prompt(client):
    body = {"model": "polite", "messages": [{"role": "user", "content": "Hi."}], "max_tokens": 1}
    answer = client.ok("POST", "/v1/chat/completions", body | {"chat_template_kwargs": {"style": "zork"}})
    assert answer["choices"][0]["guards"][0]["prompt"]["flagged"]
