"""The table's lines, and a client that does little, since it shares the cores."""

import json
from argparse import Namespace
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from statistics import median

from benchmarks.harness import serve
from benchmarks.rounds import seconds, take_turns
from trimtab.concepts.starters import STARTERS


def compare(other, peer, rounds=3, **ours):
    """Time some ways to do one job, and `peer`, in turns. Each takes no arguments."""
    times = take_turns(rounds, **{name: partial(seconds, one) for name, one in {other: peer, **ours}.items()})
    for name in ours:
        line(name, times[name], other, times[other])


def line(name, ours, other, theirs):
    ratios = [one / its for one, its in zip(ours, theirs, strict=True)]
    print(
        f"{name}: {1000 * median(ours):.1f} ms; {other}: {1000 * median(theirs):.1f} ms; "
        f"ratio {median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})",
        flush=True,
    )


@contextmanager
def without_model(options, **settings):
    with serve(
        Namespace(**vars(options) | {"model": "none", "keep": None}), starters=True, **settings
    ) as server:
        for name in STARTERS:
            server.wait_for(name)
        yield server


@contextmanager
def light_client(server):
    """Gives a function that posts JSON on one connection, and returns the answer's bytes."""
    with closing(HTTPConnection("127.0.0.1", server.client.base_url.port)) as connection:

        def post(path, body):
            connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
            answer = (response := connection.getresponse()).read()
            assert response.status == 200, answer
            return answer

        yield post
