"""Python's time for a GPU's step of 256 rows. It needs no GPU, since a stand-in replays the graphs."""

import asyncio
import gc
import random
import time
from itertools import count
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.rounds import show
from benchmarks.speed.engine import random_experts
from benchmarks.speed.shapes import random_model
from trimtab.engine.backends.cuda.graphs import Graphs
from trimtab.engine.serving.engine import Engine
from trimtab.engine.step.device import Device
from trimtab.engine.step.weights import place
from trimtab.engine.writer import Options
from trimtab.experts.do import do
from trimtab.model.checkpoint import read_checkpoint

ROWS, TOKENS = 256, 128


class Card:
    """Like a GPU, it returns from a replay at once, and makes whoever reads the result wait for it."""

    def __init__(self):
        self.replays, self.seconds, self._done = 0, 0.0, 0.0
        self._tokens = torch.randint(1, 1000, [2 * ROWS])

    def replay(self):
        self.replays += 1
        self._done = time.perf_counter() + self.seconds
        return self._tokens[:, None], self

    def __getitem__(self, rows):
        def tolist():
            if (left := self._done - time.perf_counter()) > 0:
                time.sleep(left)
            return self._tokens[rows].tolist()

        return SimpleNamespace(tolist=tolist)


def main(options):
    card, rng, seeds = Card(), random.Random(0), count()
    with random_model("narrow") as folder:
        weights = place(read_checkpoint(folder), Device(torch.device("cpu"), torch.float32))
    edits = [do(weights.model.units, [(random_experts(weights.model.units, rng), 1)]) for _ in range(ROWS)]

    async def write(lengths):
        """Keep 256 streams running, and give the milliseconds of the engine's thread for each step."""

        async def client(edit):
            for length in lengths():
                generation = engine.generate([1], edit, Options(length, next(seeds)))
                _ = [delta async for delta in generation]

        clock = time.pthread_getcpuclockid(engine._thread.ident)
        started, before = time.clock_gettime(clock), card.replays
        await asyncio.gather(*map(client, edits))
        return 1000 * (time.clock_gettime(clock) - started) / (card.replays - before)

    def staggered():
        return np.diff([0, *sorted(rng.sample(range(1, 3 * TOKENS), 2)), 3 * TOKENS]).tolist()

    with Engine(weights, max_batch=ROWS, max_queue=ROWS, cache_tokens=ROWS * 4 * TOKENS) as engine:
        engine._backend.steps = Graphs(engine._runner, lambda _: card.replay).steps
        gc.freeze()  # as the server does
        for card.seconds in (0, 0.0015):
            for label, lengths in (
                ("a steady batch", lambda: [TOKENS]),
                ("requests that come and go", staggered),
            ):
                times = [asyncio.run(write(lengths)) for _ in range(options.rounds)]
                show(f"ms a step for {label}, if a replay takes {1000 * card.seconds:g} ms", times)
