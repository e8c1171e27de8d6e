"""Generation at the engine, on gpt2's shape: 256 requests on a GPU, and 32 on a CPU.

On a CPU, trust the part `serving`: here the baselines' threads and the engine's slow each other.
"""

import asyncio
import gc
import random
from dataclasses import asdict, replace
from functools import partial

from benchmarks.harness import TOKENS
from benchmarks.rounds import per_second, show_ratio
from benchmarks.speed.baselines import Recipe, Stock, against_baselines
from benchmarks.speed.shapes import random_model
from trimtab.engine.loading import load_model
from trimtab.engine.serving.engine import Engine
from trimtab.engine.writer import Options
from trimtab.experts.do import do
from trimtab.experts.ranking import Expert


def random_experts(units, rng, k=300):
    sites = [(units.site_of(number), number) for number in rng.sample(range(units.count), k)]
    return [Expert(1, site.name, number - site.units.start, 1, 1, rng.random()) for site, number in sites]


def write(engine, prompts, edits):
    async def one(seed, prompt, edit):
        options = Options(TOKENS, seed, stream=False)
        generation = engine.generate(prompt, edit and replace(edit), options)  # a copy is written anew
        return len([delta async for delta in generation])

    async def together():
        return sum(await asyncio.gather(*map(one, range(len(prompts)), prompts, edits)))

    return asyncio.run(together())


def main(options):
    with random_model("gpt2") as folder:
        weights, rng = load_model(folder, dtype=options.dtype), random.Random(0)
        model = weights.model
        requests = 256 if weights.device.place.type == "cuda" else 32
        prompts = [rng.sample(range(1, 50_000), rng.randint(2, 9)) for _ in range(requests)]
        experts = [random_experts(model.units, rng) for _ in prompts]
        edits = [do(model.units, [(its, 1)]) for its in experts]
        with Engine(weights, max_batch=requests, max_queue=requests, cache_tokens=128 * requests) as engine:
            status = engine.status
            print(f"on {status.device} in {status.precision}, with {status.backend}")
            gc.freeze()  # as the server does
            against_baselines(
                options.rounds,
                [" ".join(map(str, prompt)) for prompt in prompts],
                partial(Recipe(folder).generate, experts=list(map(asdict, experts[0][:50]))),
                Stock(folder, options.dtype),
                one=partial(write, engine, prompts[:1], edits),
                many=partial(write, engine, prompts, edits),
            )
            plain, steered = (
                partial(per_second, write, engine, prompts, e) for e in ([None] * requests, edits)
            )
            show_ratio("tokens/s with do(c, 300), over none steered", plain, steered, 2 * options.rounds)
