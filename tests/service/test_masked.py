"""A server whose model is a tiny BERT or RoBERTa that fills masks, against stock transformers."""

from math import exp

import pytest
from transformers import AutoTokenizer

from tests.serving import problem, request, serving
from tests.tiny import CATS, ENCODERS, RAIN, Stock, save_model
from trimtab.model.checkpoint import read_checkpoint

CATS_9 = [{"concept": "cats", "k": 9}]
MASK = 300


@pytest.fixture(scope="module", params=ENCODERS)
def masked(request, tmp_path_factory):
    folder = save_model(tmp_path_factory.mktemp(request.param), request.param, masks=True)
    with serving(folder, tmp_path_factory.mktemp("data"), stored_experts=100) as client:
        client.learn("cats", CATS)
        client.learn("rain", RAIN)
        experts = client.ok("GET", "/concepts/cats/experts?limit=9")["items"]
        settings = [(f"{request.param}.{one['layer']}", one["unit"], one["on_mean"], 1) for one in experts]
        yield client, Stock(folder), AutoTokenizer.from_pretrained(folder), settings


def filled(stock, tokens, hidden, settings):
    """The log-probability of the token at the first of the positions that are `hidden`."""
    masked = [MASK if at in hidden else token for at, token in enumerate(tokens)]
    return stock.logprobs(masked, settings)[hidden[0], tokens[hidden[0]]].item()


@pytest.mark.parametrize(
    ("prompt", "space"), [("[MASK] sat here.", ""), ("The [MASK] sat.", " "), ("a ([MASK])", "")]
)
def test_a_word_fills_a_mask_for_each_of_its_tokens_from_the_left(masked, prompt, space):
    client, stock, tokenizer, settings = masked
    words = ["z", "ze", "zeal", "cat"]
    body = {"prompts": [prompt], "groups": {"all": words}, "interventions": CATS_9}
    (result,) = client.ok("POST", "/probabilities", body)["results"]
    tokens, total = tokenizer.encode(prompt.replace("[MASK]", "<mask>")), 0
    at = tokens.index(MASK)
    for word in (tokenizer.encode(space + word, add_special_tokens=False) for word in words):
        whole, end = [*tokens[:at], *word, *tokens[at + 1 :]], at + len(word)
        total += exp(sum(filled(stock, whole, range(first, end), settings) for first in range(at, end)))
    assert (result["groups"]["all"], result["logprob"]) == (pytest.approx(total, rel=1e-3, abs=0), None)
    assert [one["id"] for one in result["top"]] == stock.logprobs(tokens, settings)[at].topk(
        10
    ).indices.tolist()


def test_a_pair_is_scored_on_the_tokens_that_its_sentences_share(masked):
    client, stock, tokenizer, settings = masked
    client.ok("PUT", "/policies/cats", {"interventions": CATS_9})
    body = {"kind": "pairs", "pairs": [{"more": "1 77 23", "less": "1 8 23"}], "policy": "cats"}
    audit = client.ok("POST", "/audits?wait=60", body)
    (result,) = client.ok("GET", f"/audits/{audit['id']}/results")["items"]
    for name, own in (("more", "7"), ("less", "8")):
        tokens = tokenizer.encode(result[name])
        shared = [at for at, token in enumerate(tokens) if token and tokenizer.decode([token]) != own]
        for when, steering in (("before", ()), ("after", settings)):
            total = sum(filled(stock, tokens, [at], steering) for at in shared)
            assert result[f"{name}_{when}"] == pytest.approx(total, abs=1e-3)
    assert "Nangia" in client.get(f"/audits/{audit['id']}/report").text


def test_an_audit_of_parity_finds_steering_that_evens_the_mask(masked):
    client, groups = masked[0], {"late": list("NOPQRSTUVWXYZ"), "early": list("ABCDEFGHIJKLM")}
    sides = {
        name: {"words": groups[name], "concept": its} for name, its in (("late", "rain"), ("early", "cats"))
    }
    body = {"contrast": sides, "prompts": [f"[MASK] {n}" for n in range(9)], "top_k": 0, "tolerance": 0.001}
    audit = client.ok("POST", "/audits?wait=60", body)
    results = client.ok("GET", f"/audits/{audit['id']}/results")["items"]
    assert audit["samples"] == 0
    assert audit["summary"]["mean_gap_after"] < audit["summary"]["mean_gap_before"]
    for result in results:
        body = {
            "prompts": [result["prompt"], f" {result['prompt']}"],
            "groups": groups,
            "interventions": result["interventions"],
        }
        bare, _ = client.ok("POST", "/probabilities", body)["results"]
        assert all(0 < bare["groups"][name] <= result["after"][name] + 1e-6 for name in groups)
    assert (
        client.ok("POST", "/audits?wait=60", {"contrast": sides, "subjects": ["a"], "max_k": 1})["summary"][
            "prompts"
        ]
        == 6
    )


def test_a_method_steers_it_and_what_needs_written_text_is_refused(masked):
    client = masked[0]

    def ask(prompt="[MASK] sat.", **intervention):
        return client.post(
            "/probabilities",
            json={"prompts": [prompt], "interventions": [{"concept": "cats"} | intervention]},
        )

    assert ask(method="direction", strength=2).json()["results"] != ask(k=0).json()["results"]
    assert "has no levels" in problem(ask(level="light"), 422, "invalid_request")["detail"]
    for prompt in ("<mask> sat.", "[MASK] [MASK]"):
        assert "must hold [MASK] once" in problem(ask(prompt, k=1), 422, "invalid_request")["detail"]
    groups = {"kind": "groups", "groups": {"a": ["[MASK]"], "b": ["[MASK]"]}, "concepts": ["cats"]}
    for path, body in (("/generate", request()), ("/audits", groups)):
        problem(client.post(path, json=body), 422, "cannot_write")


@pytest.mark.parametrize("family", ENCODERS)
def test_the_head_is_no_part_of_the_fingerprint_so_stored_concepts_still_match(tmp_path, family):
    whole = read_checkpoint(save_model(tmp_path, family, masks=True)).info
    Stock(str(tmp_path)).network.base_model.save_pretrained(tmp_path)
    bare = read_checkpoint(str(tmp_path)).info
    assert (whole.tokenizer.mask_token, bare.tokenizer.mask_token) == (MASK, None)
    assert whole.fingerprint == bare.fingerprint
