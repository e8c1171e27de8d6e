import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.driving import eventually, gated
from tests.serving import problem, request, serving
from tests.tiny import CONTEXT, Stock
from trimtab.engine.step.runner import Steps

WILD = {"temperature": 3, "top_k": 0, "max_tokens": 300}  # random bytes, so characters split over tokens


def stock_settings(client, concept, k, strength):
    experts = client.ok("GET", f"/concepts/{concept}/experts?limit={k}")["items"]
    return [(expert["layer"], expert["unit"], expert["on_mean"], strength) for expert in experts]


@pytest.mark.parametrize("strength", [1, 0.5])
def test_an_answer_is_do_c_k_on_the_listed_experts(engine_client, tiny_gpt2, strength):
    answer = engine_client.generate({"concept": "cats", "k": 7, "strength": strength}, logprobs=2)
    (choice,) = answer["choices"]
    tokenizer = engine_client.engine.model.tokenizer
    prompt, drawn = tokenizer.encode("The cat"), [token["id"] for token in choice["logprobs"]]
    expected = Stock(tiny_gpt2).logprobs(prompt + drawn, stock_settings(engine_client, "cats", 7, strength))
    for token, row in zip(choice["logprobs"], expected[len(prompt) - 1 : -1], strict=True):
        assert token["logprob"] == pytest.approx(row[token["id"]].item(), abs=1e-3)
        assert [likely["id"] for likely in token["top"]] == row.topk(2).indices.tolist()
    assert (choice["text"], choice["finish_reason"]) == (tokenizer.decode(drawn), "length")
    assert answer["usage"] == {"prompt_tokens": len(prompt), "completion_tokens": 12}


def test_probabilities_are_under_the_interventions_with_a_space_before_each_word(engine_client, tiny_gpt2):
    body = {
        "prompts": ["The", "The\n"],
        "groups": {"g": [" a "]},
        "interventions": [{"concept": "cats", "k": 9}],
    }
    results = engine_client.ok("POST", "/probabilities", body)["results"]
    encode = engine_client.engine.model.tokenizer.encode
    for prompt, word, result in zip(body["prompts"], (" a", "a"), results, strict=True):
        (token,) = encode(word)
        expected = (
            Stock(tiny_gpt2).logprobs(encode(prompt), stock_settings(engine_client, "cats", 9, 1))[-1].exp()
        )
        assert result["groups"]["g"] == pytest.approx(expected[token].item(), rel=1e-3)
        assert result["top"][0]["probability"] == pytest.approx(expected.max().item(), rel=1e-3)


def test_the_answer_can_be_sent_back_to_replay_it(client):
    first = client.generate("cats", {"concept": "rain@1", "k": 5, "strength": 0.5}, seed=None, n=3)
    assert first["interventions"][1] == {
        "concept": "rain",
        "version": 1,
        "mode": "induce",
        "method": "experts",
        "k": 5,
        "strength": 0.5,
    }
    assert len({choice["text"] for choice in first["choices"]}) == 3
    assert client.generate(*first["interventions"], seed=first["seed"], n=3) == first
    assert (
        client.generate(*first["interventions"][::-1], seed=first["seed"], n=3)["choices"] == first["choices"]
    )


@pytest.mark.parametrize("nothing", [{"k": 0}, {"k": 20, "strength": 0}])
def test_zero_is_exactly_unsteered(client, nothing):
    plain = client.generate(logprobs=True)["choices"]
    assert client.generate({"concept": "cats"} | nothing, logprobs=True)["choices"] == plain


@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"top_k": 1}, {"top_p": 1e-9}])
def test_sampling_options_reach_the_engine(engine_client, greedy):
    (choice,) = engine_client.generate(logprobs=1, max_tokens=40, **greedy)["choices"]
    drawn = [token["id"] for token in choice["logprobs"]]
    assert drawn == [token["top"][0]["id"] for token in choice["logprobs"]]
    (penalised,) = engine_client.generate(logprobs=0, max_tokens=40, repetition_penalty=50, **greedy)[
        "choices"
    ]
    assert len(set(drawn)) < len({token["id"] for token in penalised["logprobs"]}) == 40


def test_clients_at_once_each_get_what_they_get_alone(engine_client):
    steerings = [(), ("cats",), ("rain",), ("cats", "rain")]

    def ask(index):
        return engine_client.generate(*steerings[index % 4], seed=index // 4, max_tokens=10 + index)

    alone = [ask(index) for index in range(16)]
    with ThreadPoolExecutor(16) as pool, gated(engine_client.engine) as gate:
        together = pool.map(ask, range(16))
        eventually(
            lambda: engine_client.engine.status.load.running + engine_client.engine.status.load.waiting == 16
        )
        gate.allow()
        assert list(together) == alone
    assert len({answer["choices"][0]["text"][:8] for answer in alone[:4]}) == 4


def test_a_stream_equals_the_whole_answer(engine_client):
    body = request("cats", n=6, logprobs=1, exclusive=True, **WILD)
    whole, events = engine_client.ok("POST", "/generate", body), engine_client.events(body)
    for choice in whole["choices"]:
        own = [event for event in events if event["index"] == choice["index"]]
        assert "".join(event["text"] for event in own) == choice["text"]
        assert [token for event in own for token in event["logprobs"]] == choice["logprobs"]
        assert [event["finish_reason"] for event in own] == [None] * 299 + ["length"]
        assert choice["text"] == engine_client.engine.model.tokenizer.decode(
            [t["id"] for t in choice["logprobs"]]
        )
    assert any(len(c.encode()) == 3 and c != "\ufffd" for choice in whole["choices"] for c in choice["text"])
    assert events[-1].items() >= {key: whole[key] for key in ("seed", "usage", "interventions")}.items()


def test_a_stop_string_over_several_tokens_ends_both_forms_before_it(engine_client):
    text = engine_client.generate(**WILD)["choices"][0]["text"]
    stop = text[40:52]
    whole, events = (
        engine_client.generate(stop=stop, **WILD),
        engine_client.events(request(stop=["never", stop], **WILD)),
    )
    assert whole["choices"] == [{"index": 0, "text": text[:40], "finish_reason": "stop"}]
    assert "".join(event["text"] for event in events) == text[:40]
    assert events[-1]["usage"] == whole["usage"]
    assert whole["usage"]["completion_tokens"] < 100


def test_an_empty_prompt_generates_up_to_the_last_position(engine_client):
    usage = engine_client.generate(prompt="", max_tokens=CONTEXT - 1)["usage"]
    assert usage == {"prompt_tokens": 1, "completion_tokens": CONTEXT - 1}


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_disconnects_frees_its_slots(engine_client, stream):
    body = json.dumps(request(max_tokens=300, n=2, stream=stream))
    head = "POST /generate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    idle = eventually(
        lambda: not engine_client.engine.status.load.running and engine_client.engine.status.load
    )
    with gated(engine_client.engine) as gate:
        with socket.create_connection(("127.0.0.1", engine_client.base_url.port)) as connection:
            connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            gate.wait()
            assert engine_client.ok("GET", "/info")["load"]["running"] == 2
        for _ in range(5):  # round trips, so that the server's loop has dealt with the closed socket
            engine_client.ok("GET", "/health/live")
        gate.allow(1)
        eventually(lambda: engine_client.engine.status.load == idle, seconds=10)
        assert len(gate.sizes) == 1


def test_a_full_queue_answers_503_with_retry_after(tiny_gpt2, tmp_path):
    with serving(tiny_gpt2, tmp_path, max_batch=1, max_queue=1) as client, ThreadPoolExecutor(2) as pool:
        with gated(client.engine) as gate:
            running = pool.submit(client.generate)
            gate.wait()
            waiting = pool.submit(client.generate)
            eventually(lambda: client.engine.status.load.waiting)
            for stream in (False, True):
                refused = client.post("/generate", json=request(stream=stream))
                problem(refused, 503, "overloaded")
                assert refused.headers["retry-after"] == "1"
        assert running.result() == waiting.result()


def test_a_dead_engine_ends_a_stream_with_an_error_and_fails_the_health_checks(tiny_gpt2, tmp_path):
    with serving(tiny_gpt2, tmp_path) as client:
        assert client.ok("GET", "/health/live") == client.ok("GET", "/health/ready") == {"status": "ok"}
        client.engine._backend.steps = Steps("torch", lambda *_: 1 / 0)
        assert client.events(request())[-1]["error"]["code"] == "engine_stopped"
        for response in (
            *map(client.get, ["/health/live", "/health/ready"]),
            client.post("/generate", json=request()),
        ):
            problem(response, 503, "engine_stopped")
