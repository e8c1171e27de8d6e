"""A model's weights, ready to compute on a device. Each goes there straight from the checkpoint's files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn
from transformers import PreTrainedModel
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from trimtab.engine.step.device import Device
from trimtab.engine.step.disk import CurrentBlock, MakeLayer, StoredEmbedding, StoredLayer
from trimtab.engine.step.layers import Head, MaskHead
from trimtab.memory import release_memory
from trimtab.model.checkpoint import Checkpoint
from trimtab.model.describe import weight_of
from trimtab.model.info import ModelInfo


@dataclass(frozen=True)
class Weights:
    """A network on its device, with its output head and the model's description."""

    model: ModelInfo
    device: Device
    network: PreTrainedModel
    head: nn.Module | None
    """A `Head` or a `MaskHead`. An encoder may have neither."""
    on_disk: CurrentBlock | None = None
    """What is in memory of a network whose weights stay in their files."""


def place(checkpoint: Checkpoint, device: Device, on_disk: bool = False) -> Weights:
    """Give a checkpoint's network a device's own layers, in its dtype. The checkpoint is used up.

    The head goes first and the embedding last, since building a layer briefly takes it twice over.
    """
    model, network, stored = checkpoint.info, checkpoint.network, checkpoint.stored
    current = CurrentBlock() if on_disk else None

    def placed(path: str, make: MakeLayer) -> nn.Module:
        def made() -> nn.Module:
            layer = make()
            stored.release()
            release_memory()
            return layer

        return StoredLayer(current, path, made) if current else made()

    head: nn.Module | None = None
    if checkpoint.mask_head:
        head = MaskHead(checkpoint.mask_head, device.place)
    if model.can_generate:
        weight, linear = weight_of(network.get_submodule(model.family.head)), partial(device.linear, model)
        head = placed(model.family.head, partial(Head, weight, stored, device.place, device.dtype, linear))
        delattr(network, model.family.head)
    table = network.get_input_embeddings().get_parameter("weight")

    def own_linear(path: str, layer: nn.Module) -> nn.Module:
        bias = None if layer.bias is None else layer.get_parameter("bias").data
        return placed(path, partial(device.linear, model, weight_of(layer), bias))

    swap_layers(network, own_linear, device.gelu)
    for path, module in list(network.named_modules()) if on_disk else ():
        if isinstance(module, nn.Embedding) and module.weight.shape == table.shape:
            network.set_submodule(path, StoredEmbedding(module.weight.data, stored, device))
    for parameter in network.parameters():  # buffers, such as rotary frequencies, stay in float32
        parameter.data = stored.copy(parameter, device.place, device.dtype)
    nn.Module.to(network, device.place).requires_grad_(False).eval()
    return Weights(model, device, network, head, current)


def swap_layers(
    network: nn.Module, linear: Callable[[str, nn.Module], nn.Module], gelu: Callable[[], nn.Module]
) -> None:
    """Replace each linear layer by what `linear` makes of it and its path, and GPT-2's slow GELU too."""
    for path, module in list(network.named_modules()):
        if isinstance(module, nn.Linear | Conv1D):
            network.set_submodule(path, linear(path, module))
        elif isinstance(module, NewGELUActivation):
            network.set_submodule(path, gelu())
