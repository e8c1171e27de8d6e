import sys

import pytest
import safetensors.torch
import torch

from trimtab.model.embedding_file import EmbeddingFile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is used on Linux only")


def test_it_finds_its_table_among_others_of_that_shape_or_says_that_there_is_none(tmp_path):
    file, tables = tmp_path / "model.safetensors", torch.arange(600.0).view(3, 50, 4)
    assert EmbeddingFile.holding(tables[1], file) is None
    stored = {"a": tables[0].clone(), "b": tables[1].clone(), "c": tables[2].half()}
    safetensors.torch.save_file(stored, file, {"format": "pt"})
    found, tokens = EmbeddingFile.holding(tables[1], file), torch.tensor([[7, 0, 49, 7]])
    assert [found[tokens].equal(tables[1][tokens]) for _ in range(2)] == [True, True]
    assert EmbeddingFile.holding(tables[2], file) is None
