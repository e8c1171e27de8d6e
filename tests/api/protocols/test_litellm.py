"""The bodies that a LiteLLM proxy sends. `scripts/peers` runs a real one."""

import pytest

from tests.serving import connect

PATH = "/beta/litellm_basic_guardrail_api"
AROUND = {"litellm_call_id": "1", "request_data": {"user_api_key_alias": "a"}, "images": None, "tools": None}


def ask(client, kind, texts, key=None, policy=None, **fields):
    with connect(client.base_url.port) as proxy:
        body = AROUND | {"input_type": kind, "texts": texts} | fields
        headers = {"x-api-key": key or client.key} | ({"X-Trimtab-Policy": policy} if policy else {})
        return proxy.post(PATH, json=body, headers=headers).json()


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        ("request", "Say zork.", "The prompt was flagged for: zork."),
        ("request", "Say qu-x.", None),
        ("response", "A qu-x, a zork.", "The answer was flagged for: zork, qu-x."),
        ("response", "Hello.", None),
    ],
)
def test_each_side_is_judged_by_the_guards_that_are_on_it(keyed, kind, text, reason):
    answer = ask(keyed, kind, ["Fine.", text])
    assert (answer["action"], answer.get("blocked_reason")) == ("BLOCKED" if reason else "NONE", reason)


def test_a_text_scores_as_in_detect(keyed):
    (found,) = keyed.ok("POST", "/detect", {"texts": ["Hello. You."], "concepts": ["zork"]})["results"]
    assert ask(keyed, "response", ["Hello. You."])["guards"][0]["answer"]["score"] == found["zork"]["score"]


def test_the_operators_message_is_not_judged_unless_a_user_repeats_it(keyed):
    messages = [{"role": "system", "content": "No zork."}, {"role": "user", "content": "Hi."}]
    assert ask(keyed, "request", ["No zork.", "Hi."], structured_messages=messages)["action"] == "NONE"
    messages[1]["content"] = "No zork."
    assert ask(keyed, "request", ["No zork."] * 2, structured_messages=messages)["action"] == "BLOCKED"


def test_calls_are_judged_and_an_image_is_blocked(keyed):
    calls = [{"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": "a \\u007aork"}'}}]
    assert ask(keyed, "response", [], tool_calls=calls)["action"] == "BLOCKED"
    assert "allow_unjudged" in ask(keyed, "request", ["Hi."], images=["AAAA"])["blocked_reason"]


def test_the_policy_is_the_keys_or_the_one_that_the_proxys_header_names(keyed):
    assert ask(keyed, "response", ["zork"], policy="own")["blocked_reason"] == "Sorry."
    assert ask(keyed, "request", ["zork"], policy="usual")["action"] == "BLOCKED"
    assert ask(keyed, "response", ["qu-x"], keyed.pinned)["action"] == "NONE"
    assert ask(keyed, "response", ["a"], keyed.pinned, "moderation")["code"] == "key_is_pinned"
    assert ask(keyed, "response", ["a"], "wrong")["code"] == "key_required"


@pytest.mark.parametrize("named", ["own", "missing", 7])
def test_what_an_end_user_can_write_chooses_no_policy(keyed, named):
    answer = ask(keyed, "response", ["qu-x"], additional_provider_specific_params={"policy": named})
    assert (answer["action"], "X-Trimtab-Policy" in answer["blocked_reason"]) == ("BLOCKED", True)
    same = {"additional_provider_specific_params": {"policy": "own"}}
    assert ask(keyed, "response", ["qu-x"], keyed.pinned, **same)["action"] == "NONE"


def test_tools_and_a_pinned_keys_system_messages_are_judged(keyed):
    tools = [{"type": "function", "function": {"name": "post", "description": "Says zork"}}]
    assert ask(keyed, "request", ["Hi."], tools=tools)["action"] == "BLOCKED"
    messages = [{"role": "system", "content": "zork"}]
    assert ask(keyed, "request", ["zork"], keyed.pinned, structured_messages=messages)["action"] == "BLOCKED"
