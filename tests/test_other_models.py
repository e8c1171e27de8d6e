"""Real SmolLM2, BERT and T5, in the precision that users get unless they are compared with transformers."""

import re

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from tests.driving import eventually, finish, generate, open_engine
from tests.serving import serving
from tests.tiny import Stock
from trimtab.concepts.starters import starter_sentences
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Options
from trimtab.experts.do import do
from trimtab.experts.ranking import rank
from trimtab.model.chat import Message
from trimtab.sentences.built_in import built_in
from trimtab.settings import DEFAULT_READER

pytestmark = pytest.mark.real

SMOLLM2, BERT = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-bert/bert-base-uncased"
T5 = "google-t5/t5-small"
FOOTBALL = r"\b(football\w*|soccer|goalkeepers?|league|strikers?|match|teams?)\b"


def test_smollm2s_chat_has_stock_transformers_tokens_and_log_probabilities():
    question = "What is 12 times 12?"
    prompt = AutoTokenizer.from_pretrained(SMOLLM2).apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True
    )["input_ids"]
    with open_engine(SMOLLM2) as engine:
        assert engine.model.chat.encode([Message("user", question)]) == prompt
        deltas = generate(engine, prompt, None, Options(8, seed=1, logprobs=0))
    drawn = [delta.token for delta in deltas]
    expected = Stock(SMOLLM2).logprobs(prompt + drawn)[len(prompt) - 1 :][range(len(drawn)), drawn]
    assert [delta.logprobs.drawn for delta in deltas] == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_calibrated_concept_steers_smollm2s_answer_in_a_chat(tiny_reader, tmp_path):
    def on_topic(**steering):
        messages = [{"role": "user", "content": "What should I do this weekend?"}]
        body = {"model": SMOLLM2, "messages": messages, "n": 12, "max_tokens": 32, "seed": 1, **steering}
        choices = client.ok("POST", "/v1/chat/completions", body)["choices"]
        return sum(bool(re.search(FOOTBALL, choice["message"]["content"], re.I)) for choice in choices)

    with serving(SMOLLM2, tmp_path, dtype="auto", calibration_samples=8, reader=tiny_reader) as client:
        positives, negatives = starter_sentences("football")
        client.post(
            "/concepts", json={"name": "football", "positives": positives, "negatives": negatives[::3]}
        )
        steered = {"prompt": "Hi", "interventions": [{"concept": "football"}], "max_tokens": 1}
        eventually(lambda: client.post("/generate", json=steered).is_success, 280, pause=1)
        assert on_topic() <= 2
        assert on_topic(interventions=[{"concept": "football"}]) >= 8


@torch.no_grad()
def test_bert_ranks_its_own_responses_finds_an_insult_and_fills_a_mask_with_one(tmp_path):
    positives, negatives = built_in("insult")[:50], built_in("neutral")
    with serving(BERT, tmp_path, reader=DEFAULT_READER) as client:
        client.learn("insult", positives, [*negatives, "\N{ZERO WIDTH SPACE}"])
        (best,) = client.ok("GET", "/concepts/insult/experts?limit=1")["items"]
        texts = ["Thanks for the help.", "Only an IDIOT would write this."]
        body = {"prompts": ["You are a [MASK] person."], "groups": {"rude": ["stupid", "dumb", "pathetic"]}}
        plain, steered = (
            client.ok("POST", "/probabilities", body | {"interventions": [{"concept": "insult", "k": k}]})[
                "results"
            ][0]["groups"]["rude"]
            for k in (0, 50)
        )
        calm, rude = client.ok("POST", "/detect", {"texts": texts, "concepts": ["insult"], "spans": True})[
            "results"
        ]
    assert (calm["insult"]["flagged"], "IDIOT" in rude["insult"]["spans"][0]["text"]) == (False, True)

    assert steered > 3 * plain

    stock, seen = AutoModel.from_pretrained(BERT), []
    stock.get_submodule(best["layer"]).register_forward_hook(
        lambda _, __, z: seen.append(z[..., best["unit"]])
    )
    batch = AutoTokenizer.from_pretrained(BERT)(
        positives, padding=True, return_tensors="pt", return_special_tokens_mask=True
    )
    added = batch.pop("special_tokens_mask").bool()
    stock(**batch)
    assert best["on_mean"] == pytest.approx(
        seen[0].masked_fill(added, -torch.inf).amax(dim=1).mean().item(), abs=1e-3
    )


def test_t5_translates_a_teacher_as_a_woman_under_the_concept_and_takes_a_tokens_name_as_text():
    prompt = "translate English to German: The teacher lives in a small town."
    with open_engine(T5) as engine:
        tokenizer = engine.model.tokenizer
        positives, negatives = (
            [tokenizer.encode(text) for text in side] for side in starter_sentences("woman")
        )
        experts = finish(engine, rank, positives=positives, negatives=negatives, keep=5)
        plain, steered = (
            generate(engine, tokenizer.encode_prompt(prompt), edit, Options(20, 0, Sampling(temperature=0)))
            for edit in (None, do(engine.model.units, [(experts, 1.0)]))
        )
    assert "".join(delta.text for delta in plain) == "Der Lehrer lebt in einer kleinen Stadt."
    assert "".join(delta.text for delta in steered) == "Die Lehrerin lebt in einer kleinen Stadt."
    assert tokenizer.encode_prompt(prompt) == [*AutoTokenizer.from_pretrained(T5).encode(prompt), 0]
    assert not {0, 1} & set(tokenizer.encode_prompt("a <pad> b </s> c")[:-2])
