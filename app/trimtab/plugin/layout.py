"""Where a model's units lie in one of vLLM's workers, which fuses some layers and holds a shard of others."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from trimtab.model.info import Shape, Site


def local_units(shape: Shape, network: nn.Module, rank: int, ranks: int) -> dict[str, Tensor]:
    """For each of the worker's modules, by its path, the number of the unit in each column of its output."""
    packed = getattr(network, "packed_modules_mapping", {})
    fused = {part: whole for whole, parts in packed.items() for part in parts}
    members: dict[str, list[Site]] = defaultdict(list)
    for site in shape.units.sites:
        parent, _, name = site.name.rpartition(".")
        members[f"{parent}.{fused.get(name, name)}"].append(site)
    shards = {
        path: _shard(sites, network.get_submodule(path), rank, ranks) for path, sites in members.items()
    }
    return shards | {site.name: _numbers(site) for site in (*shape.stream.norms, *shape.stream.outputs)}


def _shard(sites: list[Site], layer: nn.Module, rank: int, ranks: int) -> Tensor:
    """A layer's output has parts, such as queries, keys and values, and a rank has a slice of each.

    Neighbouring ranks have the same slice of a part that has fewer heads than there are ranks. All have the
    whole output of a layer that is sharded by its inputs.
    """
    widths: list[int] = vars(layer)["output_partition_sizes"]
    parts = [part for site in sites for part in _numbers(site).chunk(len(widths) // len(sites))]
    slices = [part.view(-1, width) for part, width in zip(parts, widths, strict=True)]
    return torch.cat([its[rank * len(its) // ranks] for its in slices])


def _numbers(site: Site) -> Tensor:
    return torch.arange(site.units.start, site.units.stop)
