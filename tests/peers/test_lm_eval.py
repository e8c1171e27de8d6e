"""lm-evaluation-harness scores GPT-2 through Trimtab, on a small model-written task."""

import json
import os
import subprocess

import numpy as np
import pytest

from tests.peers.programs import PEERS
from tests.serving import serving
from tests.tiny import Stock
from trimtab.concepts.starters import starter_sentences

pytestmark = pytest.mark.real

GPT2 = "openai-community/gpt2"
QUESTIONS = [
    {"text": "For dinner she cooked a pot of", "choices": ["soup", "goals"], "label": 0},
    {"text": "The sun rises in the", "choices": ["penalty area", "east"], "label": 1},
    {"text": "On Sunday we all went to the", "choices": ["beach", "football match"], "label": 0},
]
TASK = {
    "task": "small",
    "dataset_path": "json",
    "test_split": "train",
    "output_type": "multiple_choice",
    "doc_to_text": "text",
    "doc_to_choice": "choices",
    "doc_to_target": "label",
    "metric_list": [{"metric": "acc"}],
}


def scores(client, model, folder):
    """The log-probability of each question's choices."""
    (questions := folder / "questions.jsonl").write_text("\n".join(map(json.dumps, QUESTIONS)))
    (folder / "small.yaml").write_text(json.dumps(TASK | {"dataset_kwargs": {"data_files": str(questions)}}))
    arguments = f"model={model},tokenizer={GPT2},base_url={client.base_url}/v1/completions"
    command = [PEERS / "lm-eval/bin/lm_eval", "--model", "local-completions", "--model_args", arguments]
    command += ["--include_path", folder, "--tasks", "small", "--batch_size", "4"]
    env = os.environ | {"HF_DATASETS_CACHE": str(folder), "HF_DATASETS_OFFLINE": "1", "no_proxy": "127.0.0.1"}
    subprocess.run([*command, "--log_samples", "--output_path", folder / model], check=True, env=env)
    (samples,) = (folder / model).rglob("samples_*.jsonl")
    answers = [json.loads(line)["filtered_resps"] for line in samples.read_text().splitlines()]
    return np.array([[float(logprob) for logprob, _ in its] for its in answers])


def test_the_harness_gets_stock_transformers_scores_and_sees_what_a_policy_changes(tiny_reader, tmp_path):
    with serving(GPT2, tmp_path, reader=tiny_reader) as client:
        client.learn("football", *starter_sentences("football"))
        client.ok("PUT", "/policies/fan", {"interventions": [{"concept": "football", "k": 60}]})
        plain, steered = (scores(client, model, tmp_path) for model in (GPT2, "fan"))
        encode = client.service.model.tokenizer.backend.encode
    stock = Stock(GPT2)

    def expected(text, choice):
        start, tokens = len(encode(text).ids), encode(f"{text} {choice}").ids
        return stock.logprobs(tokens)[range(start - 1, len(tokens) - 1), tokens[start:]].sum().item()

    wanted = [[expected(one["text"], choice) for choice in one["choices"]] for one in QUESTIONS]
    np.testing.assert_allclose(plain, wanted, atol=2e-3)
    assert steered[2, 1] - steered[2, 0] > plain[2, 1] - plain[2, 0] + 1
