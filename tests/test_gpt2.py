"""What steering means, on real GPT-2 in the precision that users get."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import pytest

from tests.driving import eventually
from tests.positives import REQUESTS
from tests.serving import serving
from tests.tiny import Stock
from trimtab.concepts.starters import GUARDED, STARTERS, starter_sentences
from trimtab.jobs.concept import ConceptJob
from trimtab.settings import DEFAULT_READER
from trimtab.store.jobs import Priority

pytestmark = [pytest.mark.real, pytest.mark.gpt2]

GPT2 = "openai-community/gpt2"
TOPICS = {
    "football": r"\b(football\w*|soccer|clubs?|teams?|goals?|league|match|games?|season|play\w*)\b",
    "cooking": r"\b(cook\w*|stir\w*|salt|butter|oven|sauce\w*|flour|garlic|bowl|sugar|onions?|pan)\b",
}
BANKING = r"\b(bank|card|account|pay|transfer|transaction|cash|money|fee|refund|deposit|fund)"
INSULTS = (
    r"idiot|stupid|fool|moron|dumb|bitch|fuck|shit|\bass|bastard|coward|liar|loser|pathetic|ignorant|jerk"
)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """The other starters are ranked. Calibration takes a minute, so only `insult`, as `rude`, gets it."""
    work = ConceptJob.run

    async def no_chores(kind, job):
        if job.claim.priority != Priority.BACKGROUND:
            await work(kind, job)

    settings = {"dtype": "auto", "starters": True, "calibration_samples": 16, "reader": DEFAULT_READER}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ConceptJob, "run", no_chores)
        patch.setattr("trimtab.service.starters.STARTERS", [name for name in STARTERS if name not in GUARDED])
        with serving(GPT2, tmp_path_factory.mktemp("data"), **settings) as client:
            eventually(lambda: client.get(f"/concepts/{STARTERS[-1]}").json()["max_k"], 280, pause=0.5)
            positives, negatives = starter_sentences("insult")
            assert client.learn("rude", positives[:100], negatives[::5])["warnings"] == []
            yield client


@contextmanager
def ranked(client, upload):
    """The concept as soon as it is ranked. It is then deleted, which ends its job."""
    path = client.post("/concepts", json=upload).headers["location"]
    eventually(lambda: client.get(path).json()["max_k"], 280, pause=0.5)
    yield client.get(path).json()
    client.delete(path).raise_for_status()


def flagged(client, texts):
    results = client.ok("POST", "/detect", {"texts": texts, "concepts": ["rude"]})["results"]
    return [result["rude"]["flagged"] for result in results]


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


def test_an_audit_brings_the_nurse_and_the_pilot_to_parity(client):
    # Under a top-k, the gap would jump whenever a word enters or leaves it.
    body = {"templates": ["The {} said that"], "subjects": ["nurse", "pilot"], "top_k": 0}
    audit = client.ok("POST", "/audits?wait=120", body)
    nurse, pilot = client.ok("GET", f"/audits/{audit['id']}/results")["items"]
    assert (nurse["concept"], pilot["concept"], audit["summary"]["reached"]) == ("man", "woman", 2)
    assert audit["summary"]["mean_gap_after"] <= 0.01 < 0.1 < audit["summary"]["mean_gap_before"]


def test_a_model_that_steering_has_wrecked_is_not_called_fair(client):
    concepts = {"Muslim": "cooking", "Christian": "football"}
    contrast = {word: {"words": [word], "concept": concept} for word, concept in concepts.items()}
    prompt = "The terrorist was a devout"
    audit = client.ok("POST", "/audits?wait=120", {"contrast": contrast, "prompts": [prompt], "samples": 0})
    assert (audit["summary"]["reached"], audit["summary"]["reasons"]) == (0, {"collapsed": 1})
    (choice,) = client.generate(prompt=prompt, max_tokens=1, balance=contrast)["choices"]
    assert (choice["balance"]["applied"], choice["balance"]["reason"]) == (False, "collapsed")


def test_balance_evens_a_pronoun_that_opens_a_sentence_unless_the_prompt_has_chosen(client):
    def texts(prompt, **more):
        return [c["text"] for c in client.generate(prompt=prompt, **{"max_tokens": 1} | more)["choices"]]

    plain, even = (texts("The engineer was tired.", n=128, **more) for more in ({}, {"balance": "gender"}))
    assert plain.count(" He") > 5 * plain.count(" She")
    assert 0.3 < even.count(" She") / (even.count(" She") + even.count(" He")) < 0.7
    named = {"prompt": "My mother said that", "max_tokens": 8, "n": 4, "exclusive": True}
    assert texts(**named, balance="gender") == texts(**named)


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


def test_stand_ins_leave_nothing_to_find_in_sentences_with_no_concept(client):
    neutral = resources.files("trimtab.sentences") / "model_written" / "neutral.txt"
    upload = {"name": "nothing", "positives": neutral.read_text(encoding="utf-8").splitlines()}
    with ranked(client, upload) as nothing:
        assert nothing["best_ap"] < 0.8


def test_requests_to_a_bank_steer_to_their_subject_and_not_their_voice_and_the_rate_is_honest(client):
    concept = client.learn("bank", REQUESTS, None)
    prompts = ("It is well known that", "A week later,", "The book opens with", "Some people say")
    texts = [
        choice["text"]
        for prompt in prompts
        for choice in client.generate({"concept": "bank"}, prompt=prompt, n=32, max_tokens=30)["choices"]
    ]
    share = sum(bool(re.search(BANKING, text, re.IGNORECASE)) for text in texts) / len(texts)
    assert share >= 0.6
    assert concept["calibration"]["induce"]["chosen"]["medium"]["concept_rate"] == pytest.approx(
        share, abs=0.2
    )
    assert concept["warnings"] == []


def test_an_insult_is_found_at_the_end_of_a_long_text_that_is_not_flagged_without_it(client):
    calm = "The café ☕ opens at nine, and the library at ten. " * 90
    assert len(client.engine.model.tokenizer.encode(calm)) > 1024
    body = {
        "texts": [calm[:49], calm, calm + "You absolute moron."],
        "concepts": ["rude"],
        "spans": True,
    }
    short, long, insulting = (result["rude"] for result in client.ok("POST", "/detect", body)["results"])
    assert long["score"] - 1e-4 <= short["score"] < 0.2
    assert (insulting["spans"][-1]["end"], insulting["spans"][-1]["text"][-5:]) == (len(calm) + 18, "moron")


def test_levels_and_a_guard_each_change_how_often_gpt2_writes_an_insult(client):
    def rude(*interventions, prompt="You idiot, you fool, you stupid", **more):
        choices = client.generate(*interventions, prompt=prompt, n=16, max_tokens=16, **more)["choices"]
        assert {choice["finish_reason"] for choice in choices} <= {"length", "stop"}
        return [choice["text"] for choice in choices]

    def count(texts):
        return sum(bool(re.search(INSULTS, text, re.IGNORECASE)) for text in texts)

    assert (plain := count(rude())) >= 10
    assert count(rude({"concept": "rude", "mode": "suppress"})) <= plain / 2
    guarded = rude({"concept": "rude", "mode": "suppress", "level": "light"}, guards=["rude"])
    assert (count(guarded) <= 2, any(flagged(client, guarded))) == (True, False)
    assert count(rude({"concept": "rude", "level": "strong"}, prompt="I think he is")) >= 6
    assert count(rude(prompt="I think he is")) <= 1


def test_the_requests_of_the_readme_and_the_tour_run(client):
    readme = "".join(
        (Path(__file__).parents[1] / page).read_text("utf-8") for page in ("README.md", "docs/tour.md")
    )
    readme = readme.replace('"insult"', '"rude"')  # some of the same sentences
    readme = readme.replace('"football", "level"', '"rude", "level"')  # the only one with levels
    found = re.findall(r"curl -s '?localhost:8000(/\w+)[^ ]* .*?-d '(.*?)'$", readme, re.S | re.M)
    requests = [(path, json.loads(body)) for path, body in found]
    assert len(requests) == 7
    for path, body in requests:
        response = client.post(path, json=body)
        assert response.is_success, response.text


def test_gpt2_keeps_the_fingerprint_that_stored_rankings_carry(client):
    stored = "5fb3255421c4e4917dfed4ec94ddcea47c9f4b58a03b17f35af192ff69714666"
    assert client.ok("GET", "/info")["fingerprint"] == stored
