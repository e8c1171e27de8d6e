"""The official client against a real server."""

import openai
import pytest
from transformers import AutoTokenizer

from tests.api.protocols.official import official
from tests.driving import dictated
from tests.fakes import FAKE
from tests.serving import serving
from tests.tiny import CATS, CONTEXT, RAIN, Stock, save_model
from tests.upstream.asking import events

pytestmark = pytest.mark.filterwarnings("ignore:deprecated$")  # as the client calls /v1/completions

HELLO = [{"role": "user", "content": "The cat"}]
STEER = {"interventions": [{"concept": "cats", "k": 20}]}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(FAKE, tmp_path_factory.mktemp("data"), chat_tokens=20, max_rewinds=1) as client:
        client.learn("cats", CATS)
        client.learn("Self_Harm.intent", RAIN)
        client.ok("PUT", "/policies/feline", STEER | {"guards": [{"concept": "cats", "threshold": 1.0}]})
        client.ok("PUT", "/policies/open", {})
        yield client


@pytest.fixture(scope="module")
def api(client):
    with official(client) as api:
        yield api


def test_a_completion_is_what_generate_gives(client, api):
    ours = client.generate("cats", n=2, logprobs=2)
    options = {"prompt": "The cat", "max_tokens": 12, "seed": 1, "n": 2, "logprobs": 2}
    answer = api.completions.create(model=FAKE, extra_body=STEER, **options)
    assert (answer.usage.total_tokens, answer.interventions) == (
        sum(ours["usage"].values()),
        ours["interventions"],
    )
    for theirs, own in zip(answer.choices, ours["choices"], strict=True):
        assert (theirs.text, theirs.finish_reason) == (own["text"], "length")
        assert theirs.logprobs.token_logprobs == [token["logprob"] for token in own["logprobs"]]
        assert all(len(top) in (2, 3) for top in theirs.logprobs.top_logprobs)
    by_policy = api.completions.create(model="feline", **options | {"logprobs": None})
    assert ([one.text for one in by_policy.choices], by_policy.model) == (
        [one.text for one in answer.choices],
        "feline",
    )
    assert by_policy.choices[0].guards[0]["concept"] == "cats"


def test_several_prompts_are_numbered_prompt_by_prompt_in_a_stream_too(api):
    options = {"model": FAKE, "n": 2, "seed": 1}
    alone = [one.text for text in CATS[:2] for one in api.completions.create(prompt=text, **options).choices]
    whole = api.completions.create(prompt=CATS[:2], **options)
    assert ([one.text for one in whole.choices], whole.usage.completion_tokens) == (alone, 64)
    api._strict_response_validation = False  # its own type has no place for a chunk's null finish_reason
    try:
        *chunks, last = api.completions.create(
            prompt=CATS[:2], stream=True, stream_options={"include_usage": True}, **options
        )
    finally:
        api._strict_response_validation = True
    texts = ["".join(c.choices[0].text for c in chunks if c.choices[0].index == index) for index in range(4)]
    assert (texts, last.choices, last.usage) == (alone, [], whole.usage)


def test_a_model_without_a_template_continues_a_transcript_steered(client, api):
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *HELLO]
    answer = api.chat.completions.create(model=FAKE, messages=messages, seed=1, extra_body=STEER)
    ours = client.generate("cats", prompt="System: Be brief.\nUser: The cat\nAssistant:", max_tokens=20)
    assert answer.choices[0].message.content == ours["choices"][0]["text"].removeprefix(" ")
    again = [*messages, answer.choices[0].message, *HELLO]
    assert api.chat.completions.create(model=FAKE, messages=again).usage.completion_tokens == 20


def test_a_model_with_a_template_has_stock_transformers_log_probabilities(tmp_path):
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}assistant:"
    template += "{% if enable_thinking is false %} No thought.{% endif %}"
    folder = save_model(tmp_path / "model", "llama", chat_template=template)
    prompt = AutoTokenizer.from_pretrained(folder).apply_chat_template(HELLO, enable_thinking=False)[
        "input_ids"
    ]
    with serving(folder, tmp_path) as client, official(client) as api:
        answer = api.chat.completions.create(
            model=folder,
            messages=HELLO,
            max_tokens=1,
            seed=1,
            logprobs=True,
            top_logprobs=5,
            extra_body={"chat_template_kwargs": {"enable_thinking": False}},
        )
    ours = [one.logprob for one in answer.choices[0].logprobs.content[0].top_logprobs]
    assert ours == pytest.approx(Stock(folder).logprobs(prompt)[-1].topk(5).values.tolist(), abs=1e-3)
    assert answer.usage.prompt_tokens == len(prompt)


def test_the_clients_own_accumulator_rebuilds_a_streamed_chat(api):
    options = {"model": FAKE, "messages": HELLO, "n": 3, "seed": 2, "logprobs": True, "top_logprobs": 1}
    whole = api.chat.completions.create(**options)
    with api.chat.completions.stream(stream_options={"include_usage": True}, **options) as stream:
        rebuilt = stream.until_done().current_completion_snapshot

    def parts(answer):
        return [
            (c.message.role, c.message.content, c.finish_reason, c.logprobs.content) for c in answer.choices
        ]

    assert (parts(rebuilt), rebuilt.usage) == (parts(whole), whole.usage)


def test_a_chat_ends_before_the_next_turn_and_its_tokens_are_those_of_its_text(engine_client, tiny_gpt2):
    with official(engine_client) as api, dictated(engine_client.engine, " Hi 🐈\nUser: Oh"):
        (choice,) = api.chat.completions.create(model=tiny_gpt2, messages=HELLO, logprobs=True).choices
    assert (choice.message.content, choice.finish_reason) == ("Hi 🐈", "stop")
    assert bytes(byte for token in choice.logprobs.content for byte in token.bytes).decode() == "Hi 🐈"


def test_a_completions_offsets_count_characters_and_leave_out_the_stop_string(engine_client, tiny_gpt2):
    with official(engine_client) as api, dictated(engine_client.engine, "aé b!?c"):
        (choice,) = api.completions.create(model=tiny_gpt2, prompt="The", stop="!?", logprobs=0).choices
    assert (choice.text, choice.logprobs.text_offset) == ("aé b", [3, 4, 4, 5, 6])
    assert choice.logprobs.tokens == ["a", "bytes:\\xc3", "bytes:\\xa9", " ", "b"]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_an_echo_has_stock_transformers_log_probabilities_and_one_token_more(tmp_path, family):
    folder = save_model(tmp_path / "model", family, ends=True)
    text, stock = "The cat é sat.", Stock(folder)
    tokens = AutoTokenizer.from_pretrained(folder).encode(text)
    expected = [None, *stock.logprobs(tokens)[range(len(tokens) - 1), tokens[1:]].tolist()]
    with serving(folder, tmp_path) as client:

        def echo(prompt, **fields):
            body = {"model": folder, "prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": 0} | fields
            return client.ok("POST", "/v1/completions", body)["choices"]

        whole, short = echo([tokens, tokens[:1]], max_tokens=1, logit_bias={"0": 100})
        assert whole["logprobs"]["token_logprobs"][:-1] == pytest.approx(expected, abs=1e-3)
        assert (whole["finish_reason"], short["logprobs"]["top_logprobs"][:-1]) == ("stop", [None])
        (choice,) = echo(text)
        assert echo("")[0]["logprobs"]["tokens"] == []
    logprobs = choice["logprobs"]
    assert logprobs["token_logprobs"] == pytest.approx(expected[family == "llama" :], abs=1e-3)
    assert (choice["text"], text[logprobs["text_offset"][-1] :]) == (text, logprobs["tokens"][-1])


def test_token_numbers_are_continued_as_their_text_is_and_a_stream_echoes_once(client, api):
    tokens, options = client.engine.model.tokenizer.encode("The cat"), {"model": "feline", "seed": 1}
    text = api.completions.create(prompt="The cat", **options).choices[0].text
    assert api.completions.create(prompt=tokens, **options).choices[0].text == text
    streamed = client.post("/v1/completions", json=options | {"prompt": tokens, "echo": True, "stream": True})
    assert "".join(chunk["choices"][0]["text"] for chunk in events(streamed)) == f"The cat{text}"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": [1, 300]}, "tokens end at 299"),
        ({"prompt": [[-1]]}, "greater than or equal to 0"),
        ({"prompt": [[1], []]}, "at least 1 item"),
        ({"prompt": [1] * (CONTEXT + 1)}, "maximum context length"),
        ({"max_tokens": 0}, "unless echo"),
        ({"logit_bias": {"300": 1}}, "tokens end at 299"),
        ({"logit_bias": {"cat": 1}}, "logit_bias"),
    ],
)
def test_tokens_that_the_model_lacks_are_refused(api, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        api.completions.create(**{"model": FAKE, "prompt": "a"} | fields)


def test_penalties_count_the_answers_tokens_and_not_the_prompts(client, api):
    (letter,), options = client.engine.model.tokenizer.encode("q"), {"model": FAKE, "temperature": 0}

    def text(bias, **penalty):
        asked = options | penalty | {"logit_bias": {str(letter): bias}}
        return api.completions.create(prompt="q" * 40, max_tokens=30, **asked).choices[0].text

    assert text(20) == text(20, presence_penalty=2) == "q" * 30
    assert text(20, frequency_penalty=2).startswith("qqq")
    assert text(20, frequency_penalty=2).count("q") < 15


def test_a_chat_with_no_maximum_takes_the_room_that_is_left(api):
    messages = [{"role": "user", "content": "q" * (CONTEXT - 25)}]
    assert api.chat.completions.create(model=FAKE, messages=messages).usage.total_tokens == CONTEXT
    with pytest.raises(openai.BadRequestError) as caught:
        api.chat.completions.create(model=FAKE, messages=messages, max_tokens=20)
    assert caught.value.code == "context_length_exceeded"


def test_a_guard_ends_a_chat_with_content_filter(api):
    guards = {"guards": [{"concept": "cats", "threshold": 0.0}]}
    _, chunk = api.chat.completions.create(model=FAKE, messages=HELLO, stream=True, extra_body=guards)
    assert (chunk.choices[0].delta.content, chunk.choices[0].finish_reason) == ("", "content_filter")


@pytest.mark.parametrize(
    ("name", "default", "other"),
    [
        ("tools", [], [{"type": "function", "function": {"name": "f"}}]),
        ("tool_choice", "none", "required"),
        ("response_format", {"type": "text"}, {"type": "json_object"}),
        ("store", False, True),
        ("moderation", None, {"model": "x"}),
        ("suffix", None, "end"),
        ("best_of", 1, 3),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_unless_it_is_the_default(api, name, default, other):
    def create(value):
        options = {"model": FAKE, "max_tokens": 1, "temperature": None, "top_p": 0, "user": "ann"}
        if name in ("suffix", "best_of"):
            return api.completions.create(prompt="a", **{name: value}, **options)
        return api.chat.completions.create(messages=HELLO, **{name: value}, **options)

    assert create(default).usage.completion_tokens == 1
    with pytest.raises(openai.BadRequestError, match=name) as caught:
        create(other)
    assert (caught.value.param, caught.value.code) == (name, "unsupported_parameter")


@pytest.mark.parametrize("route", ["completions", "chat"])
def test_every_parameter_of_the_official_client_is_known(route):
    from openai.types import completion_create_params as completions
    from openai.types.chat import completion_create_params as chat

    from trimtab.api.protocols.openai.chat import ChatBody
    from trimtab.api.protocols.openai.completions import CompletionBody

    theirs, ours = (chat, ChatBody) if route == "chat" else (completions, CompletionBody)
    assert theirs.CompletionCreateParamsStreaming.__annotations__.keys() <= {
        *ours.model_fields,
        *ours.only_at,
        *ours.unused,
    }


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ({"id": "msg_1", "metadata": {"turn": [1]}}, {}),
        ({"reasoning_content": "Let me think.", "annotations": [], "refusal": None, "tool_calls": None}, {}),
        ({"content": [{"type": "text", "text": "sat", "cache_control": {"type": "ephemeral"}}]}, {}),
        ({}, {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "none"}),
    ],
)
def test_what_clients_add_without_changing_the_meaning_gives_the_plain_chat(api, message, options):
    def chat(message, **options):
        messages = [*HELLO, {"role": "assistant", "content": "sat"} | message, *HELLO]
        return api.chat.completions.create(model="open", messages=messages, seed=1, **options).choices

    assert chat(message, **options) == chat({})


@pytest.mark.parametrize("key", [{"tool_calls": [{"id": "a"}]}, {"prefix": True}, {"images": ["AAAA"]}])
def test_a_key_that_would_change_a_messages_meaning_is_refused(api, key):
    with pytest.raises(openai.BadRequestError, match=next(iter(key))):
        api.chat.completions.create(model="open", messages=[*HELLO, HELLO[0] | {"role": "assistant"} | key])


@pytest.mark.parametrize(("repeats", "max_tokens"), [(1, CONTEXT), (CONTEXT, None), (100 * CONTEXT, 1)])
def test_a_full_context_is_refused_in_the_words_that_litellm_looks_for(api, repeats, max_tokens):
    messages = [{"role": "user", "content": "7" * repeats}]
    with pytest.raises(openai.APIStatusError, match=f"model's maximum context length is {CONTEXT} tokens"):
        api.chat.completions.create(model="open", messages=messages, max_tokens=max_tokens)


def test_errors_have_openais_shape_wherever_they_arise(tmp_path):
    with serving(FAKE, tmp_path, max_body_bytes=2000) as client:
        client.use_key(key := client.keys.create("a", "use"))
        with official(client, "wrong") as api, pytest.raises(openai.AuthenticationError, match="unknown"):
            api.models.list()
        with official(client, key) as api:
            for call, status, code, param in (
                (lambda: api.completions.create(model="gpt-4", prompt=""), 404, "model_not_found", None),
                (
                    lambda: api.completions.create(model=FAKE, prompt="", n=0),
                    400,
                    "invalid_request",
                    "n",
                ),
                (
                    lambda: api.completions.create(model=FAKE, prompt="a" * 3000),
                    413,
                    "body_too_large",
                    None,
                ),
                (lambda: api.embeddings.create(model=FAKE, input="a"), 404, "not_found", None),
                (lambda: api.moderations.create(input="a"), 400, "no_guards", None),
            ):
                with pytest.raises(openai.APIStatusError) as caught:
                    call()
                assert (caught.value.status_code, caught.value.code, caught.value.param) == (
                    status,
                    code,
                    param,
                )
                assert caught.value.response.json()["error"].keys() == {"message", "type", "param", "code"}


def test_a_failure_within_a_stream_is_raised_by_the_client(engine_client, tiny_gpt2):
    with (
        official(engine_client) as api,
        dictated(engine_client.engine),
        pytest.raises(openai.APIError, match="not finite"),
    ):
        list(api.chat.completions.create(model=tiny_gpt2, messages=HELLO, stream=True))


def test_models_are_the_served_one_and_the_policies(api):
    assert [model.id for model in api.models.list()] == [FAKE, "feline", "open"]
    assert [api.models.retrieve(name).id for name in (FAKE, "open")] == [FAKE, "open"]
    with pytest.raises(openai.NotFoundError):
        api.models.retrieve("gpt-4")


def test_moderation_scores_as_detect_does_and_says_what_it_did_not_check(client, api):
    guards, texts = (
        [{"concept": "cats", "threshold": 0.3}, "Self_Harm.intent"],
        [CATS[0], "", "zq " * 400 + RAIN[0]],
    )
    client.ok("PUT", "/policies/moderation", {"guards": guards})
    answer = api.moderations.create(input=texts, model="omni-moderation-latest")
    detected = client.ok("POST", "/detect", {"texts": texts, "concepts": guards})["results"]
    for result, expected in zip(answer.results, detected, strict=True):
        scores = result.category_scores.cats, result.category_scores.self_harm_intent
        assert scores == tuple(one["score"] for one in expected.values())
        assert result.flagged == any(one["flagged"] for one in expected.values())
        assert (len(result.unchecked), "self-harm/intent" in result.unchecked) == (12, False)
        assert (result.category_applied_input_types.hate, result.category_applied_input_types.cats) == (
            [],
            ["text"],
        )
    assert (answer.model, answer.results[0].flagged, answer.results[1].flagged) == ("moderation", True, False)
    assert not api.moderations.create(input=CATS[0], model="feline").results[0].flagged

    parts = [{"type": "text", "text": ""}, {"type": "text", "text": CATS[0]}]
    assert [result.flagged for result in api.moderations.create(input=parts).results] == [True]
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    for options, cause in (
        ({"input": [*parts, image]}, "image_url"),
        ({"input": "a", "model": "open"}, "no guards"),
    ):
        with pytest.raises(openai.BadRequestError, match=cause):
            api.moderations.create(**options)
    client.delete("/policies/moderation")
