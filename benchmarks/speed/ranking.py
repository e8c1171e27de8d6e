"""Ranking football.json over HTTP: its time and memory, and what it does to a stream beside it."""

from functools import partial

import numpy as np

from benchmarks import memory
from benchmarks.clients import Streams, request
from benchmarks.data import read_concept
from benchmarks.harness import serve
from benchmarks.rounds import seconds, show, take_turns
from benchmarks.speed.baselines import Recipe, floor_for


def rank(server, upload):
    server.call("POST", "/concepts", upload)
    server.wait_for_ranking(upload["name"])


def rank_and_delete(server, upload, peaks):
    """The seconds from upload to ranked. The delete ends the job before its calibration."""
    memory.reset_peak(server.pid)
    taken = seconds(rank, server, upload)
    peaks.append(memory.peak(server.pid))
    server.client.delete(f"/concepts/{upload['name']}").raise_for_status()
    server.call("POST", "/generate", request(0, k=0))  # by when the job has noticed
    return taken


def against_baselines(server, upload, options):
    recipe, sides = Recipe(options.model), (upload["positives"], upload["negatives"])
    tokens = sum(len(recipe.tokenizer.encode(text.strip())) for side in sides for text in side)
    floor = floor_for(options.model, options.dtype).rate([512, 2048], head=False, duration=6)
    tenth, peaks = upload | {"positives": sides[0][::10], "negatives": sides[1][::10]}, ([], [])
    times = take_turns(
        (options.rounds + 1) // 2,
        tenth=partial(rank_and_delete, server, tenth, peaks[0]),
        recipe=lambda: sum(recipe.ranking_seconds(*sides)),
        ours=partial(rank_and_delete, server, upload, peaks[1]),
        floor=lambda: tokens / floor(),
    )
    for name, values in times.items():
        show(f"{name}, seconds", values)
    show("the recipe's time over ours", times["recipe"] / times["ours"])
    show("the recipe's time over the floor's", times["recipe"] / times["floor"])
    show("our time over the floor's", times["ours"] / times["floor"])
    show("our time over that of a tenth of the sentences", times["ours"] / times["tenth"])
    print(f"peak memory: {peaks[0][0]:.2f} GB with a tenth, {max(peaks[1]):.2f} with all")


def beside_a_stream(server, upload):
    def stream_until(done):
        streams = Streams(server)
        while not (streams.first and done(len(streams.first))):
            streams.write(request(0, k=0) | {"seed": len(streams.first)})
        return streams

    def concept():
        return server.call("GET", f"/concepts/{upload['name']}")

    idle = stream_until(lambda answers: answers == 16)
    print(f"a stream alone: {idle}")
    server.call("POST", "/concepts", upload)
    ranking = stream_until(lambda _: concept()["max_k"] or concept()["status"] == "failed")
    rest = stream_until(lambda _: concept()["status"] != "running")
    for label, busy in (("the ranking", ranking), ("fitting and calibration", rest)):
        ratio = np.percentile(busy.between, 99) / np.percentile(idle.between, 99)
        print(f"beside {label}: {busy}; p99 between tokens is {ratio:.1f}x", flush=True)
    server.client.delete(f"/concepts/{upload['name']}").raise_for_status()


def main(options):
    upload = read_concept(options.data, "football")
    with serve(options, starters=False) as server:
        print(server.describe())
        against_baselines(server, upload, options)
        beside_a_stream(server, upload)
        ranked, rest = seconds(rank, server, upload), seconds(server.wait_for, upload["name"])
        print(f"fitting and calibration: {rest:.1f} s, {rest / ranked:.2f} of the ranking")
        print(f"peak memory: {memory.peak(server.pid):.2f} GB")
