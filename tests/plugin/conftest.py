import pytest
import torch

from trimtab.engine.edits import Edit, Gate
from trimtab.model.checkpoint import read_shape


@pytest.fixture(scope="session")
def shape(folder):
    return read_shape(folder)


@pytest.fixture
def random_edit(shape):
    def random_edit(seed, gates=0):
        """It has some units of every site but the embedding, in no order."""
        random, embedding = torch.Generator().manual_seed(seed), shape.stream.embedding.units
        units = torch.randperm(shape.editable.count, generator=random)[:150]
        units = units[(units < embedding.start) | (units >= embedding.stop)]
        scale, shift = torch.rand(2, len(units), generator=random)
        vectors = torch.randn(gates, 2, shape.stream.width, generator=random) / 4
        sites = shape.stream.outputs
        own = [Gate(sites[at % 2], *its, torch.tensor(0.1 * at)) for at, its in enumerate(vectors)]
        return Edit(units, scale, shift, tuple(own))

    return random_edit
