"""A model whose weights stay in their files gives what the resident one gives."""

import random
from collections import Counter

import pytest

from tests.driving import eventually, finish, generate, random_steering
from tests.tiny import save_model, save_t5
from trimtab.engine.loading import choose_device
from trimtab.engine.serving.engine import Engine
from trimtab.engine.step.weights import place
from trimtab.engine.writer import Options
from trimtab.experts.ranking import rank
from trimtab.model.checkpoint import read_checkpoint

RANDOM = random.Random(0)
ON, OFF = ([RANDOM.choices(range(2, 300), k=RANDOM.randint(2, 40)) for _ in range(40)] for _ in range(2))


def engine_for(folder, on_disk, dtype="float32"):
    weights = place(read_checkpoint(folder), choose_device("auto", dtype), on_disk)
    return Engine(weights, max_batch=4, max_queue=4, cache_tokens=64)


@pytest.mark.parametrize(
    ("family", "dtype"), [("gpt2", "float32"), ("llama", "auto"), ("bert", "float32"), ("t5", "float32")]
)
def test_the_experts_and_the_text_are_the_same(tmp_path, family, dtype):
    folder = save_t5(tmp_path) if family == "t5" else save_model(tmp_path, family)
    found = []
    for on_disk in (False, True):
        with engine_for(folder, on_disk, dtype) as engine:
            model = engine.model
            found.append(finish(engine, rank, positives=ON, negatives=OFF, keep=100))
            if model.can_generate:
                prompt, (edit, _) = model.tokenizer.encode_prompt("The cat"), random_steering(model, 1)
                found[-1] += [delta.token for delta in generate(engine, prompt, edit, Options(4, 0))]
    assert found[0] == found[1]


def test_ranking_reads_each_block_once_and_holds_one_at_a_time_and_none_afterwards(tmp_path, monkeypatch):
    with engine_for(save_model(tmp_path, "llama", num_hidden_layers=12), on_disk=True) as engine:
        weights, built, held = engine._runner.weights, Counter(), []
        layer = weights.on_disk.layer
        engine._runner.batch_tokens = 256  # a GPU would take all in one batch

        def counted(path, make):
            built[path] += path not in weights.on_disk._layers
            held.append(len(weights.on_disk._layers))
            return layer(path, make)

        for module in weights.network.modules():
            if hasattr(module, "_built"):
                monkeypatch.setattr(module, "_built", lambda args=module._built.args: counted(*args))
        finish(engine, rank, positives=ON, negatives=OFF, keep=10)
        assert (len(built), set(built.values()), max(held)) == (12 * 7, {1}, 7)
        assert len(held) > 2 * len(built)  # several batches
        eventually(lambda: not weights.on_disk._layers)
        assert {weight.dim() for weight in weights.network.parameters()} == {1}
