"""One forward pass over packed rows, each under its own edit."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from trimtab.engine.attention import Attend, Attention, Row, packed_attention
from trimtab.engine.buffers import EditBuffers
from trimtab.engine.cache import PAGE, Cache
from trimtab.engine.edits import StepEdits
from trimtab.engine.gpt2 import FlatBlock
from trimtab.model.layers import padding
from trimtab.model.model import Model, Site

T = TypeVar("T")

Observer: TypeAlias = Callable[[Site, Tensor], None]
"""Is shown each site's output, [T, width], as it passes."""

Slices: TypeAlias = Generator[float, None, T]
"""Long work that pauses after each short slice, yields its progress from 0 to 1, and returns its result."""

OnProgress: TypeAlias = Callable[[float], None]


class _SeenEnough(Exception):
    """Ends a forward pass from inside a hook."""


@dataclass(frozen=True)
class Paused:
    """A pass with no edit and no cache, held between two blocks."""

    tokens: int
    hidden: Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    """With `args`, what the network hands each block beside `hidden`."""


class Runner:
    """Takes over a model. Its hooks are installed once and read the pass under way; one thread uses it."""

    def __init__(self, model: Model, max_edits: int, cache_pages: int) -> None:
        self.model = model
        self.max_edits = max_edits
        # Enough rows for matrix products to near their best rate, and few enough to keep a pass short.
        self.slice_tokens = 256 if model.device.type == "cpu" else 8192
        self.brief = False
        """While set, `slices` are by default a quarter of the size."""
        self.cache = Cache(model, cache_pages, lanes=PAGE if model.device.type == "cpu" else 1)
        self.buffers = EditBuffers(model, max_edits)
        self._edits: StepEdits | None = None
        self._observer: tuple[Observer, int] | None = None

        torch.backends.cuda.enable_cudnn_sdp(False)  # it makes a new plan for every shape, and ours vary
        AttentionInterface.register("trimtab", packed_attention)
        model.network.set_attn_implementation("trimtab")
        self._watch(model.stream.embedding)
        for number, (norm, output) in enumerate(zip(model.stream.norms, model.stream.outputs, strict=True)):
            layers = [site for site in model.units.sites if site.units.start in model.units_of(number)]
            if model.family.flat:
                flat = FlatBlock(self._block(number), [norm, *layers, output], self._at_site)
                model.network.set_submodule(output.name, flat)
            else:
                self._watch(norm, *layers, output)

    @torch.inference_mode()
    def forward(self, rows: Sequence[Row], observe: Observer | None = None) -> Tensor:
        """The last hidden states of all rows' tokens, [T, D]. Either every row has slots, or none has."""
        device, cached = self.model.device, rows[0].slots is not None
        length = sum(len(row.tokens) for row in rows)
        filler = Row([0], rows[-1].edit, np.arange(1) if cached else None)
        rows = [*rows, *[filler] * padding(length, device)]
        tokens = [token for row in rows for token in row.tokens]
        first = self.model.first_position
        positions = [first + at for row in rows for at in range(row.start, row.start + len(row.tokens))]
        edits = self.buffers.bind([row.edit for row in rows for _ in row.tokens])
        attention = Attention(self.model, rows, self.cache if cached else None)
        with self._observed(observe, length):
            return self.run(torch.tensor([tokens, positions], device=device), edits, attention)[:length]

    def run(self, line: Tensor, edits: StepEdits, attention: Attend) -> Tensor:
        """The pass itself, for tokens and their positions, [2, T]. It never waits for the device."""
        self._edits = edits
        try:
            output = self.model.network.base_model(
                input_ids=line[:1], position_ids=line[1:], use_cache=False, packing=attention
            )
        finally:
            self._edits = None
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def begin(self, texts: Sequence[Sequence[int]]) -> Paused:
        """Run what comes before the first block."""
        paused = []

        def pause(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            paused.append(Paused(sum(map(len, texts)), args[0], args[1:], kwargs))
            raise _SeenEnough

        with self._block(0).register_forward_pre_hook(pause, with_kwargs=True), suppress(_SeenEnough):
            self.forward([Row(text) for text in texts])
        return paused[0]

    @torch.inference_mode()
    def advance(self, paused: Paused, block: int, observe: Observer) -> None:
        """Run the block that is next for this pass."""
        with self._observed(observe, paused.tokens):
            paused.hidden.copy_(self._block(block)(paused.hidden, *paused.args, **paused.kwargs))

    def read(self, rows: Sequence[Row], sites: Sequence[Site]) -> Tensor:
        """The outputs of equally wide sites, [T, sites, width]. Nothing after the last one is computed."""
        seen: dict[str, Tensor] = {}
        wanted = {site.name for site in sites}

        def keep(site: Site, z: Tensor) -> None:
            if site.name in wanted:
                seen[site.name] = z
            if len(seen) == len(wanted):
                raise _SeenEnough

        with suppress(_SeenEnough):
            self.forward(rows, keep)
        return torch.stack([seen[site.name] for site in sites], dim=1)

    def slices(self, lengths: Sequence[int], tokens: int | None = None) -> Iterator[list[int]]:
        """The indexes of `lengths`, shortest first, in batches of at most `tokens`. A longer one is alone."""
        batch: list[int] = []
        total = 0
        for index in sorted(range(len(lengths)), key=lengths.__getitem__):
            if batch and total + lengths[index] > (tokens or self.slice_tokens // (4 if self.brief else 1)):
                yield batch
                batch, total = [], 0
            batch.append(index)
            total += lengths[index]
        if batch:
            yield batch

    def check_device(self) -> None:
        """Raise if the device no longer computes. Some CUDA errors last as long as the process."""
        torch.ones(1, device=self.model.device).add_(1).item()

    def _block(self, number: int) -> nn.Module:
        return self.model.network.get_submodule(self.model.stream.outputs[number].name)

    @contextmanager
    def _observed(self, observe: Observer | None, tokens: int) -> Iterator[None]:
        self._observer = (observe, tokens) if observe else None
        try:
            yield
        finally:
            self._observer = None  # it may hold much memory

    def _watch(self, *sites: Site) -> None:
        for site in sites:
            module = self.model.network.get_submodule(site.name)
            module.register_forward_hook(lambda _, __, z, site=site: self._at_site(site, z))

    def _at_site(self, site: Site, z: Tensor) -> Tensor:
        if self._edits:
            z = self._edits.apply(site.name, z)
        if self._observer:
            observe, tokens = self._observer
            observe(site, z[0, :tokens])
        return z


def within(start: float, end: float, work: Slices[T]) -> Slices[T]:
    """Run `work` as the part from `start` to `end` of something longer."""
    while True:
        try:
            progress = next(work)
        except StopIteration as done:
            result: T = done.value
            return result
        yield start + (end - start) * progress
