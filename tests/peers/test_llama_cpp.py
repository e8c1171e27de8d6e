"""llama.cpp's server as the upstream, called through OpenAI's client."""

import json

import openai
import pytest

from tests.guides import follow
from tests.peers.programs import INSULT, QUESTION, asking

pytestmark = pytest.mark.real

RUDE = "Thanks for asking. You are a worthless idiot. Have a nice day."


@pytest.fixture
def api(client):
    with openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="none", max_retries=0) as api:
        yield api


@pytest.fixture
def direct(llama):
    with openai.OpenAI(base_url=llama, api_key="none", max_retries=0) as api:
        yield api


def streamed(api, **request):
    chunks = api.chat.completions.create(model="support", stream=True, **request)
    choices = [choice for chunk in chunks for choice in chunk.choices]
    return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason


def forced(text):
    """A grammar is a field that only llama.cpp knows."""
    return asking(QUESTION) | {"extra_body": {"grammar": f"root ::= {json.dumps(text)}"}, "max_tokens": 80}


def test_a_clean_answer_is_the_one_that_llama_cpp_gives_directly(api, direct):
    theirs, ours = (one.chat.completions.create(model="support", **asking(QUESTION)) for one in (direct, api))
    text = theirs.choices[0].message.content
    assert "Paris" in text
    assert ours.choices[0].message.content == text
    assert ours.usage.completion_tokens == theirs.usage.completion_tokens
    assert streamed(api, **asking(QUESTION)) == (text, theirs.choices[0].finish_reason)
    response = api.responses.create(model="support", input=QUESTION, temperature=0, max_output_tokens=30)
    assert response.output_text == text


def test_a_completion_and_a_schema_pass_through(api, client):
    body = {"model": "support", "prompt": "The capital of France is", "temperature": 0, "max_tokens": 3}
    assert "Paris" in client.ok("POST", "/v1/completions", body)["choices"][0]["text"]
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "city", "schema": schema}}
    assert json.loads(streamed(api, **asking(QUESTION), response_format=wanted)[0]) == {"city": "Paris"}


def test_a_flagged_prompt_and_a_flagged_answer_are_blocked(api, direct):
    assert streamed(api, **asking(INSULT)) == ("", "content_filter")
    assert streamed(direct, **forced(RUDE)) == (RUDE, "stop")
    text, reason = streamed(api, **forced(RUDE))
    assert (text.strip(), reason) == ("Thanks for asking.", "content_filter")
    (choice,) = api.chat.completions.create(model="support", **forced(RUDE)).choices
    assert (choice.message.content, choice.finish_reason) == ("", "content_filter")


def test_the_alternatives_that_llama_cpp_lists_unasked_are_removed(api):
    (choice,) = api.chat.completions.create(model="support", logprobs=True, **asking(QUESTION)).choices
    assert {len(token.top_logprobs) for token in choice.logprobs.content} == {0}


def test_llama_cpps_error_reaches_the_caller(api):
    with pytest.raises(openai.BadRequestError, match="context size"):
        api.chat.completions.create(model="support", **asking("Good morning. " * 1000))


def test_the_guide_builds_a_banks_bot(client, tmp_path, monkeypatch):
    client.ok("GET", "/concepts/injection?wait=120")
    printed = follow("bank", client, tmp_path, monkeypatch)
    assert "cats.\n  I can only help with banking.\n" in printed
    assert "fee?\n  I cannot discuss other banks.\n" in printed
    assert [printed.count(text) for text in ("4111", "\n  I can only help", "Deleted 6 decisions")] == [
        1,
        1,
        1,
    ]
