"""The floor: a step's matrix products alone, in the fastest of the layouts that we know."""

from functools import partial

import torch
from torch.nn.functional import linear

from benchmarks.rounds import seconds
from trimtab.engine.backends import onednn
from trimtab.engine.backends.cuda.capture import cuda_capture


def _as_stored(weight):
    return partial(torch.mm, mat2=weight.T.contiguous())


def _transposed(weight):
    return partial(linear, weight=weight)


def _packed(weight):
    return onednn.PackedLinear(weight, None, weight.dtype).forward


class Floor:
    """For GPT-2 of any size, with random weights."""

    def __init__(self, config, device, dtype):
        d, self._device, self._dtype = config.hidden_size, device, dtype
        shapes = [(3 * d, d), (d, d), (4 * d, d), (d, 4 * d)] * config.num_hidden_layers
        self._shapes = [*shapes, (config.vocab_size + -config.vocab_size % 8, d)]  # aligned, as cuBLAS likes

    def rate(self, rows, *, head=True, duration=1.5):
        """A function that measures tokens a second, in steps of the best of `rows`."""
        layouts = [_as_stored, _transposed]
        if self._device.type == "cpu" and onednn.can_pack(self._dtype):
            layouts += [_packed]
        shapes, rates = self._shapes[: None if head else -1], []
        for layout in layouts:
            products = [layout(self._random(*shape)) for shape in shapes]
            for count in rows:
                inputs = {width: self._random(count, width) for _, width in shapes}
                step = self._step(
                    [partial(f, inputs[width]) for f, (_, width) in zip(products, shapes, strict=True)]
                )
                step()
                rates.append((_rate(step, count, duration / 2), step, count))
        _, step, count = max(rates, key=lambda rate: rate[0])
        return partial(_rate, step, count, duration)

    def _random(self, *shape):
        return torch.randn(shape, device=self._device, dtype=self._dtype) / 50

    def _step(self, products):
        def step():
            for product in products:
                product()

        if self._device.type == "cpu":
            return step
        replay = cuda_capture(self._device)(step)
        return lambda: (replay(), torch.cuda.synchronize(), products)  # which the graph does not keep alive


def _rate(step, rows, duration):
    times = [seconds(step)]
    while sum(times) < duration:
        times.append(seconds(step))
    return rows * len(times) / sum(times)
