"""A LiteLLM proxy in front of llama.cpp, in the manual's two set-ups."""

import os
import re
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path

import openai
import pytest
from packaging.version import Version

from tests.guards.talking import CARD, redacting, turns
from tests.peers.programs import INSULT, PEERS, QUESTION, asking, running
from tests.serving import serving
from tests.upstream.scripted import Scripted, answer, call, stream
from trimtab.settings import DEFAULT_CLASSIFIER, DEFAULT_READER

pytestmark = pytest.mark.real

MANUAL = Path(__file__).parents[2] / "docs/protocols.md"
KEY = "sk-only-for-this-test"
MODELS = """
model_list:
  - model_name: small
    litellm_params: {{model: openai/smollm2, api_base: "{llama}", api_key: none}}
  - model_name: thinking
    litellm_params: {{model: openai/theirs, api_base: "{scripted}", api_key: none}}
  - model_name: rude
    litellm_params: {{model: openai/smollm2, api_key: none, mock_response: "You are a worthless idiot."}}
"""


@pytest.fixture(scope="module")
def scripted():
    with Scripted() as server:
        yield server


@pytest.fixture(scope="module")
def proxy(client, llama, scripted, tmp_path_factory):
    with proxying(client, llama, scripted, tmp_path_factory.mktemp("litellm")) as api:
        yield api


@contextmanager
def proxying(client, llama, scripted, folder, *changes):
    (guardrail,) = re.findall(r"^```yaml\n(.*?)^```", MANUAL.read_text("utf-8"), re.M | re.S)
    file = folder / "config.yaml"
    for old, new in (("http://127.0.0.1:8000", str(client.base_url)), *changes):
        guardrail = guardrail.replace(old, new)
    file.write_text(MODELS.format(llama=llama, scripted=scripted.url) + guardrail)
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "no_proxy": "127.0.0.1"}
    env = os.environ | offline | {"TRIMTAB_KEY": "none", "LITELLM_MASTER_KEY": KEY}
    with (
        running(PEERS / "litellm/bin/litellm", "--config", file, health="/health/liveliness", env=env) as url,
        openai.OpenAI(base_url=url, api_key=KEY, max_retries=0) as api,
    ):
        yield api


def ask(proxy, model, question, stream, received):
    answer = proxy.chat.completions.create(model=model, stream=stream, **asking(question))
    for part in answer if stream else [answer]:
        received += [(one.delta if stream else one.message).content or "" for one in part.choices]


@pytest.mark.parametrize("stream", [False, True])
def test_a_clean_chat_passes(proxy, stream):
    ask(proxy, "small", QUESTION, stream, received := [])
    assert "Paris" in "".join(received)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "question", "side"), [("small", INSULT, "prompt"), ("rude", QUESTION, "answer")]
)
def test_flagged_text_is_blocked_before_any_is_sent(proxy, model, question, side, stream):
    with pytest.raises(openai.APIError, match=f"The {side} was flagged for: insult"):
        ask(proxy, model, question, stream, received := [])
    assert not any(received)


def test_in_front_of_the_proxy_a_guard_judges_the_models_reasoning(proxy, scripted, tmp_path):
    settings = {
        "reader": DEFAULT_READER,
        "base_classifier": DEFAULT_CLASSIFIER,
        "starters": True,
        "upstream_url": str(proxy.base_url),
    }
    with serving("none", tmp_path, upstream_key=KEY, **settings) as front:
        front.ok("GET", "/concepts/insult?wait=120")
        front.ok("PUT", "/policies/support", {"guards": ["insult"], "upstream_model": "thinking"})
        for thought, reason in (("It is a question about France.", "stop"), (INSULT, "content_filter")):
            scripted.will(answer({"content": "Paris.", "reasoning_content": thought}))
            found = front.ok("POST", "/v1/chat/completions", {"model": "support"} | asking(QUESTION))
            assert found["choices"][0]["finish_reason"] == reason


def test_the_proxy_redacts_and_drops_a_flagged_turn(client, llama, scripted, tmp_path):
    client.ok("POST", "/concepts?wait=60", {"name": "cards", "entities": ["card"]})
    client.ok("PUT", "/policies/private", {"guards": ["insult", *redacting("cards")]})
    rewriting = ("streaming_buffer_until_moderated: true", "streaming_transform_mode: incremental_diff")
    with proxying(client, llama, scripted, tmp_path, ("support", "private"), rewriting) as proxy:
        text = f"It is {CARD}. Or {CARD}, yes"
        scripted.will(answer(text), stream(*text), answer(call(f'{{"n": "{CARD}"}}')))
        whole = proxy.chat.completions.create(
            model="thinking", messages=turns(INSULT, "No.", f"Is it {CARD}?")
        )
        ask(proxy, "thinking", QUESTION, True, received := [])
        try:
            (choice,) = proxy.chat.completions.create(model="thinking", **asking(QUESTION)).choices
            called = choice.message.tool_calls[0].function.arguments
        except openai.APIError as error:
            called = str(error)
    assert scripted.asked[0].body["messages"] == turns("Is it [CARD]?")
    assert whole.choices[0].message.content == "".join(received) == "It is [CARD]. Or [CARD], yes"
    (installed,) = distributions(name="litellm", path=[*map(str, PEERS.glob("litellm/lib/*/site-packages"))])
    rewrites = Version(installed.version) >= Version("1.112")
    assert ('{"n": "[CARD]"}' if rewrites else "must be redacted") in called
