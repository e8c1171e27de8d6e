"""A model's weights on their device, ready to compute."""

from dataclasses import dataclass
from functools import partial

from torch import nn
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation

from trimtab.engine.device import Device
from trimtab.engine.layers import Head
from trimtab.model.checkpoint import Checkpoint
from trimtab.model.describe import weight_of
from trimtab.model.info import ModelInfo


@dataclass(frozen=True)
class Weights:
    """A network on its device, with its output head and the model's description."""

    model: ModelInfo
    device: Device
    network: PreTrainedModel
    head: Head | None
    """The output head, or None for an encoder."""


def place(checkpoint: Checkpoint, device: Device) -> Weights:
    """Move a checkpoint's network to a device, with that device's own layers. The checkpoint is used up."""
    model, network, head = checkpoint.info, checkpoint.network, None
    if model.can_generate:
        linear = partial(device.linear, model, bias=None)
        head = Head(weight_of(network.get_submodule("lm_head")), device.place, linear)
        del network.lm_head
    for site in model.units.sites:
        layer = network.get_submodule(site.name)
        bias = dict(layer.named_parameters()).get("bias")
        bias_values = None if bias is None else bias.detach()
        network.set_submodule(site.name, device.linear(model, weight_of(layer), bias_values))
    for name, module in list(network.named_modules()):
        if isinstance(module, NewGELUActivation):
            network.set_submodule(name, device.gelu())
    # Copying frees the memory-mapped checkpoint. Buffers, such as rotary frequencies, stay in float32.
    for weight in network.parameters():
        weight.data = weight.data.to(device.place, device.dtype, copy=True)
    nn.Module.to(network, device.place).requires_grad_(False).eval()
    return Weights(model, device, network, head)
