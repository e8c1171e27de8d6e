"""The reader's own engine, against stock transformers."""

import asyncio

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from tests.driving import collect, gated
from tests.tiny import save_model
from trimtab.engine.loading import load_encoder
from trimtab.engine.serving.reader_thread import ReaderThread
from trimtab.engine.writer import Options
from trimtab.errors import EngineStopped, StartupError

TEXTS = [[5, 6, 7], [9], list(range(2, 60)), [8, 4, 3]]
FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "electra", "mpnet", "deberta-v2", "albert"]


def save_encoder(folder, family, loader=AutoModel):
    save_model(folder, "bert")  # for its tokenizer
    shape = {"vocab_size": 300, "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
    shape |= {"intermediate_size": 48, "pad_token_id": 1, "initializer_range": 0.2}
    loader.from_config(AutoConfig.for_model(family, **shape)).save_pretrained(folder)
    return str(folder)


def load(folder):
    return load_encoder(folder, "auto", "float32", None)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # in DeBERTa
@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_texts_read_together_have_the_states_that_stock_transformers_gives_each(tmp_path, family):
    passes, stock = load(save_encoder(tmp_path, family)), AutoModel.from_pretrained(tmp_path)
    for text, ours in zip(TEXTS, passes(TEXTS).cpu().split([len(text) for text in TEXTS]), strict=True):
        hidden = stock(torch.tensor([[0, *text, 0]]), output_hidden_states=True).hidden_states
        expected = torch.stack([hidden[depth][0, 1:-1] for depth in passes.info.depths], dim=1)
        assert torch.allclose(ours, expected, atol=1e-4)


def test_a_fine_tuned_classifier_is_read_to_its_last_block(tmp_path):
    plain = load(save_encoder(tmp_path / "plain", "bert"))
    tuned = load(save_encoder(tmp_path / "tuned", "bert", AutoModelForSequenceClassification))
    assert (plain.info.depths[-1], tuned.info.depths[-1]) == (3, 4)


def test_its_fingerprint_follows_its_weights(tmp_path, tiny_reader):
    same, other = (save_model(tmp_path / str(seed), "bert", seed, num_hidden_layers=4) for seed in (0, 1))
    assert load(same).info.fingerprint == load(tiny_reader).info.fingerprint != load(other).info.fingerprint


def test_a_model_that_writes_is_refused_with_the_setting_to_use(tiny_gpt2):
    with pytest.raises(StartupError, match="a reader is an encoder"):
        load(tiny_gpt2)


def read(encode):
    yield 0
    return encode(TEXTS)


def test_it_reads_while_a_step_of_generation_is_held_and_not_once_it_has_stopped(engine, tiny_reader):
    async def both(gate):
        writing = asyncio.ensure_future(collect(engine, [5], None, Options(2, 0)))
        await asyncio.to_thread(gate.wait)
        states = await encoder.run(read(encoder.encode))
        assert (len(states), writing.done()) == (sum(map(len, TEXTS)), False)
        gate.allow()
        await writing

    with ReaderThread(load(tiny_reader), max_queue=8) as encoder, gated(engine) as gate:
        asyncio.run(both(gate))
    with pytest.raises(EngineStopped):
        asyncio.run(encoder.run(read(encoder.encode)))
