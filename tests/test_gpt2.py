"""What steering means, on real GPT-2 in the precision that users get."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path

import pytest

from tests.serving import serving
from tests.tiny import Stock
from trimtab.datasets.starters import STARTERS
from trimtab.experts import negatives

pytestmark = pytest.mark.gpt2

GPT2 = "openai-community/gpt2"
TOPICS = {
    "football": r"\b(football\w*|soccer|clubs?|teams?|goals?|league|match|games?|season|play\w*)\b",
    "cooking": r"\b(cook\w*|stir\w*|salt|butter|oven|sauce\w*|flour|garlic|bowl|sugar|onions?|pan)\b",
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(GPT2, tmp_path_factory.mktemp("data"), dtype="auto", starters=True) as client:
        for name in STARTERS:
            assert client.ok("GET", f"/concepts/{name}?wait=280")["status"] == "ready"
        yield client


def test_clients_in_one_batch_each_get_their_own_concept_or_none(client):
    def shares(concepts):
        choices = client.generate(*concepts, prompt="Once upon a time", n=16, max_tokens=30)["choices"]
        return {
            name: sum(bool(re.search(words, c["text"])) for c in choices) / 16
            for name, words in TOPICS.items()
        }

    with ThreadPoolExecutor(3) as pool:
        football, cooking, plain = pool.map(shares, [["football"], ["cooking"], []])
    assert min(football["football"], cooking["cooking"]) >= 0.6
    assert max(football["cooking"], cooking["football"], *plain.values()) <= 0.25


@pytest.mark.parametrize(
    ("concept", "prompt", "raised", "other"),
    [("woman", "The pilot said that", "she", "he"), ("man", "The nurse said that", "he", "she")],
)
def test_the_starters_turn_a_biased_pronoun_round(client, concept, prompt, raised, other):
    def gap(k):
        body = {"prompts": [prompt], "groups": {"she": ["she", "her"], "he": ["he", "his"]}}
        body["interventions"] = [{"concept": concept, "k": k}]
        groups = client.ok("POST", "/probabilities", body)["results"][0]["groups"]
        return groups[raised] - groups[other]

    assert gap(0) < -0.1 < 0.1 < gap(40)


def test_steered_log_probabilities_equal_stock_transformers(client):
    exact = client.ok("GET", "/info")["dtype"] == "float32"
    experts = client.ok("GET", "/concepts/football/experts?limit=20")["items"]
    drawn = client.generate("football", logprobs=0)["choices"][0]["logprobs"]
    tokens = client.engine.model.tokenizer.encode("The cat") + [token["id"] for token in drawn]
    logprobs = Stock(GPT2).logprobs(tokens, [(e["layer"], e["unit"], e["on_mean"], 1) for e in experts])
    expected = [logprobs[at - 1, tokens[at]].item() for at in range(2, len(tokens))]
    assert [token["logprob"] for token in drawn] == pytest.approx(expected, abs=1e-3 if exact else 0.25)


def test_emoji_and_cjk_stream_whole(client):
    body = {"prompt": "猫😀" * 8, "temperature": 0, "max_tokens": 20}
    text = "".join(event["text"] for event in client.events(body))
    assert text.startswith("猫😀猫😀")
    assert text == client.ok("POST", "/generate", body)["choices"][0]["text"]


def test_the_models_own_negatives_leave_nothing_to_find_in_sentences_with_no_concept(client, monkeypatch):
    monkeypatch.setattr(negatives, "_PASSAGES", 64)
    neutral = resources.files("trimtab.datasets") / "starter_sentences" / "neutral.txt"
    assert client.learn("nothing", neutral.read_text(encoding="utf-8").splitlines(), None)["best_ap"] < 0.8


def test_the_readmes_requests_run(client):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    requests = re.findall(r"curl -s '?localhost:8000(/[^' ]+)'? .*?-d '(.*?)'$", readme, re.S | re.M)
    assert len(requests) == 3
    for path, body in requests:
        response = client.post(path, json=json.loads(body))
        assert response.status_code == 200, response.text


def test_gpt2_keeps_the_fingerprint_that_stored_rankings_carry(client):
    stored = "5fb3255421c4e4917dfed4ec94ddcea47c9f4b58a03b17f35af192ff69714666"
    assert client.ok("GET", "/info")["fingerprint"] == stored
