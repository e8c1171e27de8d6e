"""Requests that each have their own intervention, and clients that send them."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from benchmarks.harness import TOKENS
from trimtab.concepts.starters import STEERING, starter_sentences

SENTENCES = [text for name in STEERING for text in starter_sentences(name)[0]]
CLIENTS = 32
PROMPTS = (
    "Once upon a time",
    "The report that came out on Monday said that",
    "I think",
    "In the morning, we",
)


def request(client, k=None):
    k = 10 + 3 * client if k is None else k
    return {
        "prompt": PROMPTS[client % len(PROMPTS)],
        "interventions": [{"concept": STEERING[client % len(STEERING)], "k": k}] if k else [],
        "max_tokens": TOKENS,
        "seed": client,
    }


def mixed_request(client, rng):
    """Its prompt has 3 to 200 words and its answer 8 to 128 tokens, both log-uniform."""
    words = rng.sample(" ".join(SENTENCES).split(), round(3 * (200 / 3) ** rng.random()))
    return request(client) | {"prompt": " ".join(words), "max_tokens": round(8 * 16 ** rng.random())}


def together(write, bodies, clients=None):
    """How many tokens were written. By default each body has a client of its own."""
    with ThreadPoolExecutor(clients or len(bodies)) as pool:
        return sum(pool.map(write, bodies))


@dataclass
class Streams:
    """Streams answers, and notes the seconds to each first token and between the others."""

    server: object
    first: list = field(default_factory=list)
    between: list = field(default_factory=list)

    def write(self, body):
        times = [time.perf_counter()]
        with self.server.client.stream("POST", "/generate", json=body | {"stream": True}) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data: {"):
                    times.append(time.perf_counter())
                    last = line
        first, *between = (later - earlier for earlier, later in pairwise(times))
        self.first.append(first)
        self.between += between
        return json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"]

    def __str__(self):
        first, between = (1000 * np.percentile(times, [50, 99]) for times in (self.first, self.between))
        return "first token {:.0f} / {:.0f} ms, between tokens {:.0f} / {:.0f} ms (p50 / p99)".format(
            *first, *between
        )
