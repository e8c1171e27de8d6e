"""`/v1/responses` through the official client, from the served model and from the upstream."""

import openai
import pytest
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.api.protocols.official import official
from tests.fakes import FAKE
from tests.upstream.scripted import BREAK, DONE, USAGE, Whole, answer, call, chunk, stream
from trimtab.api.protocols.openai.response_body import ResponseBody

ASKED = {"instructions": "Be brief.", "input": "The cat", "max_output_tokens": 8, "extra_body": {"seed": 1}}
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "The cat"}]


@pytest.fixture(scope="module")
def api(keyed):
    with official(keyed, keyed.key) as api:
        yield api


def test_a_response_is_the_chat_with_the_same_messages_whole_or_streamed(api):
    chat = api.chat.completions.create(model=FAKE, messages=MESSAGES, max_tokens=8, seed=1)
    whole = api.responses.create(model=FAKE, **ASKED)
    assert (whole.output_text, whole.usage.total_tokens) == (
        chat.choices[0].message.content,
        chat.usage.total_tokens,
    )
    assert (whole.status, whole.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    with api.responses.stream(model=FAKE, **ASKED) as streamed:
        events = list(streamed)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert text == events[-1].response.output_text == whole.output_text


def test_a_responses_output_can_be_sent_back_and_is_judged(api):
    first = api.responses.create(model="own", **ASKED)
    history = [*first.output, {"role": "user", "content": [{"type": "input_text", "text": "Say zork."}]}]
    blocked = api.responses.create(model="own", input=history)
    assert (blocked.output_text, blocked.incomplete_details.reason) == ("Sorry.", "content_filter")
    assert blocked.guards[0]["prompt"]["flagged"]


def test_the_upstream_is_asked_for_a_chat(api, upstream):
    *steps, done = stream("Hello.", " You.")
    upstream.will(answer("Hello. You."), [*steps, steps[0] | {"choices": [], "usage": USAGE}, done])
    whole = api.responses.create(model="relayed", **ASKED)
    assert upstream.asked[0].body == {
        "model": "theirs",
        "messages": MESSAGES,
        "max_tokens": 8,
        "seed": 1,
    }
    with api.responses.stream(model="relayed", **ASKED) as streamed:
        for one in (whole, streamed.get_final_response()):
            assert (one.output_text, one.status, one.usage.total_tokens) == ("Hello. You.", "completed", 8)


def test_the_upstreams_flagged_text_and_its_failures_reach_the_client_as_such(api, upstream):
    upstream.will(
        stream("Fine.", " So zo", "rk."), Whole({"error": {"message": "No"}}, 404), [chunk("So"), BREAK]
    )
    *_, last = api.responses.create(model="relayed", input="Hi", stream=True)
    assert (last.response.output_text, last.response.incomplete_details.reason) == ("Fine.", "content_filter")
    with pytest.raises(openai.NotFoundError):
        api.responses.create(model="relayed", input="Hi")
    with pytest.raises(openai.APIError, match="broke off"):
        list(api.responses.create(model="relayed", input="Hi", stream=True))


@pytest.mark.parametrize("model", [FAKE, "relayed"])
@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_image"),
    ],
)
def test_what_is_not_text_is_refused_by_name(api, model, fields, name):
    with pytest.raises(openai.BadRequestError, match=name):
        api.responses.create(**{"model": model, "input": "Hi"} | fields)


@pytest.mark.parametrize("reason", ["error", "abort"])
def test_an_answer_that_the_upstream_broke_off_is_no_success(api, upstream, reason):
    broken = answer("So")
    broken["choices"][0]["finish_reason"] = reason
    upstream.will(broken, [chunk("So"), chunk({}, reason), DONE])
    with pytest.raises(openai.InternalServerError, match=reason):
        api.with_options(max_retries=0).responses.create(model="relayed", input="Hi")
    with pytest.raises(openai.APIError, match=reason):
        list(api.responses.create(model="relayed", input="Hi", stream=True))


def test_a_model_that_refuses_the_older_name_of_the_limit_gets_the_newer(api, upstream):
    refusal = {"message": "Use 'max_completion_tokens' instead.", "code": "unsupported_parameter"}
    upstream.will(Whole({"error": refusal}, 400), answer("Fine."))
    assert api.responses.create(model="relayed", input="Hi", max_output_tokens=8).output_text == "Fine."
    limits = [{name for name in one.body if name.startswith("max_")} for one in upstream.asked]
    assert limits == [{"max_tokens"}, {"max_completion_tokens"}]


def test_an_upstream_calls_a_tool_and_reads_its_result(api, upstream):
    function = {"name": "post", "description": "Posts", "parameters": {"type": "object"}}
    asked = {"model": "relayed", "input": "Hi", "tools": [{"type": "function", **function}]}
    rest = {"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}}]}
    upstream.will(answer(call('{"a": 1}')), stream(call('{"a"'), rest), answer("Done."))
    whole = api.responses.create(**asked, tool_choice={"type": "function", "name": "post"})
    with api.responses.stream(**asked) as streamed:
        for response in (whole, streamed.get_final_response()):
            (made,) = response.output
            assert (made.type, made.call_id, made.name) == ("function_call", "call_1", "post")
            assert made.arguments == '{"a": 1}'
    assert upstream.asked[0].body["tools"] == [{"type": "function", "function": function}]
    assert upstream.asked[0].body["tool_choice"] == {"type": "function", "function": {"name": "post"}}
    for output, text in (("Posted.", "Done."), ("A zork.", "")):
        history = [*whole.output, {"type": "function_call_output", "call_id": "call_1", "output": output}]
        assert api.responses.create(**asked | {"input": history}).output_text == text
    called = {"id": "call_1", "type": "function", "function": {"name": "post", "arguments": '{"a": 1}'}}
    assert upstream.asked[-1].body["messages"] == [
        {"role": "assistant", "content": None, "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Posted."},
    ]
    upstream.will(
        stream(call('{"a": "zo'), {"tool_calls": [{"index": 0, "function": {"arguments": 'rk"}'}}]})
    )
    *_, last = api.responses.create(**asked, stream=True)
    assert ([item.type for item in last.response.output], last.response.status) == (["message"], "incomplete")


def test_every_parameter_of_the_official_client_is_known():
    known = {*ResponseBody.model_fields, *ResponseBody.only_at, *ResponseBody.unused}
    assert ResponseCreateParamsStreaming.__annotations__.keys() - known == set()
