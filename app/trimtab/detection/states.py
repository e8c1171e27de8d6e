"""Have encoders read segments, in passes that serve every detector which needs them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from trimtab.detection.text.segments import Segment
from trimtab.engine.reader import Reader

Encoder: TypeAlias = Callable[[Sequence[Segment]], Sequence[Any]]
"""Makes one pass of a model, and gives a result for each segment. Encoders that are equal share the pass."""
States: TypeAlias = dict[object, Any]
"""Each encoder's result for one segment. A kind may add what it works out from those, for other kinds."""


@dataclass(frozen=True)
class ReaderStates:
    """The `Encoder` that gives a segment's normalised states, [tokens, depths, D]."""

    reader: Reader

    def __call__(self, segments: Sequence[Segment]) -> Sequence[Tensor]:
        states = self.reader.encode([one.tokens for one in segments]).float()
        return torch.split(
            nn.functional.layer_norm(states, states.shape[-1:]), [len(one.tokens) for one in segments]
        )


def read_together(wanted: Sequence[tuple[Segment, Iterable[Encoder]]]) -> list[States]:
    """Have each segment read by its encoders, with one pass for each encoder."""
    places, found = dict[Encoder, list[int]](), [States() for _ in wanted]
    for at, (_, encoders) in enumerate(wanted):
        for encoder in encoders:
            places.setdefault(encoder, []).append(at)
    for encoder, its in places.items():
        for at, result in zip(its, encoder([wanted[at][0] for at in its]), strict=True):
            found[at][encoder] = result
    return found
