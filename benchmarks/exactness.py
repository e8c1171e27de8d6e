"""Compare the server's experts and pronoun probabilities with the plain method's float32 results.

`--expected DIR` holds them. `NAME_experts.csv` has the columns `rank`, `layer`, `unit`, `ap`, `auroc`
and `on_mean`. `pronouns.jsonl` has the `prompt`, `concept`, `k`, and the probabilities `she` (with "her") and
`he` (with "his").
"""

import asyncio
import csv
import json
from functools import partial

from benchmarks.data import read_concept
from benchmarks.harness import arguments, serve
from trimtab.engine.loading import load_model, prepare_process
from trimtab.engine.serving.engine import Engine
from trimtab.experts.do import do
from trimtab.experts.ranking import Expert
from trimtab.parity.probabilities import Query, probabilities
from trimtab.parity.words import encode_words

CONCEPTS = ("football", "woman", "man")
PRONOUNS = {"she": ["she", "her"], "he": ["he", "his"]}


def read_experts(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [
            Expert(int(rank), layer, int(unit), *map(float, scores))
            for rank, layer, unit, *scores in list(csv.reader(file))[1:]
        ]


def units(experts):
    return {(expert.layer, expert.unit) for expert in experts}


def compare_experts(name, ours, theirs):
    shared = len(units(ours[:100]) & units(theirs[:100]))
    ap = {(expert.layer, expert.unit): expert.ap for expert in ours}
    worst = max(abs(ap[expert.layer, expert.unit] - expert.ap) for expert in theirs[:100])
    print(f"{name}: {shared} of the top 100; AP within {worst:.6f}")


def error(case, groups):
    return max(abs(groups[group] - case[group]) for group in PRONOUNS)


def served(server, case):
    intervention = {"concept": case["concept"], "k": case["k"]}
    body = {"prompts": [case["prompt"]], "groups": PRONOUNS, "interventions": [intervention]}
    return server.call("POST", "/probabilities", body)["results"][0]["groups"]


def with_their_experts(engine, case, theirs):
    """Tells a difference in the steering from a difference in which units were chosen."""
    tokenizer = engine.model.tokenizer
    query = Query(tuple(tokenizer.encode_prompt(case["prompt"])), encode_words(PRONOUNS, tokenizer, " "))
    edit = do(engine.model.units, [(theirs[case["concept"]][: case["k"]], 1)])
    return asyncio.run(engine.run(partial(probabilities, queries=[query], edit=edit, top_k=0, top=0)))[
        0
    ].groups


def main():
    options = arguments(__doc__, "data", "expected")
    theirs = {name: read_experts(options.expected / f"{name}_experts.csv") for name in CONCEPTS}
    cases = list(
        map(json.loads, (options.expected / "pronouns.jsonl").read_text(encoding="utf-8").splitlines())
    )
    with serve(options, starters=False, calibration_samples=1) as server:
        print(server.describe())
        for name in CONCEPTS:
            server.learn(read_concept(options.data, name))
            ours = [
                Expert(**item) for item in server.call("GET", f"/concepts/{name}/experts?limit=3000")["items"]
            ]
            compare_experts(name, ours, theirs[name])
            for k in sorted({case["k"] for case in cases if case["concept"] == name}):
                worst = max(error(c, served(server, c)) for c in cases if (c["concept"], c["k"]) == (name, k))
                others = len(units(ours[:k]) - units(theirs[name][:k]))
                print(f"  pronouns at k={k}: within {worst:.6f}; {others} of the k units differ", flush=True)

    prepare_process()
    with Engine(
        load_model(options.model, dtype=options.dtype), max_batch=1, max_queue=1, cache_tokens=2
    ) as engine:
        worst = max(error(case, with_their_experts(engine, case, theirs)) for case in cases)
    print(f"pronouns with the listed experts in place of ours: within {worst:.6f}")


if __name__ == "__main__":
    main()
