"""What a new user waits for, with the weights already on disk."""

import time

from benchmarks.harness import arguments, serve
from trimtab.concepts.starters import GUARDED, STARTERS, STEERING, starter_sentences


def main():
    options = arguments(__doc__)
    started = time.perf_counter()

    def report(event):
        print(f"{event}: {time.perf_counter() - started:.1f} s", flush=True)

    with serve(options, starters=True) as server:
        report(f"listening, with {server.describe()}")
        for name in GUARDED:
            server.call("GET", f"/concepts/{name}?wait=3600&until=detector")
        report("the policy moderation can be used")
        server.wait_for_ranking("football")
        steered = {"prompt": "Once upon a time", "interventions": [{"concept": "football", "k": 20}]}
        server.call("POST", "/generate", steered)
        report("first steered answer")
        for name in STEERING:
            server.wait_for_ranking(name)
        report("all starters ranked")
        server.wait_for("insult")
        report("insult has its levels")
        for name in STEERING:
            server.wait_for(name)
        report("all starters have their levels")
        for name in STARTERS:
            server.client.delete(f"/concepts/{name}").raise_for_status()
        for name, which in (("cooking", "first"), ("football", "second")):
            started = time.perf_counter()
            upload = {"name": f"few-{name}", "positives": starter_sentences(name)[0][:20]}
            server.call("POST", "/concepts?wait=3600&until=detector", upload)
            report(f"{which} upload of 20 positives and no negatives, its detector")
            server.wait_for(upload["name"])
            report("    and its levels")


if __name__ == "__main__":
    main()
