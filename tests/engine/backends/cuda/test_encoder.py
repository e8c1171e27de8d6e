"""An encoder's graphs. Without a GPU, a recorder stands in for a capture."""

import random
from unittest.mock import Mock

import pytest
import torch

from tests.engine.backends.cuda import recording
from tests.engine.test_encoder import save_encoder
from trimtab.engine.backends.cuda.device import Cuda
from trimtab.engine.backends.cuda.encoder import GraphedEncoder
from trimtab.engine.encoders.passes import EncoderPasses
from trimtab.engine.step.device import Device
from trimtab.errors import ComputationFailed
from trimtab.model.encoder_checkpoint import read_encoder

CPU = torch.device("cpu")


class Recorded(Device):
    encoder_shapes = (1, 16), (4, 16), (2, 64)

    def encoder(self, network, examples=()):
        return GraphedEncoder(super().encoder(network), examples, recording.capture)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_graphs_give_the_plain_states_and_larger_passes_run_plainly(tmp_path, family):
    folder, rng = save_encoder(tmp_path, family), random.Random(0)
    device = Cuda("cuda", "float32") if torch.cuda.is_available() else Recorded(CPU, torch.float32)
    graphed, plain = (
        EncoderPasses(read_encoder(folder), one) for one in (device, Device(CPU, torch.float32))
    )
    graphed.blocks._run._run = ungraphed = Mock(wraps=graphed.blocks._run._run)
    batches = [
        [rng.choices(range(5, 200), k=k) for k in sizes] for sizes in ([3], [9, 2, 7], [30, 4], [8] * 500)
    ]
    found = [graphed(texts) for texts in batches]  # first, since a replay must spare the earlier results
    assert ungraphed.call_count == 1
    for texts, states in zip(batches, found, strict=True):
        torch.testing.assert_close(states.cpu(), plain(texts), atol=1e-3, rtol=0)


def test_a_graph_that_ignores_its_inputs_is_refused():
    with pytest.raises(ComputationFailed, match="off by"):
        GraphedEncoder(torch.sin, [[torch.randn(4, 8)]], lambda work: Mock(return_value=work()))
