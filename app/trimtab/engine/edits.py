"""An edit is the change that the engine makes to one text's activations. It knows nothing of concepts."""

from dataclasses import dataclass

from torch import Tensor

from trimtab.model.info import Site


@dataclass(frozen=True, eq=False)
class Gate:
    """A shift that grows with how much of a direction is present: `z += push * relu(z . probe - floor)`."""

    site: Site
    push: Tensor  # [width]
    probe: Tensor  # [width]
    floor: Tensor  # []


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to the activations at every position of a text: `z[units] = z[units] * scale + shift`.

    The units are distinct, and all three tensors are [k]. Gates are applied before the scale and shift, and
    those at one site all read the same `z`.
    """

    units: Tensor
    scale: Tensor
    shift: Tensor
    gates: tuple[Gate, ...] = ()
