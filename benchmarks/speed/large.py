"""Ranking 2,000 sentences of 5 to 64 tokens on gpt2-large's shape."""

import asyncio
import ctypes
import gc
import os
import random
from functools import partial

import torch

from benchmarks import memory
from benchmarks.rounds import seconds
from benchmarks.speed.baselines import floor_for
from benchmarks.speed.shapes import random_model
from trimtab.engine.loading import load_model
from trimtab.engine.serving.engine import Engine
from trimtab.experts.ranking import rank


def main(options):
    rng = random.Random(0)
    sentences = [rng.sample(range(50_000), rng.randint(5, 64)) for _ in range(2000)]
    work = partial(rank, positives=sentences[:1000], negatives=sentences[1000:], keep=3000)
    with random_model("gpt2-large") as folder:
        weights = load_model(folder, dtype=options.dtype)
        model = weights.model
        with Engine(weights, max_batch=1, max_queue=1, cache_tokens=2) as engine:
            if weights.device.place.type == "cuda":
                asyncio.run(engine.run(work))  # to warm up
                torch.cuda.reset_peak_memory_stats()
                before, peak = (
                    torch.cuda.memory_allocated() / 1e9,
                    lambda: torch.cuda.max_memory_allocated() / 1e9,
                )
            else:
                gc.collect()
                ctypes.CDLL(None).malloc_trim(0)  # or what loading left free would hide some of the growth
                memory.reset_peak(os.getpid())
                before, peak = memory.resident(os.getpid()), partial(memory.peak, os.getpid())
            taken = seconds(asyncio.run, engine.run(work))
            status = engine.status
            print(f"{model.units.count} units on {status.device} in {status.precision}: {taken:.2f} s")
            print(f"memory beyond the weights: {peak() - before:.2f} GB", flush=True)
        rate = floor_for(folder, options.dtype).rate(
            [512 if weights.device.place.type == "cpu" else 16_384], head=False, duration=10
        )
        print(f"time over the floor's: {taken * rate() / sum(map(len, sentences)):.2f}")
