"""Ways to drive the engine from a test."""

import asyncio
import random
import threading
import time
from contextlib import closing, contextmanager
from unittest.mock import patch

from trimtab.engine.loading import load_model
from trimtab.engine.sampling import NOT_FINITE, Sampling
from trimtab.engine.serving.engine import Engine
from trimtab.engine.step.runner import Steps
from trimtab.engine.writer import Options
from trimtab.experts.do import do
from trimtab.experts.ranking import Expert


def open_engine(folder, dtype="float32", cache=None, **limits):
    """On the GPU where there is one."""
    limits = {"max_batch": 8, "max_queue": 64, "cache_tokens": 1024} | limits
    return Engine(load_model(folder, dtype=dtype, cache=cache), **limits)


def random_steering(model, seed, k=12, strength=1.0):
    """An edit on k random units, and the same as settings for `Stock`."""
    rng = random.Random(seed)
    units = [
        (site.name, unit) for site in model.units.sites for unit in range(site.units.stop - site.units.start)
    ]
    experts = [Expert(1, layer, unit, 1, 1, rng.uniform(2, 6)) for layer, unit in rng.sample(units, k)]
    settings = [(expert.layer, expert.unit, expert.on_mean, strength) for expert in experts]
    return do(model.units, [(experts, strength)]), settings


def random_request(model, seed, lengths=(1, 2, 5, 5, 17, 60, 270), most_tokens=30):
    rng = random.Random(seed)
    prompt = rng.choices(range(1, 300), k=rng.choice(lengths))
    edit = rng.choice([None, *(random_steering(model, seed, k)[0] for k in (3, 20, 100))])
    sampling = Sampling(*(rng.choice(values) for values in ([1, 1.3], [0, 0.7, 1], [0, 3, 10], [0.8, 1])))
    return prompt, edit, Options(rng.randint(1, most_tokens), seed, sampling, n=rng.choice([1, 1, 3]))


def tokens_by_choice(deltas):
    return [(delta.index, delta.token) for delta in sorted(deltas, key=lambda delta: delta.index)]


async def collect(engine, prompt, edit, options, controllers=(), **more):
    with closing(engine.generate(prompt, edit, options, controllers, **more)) as generation:
        return [delta async for delta in generation]


def generate(engine, prompt, edit, options, controllers=(), **more):
    return asyncio.run(collect(engine, prompt, edit, options, controllers, **more))


def finish(engine, work, **arguments):
    return asyncio.run(engine.run(lambda runner: work(runner, **arguments)))


def eventually(condition, seconds=60, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return result


class Gate:
    """Holds the engine at the start of each forward pass, so that a test decides when time moves."""

    def __init__(self):
        self.sizes = []
        """The tokens in each pass that has reached the gate. Token 0 is padding, and does not count."""
        self._permits, self._open = threading.Semaphore(0), False

    def __call__(self, module, args, kwargs):
        self.sizes.append(kwargs["input_ids"].count_nonzero().item())
        assert self._open or self._permits.acquire(timeout=60)

    def wait(self, passes=1):
        eventually(lambda: len(self.sizes) >= passes)

    def allow(self, passes=None):
        """By default, every pass from now on."""
        self._open = self._open or passes is None
        self._permits.release(passes or 1)


def ungraphed(engine):
    """Neither a CUDA graph nor OpenVINO's calls hooks."""
    return patch.object(engine._backend, "steps", Steps("torch", engine._runner.execute))


@contextmanager
def gated(engine):
    gate = Gate()
    with (
        ungraphed(engine),
        engine._runner.weights.network.base_model.register_forward_pre_hook(gate, with_kwargs=True),
    ):
        try:
            yield gate
        finally:
            gate.allow()


@contextmanager
def dictated(engine, text=None):
    """The one running choice draws this text, a character at a time. With none, its output is not finite."""
    tokens = iter([token for character in text or "" for token in engine.model.tokenizer.encode(character)])
    rest = NOT_FINITE if text is None else 1
    with ungraphed(engine), patch("trimtab.engine.step.runner.sample", lambda *_: [next(tokens, rest)]):
        yield
