"""Measures that take turns, since a shared machine's speed drifts."""

import time
from statistics import median

import numpy as np


def take_turns(rounds, **measures):
    """Each one's values, after a round that warms up. Every other round runs backwards."""
    values = {name: [] for name in measures}
    for number in range(rounds + 1):
        for name in list(measures)[:: -1 if number % 2 else 1]:
            values[name].append(measures[name]())
    return {name: np.array(its[1:]) for name, its in values.items()}


def show(label, values):
    print(f"{label}: {median(values):.4g} ({min(values):.4g} to {max(values):.4g})", flush=True)


def show_ratio(label, base, other, rounds):
    values = take_turns(rounds, base=base, other=other)
    show(label, values["other"] / values["base"])


def timed(work, *arguments):
    """Its result, and the seconds that it took."""
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def seconds(work, *arguments):
    return timed(work, *arguments)[1]


def per_second(work, *arguments):
    """For work that returns how many tokens it made."""
    tokens, taken = timed(work, *arguments)
    return tokens / taken
