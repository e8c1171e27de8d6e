import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from tests.tiny import END, Stock, save_model
from trimtab.errors import StartupError
from trimtab.model.hardware import choose_device, choose_dtype
from trimtab.model.layers import Head, Linear
from trimtab.model.loading import load_model

CPU = torch.device("cpu")


def test_gpt2_has_nine_units_a_block_for_each_dimension(tiny_gpt2):
    units = load_model(tiny_gpt2).units
    assert units.count == 2 * 9 * 32
    number = units.number("transformer.h.1.mlp.c_fc", 5)
    assert number == 9 * 32 + 4 * 32 + 5
    assert [units.site_of(n).name[14:] for n in (number - 6, number - 5)] == ["1.attn.c_proj", "1.mlp.c_fc"]


def test_the_fingerprint_follows_the_weights_and_not_the_folder_or_dtype(tiny_gpt2, tmp_path):
    copy = shutil.copytree(tiny_gpt2, tmp_path / "copy")
    network = Stock(tiny_gpt2).network
    network.save_pretrained(copy)
    original = load_model(tiny_gpt2, dtype="float32").fingerprint
    assert load_model(str(copy), dtype="bfloat16").fingerprint == original
    assert load_model(save_model(tmp_path / "other", seed=1)).fingerprint != original
    network.config.activation_function = "relu"
    network.save_pretrained(copy)
    assert load_model(str(copy)).fingerprint != original


@pytest.mark.parametrize(("has_it", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_takes_bfloat16_only_where_the_cpu_has_it(monkeypatch, has_it, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)
    assert choose_dtype("auto", CPU) == dtype
    assert choose_dtype("float32", CPU) == torch.float32


def test_int8_keeps_the_fingerprint_and_is_refused_on_a_gpu(tiny_gpt2):
    model = load_model(tiny_gpt2, "cpu", "int8")
    assert (model.precision, model.fingerprint) == ("int8", load_model(tiny_gpt2).fingerprint)
    with pytest.raises(StartupError, match="int8 is for CPUs"):
        choose_dtype("int8", torch.device("cuda"))


@pytest.mark.parametrize("name", ["gpu", "cuda:9"])
def test_a_device_that_is_not_there_is_refused_by_name(name):
    with pytest.raises(StartupError, match=name):
        choose_device(name)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.3)])
def test_the_fast_linear_layer_equals_the_plain_product(dtype, tolerance):
    torch.manual_seed(0)
    weight, bias, x = torch.randn(70, 33), torch.randn(70), torch.randn(1, 5, 33)
    z = Linear(weight, bias, CPU, dtype)(x.to(dtype))
    assert torch.allclose(z.float(), x @ weight.T + bias, atol=tolerance)


def test_the_head_keeps_logits_near_minus_100_apart_in_bfloat16():
    torch.manual_seed(0)
    weight = torch.randn(500, 64) * 0.1 - 1.5
    hidden = (torch.rand(8, 64) + 0.5).bfloat16()
    exact = hidden.float() @ weight.T
    assert ((hidden @ weight.bfloat16().T).float() - exact).abs().max() > 0.2
    assert (Head(weight, CPU, torch.bfloat16)(hidden) - exact).abs().max() < 0.02


def test_a_special_token_in_a_users_text_is_text(engine):
    tokenizer = engine.model.tokenizer
    assert 0 not in tokenizer.encode(f"a{END}b")
    assert tokenizer.decode(tokenizer.encode(f"a{END}b")) == f"a{END}b"


def test_an_empty_prompt_is_the_start_token(engine):
    assert engine.model.tokenizer.encode_prompt("") == [0]


def test_a_folder_without_a_tokenizer_is_refused(tiny_gpt2, tmp_path):
    Stock(tiny_gpt2).network.save_pretrained(tmp_path)
    with pytest.raises(StartupError, match="tokenizer"):
        load_model(str(tmp_path))


def test_missing_weights_are_refused_and_not_made_up(tiny_gpt2, tmp_path):
    copy = shutil.copytree(tiny_gpt2, tmp_path / "copy")
    weights = load_file(f"{tiny_gpt2}/model.safetensors")
    del weights["transformer.h.1.mlp.c_fc.weight"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(StartupError, match=r"h\.1\.mlp\.c_fc\.weight"):
        load_model(str(copy))


def test_the_start_token_is_the_tokenizers_where_the_configuration_names_another(tmp_path):
    folder = save_model(tmp_path, "llama", bos_token_id=7)
    tokenizer = load_model(folder).tokenizer
    assert tokenizer.encode_prompt("The cat") == AutoTokenizer.from_pretrained(folder).encode("The cat")
    assert tokenizer.encode_prompt("") == [0]
