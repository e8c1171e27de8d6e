"""Layers whose weights stay in the checkpoint's files, for a model that is larger than its device."""

import re
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from trimtab.engine.step.device import Device
from trimtab.memory import release_memory
from trimtab.model.stored import StoredWeights

MakeLayer = Callable[[], nn.Module]


class CurrentBlock:
    """Holds the layers of the one block that is in use. Using another block's layer drops them."""

    def __init__(self) -> None:
        self._block = ""
        self._layers: dict[str, nn.Module] = {}

    def layer(self, path: str, make: MakeLayer) -> nn.Module:
        if path not in self._layers:
            if (block := re.sub(r"(?<=\.\d)(\d*)\..*", r"\1", path, count=1)) != self._block:
                self.drop()
            self._block, self._layers[path] = block, make()
        return self._layers[path]

    def drop(self) -> None:
        if self._layers:
            self._layers.clear()
            release_memory()


class StoredLayer(nn.Module):
    """A device's own layer, built from the files whenever its block comes into use."""

    def __init__(self, current: CurrentBlock, path: str, make: MakeLayer) -> None:
        super().__init__()
        self._built = partial(current.layer, path, make)

    def forward(self, *inputs: object) -> Tensor:
        output: Tensor = self._built()(*inputs)
        return output


class StoredEmbedding(nn.Module):
    """A token embedding that looks its rows up in the files."""

    def __init__(self, table: Tensor, stored: StoredWeights, device: Device) -> None:
        super().__init__()
        self._table, self._stored, self._device = table, stored, device

    def forward(self, tokens: Tensor) -> Tensor:
        rows = self._table[tokens.cpu()].to(self._device.place, self._device.dtype)
        self._stored.release()
        return rows
