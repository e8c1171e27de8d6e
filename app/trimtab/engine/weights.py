"""A model's weights on their device, ready to compute."""

from dataclasses import dataclass
from functools import partial

from torch import nn
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from trimtab.engine.device import Device
from trimtab.engine.layers import Head, MaskHead
from trimtab.model.checkpoint import Checkpoint
from trimtab.model.describe import weight_of
from trimtab.model.info import ModelInfo


@dataclass(frozen=True)
class Weights:
    """A network on its device, with its output head and the model's description."""

    model: ModelInfo
    device: Device
    network: PreTrainedModel
    head: Head | MaskHead | None
    """The output head, which an encoder may lack."""


def place(checkpoint: Checkpoint, device: Device) -> Weights:
    """Move a checkpoint's network to a device, with that device's own layers. The checkpoint is used up."""
    model, network = checkpoint.info, checkpoint.network
    head: Head | MaskHead | None = None
    if checkpoint.mask_head:
        head = MaskHead(checkpoint.mask_head, device.place)
    if model.can_generate:
        linear = partial(device.linear, model, bias=None)
        head = Head(weight_of(network.get_submodule(model.family.head)), device.place, linear)
        delattr(network, model.family.head)
    for name in [name for name, one in network.named_modules() if isinstance(one, nn.Linear | Conv1D)]:
        layer = network.get_submodule(name)
        bias = dict(layer.named_parameters()).get("bias")
        bias_values = None if bias is None else bias.detach()
        network.set_submodule(name, device.linear(model, weight_of(layer), bias_values))
    for name, module in list(network.named_modules()):
        if isinstance(module, NewGELUActivation):
            network.set_submodule(name, device.gelu())
    # Copying frees the memory-mapped checkpoint. Buffers, such as rotary frequencies, stay in float32.
    for weight in network.parameters():
        weight.data = weight.data.to(device.place, device.dtype, copy=True)
    nn.Module.to(network, device.place).requires_grad_(False).eval()
    return Weights(model, device, network, head)
