"""However a checkpoint is saved, its weights are read in place, and its fingerprint is of their values."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from tests.tiny import Stock
from trimtab.errors import StartupError
from trimtab.model import stored
from trimtab.model.checkpoint import read_checkpoint
from trimtab.model.stored import StoredWeights


def released_fingerprint(folder, model):
    """As every release has computed it, from the whole network in float32."""
    network, tokenizer = Stock(folder).network, model.tokenizer
    settings = [getattr(network.config, setting) for setting in model.family.settings]
    splitting = tokenizer.prefix + tokenizer.encode("Sailors' trim tabs, naïvely set,  turn 1,024 ships.\n")
    described = [settings, sorted(tokenizer.backend.get_vocab().items()), splitting]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for _, weight in sorted(network.named_parameters()):
        digest.update(weight.detach().contiguous().numpy().data)
    return digest.hexdigest()


def in_shards(network, folder):
    network.bfloat16().save_pretrained(folder, max_shard_size="20kB")


def in_mixed_types(network, folder):
    """The configuration says float32, and only the vectors are."""
    weights = {
        name: one.data.half() if one.dim() > 1 else one.data for name, one in network.named_parameters()
    }
    save_file(
        {name.removeprefix("transformer."): one for name, one in weights.items()},
        folder / "model.safetensors",
    )


def pickled(network, folder):
    torch.save(network.state_dict(), folder / "pytorch_model.bin")


@pytest.mark.parametrize("save", [in_shards, in_mixed_types, pickled])
def test_the_fingerprint_is_the_released_one(folder, tmp_path, monkeypatch, save):
    monkeypatch.setattr(stored, "_PART", 100)
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.safetensors"))
    network = Stock(folder).network
    for weight in network.parameters():  # a norm's ones would be the same in any type
        weight.data = weight.data + 1e-4
    save(network, copy)
    checkpoint = read_checkpoint(str(copy))
    assert checkpoint.info.fingerprint == released_fingerprint(copy, checkpoint.info)
    in_files = {tensor.data_ptr() for tensor in checkpoint.stored.tensors.values()}
    assert {weight.data_ptr() for weight in checkpoint.network.parameters()} <= in_files
    assert {buffer.dtype for buffer in checkpoint.network.buffers()} <= {torch.float32}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_what_has_been_read_takes_no_memory_after_its_release(tmp_path):
    def resident():
        entry = Path("/proc/self/smaps").read_text().partition(str(file))[2]
        return int(entry.partition("Rss:")[2].split()[0]) * 1024

    save_file({"table": (table := torch.rand(1024, 1024))}, file := tmp_path / "model.safetensors")
    weights = StoredWeights([str(file)])
    assert (weights.tensors["table"].equal(table), resident() >= table.nbytes) == (True, True)
    copy = weights.copy(weights.tensors["table"], torch.device("cpu"), torch.bfloat16)
    assert (copy.equal(table.bfloat16()), resident()) == (True, 0)


def test_a_file_that_is_cut_short_or_absent_is_refused(tiny_gpt2, tmp_path):
    file = shutil.copytree(tiny_gpt2, tmp_path / "copy") / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(StartupError, match="not fully covered"):
        read_checkpoint(str(file.parent))
    file.unlink()
    with pytest.raises(StartupError, match=r"no model\.safetensors"):
        read_checkpoint(str(file.parent))
