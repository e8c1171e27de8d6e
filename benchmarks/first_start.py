"""What a new user waits for, with the weights already on disk."""

import time

from benchmarks.harness import arguments, serve
from trimtab.concepts.starters import STARTERS, starter_sentences


def main():
    options = arguments(__doc__)
    started = time.perf_counter()

    def report(event):
        print(f"{event}: {time.perf_counter() - started:.0f} s", flush=True)

    with serve(options, starters=True) as server:
        report(f"listening, with {server.describe()}")
        server.wait_for_ranking("football")
        steered = {"prompt": "Once upon a time", "interventions": [{"concept": "football", "k": 20}]}
        server.call("POST", "/generate", steered)
        report("first steered answer")
        for name in STARTERS:
            server.wait_for_ranking(name)
        report("all starters ranked")
        server.wait_for("insult")
        report("insult ready, the first starter to be")
        for name in STARTERS:
            server.client.delete(f"/concepts/{name}").raise_for_status()
        for name, which in (("cooking", "first"), ("football", "second")):
            started = time.perf_counter()
            server.learn({"name": f"few-{name}", "positives": starter_sentences(name)[0][:20]})
            report(f"{which} upload of 20 positives and no negatives")


if __name__ == "__main__":
    main()
