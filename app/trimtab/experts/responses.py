"""A unit's response to a sentence is its maximum over the sentence's tokens."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, groupby
from typing import TypeAlias

import torch
from torch import Tensor

from trimtab.engine.runner import Paused, Runner, Slices
from trimtab.model.model import Site

_Maxima: TypeAlias = Callable[[Tensor], Tensor]
"""A site's output for packed sentences, [T, width] -> [sentences, width]."""


class Responses:
    """All sentences pass through one block before any enters the next.

    So only one block's responses exist at a time, and a slice is short enough not to hold up generation.
    """

    def __init__(self, runner: Runner, sentences: Sequence[Sequence[int]], started: bool = False) -> None:
        """If `started`, a start token goes before each, even where the model expects none."""
        self._runner = runner
        tokenizer = runner.model.tokenizer
        prefix = [tokenizer.start_token] if started else tokenizer.prefix
        self._added = len(prefix), len(tokenizer.suffix)
        texts = [[*prefix, *sentence, *tokenizer.suffix] for sentence in sentences]
        batches = list(runner.slices([len(text) for text in texts], 2 * runner.slice_tokens))
        self._batches = [[texts[index] for index in batch] for batch in batches]
        self._order = torch.tensor(list(chain(*batches)), device=runner.model.device).argsort()
        self._passes: list[tuple[Paused, _Maxima]] = []

    def of_block(self, block: int) -> Slices[Tensor]:
        """[sentences, the block's units], on the model's device. Ask for the blocks in order."""
        model = self._runner.model
        units = model.units_of(block)
        result = torch.empty(len(self._order), len(units), device=model.device, dtype=model.dtype)

        def pool(into: Tensor, maxima: _Maxima, site: Site, z: Tensor) -> None:
            if site.name in model.units.by_name:
                into[:, site.units.start - units.start : site.units.stop - units.start] = maxima(z)

        for done, part in enumerate(result.split([len(texts) for texts in self._batches])):
            yield done / len(self._batches)
            if block == 0:
                self._passes.append(self._begin(self._batches[done]))
            paused, maxima = self._passes[done]
            self._runner.advance(paused, block, partial(pool, part, maxima))
        return result.index_select(0, self._order)

    def _begin(self, texts: Sequence[Sequence[int]]) -> tuple[Paused, _Maxima]:
        model = self._runner.model
        pooling = by_runs if model.device.type == "cpu" else by_segments
        maxima = pooling([len(text) for text in texts], *self._added, model.device)
        return self._runner.begin(texts), maxima


def by_runs(lengths: Sequence[int], before: int, after: int, _: torch.device) -> _Maxima:
    """A reduction for each run of equally long sentences. Tokens added `before` and `after` do not count."""
    runs = [(len(list(run)), length) for length, run in groupby(lengths)]

    def maxima(z: Tensor) -> Tensor:
        parts = zip(runs, z.split([count * length for count, length in runs]), strict=True)
        own = (part.unflatten(0, shape)[:, before : shape[1] - after] for shape, part in parts)
        return torch.cat([run.amax(dim=1) for run in own])

    return maxima


def by_segments(lengths: Sequence[int], before: int, after: int, device: torch.device) -> _Maxima:
    """The same in one kernel, for a GPU. On a CPU it is twenty times slower."""
    parts = torch.tensor(
        [0, *(part for length in lengths for part in (before, length - before - after, after))]
    )
    offsets = parts.cumsum(dim=0).to(device)
    return lambda z: torch.segment_reduce(z, "max", offsets=offsets, unsafe=True)[1::3]
