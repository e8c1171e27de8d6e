"""A unit's response to a sentence is its maximum over the sentence's tokens."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from trimtab.engine.inspector import Forward, Observer, SegmentMax
from trimtab.engine.tasks import Task
from trimtab.model.info import Site


class Responses:
    """The responses of every unit to some sentences, computed one block at a time.

    All sentences pass through a block before any enters the next. So only one block's responses exist at a
    time, and the work between two pauses is short enough not to hold up generation.
    """

    def __init__(
        self, forward: Forward, sentences: Sequence[Sequence[int]], after_start_token: bool = False
    ) -> None:
        """Batch the sentences. `after_start_token` adds a start token even if the model expects none."""
        self._forward = forward
        tokenizer = forward.model.tokenizer
        prefix = [tokenizer.start_token] if after_start_token else tokenizer.prefix
        self._added = len(prefix), len(tokenizer.suffix)  # tokens that do not count in the maximum
        texts = [[*prefix, *sentence, *tokenizer.suffix] for sentence in sentences]
        batches = list(forward.batches([len(text) for text in texts], 2 * forward.batch_tokens))
        self._batches = [[texts[index] for index in batch] for batch in batches]
        self._order = torch.tensor(list(chain(*batches)), device=forward.device).argsort()
        self._passes: list[tuple[Callable[[int, Observer], None], SegmentMax]] = []

    def of_block(self, block: int) -> Task[Tensor]:
        """The responses of one block's units, [sentences, units]. Ask for the blocks in order."""
        forward, units = self._forward, self._forward.model.units_of(block)
        result = torch.empty(len(self._order), len(units), device=forward.device, dtype=forward.dtype)

        def pool(into: Tensor, maxima: SegmentMax, site: Site, z: Tensor) -> None:
            if site.name in forward.model.units.by_name:
                into[:, site.units.start - units.start : site.units.stop - units.start] = maxima(z)

        parts = result.split([len(texts) for texts in self._batches])
        for done, (texts, part) in enumerate(zip(self._batches, parts, strict=True)):
            yield done / len(self._batches)
            if block == 0:
                maxima = forward.segment_max([len(text) for text in texts], *self._added)
                self._passes.append((forward.block_by_block(texts), maxima))
            run_block, maxima = self._passes[done]
            run_block(block, partial(pool, part, maxima))
        return result.index_select(0, self._order)
