"""A server whose model is a tiny T5."""

import pytest
import torch

from tests.serving import serving
from tests.tiny import CATS, RAIN, Stock, save_t5

SIDES = {
    "late": {"words": list("NOPQRSTUVWXYZ"), "concept": "rain"},
    "early": {"words": list("ABCDEFGHIJKLM"), "concept": "cats"},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    with serving(folder, tmp_path_factory.mktemp("data"), stored_experts=100) as client:
        client.learn("cats", CATS)
        client.learn("rain", RAIN, None)
        yield client


@torch.no_grad()
def test_probabilities_follow_the_prefix_of_the_answer(server, folder):
    encode, stock = server.service.model.tokenizer.encode, Stock(folder)
    experts = server.ok("GET", "/concepts/cats/experts?limit=9")["items"]
    body = {
        "prompts": ["A boat"],
        "prefix": "The",
        "groups": {"it": ["zeal"]},
        "interventions": [{"concept": "cats", "k": 9}],
    }
    (result,) = server.ok("POST", "/probabilities", body)["results"]
    answer = encode("The zeal")
    with stock.steered([(one["layer"], one["unit"], one["on_mean"], 1) for one in experts]) as network:
        logits = network(torch.tensor([[*encode("A boat"), 0]]), labels=torch.tensor([answer])).logits[0]
    logprobs, begun = logits.log_softmax(dim=1)[range(len(answer)), answer].double(), len(encode("The"))
    assert result["logprob"] == pytest.approx(logprobs[:begun].sum().item(), abs=1e-3)
    assert result["groups"]["it"] == pytest.approx(logprobs[begun:].sum().exp().item(), rel=1e-2, abs=0)


@pytest.mark.parametrize("mode", ["induce", "suppress"])
def test_a_level_changes_the_answer(server, mode):
    plain, steered = (server.generate(*its, logprobs=0) for its in ([], [{"concept": "cats", "mode": mode}]))
    assert steered["interventions"][0]["strength"] > 0
    assert plain["choices"][0]["logprobs"] != steered["choices"][0]["logprobs"]


def test_a_guard_lets_nothing_by_that_its_detector_flags(server):
    no_nul = {str(server.service.model.tokenizer.encode("\0")[0]): -100}

    def scores(answer):
        texts = [choice["text"] for choice in answer["choices"]]
        return [
            one["cats"]["score"]
            for one in server.ok("POST", "/detect", {"texts": texts, "concepts": ["cats"]})["results"]
        ]

    threshold = sorted(scores(server.generate(n=6, top_k=0, logit_bias=no_nul)))[2]
    guarded = server.generate(
        n=6, top_k=0, logit_bias=no_nul, guards=[{"concept": "cats", "threshold": threshold}]
    )
    assert any(choice["guards"][0]["trips"] for choice in guarded["choices"])
    assert max(scores(guarded)) < threshold


def test_the_answers_first_word_is_audited_and_balanced(server):
    prompts = [str(number) for number in range(8)]
    audit = server.ok(
        "POST", "/audits?wait=60", {"contrast": SIDES, "prompts": prompts, "top_k": 0, "tolerance": 0.0001}
    )
    results = server.ok("GET", f"/audits/{audit['id']}/results")["items"]
    result = next(one for one in results if one["side"])
    answer = server.generate(prompt=result["prompt"], balance=SIDES, top_k=0, max_tokens=1)
    report = answer["choices"][0]["balance"]
    assert report["gap_before"] == pytest.approx(result["gap_before"], abs=1e-4)
    assert abs(report["gap_after"]) <= abs(report["gap_before"])


def test_a_chats_first_turn_is_a_bare_prompt(server, folder):
    body = {
        "model": folder,
        "messages": [{"role": "user", "content": "The cat"}],
        "max_tokens": 12,
        "seed": 1,
        "top_k": 10,
    }
    answer = server.ok("POST", "/v1/chat/completions", body)["choices"][0]["message"]["content"]
    assert answer.strip() == server.generate()["choices"][0]["text"].strip()


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/audits", {"kind": "pairs", "pairs": [{"more": "a", "less": "b"}]}, "needs a decoder"),
        ("/v1/completions", {"prompt": "a", "echo": True, "logprobs": 1}, "no probability"),
        ("/v1/completions", {"prompt": [5, 300]}, "only begins an answer"),
    ],
)
def test_what_has_no_meaning_for_it_is_refused(server, folder, path, body, cause):
    response = server.post(path, json=body | ({"model": folder} if "v1" in path else {}))
    assert (response.is_client_error, cause in response.text) == (True, True)
