"""Forward passes over packed rows, each row under its own edit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from trimtab.engine.inspector import Observer, Reduce, Row, SegmentMax, Slots
from trimtab.engine.sampling import Draw, sample
from trimtab.engine.step.attention import Attention, KVCache
from trimtab.engine.step.buffers import EditBuffers
from trimtab.engine.step.network import Network
from trimtab.engine.step.plan import DISK_PASS_TOKENS
from trimtab.engine.step.pooling import PassPool
from trimtab.engine.step.weights import Weights
from trimtab.engine.tasks import Task
from trimtab.engine.writer import BackendName
from trimtab.model.info import Site

Execute: TypeAlias = Callable[[Sequence[Row], Sequence[int], Sequence[Draw]], tuple[Tensor, list[int]]]
"""The model's part of a step of generation: `Runner.execute`, or a device's faster form of it."""
Decode: TypeAlias = Callable[[Sequence[Row], Sequence[Draw], Sequence[Slots]], list[list[int]]]
"""Gives each row's token at one step after another, for a moment, or nothing if it cannot.

The last argument has each text's slots up to its greatest length. A row that has reached it gives rubbish.
"""


@dataclass(frozen=True)
class Steps:
    """How a backend runs the model's part of a step."""

    backend: BackendName
    execute: Execute
    guess: Execute | None = None
    """A cheaper copy of the model, on the same cache."""
    decode: Decode | None = None
    logits: Callable[[Sequence[Row], Sequence[int]], Tensor | None] | None = None
    """As `PassPool.faster`."""


class _SeenEnough(Exception):
    """Ends a forward pass from inside a hook."""


class Runner:
    """The engine's `Forward`. Only one thread may use it, and the weights can serve no other runner."""

    def __init__(
        self, weights: Weights, max_edits: int, cache_pages: int, batch_tokens: int | None = None
    ) -> None:
        self.weights = weights
        self.model = model = weights.model
        self.device, self.dtype = weights.device.place, weights.device.dtype
        self.batch_tokens = batch_tokens or weights.device.batch_tokens
        self.max_edits = max_edits
        self.brief = False
        """While this is true, `batches` are by default a quarter of their usual size."""
        self.spare_pages = range(cache_pages, cache_pages + weights.device.spare_pages(model))
        """Pages of the cache that no request holds."""
        self.cache = KVCache(
            model, self.spare_pages.stop, self.device, self.dtype, weights.device.heads_first
        )
        self.buffers = EditBuffers(model.editable, max_edits, self.device, self.dtype)
        self.network = Network(weights.network, model)
        self.pool = PassPool(self)

    def execute(
        self, rows: Sequence[Row], places: Sequence[int], draws: Sequence[Draw]
    ) -> tuple[Tensor, list[int]]:
        """Run rows into the KV cache, and sample after B of their packed tokens, whose indexes are `places`.

        Return the logits, [B, V], and the B tokens drawn.
        """
        hidden = self.hidden_states(rows)
        if not places:
            return hidden.new_empty(0, 0), []
        logits = self.logits(hidden if len(places) == len(hidden) else hidden[list(places)])
        return logits, self.sample(logits, draws)

    @torch.inference_mode()
    def hidden_states(self, rows: Sequence[Row], observe: Observer | None = None) -> Tensor:
        """The last hidden states of all rows' tokens, [T, D]. Either every row has slots, or none has."""
        device, cached = self.weights.device, rows[0].slots is not None
        length = sum(len(row.tokens) for row in rows)
        filler = Row([0], rows[-1].edit, np.arange(1) if cached else None)
        rows = [*rows, *[filler] * device.padding(length)]
        tokens = [token for row in rows for token in row.tokens]
        first = self.model.first_position
        positions = [first + at for row in rows for at in range(row.start, row.start + len(row.tokens))]
        edits = self.buffers.bind([row.edit for row in rows for _ in row.tokens])
        attention = Attention(self.model, rows, self.cache if cached else None, self.device)
        with self.network.observed(observe, length):
            line = torch.tensor([tokens, positions], device=self.device)
            return self.network(line[0], line[1], edits, attention)[:length]

    def logits(self, hidden: Tensor) -> Tensor:
        self.model.check_can_predict()
        assert self.weights.head
        logits: Tensor = self.weights.head(hidden, self.weights.device.padding(len(hidden)))
        return logits

    def pooled_logits(self, rows: Sequence[Row], places: Sequence[int]) -> Task[Tensor]:
        return self.pool.logits(rows, places)

    def sample(self, logits: Tensor, draws: Sequence[Draw]) -> list[int]:
        return sample(logits, draws, self.weights.device.sampling_rows)

    def activations(self, rows: Sequence[Row], sites: Sequence[Site], reduce: Reduce = lambda z: z) -> Tensor:
        seen: dict[str, Tensor] = {}
        wanted = {site.name for site in sites}

        def keep(site: Site, z: Tensor) -> None:
            if site.name in wanted:
                seen[site.name] = reduce(z)
            if len(seen) == len(wanted):
                raise _SeenEnough

        with suppress(_SeenEnough):
            self.hidden_states(rows, keep)
        return torch.stack([seen[site.name] for site in sites], dim=1)

    def block_by_block(self, texts: Sequence[Sequence[int]]) -> Callable[[int, Observer], None]:
        inputs = []

        def pause(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            inputs.append((args, kwargs))
            raise _SeenEnough

        with self._block(0).register_forward_pre_hook(pause, with_kwargs=True), suppress(_SeenEnough):
            self.hidden_states([Row(text) for text in texts])
        ((hidden, *args), kwargs), tokens = inputs[0], sum(map(len, texts))

        @torch.inference_mode()
        def advance(block: int, observe: Observer) -> None:
            with self.network.observed(observe, tokens):
                hidden.copy_(self._block(block)(hidden, *args, **kwargs))

        return advance

    def batches(self, lengths: Sequence[int], tokens: int | None = None) -> Iterator[list[int]]:
        """Group the indexes of `lengths`, shortest first, into batches of at most `tokens` tokens.

        A text that is longer than that gets a batch of its own.
        """
        batch: list[int] = []
        total, usual = 0, self.batch_tokens // (4 if self.brief else 1)
        tokens = tokens or (max(usual, DISK_PASS_TOKENS) if self.weights.on_disk else usual)
        for index in sorted(range(len(lengths)), key=lengths.__getitem__):
            if batch and total + lengths[index] > tokens:
                yield batch
                batch, total = [], 0
            batch.append(index)
            total += lengths[index]
        if batch:
            yield batch

    def segment_max(self, lengths: Sequence[int], before: int, after: int) -> SegmentMax:
        return self.weights.device.segment_max(lengths, before, after)

    def sort(self, rows: Tensor) -> Tensor:
        return self.weights.device.sort(rows)

    def rest(self) -> None:
        """Give back what is in memory of weights that stay on the disk."""
        if self.weights.on_disk:
            self.weights.on_disk.drop()

    def _block(self, number: int) -> nn.Module:
        return self.weights.network.get_submodule(self.model.stream.outputs[number].name)
