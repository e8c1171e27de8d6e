"""Have the reader read segments, in passes that serve every kind of detector."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from trimtab.detection.text.segments import Segment
from trimtab.engine.reader import Encode
from trimtab.engine.tasks import Task


def no_states(texts: Sequence[Sequence[int]]) -> Tensor:
    """An `Encode` that makes no pass, for detectors that use no states."""
    return torch.empty(sum(map(len, texts)), 0, 1)


def normalised(states: Tensor) -> Tensor:
    """Give each token's state at each depth a mean of 0 and a variance of 1: [T, depths, D], in float32."""
    return nn.functional.layer_norm(states.float(), states.shape[-1:])


def read_segments(
    encode: Encode, segments: Sequence[Segment], batch_tokens: int, keep: Callable[[list[int], Tensor], None]
) -> Task[None]:
    """Read segments, shortest first.

    Give `keep` the indexes of each pass's, and their `normalised` states.
    """
    batch: list[int] = []
    tokens = done = 0
    total = sum(len(segment.tokens) for segment in segments)
    for index in sorted(range(len(segments)), key=lambda index: len(segments[index].tokens)):
        batch.append(index)
        tokens += len(segments[index].tokens)
        if tokens >= batch_tokens or done + tokens == total:
            keep(batch, normalised(encode([segments[member].tokens for member in batch])))
            batch, tokens, done = [], 0, done + tokens
            if done < total:
                yield done / total
