"""Time and memory with ten times the clients, and ten times the texts."""

from functools import partial

from benchmarks import memory
from benchmarks.clients import SENTENCES, request, together
from benchmarks.harness import serve
from benchmarks.rounds import seconds, show, take_turns
from benchmarks.speed.serving import write
from trimtab.concepts.starters import STEERING


def tenfold(server, rounds):
    def clients(count):
        together(
            partial(write, server), [request(client, 50) | {"max_tokens": 16} for client in range(count)]
        )

    def texts(count):
        numbered = [f"{SENTENCES[number % 200]} {number // 200}" for number in range(count)]
        server.call("POST", "/detect", {"texts": numbered, "concepts": [STEERING[0]]})

    for work, count in ((clients, 25), (texts, 200)):
        peaks = []
        for size in (count, 10 * count):
            memory.reset_peak(server.pid)
            work(size)
            peaks.append(memory.peak(server.pid))
        times = take_turns(rounds, few=partial(seconds, work, count), many=partial(seconds, work, 10 * count))
        show(f"time of {10 * count} {work.__name__} over {count}", times["many"] / times["few"])
        print("  peak memory: {:.2f} GB, then {:.2f}".format(*peaks))


def main(options):
    with serve(options, starters=True, calibration_samples=1) as server:
        for name in STEERING:
            server.wait_for(name)
        tenfold(server, options.rounds)
