"""Tokens a second with every request steered, relative to none, over HTTP and in many rounds."""

from functools import partial

import numpy as np

from benchmarks.clients import CLIENTS, request, together
from benchmarks.harness import serve
from benchmarks.rounds import per_second, take_turns
from benchmarks.speed.serving import to_full_length, write
from trimtab.concepts.starters import STEERING


def steered(client):
    """A quarter each have about 300 experts, about 50, a level that induces, and one that suppresses."""
    how = (
        {"k": 300 + client},
        {"k": 50 + client},
        {"level": "medium"},
        {"mode": "suppress", "level": "medium"},
    )
    return request(client) | {"interventions": [{"concept": STEERING[client % 5], **how[client % 4]}]}


def main(options):
    with serve(options, starters=True, calibration_samples=1) as server:
        for name in STEERING:
            server.wait_for(name)
        for clients in (1, CLIENTS):
            rates = {}
            for name, make in (("plain", partial(request, k=0)), ("steered", steered)):
                bodies = to_full_length(
                    server, [make(at) | {"max_tokens": options.tokens} for at in range(max(clients, 4))]
                )
                rates[name] = partial(per_second, together, partial(write, server), bodies, clients)
            found = take_turns(4 * options.rounds, **rates)
            ratios = np.log(found["steered"] / found["plain"])
            low, mean, high = np.exp(ratios.mean() + np.array([-2, 0, 2]) * ratios.std() / len(ratios) ** 0.5)
            print(f"{clients} clients: {mean:.3f} (95% interval {low:.3f} to {high:.3f})", flush=True)
