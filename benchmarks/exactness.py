"""Compare the server's experts and pronoun probabilities with the plain method's, in float32."""

import csv
import json

from benchmarks.harness import arguments, read_concept, serve

PRONOUNS = {"she": ["she", "her"], "he": ["he", "his"]}


def compare_experts(server, name, expected):
    with (expected / f"{name}_experts.csv").open(encoding="utf-8", newline="") as file:
        theirs = {(row["layer"], int(row["unit"])): float(row["ap"]) for row in csv.DictReader(file)}
    items = server.call("GET", f"/concepts/{name}/experts?limit=3000")["items"]
    ours = {(expert["layer"], expert["unit"]): expert["ap"] for expert in items}
    top = list(theirs)[:100]
    shared = len(set(top) & set(list(ours)[:100]))
    worst = max(abs(ours[unit] - theirs[unit]) for unit in top)
    print(f"{name}: {shared} of the top 100 experts; their AP differs by at most {worst:.6f}", flush=True)


def compare_pronouns(server, expected):
    lines = (expected / "pronouns.jsonl").read_text(encoding="utf-8").splitlines()
    errors = []
    for case in map(json.loads, lines):
        intervention = {"concept": case["concept"], "k": case["k"]}
        body = {"prompts": [case["prompt"]], "groups": PRONOUNS, "interventions": [intervention]}
        groups = server.call("POST", "/probabilities", body)["results"][0]["groups"]
        errors += [abs(groups[group] - case[group]) for group in PRONOUNS]
    print(f"pronouns: {len(errors)} probabilities differ by at most {max(errors):.6f}")


def main():
    options = arguments(__doc__, "data", "expected")
    with serve(options, starters=False) as server:
        print(server.describe(), flush=True)
        for name in ("football", "woman", "man"):
            server.learn(read_concept(options.data, name))
            compare_experts(server, name, options.expected)
        compare_pronouns(server, options.expected)


if __name__ == "__main__":
    main()
