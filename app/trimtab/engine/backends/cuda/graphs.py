"""The step of generation, with its edits and sampling, as one CUDA graph for each power of two of tokens.

A graph reads only fixed buffers. So a step only fills those, and no request causes a new capture.
"""

import time
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from trimtab.engine.backends.cuda.capture import Capture
from trimtab.engine.inspector import Row, Slots, last_places
from trimtab.engine.sampling import (
    FEW,
    Draw,
    SamplingTensors,
    draw_among_best,
    later_keys,
    sample,
    where_finite,
)
from trimtab.engine.step.buffers import Gates
from trimtab.engine.step.plan import graph_sizes
from trimtab.engine.step.runner import Runner, Steps

# For which streams, new requests and cancellations may have to wait. Many rows take longer to hand over.
_BURST_SECONDS, _FULL_BURST_ROWS = 0.025, 64


class Graphs:
    """`Runner.execute` as CUDA graphs. A step that fits no graph runs the plain way, on the same KV cache."""

    @torch.inference_mode()
    def __init__(self, runner: Runner, capture: Capture) -> None:
        model, batch, width = runner.model, runner.max_edits, runner.model.stream.width
        zeros = partial(torch.zeros, device=runner.device)
        self.sizes = graph_sizes(batch)
        self._runner = runner
        # Each token, its position, where its text starts in `_slots`, and its row of edits. Padding is 0s.
        self._line = zeros(4, self.sizes[-1], dtype=torch.long)
        self._slots = zeros(1 + batch * min(model.context, runner.cache.slots), dtype=torch.long)
        self._places = zeros(batch, dtype=torch.long)
        self._sampling = SamplingTensors(
            zeros(batch, 1, dtype=torch.long), zeros(batch, 3, dtype=torch.float64) + 1
        )
        self._gates = {
            site.name: Gates(zeros(batch, width), zeros(batch, width), zeros(batch), self._places - 1)
            for site in model.stream.outputs
        }
        self._gates_written: Mapping[str, Gates] = {}
        # The largest first, so that the others fit in its memory.
        self._graphs = {size: capture(partial(self._work, size)) for size in reversed(self.sizes)}

    @property
    def steps(self) -> Steps:
        return Steps("cuda_graphs", self, decode=self.decode)

    def __call__(
        self, rows: Sequence[Row], places: Sequence[int], draws: Sequence[Draw], at_least: int = 1
    ) -> tuple[Tensor, list[int]]:
        """Run a step as `Runner.execute` does.

        The next call overwrites the logits. `at_least` forces a graph for that many tokens or more, for the
        self-test.
        """
        length = max(sum(len(row.tokens) for row in rows), at_least)
        size = next((size for size in self.sizes if size >= length), None)
        if not size and 0 < sum(len(row.tokens) == 1 for row in rows) < len(rows):
            return self._prefill_then_decode(rows, places, draws)
        edit_rows, gates = self._runner.buffers.hold([row.edit for row in rows])
        if not (size and places and self._write_gates(gates)):
            return self._runner.execute(rows, places, draws)
        self._write_line(rows, [row.slots for row in rows if row.slots is not None], edit_rows, size)
        tensors = SamplingTensors.of(draws, self._runner.model.vocabulary, torch.device("cpu"))
        self._write_draws(places, tensors)

        logits, drawn = (output[: len(draws)] for output in self._graphs[size]())
        tokens: list[int] = drawn.tolist()  # the step's one transfer to the host
        many = (tensors.options[:, 1] > FEW).tolist()
        if others := [row for row, draw in enumerate(draws) if many[row] or draw.is_penalised]:
            for row, token in zip(
                others, sample(logits[others], [draws[row] for row in others]), strict=True
            ):
                tokens[row] = token
        return logits, tokens

    def decode(self, rows: Sequence[Row], draws: Sequence[Draw], texts: Sequence[Slots]) -> list[list[int]]:
        """Run a burst, as `Decode` describes it."""
        tensors = SamplingTensors.of(draws, self._runner.model.vocabulary, torch.device("cpu"))
        if tensors.options[:, 1].max() > FEW or any(draw.is_penalised for draw in draws):
            return []
        edit_rows, gates = self._runner.buffers.hold([row.edit for row in rows])
        if not self._write_gates(gates):
            return []
        count, keys = len(rows), later_keys(draws)
        deadline = time.monotonic() + _BURST_SECONDS * min(max(count / _FULL_BURST_ROWS, 0.25), 1)
        replay = self._graphs[size := next(size for size in self.sizes if size >= count)]
        line = self._write_line(rows, texts, edit_rows, size)[:2, :count]
        self._write_draws(range(count), tensors)
        # A finished row stays at its last position, whose key and value nobody reads.
        last = np.array([len(text) - 1 for text in texts])
        most, steps = int((last - line[1]).max()), list[list[int]]()
        while True:
            _, drawn = replay()
            next_keys = torch.from_numpy(next(keys))  # while the device works
            steps.append(drawn[:count].tolist())
            if len(steps) == most or time.monotonic() > deadline:
                return steps
            line[:] = np.maximum(steps[-1], 0), np.minimum(line[1] + 1, last)
            self._line[:2, :count] = torch.from_numpy(line)
            self._sampling.keys[:count] = next_keys

    def _prefill_then_decode(
        self, rows: Sequence[Row], places: Sequence[int], draws: Sequence[Draw]
    ) -> tuple[Tensor, list[int]]:
        """Split a step that fits no graph: prefill in a plain pass, and then decode in a graph.

        In the plain pass, each decoding row would have its whole KV cache copied. Prefill goes first because
        a request's other choices read the prompt's keys.
        """
        index_at, ends = {place: index for index, place in enumerate(places)}, last_places(rows)
        logits = torch.empty(len(places), self._runner.model.vocabulary, device=self._places.device)
        tokens = [0] * len(places)
        for step, single in ((self._runner.execute, False), (self, True)):
            part = [at for at, row in enumerate(rows) if (len(row.tokens) == 1) == single]
            its = [rows[at] for at in part]
            pairs = zip(part, last_places(its), strict=True)
            wanted = {index_at[ends[at]]: place for at, place in pairs if ends[at] in index_at}
            found, drawn = step(its, list(wanted.values()), [draws[index] for index in wanted])
            if wanted:
                logits[list(wanted)] = found
            for index, token in zip(wanted, drawn, strict=True):
                tokens[index] = token
        return logits, tokens

    def _write_line(
        self, rows: Sequence[Row], texts: Sequence[Slots], edit_rows: Sequence[int], size: int
    ) -> np.ndarray:
        """Fill `_line` and return a copy. `texts` has each row's slots, and may go beyond its tokens."""
        counts, lengths = np.array([[len(row.tokens) for row in rows], [len(text) for text in texts]])
        ends = counts + [row.start for row in rows]
        line = np.zeros((4, size), dtype=np.int64)
        line[1:, : counts.sum()] = np.repeat(
            [ends - counts.cumsum(), 1 + lengths.cumsum() - lengths, edit_rows], counts, 1
        )
        line[1, : counts.sum()] += np.arange(counts.sum())
        line[0, : counts.sum()] = [token for row in rows for token in row.tokens]
        self._line[:, :size] = torch.from_numpy(line)
        self._slots[1 : 1 + lengths.sum()] = torch.from_numpy(np.concatenate(texts))
        return line

    def _write_draws(self, places: Sequence[int], tensors: SamplingTensors) -> None:
        self._places.copy_(torch.from_numpy(np.array([*places, *[0] * (len(self._places) - len(places))])))
        self._sampling.keys[: len(places)] = tensors.keys
        self._sampling.options[: len(places)] = tensors.options

    def _write_gates(self, gates: Mapping[str, Gates]) -> bool:
        """Copy the gates into the graphs' fixed buffers. Return False if they do not fit."""
        if gates is self._gates_written:
            return True
        if gates.keys() - self._gates.keys() or any(
            len(its.rows) > len(self._places) for its in gates.values()
        ):
            return False
        for site, fixed in self._gates.items():
            fixed.rows.fill_(-1)
            fixed.push.zero_()
            if new := gates.get(site):
                for buffer, values in zip(vars(fixed).values(), vars(new).values(), strict=True):
                    buffer[: len(values)] = values
        self._gates_written = gates
        return True

    def _work(self, size: int) -> tuple[Tensor, Tensor]:
        """The step that is captured for `size` tokens. It returns the logits, [B, V], and the tokens, [B]."""
        from trimtab.engine.backends.cuda.editing import FusedEdits
        from trimtab.engine.backends.cuda.kernel import attend_in_place

        runner, cache, line = self._runner, self._runner.cache, self._line[:, :size]
        _, positions, starts, edit_rows = line
        new, lengths = cache.address(self._slots[starts + positions]), positions + 1

        def attend(block: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            cache.write(block, new, key, value)
            texts = self._slots, starts, lengths
            return attend_in_place(
                query, cache.keys[block].flatten(0, 1), cache.values[block].flatten(0, 1), *texts, scale
            )

        hidden = runner.network(
            line[0], positions, FusedEdits(edit_rows, self._gates, runner.buffers.tables), attend
        )
        logits = runner.logits(hidden[self._places[:size]])
        tensors = SamplingTensors(self._sampling.keys[:size], self._sampling.options[:size])
        return logits, where_finite(logits, draw_among_best(logits, tensors, min(FEW, logits.shape[1])))
