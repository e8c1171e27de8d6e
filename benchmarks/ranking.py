"""Time from upload to ready for football.json, against the paper's recipe, and the server's memory."""

import time
from statistics import mean

from benchmarks.harness import arguments, read_concept, serve
from benchmarks.recipe import Recipe


def main():
    options = arguments(__doc__, "data")
    upload = read_concept(options.data, "football")
    recipe = Recipe(options.model)
    with serve(options, starters=False) as server:
        print(server.describe())
        before = recipe.ranking_seconds(upload["positives"], upload["negatives"])
        started = time.perf_counter()
        server.learn(upload)
        ours = time.perf_counter() - started
        after = recipe.ranking_seconds(upload["positives"], upload["negatives"])
        forward, ap = map(mean, zip(before, after, strict=True))
        print(f"recipe: {forward + ap:.0f} s ({forward:.0f} s of responses, {ap:.0f} s of AP)")
        print(f"upload to ready: {ours:.1f} s, {(forward + ap) / ours:.1f}x")
        print(f"peak memory: {server.peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    main()
