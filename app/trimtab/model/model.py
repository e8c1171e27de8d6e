"""A loaded model, and the numbering of its units."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from trimtab.model.layers import Head
from trimtab.model.tokenizer import Tokenizer


@dataclass(frozen=True)
class Site:
    """A module whose output can be read and edited. `units` are its columns among all the model's units."""

    name: str
    units: slice


class Units:
    """Numbers every unit of the model, site after site."""

    def __init__(self, widths: Mapping[str, int]) -> None:
        self.sites: list[Site] = []
        self.count = 0
        for name, width in widths.items():
            self.sites.append(Site(name, slice(self.count, self.count + width)))
            self.count += width
        self._starts: dict[str, int] = {site.name: site.units.start for site in self.sites}

    def number(self, layer: str, unit: int) -> int:
        return self._starts[layer] + unit

    def site_of(self, number: int) -> Site:
        return self.sites[bisect_right(self.sites, number, key=lambda site: site.units.start) - 1]


@dataclass(frozen=True)
class Model:
    name: str
    fingerprint: str
    """Names the weights and the tokenizer, whatever their folder, dtype or device."""
    network: PreTrainedModel
    head: Head
    tokenizer: Tokenizer
    units: Units
    device: torch.device
    dtype: torch.dtype
    context: int
    cache_shape: tuple[int, int, int]
    """Blocks, key/value heads, and the size of a head."""
