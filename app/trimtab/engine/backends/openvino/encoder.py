"""An encoder's pass on OpenVINO. It is one call, so it never waits for Python's lock in between."""

import warnings
from collections.abc import Sequence
from threading import Lock

import openvino as ov
import torch
from openvino.op import Constant
from torch import Tensor, nn

from trimtab.engine.backends.openvino.graph import linear, shared
from trimtab.engine.step.cores import team_size
from trimtab.engine.step.layers import Int8Linear
from trimtab.errors import ComputationFailed
from trimtab.memory import release_pages

_TOLERANCE = {"float32": 0.001, "bfloat16": 0.1, "int8": 0.1}  # of the spread of its states
_tracing = Lock()  # torch's tracer has state of its own


class CompiledEncoder:
    """A network in float32, compiled in some precision.

    It is traced on one example of its inputs, and compared with torch on another, of other sizes.
    """

    def __init__(self, network: nn.Module, examples: Sequence[Sequence[Tensor]], precision: str) -> None:
        traced_on, checked_on = examples
        shapes = [[-1] * one.dim() for one in traced_on]
        shapes[0][-1] = traced_on[0].shape[-1]
        with _tracing, torch.no_grad(), warnings.catch_warnings(action="ignore"):
            traced = torch.jit.trace(network, tuple(traced_on), check_trace=False)
            graph = ov.convert_model(traced, example_input=tuple(traced_on), input=shapes)
            expected = network(*checked_on)
        self._layers = _round(graph) if precision == "int8" else []
        settings = {
            "INFERENCE_NUM_THREADS": team_size(),
            "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
            # 8-bit products round each token's inputs by themselves, so no text changes another's.
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64,
            "ENABLE_CPU_PINNING": False,
        }
        self._request = ov.Core().compile_model(graph, "CPU", settings).create_infer_request()
        self._running = Lock()
        error = ((self(*checked_on) - expected).std() / expected.std()).item()
        if not error < _TOLERANCE[precision]:
            raise ComputationFailed(f"Its states are off by {error:.3f} of their spread.")
        release_pages((one.data_ptr(), one.nbytes) for one in network.parameters())  # it has packed copies

    def __call__(self, *inputs: Tensor) -> Tensor:
        contiguous = [one.contiguous() for one in inputs]
        with self._running:
            return torch.from_numpy(self._request.infer([*map(shared, contiguous)], share_inputs=True)[0])


def _round(graph: ov.Model) -> list[Int8Linear]:
    """Give the graph's linear layers weights in 8 bits. The caller must keep those alive."""
    layers = []
    for node in graph.get_ops():
        if node.get_type_name() == "MatMul" and isinstance(
            weight := node.input_value(1).get_node(), Constant
        ):
            layers.append(layer := Int8Linear(torch.tensor(weight.data), None))
            node.output(0).replace(linear(layer, node.input_value(0)).output(0))
    return layers
