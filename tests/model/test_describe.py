import shutil

import pytest
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from tests.tiny import END, Stock, save_model
from trimtab.errors import StartupError
from trimtab.model.checkpoint import read_checkpoint


def test_gpt2_has_nine_units_a_block_for_each_dimension(tiny_gpt2):
    units = read_checkpoint(tiny_gpt2).info.units
    assert units.count == 2 * 9 * 32
    number = units.number("transformer.h.1.mlp.c_fc", 5)
    assert number == 9 * 32 + 4 * 32 + 5
    assert [units.site_of(n).name[14:] for n in (number - 6, number - 5)] == ["1.attn.c_proj", "1.mlp.c_fc"]


def test_the_fingerprint_follows_the_weights_and_not_the_folder(tiny_gpt2, tmp_path):
    copy = shutil.copytree(tiny_gpt2, tmp_path / "copy")
    network = Stock(tiny_gpt2).network
    network.save_pretrained(copy)
    original = read_checkpoint(tiny_gpt2).info.fingerprint
    assert read_checkpoint(str(copy)).info.fingerprint == original
    assert read_checkpoint(save_model(tmp_path / "other", seed=1)).info.fingerprint != original
    network.config.activation_function = "relu"
    network.save_pretrained(copy)
    assert read_checkpoint(str(copy)).info.fingerprint != original


def test_a_special_token_in_a_users_text_is_text(engine):
    tokenizer = engine.model.tokenizer
    assert 0 not in tokenizer.encode(f"a{END}b")
    assert tokenizer.decode(tokenizer.encode(f"a{END}b")) == f"a{END}b"


def test_an_empty_prompt_is_the_start_token(engine):
    assert engine.model.tokenizer.encode_prompt("") == [0]


def test_a_folder_without_a_tokenizer_is_refused(tiny_gpt2, tmp_path):
    Stock(tiny_gpt2).network.save_pretrained(tmp_path)
    with pytest.raises(StartupError, match="tokenizer"):
        read_checkpoint(str(tmp_path))


def test_missing_weights_are_refused_and_not_made_up(tiny_gpt2, tmp_path):
    copy = shutil.copytree(tiny_gpt2, tmp_path / "copy")
    weights = load_file(f"{tiny_gpt2}/model.safetensors")
    del weights["transformer.h.1.mlp.c_fc.weight"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(StartupError, match=r"h\.1\.mlp\.c_fc\.weight"):
        read_checkpoint(str(copy))


def test_the_start_token_is_the_tokenizers_where_the_configuration_names_another(tmp_path):
    folder = save_model(tmp_path, "llama", bos_token_id=7)
    tokenizer = read_checkpoint(folder).info.tokenizer
    assert tokenizer.encode_prompt("The cat") == AutoTokenizer.from_pretrained(folder).encode("The cat")
    assert tokenizer.encode_prompt("") == [0]
