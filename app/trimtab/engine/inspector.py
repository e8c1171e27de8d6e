"""The interface that looks inside the served model. Ranking and probabilities need nothing else of it.

A caller hands the `Inspector` a task. The task runs where the weights are, and makes passes through a
`Forward`.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.tasks import ANYONE, OnProgress, Task
from trimtab.model.info import ModelInfo, Site

T = TypeVar("T")

LOGIT_ROWS = 128
"""How many rows to ask `Forward.logits` for at once, since each is as wide as the vocabulary."""

Observer: TypeAlias = Callable[[Site, Tensor], None]
"""A function that is shown each site's output, [T, width], as a pass computes it."""
Reduce: TypeAlias = Callable[[Tensor], Tensor]
"""A function from a site's output, [T, width], to the rows that are kept of it, [R, width]."""
SegmentMax: TypeAlias = Callable[[Tensor], Tensor]
"""A function from values for the tokens of several texts, [T, width], to each text's maxima, [N, width]."""
Slots: TypeAlias = NDArray[np.int64]
"""Indexes into the KV cache, one for each position of a text."""


class Row(NamedTuple):
    """One text's share of a forward pass. The rows of a pass are packed into one line of T tokens."""

    tokens: Sequence[int]
    edit: Edit | None = None
    slots: Slots | None = None
    """The cache slot of each position up to the last of `tokens`. Only generation uses the cache."""
    shared: int = 0
    """The length of a prefix that is shared with the row before, and so left out of `tokens`.

    Only for a decoder's rows without a cache. Both rows must have the same edit.
    """
    source: int = 0
    """For an encoder-decoder's row with a cache, how many of its text's first tokens the encoder reads."""

    @property
    def start(self) -> int:
        """The position of the first of `tokens`."""
        return self.shared if self.slots is None else len(self.slots) - len(self.tokens)


class Forward(Protocol):
    """The forward passes that a task can make. Results are on `device`, unless they say otherwise."""

    model: ModelInfo
    device: torch.device
    dtype: torch.dtype
    batch_tokens: int
    """How many tokens one pass should have, to be efficient and yet not hold up other requests."""
    max_edits: int
    """How many different edits one pass may have."""

    def batches(self, lengths: Sequence[int], tokens: int | None = None) -> Iterator[list[int]]:
        """Group texts of these lengths into passes of at most `tokens`, and give their indexes."""

    def hidden_states(self, rows: Sequence[Row]) -> Tensor:
        """The last hidden states of all rows' tokens, [T, D]."""

    def logits(self, hidden: Tensor) -> Tensor:
        """Apply the output head, giving float32 logits: [B, D] -> [B, V]."""

    def pooled_logits(self, rows: Sequence[Row], places: Sequence[int]) -> Task[Tensor]:
        """The logits at a few packed tokens, [places, V], from a pass that other tasks' rows may share."""

    def activations(self, rows: Sequence[Row], sites: Sequence[Site], reduce: Reduce = ...) -> Tensor:
        """The outputs of equally wide sites, [T, sites, width]. Nothing after the last one is computed.

        With `reduce`, the result is [R, sites, width], and only one site's output exists at a time.
        """

    def block_by_block(self, texts: Sequence[Sequence[int]]) -> Callable[[int, Observer], None]:
        """Begin an unedited pass. Call the result with each block's number in turn, to run that block."""

    def segment_max(self, lengths: Sequence[int], before: int, after: int) -> SegmentMax:
        """A function that max-pools each text, leaving out its first `before` and last `after` tokens."""

    def sort(self, rows: Tensor) -> Tensor:
        """Sort each row of a matrix in ascending order, in the way that is fastest on this device."""


class Inspector(Protocol):
    """The served model, for passes that write no text. Call it from any event loop."""

    context: int
    """The most tokens in one text, which may be fewer than the model's own limit."""

    @property
    def model(self) -> ModelInfo:
        """What the model is. A server without one raises `CannotWrite`."""

    def check_alive(self) -> None:
        """Raise `EngineStopped` if the engine has failed or is shutting down."""

    async def run(
        self, task: Callable[[Forward], Task[T]], on_progress: OnProgress = ..., *, caller: str = ANYONE
    ) -> T:
        """Run a task to its end, taking turns with other callers' work. Cancel the call to drop the task."""

    async def compute(self, task: Task[T]) -> T:
        """Run a task that makes no pass, such as fitting a detector, without holding up those that do."""


def last_places(rows: Sequence[Row]) -> list[int]:
    """The index of each row's last token among the T packed tokens of their pass."""
    return [end - 1 for end in accumulate(len(row.tokens) for row in rows)]
