"""A concept's direction as a GGUF file. `tests/peers` gives one to llama.cpp itself."""

import pytest
import torch
from gguf import GGUFReader
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from tests.serving import problem, serving
from tests.tiny import CATS, save_model
from trimtab.cli import app


def test_adding_the_vector_to_its_block_is_the_method_direction(
    engine_client, tiny_gpt2, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = tmp_path / "cats.gguf"
    assert not CliRunner().invoke(app, f"export cats {file} --url {engine_client.base_url}").exit_code
    read = GGUFReader(file)
    fields = {name: field.contents() for name, field in read.fields.items() if not name.startswith("GGUF.")}
    assert fields == {
        "general.architecture": "controlvector",
        "controlvector.model_hint": "gpt2",
        "controlvector.layer_count": 1,
    }
    (tensor,), stock = read.tensors, AutoModelForCausalLM.from_pretrained(tiny_gpt2)
    block = int(tensor.name.removeprefix("direction."))
    assert block >= 1  # llama.cpp has no vector for the first
    stock.transformer.h[block].register_forward_hook(lambda _, __, z: z + 3 * torch.tensor(tensor.data))
    tokens = AutoTokenizer.from_pretrained(tiny_gpt2)("The cat", return_tensors="pt").input_ids
    expected = stock(tokens).logits[0, -1].log_softmax(0).max().item()

    def likeliest(*interventions):
        answer = engine_client.generate(*interventions, prompt="The cat", temperature=0, logprobs=0)
        return answer["choices"][0]["logprobs"][0]["logprob"]

    steered = likeliest({"concept": "cats", "method": "direction", "strength": 3})
    assert steered == pytest.approx(expected, abs=1e-3) != likeliest()


def test_a_version_that_does_not_steer_has_no_vector(client):
    assert (
        "steering" in problem(client.get("/concepts/zork/export?format=gguf"), 409, "no_steering")["detail"]
    )


def test_an_encoder_has_no_vector(tmp_path):
    with serving(save_model(tmp_path / "bert", "bert"), tmp_path) as client:
        client.learn("cats", CATS)
        refusal = problem(client.get("/concepts/cats/export?format=gguf"), 422, "invalid_request")
    assert "for a decoder" in refusal["detail"]
