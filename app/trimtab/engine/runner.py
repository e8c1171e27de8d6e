"""Forward passes over packed rows, each row under its own edit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from trimtab.engine.attention import PAGE, Attend, packed_attention
from trimtab.engine.buffers import StepEdits
from trimtab.engine.gpt2 import FlatBlock
from trimtab.engine.plan import DISK_PASS_TOKENS
from trimtab.engine.pooling import PassPool
from trimtab.engine.reader import Observer, Reduce, Row, SegmentMax, Task
from trimtab.engine.sampling import Draw, sample
from trimtab.engine.weights import Weights
from trimtab.model.info import Site

Execute: TypeAlias = Callable[[Sequence[Row], Sequence[int], Sequence[Draw]], tuple[Tensor, list[int]]]
"""The model's part of a step of generation: `Runner.execute`, or a device's faster form of it."""


class _SeenEnough(Exception):
    """Ends a forward pass from inside a hook."""


class Runner:
    """The engine's `Forward`. It hooks the network once, and the hooks apply the edits of the pass under way.

    Only one thread may use it, and the weights can serve no other runner.
    """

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
        self.cache = weights.device.cache(model, cache_pages * PAGE)
        self.buffers = weights.device.edit_buffers(model.editable, max_edits)
        self._edits: StepEdits | None = None
        self._observer: tuple[Observer, int] | None = None
        self._pool = PassPool(self)
        self.modules = dict(weights.network.named_modules())
        """The network's modules by their stock paths."""
        self._attach()

    def _attach(self) -> None:
        """Make the network use packed attention, and show each site's output to `_at_site`."""
        model, weights = self.model, self.weights
        AttentionInterface.register("trimtab", packed_attention)
        weights.network.set_attn_implementation("trimtab")
        self._hook(model.stream.embedding)
        for number, (norm, output) in enumerate(zip(model.stream.norms, model.stream.outputs, strict=True)):
            layers = [site for site in model.units.sites if site.units.start in model.units_of(number)]
            if model.family.flat:
                flat = FlatBlock(self._block(number), [norm, *layers, output], self._at_site)
                weights.network.set_submodule(output.name, flat)
            else:
                self._hook(norm, *layers, output)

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
        attention = device.attention(self.model, rows, self.cache if cached else None)
        with self._observed(observe, length):
            return self.run(torch.tensor([tokens, positions], device=self.device), edits, attention)[:length]

    def run(self, line: Tensor, edits: StepEdits, attention: Attend) -> Tensor:
        """Run the network on tokens and their positions, [2, T], giving the last hidden states, [T, D].

        It never synchronises with the device, so a CUDA graph can capture it.
        """
        self._edits = edits
        try:
            output = self.weights.network.base_model(
                input_ids=line[:1], position_ids=line[1:], use_cache=False, packing=attention
            )
        finally:
            self._edits = None
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        self.model.check_can_predict()
        assert self.weights.head
        logits: Tensor = self.weights.head(hidden, self.weights.device.padding(len(hidden)))
        return logits

    def pooled_logits(self, rows: Sequence[Row], places: Sequence[int]) -> Task[Tensor]:
        return self._pool.logits(rows, places)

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
            with self._observed(observe, tokens):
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

    @contextmanager
    def _observed(self, observe: Observer | None, tokens: int) -> Iterator[None]:
        self._observer = (observe, tokens) if observe else None
        try:
            yield
        finally:
            self._observer = None  # it may hold much memory

    def _hook(self, *sites: Site) -> None:
        for site in sites:
            module = self.weights.network.get_submodule(site.name)
            module.register_forward_hook(lambda _, __, z, site=site: self._at_site(site, z))

    def _at_site(self, site: Site, z: Tensor) -> Tensor:
        if self._edits:
            z = self._edits.apply(site.name, z)
        if self._observer:
            observe, tokens = self._observer
            observe(site, z[0, :tokens])
        return z
