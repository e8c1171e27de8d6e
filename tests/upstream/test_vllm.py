"""A server whose model runs in vLLM, beside one that runs the same model itself."""

import json
from concurrent.futures import wait
from unittest.mock import patch

import pytest

from tests.driving import generate
from tests.serving import problem, request, serving
from tests.tiny import CATS, RAIN
from tests.upstream.like_vllm import like_vllm
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Accept, Options, Rewind
from trimtab.errors import StartupError

GREEDY = {"temperature": 0, "max_tokens": 12}
STEERED = [
    {"concept": "cats", "k": 20},
    {"concept": "cats", "method": "norms", "strength": 5},
    {"concept": "cats", "mode": "suppress", "method": "projection", "strength": 2},
]


@pytest.fixture(scope="module")
def vllm(tiny_gpt2):
    with like_vllm(tiny_gpt2) as app:
        yield app


@pytest.fixture(scope="module")
def front(vllm, tiny_gpt2, tiny_reader, tmp_path_factory):
    settings = {"weights": "upstream", "upstream_url": vllm.url, "reader": tiny_reader, "stored_experts": 200}
    with serving(tiny_gpt2, tmp_path_factory.mktemp("data"), **settings) as client:
        client.learn("cats", CATS)
        yield client


def complete(front, **fields):
    body = {"model": front.engine.model.name, "prompt": "The cat"} | GREEDY | fields
    return front.post("/v1/completions", json=body)


def text_of(answer):
    return answer["choices"][0]["text"]


def test_learning_ranks_the_same_experts_and_samples_through_vllm(front, vllm, engine_client):
    assert front.ok("GET", "/concepts/cats/experts") == engine_client.ok("GET", "/concepts/cats/experts")
    vllm.asked.clear()
    assert front.learn("rain", RAIN, None)["status"] == "ready"
    assert {bool(body["vllm_xargs"]) for body in vllm.asked} == {True, False}
    info = front.ok("GET", "/info")
    assert (info["weights"], info["device"], info["context_length"]) == ("upstream", "vLLM 0", 200)


@pytest.mark.parametrize("intervention", STEERED)
def test_every_route_steers_as_the_own_engine_does(front, engine_client, intervention):
    expected = text_of(engine_client.generate(intervention, **GREEDY))
    assert expected != text_of(front.generate(**GREEDY))
    assert text_of(front.generate(intervention, **GREEDY)) == expected
    front.ok("PUT", "/policies/steered", {"interventions": [intervention]})
    for fields in ({"interventions": [intervention]}, {"model": "steered"}):
        answer = complete(front, **fields).json()
        assert (text_of(answer), answer["interventions"][0]["concept"]) == (expected, "cats")
    lines = complete(front, model="steered", stream=True).text.split("\n\n")[:-2]
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines]
    assert "".join(map(text_of, chunks)) == expected
    assert [at for at, chunk in enumerate(chunks) if "interventions" in chunk] == [0]


def test_logprobs_and_stop_strings_are_the_own_engines(front, engine_client):
    options = GREEDY | {"logprobs": 2, "stop": [text_of(front.generate(**GREEDY))[5:7]]}
    ours, theirs = (client.generate(**options)["choices"] for client in (engine_client, front))
    assert theirs == ours
    assert theirs[0]["finish_reason"] == "stop"


def test_fields_that_only_vllm_knows_pass_and_its_name_for_the_model_is_its_own(front, vllm):
    assert complete(front, min_p=0.1, vllm_xargs={"a": 1}, interventions=STEERED[:1]).is_success
    body = vllm.asked[-1]
    assert (body["min_p"], list(body["vllm_xargs"]), "model" in body) == (0.1, ["a", "trimtab"], False)


def test_a_guard_blocks_a_relayed_answer_and_rewinds_a_generated_one(front):
    guards = [{"concept": "cats", "threshold": 1e-9}]
    assert complete(front, guards=guards).json()["choices"][0]["finish_reason"] == "content_filter"
    (choice,) = front.generate(guards=guards)["choices"]
    assert choice["guards"][0]["trips"] > 1


class RefusingOnce:
    cache_tokens, refused = 0, False

    def review(self, pieces, finished):
        if len(pieces) == 5 and not self.refused:
            self.refused = True
            return Rewind(keep=1, refuse=3)
        return Accept(0)


def test_a_refused_token_is_not_drawn_again_after_the_same_text(front, engine_client):
    def tokens(client, *controllers):
        options = Options(10, 0, Sampling(temperature=0))
        return [delta.token for delta in generate(client.engine, [5, 6], None, options, controllers)]

    plain, rewound = tokens(front), tokens(front, RefusingOnce())
    assert (rewound[:3] == plain[:3], rewound[3] != plain[3]) == (True, True)
    assert rewound == tokens(engine_client, RefusingOnce())


@pytest.mark.parametrize(
    "fields",
    [
        {"balance": "gender"},
        {"vllm_xargs": {"trimtab": "an edit of my own"}},
        {"use_beam_search": True, "interventions": STEERED[:1]},
    ],
)
def test_what_vllm_cannot_do_is_refused_by_name(front, fields):
    error = complete(front, **fields).json()["error"]
    assert (error["code"], error["param"]) == ("unsupported_parameter", next(iter(fields)))


def test_the_own_routes_refuse_by_name_too(front):
    refusals = {
        "exclusive": front.post("/generate", json=request(exclusive=True)),
        "balance": front.put("/policies/even", json={"balance": "gender"}),
    }
    for field, response in refusals.items():
        assert problem(response, 422, "unsupported_parameter")["field"] == field
    problem(front.post("/generate", json=request(max_tokens=200)), 422, "context_exceeded")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda vllm: patch.object(vllm.router, "routes", []), "VLLM_PLUGINS=trimtab"),
        (lambda vllm: patch.dict(vllm.state.trimtab, fingerprint="other"), "vLLM serves theirs"),
    ],
)
def test_a_vllm_without_the_plugin_or_with_another_model_is_never_trusted(
    front, vllm, tiny_gpt2, tmp_path, change, why
):
    with change(vllm):
        assert why in problem(front.post("/generate", json=request("cats")), 502, "upstream_failed")["detail"]
        assert why in complete(front, interventions=STEERED[:1]).json()["error"]["message"]
        started = serving(tiny_gpt2, tmp_path, weights="upstream", upstream_url=vllm.url)
        with pytest.raises(StartupError, match=why), started:
            pass
    assert complete(front).is_success


def test_a_request_that_fails_before_it_has_been_handed_back_still_gets_its_error(front, vllm):
    submit = front.engine._submit

    def at_once(work):
        wait([future := submit(work)])
        return future

    with patch.object(vllm, "cut", True), patch.object(front.engine, "_submit", at_once):
        problem(front.post("/generate", json=request(), timeout=20), 502, "upstream_failed")


def test_a_stream_that_breaks_off_fails_its_request_and_frees_its_place(front, vllm):
    with patch.object(vllm, "cut", True):
        problem(front.post("/generate", json=request(n=3)), 502, "upstream_failed")
    assert front.ok("GET", "/info")["load"] == {"running": 0, "waiting": 0, "free_cache_tokens": 0}
