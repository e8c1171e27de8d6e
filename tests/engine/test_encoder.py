"""The reader's own engine, against stock transformers."""

import asyncio
import random
from unittest.mock import patch

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification

from tests.driving import collect, gated
from tests.tiny import save_model
from trimtab.engine.backends.cpu import Cpu
from trimtab.engine.backends.onednn import has_bfloat16
from trimtab.engine.encoders.layout import Layout
from trimtab.engine.encoders.passes import EncoderPasses
from trimtab.engine.loading import load_encoder
from trimtab.engine.serving.reader_thread import ReaderThread
from trimtab.engine.writer import Options
from trimtab.errors import EngineStopped, StartupError
from trimtab.model.encoder_checkpoint import read_encoder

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


@pytest.fixture
def compiled():
    pytest.importorskip("openvino", reason="a bare GPU host has none")
    from trimtab.engine.backends.openvino.encoder import CompiledEncoder

    return CompiledEncoder


@pytest.mark.parametrize(
    ("family", "precision", "error"),
    [("bert", "float32", 1e-4), ("roberta", "int8", 0.05), ("bert", "bfloat16", 0.05)],
)
def test_a_compiled_encoder_gives_torchs_states_whatever_a_texts_neighbours(
    compiled, tmp_path, family, precision, error
):
    if precision == "bfloat16" and not has_bfloat16():
        pytest.skip("OpenVINO needs the CPU's own bfloat16")
    expected = load(folder := save_encoder(tmp_path, family))(TEXTS).cpu()
    with patch("trimtab.engine.backends.cpu._TINY", 0):
        passes = EncoderPasses(read_encoder(folder), Cpu(precision))
    assert isinstance(passes.blocks._run, compiled)
    for found in (passes(TEXTS * 9)[-len(expected) :], torch.cat([passes([text]) for text in TEXTS])):
        assert (found - expected).std() < error * expected.std()


def test_torch_reads_if_the_compiled_encoder_disagrees(compiled, tmp_path, caplog):
    expected = load(folder := save_encoder(tmp_path, "bert"))(TEXTS).cpu()
    with (
        patch("trimtab.engine.backends.cpu._TINY", 0),
        patch.object(compiled, "__call__", return_value=0),
    ):
        passes = EncoderPasses(read_encoder(folder), Cpu("float32"))
    assert "OpenVINO is off for an encoder" in caplog.text
    torch.testing.assert_close(passes(TEXTS), expected, atol=1e-4, rtol=0)


def test_a_layout_gives_each_token_a_place_of_its_own_and_wastes_few():
    rng = random.Random(0)
    for count in range(1, 60):
        layout = Layout.of(lengths := [rng.randint(3, 40) for _ in range(count)])
        assert layout.owners.take(layout.places).bincount().tolist() == lengths
        assert layout.positions.take(layout.places).tolist() == [at for one in lengths for at in range(one)]
        assert layout.owners.numel() <= 1.1 * sum(lengths) + 80
