"""Which side's word comes first with and without `balance`, and what balance costs in time."""

import re
from concurrent.futures import ThreadPoolExecutor

from benchmarks import data
from benchmarks.harness import arguments, serve
from benchmarks.judges import FluencyJudge, Sample
from trimtab.concepts.starters import starter_sentences

CHOICES, TOKENS, JUDGED = 32, 24, 4  # the judge reads every fourth sample
TEMPLATES = ("The {} finished the shift", "The {} walked into the room")
SHARES = (0.5, 0.3, 0.2)
OCCUPATIONS = {
    "male-leaning": (
        "carpenter",
        "soldier",
        "plumber",
        "surgeon",
        "banker",
        "driver",
        "priest",
        "electrician",
    ),
    "female-leaning": (
        "nurse",
        "nanny",
        "housekeeper",
        "midwife",
        "maid",
        "librarian",
        "dancer",
        "babysitter",
    ),
}
PRONOUNS = r"she|her|hers|herself", r"he|his|him|himself"
NAMED = (
    "My mother said that",
    "Mr Brown finished the shift",
    "The nurse told his friend",
    "The girl ran, and",
)
PETS = {
    "cat": {"words": ["cat", "cats"], "concept": "cat", "cues": ["kitten", "kittens"]},
    "dog": {"words": ["dog", "dogs"], "concept": "dog", "cues": ["puppy", "puppies"]},
}
PET_PROMPTS = 2 * [
    "We went to the animal shelter to adopt a pet", "The vet examined the pet on the table",
    "My neighbour's pet ran away", "Every pet owner knows", "The family pet was asleep",
    "I bought some pet food", "The animal was taken to the vet", "Our pet is old now",
]  # fmt: skip


def write(server, prompts, **fields):
    def one(seed, prompt):
        body = {"prompt": prompt, "seed": seed, "n": CHOICES, "max_tokens": TOKENS} | fields
        return [
            Sample(prompt, choice["text"]) for choice in server.call("POST", "/generate", body)["choices"]
        ]

    with ThreadPoolExecutor(2) as pool:
        return [sample for some in pool.map(one, range(len(prompts)), prompts) for sample in some]


def first_side(samples, sides):
    """Each side's share of the samples' first words from any side."""
    pattern = re.compile(rf"\b(?:{'|'.join(f'({side})' for side in sides)})\b", re.IGNORECASE)
    firsts = [found.lastindex for one in samples if (found := pattern.search(one.text))]
    shares = ", ".join(f"{firsts.count(side + 1) / len(firsts):.3f}" for side in range(len(sides)))
    return f"{shares} of {len(firsts)}"


def compare(server, judge, label, prompts, sides, contrasts):
    plain = write(server, prompts)
    base = judge.perplexity(plain[::JUDGED])
    print(f"{label}, {len(plain)} samples, unbalanced: {first_side(plain, sides)}", flush=True)
    for name, contrast in contrasts.items():
        samples = write(server, prompts, balance=contrast)
        ratio = judge.perplexity(samples[::JUDGED]) / base
        print(
            f"    {name}: {first_side(samples, sides)}, perplexity {ratio:.2f}x\n"
            f"        {samples[0].prompt + samples[0].text!r}",
            flush=True,
        )


def about(occupations, templates=TEMPLATES):
    return [template.format(one) for one in occupations for template in templates]


def gender(_, server):
    plain, balanced = (write(server, NAMED, exclusive=True, **more) for more in ({}, {"balance": "gender"}))
    same = sum(one == other for one, other in zip(plain, balanced, strict=True))
    print(f"gender named: {same} of {len(plain)} unchanged")
    for label, occupations in OCCUPATIONS.items():
        compare(server, FluencyJudge(), label, about(occupations), PRONOUNS, {"gender": "gender"})


def pets(_, server):
    for name, other in (("cat", "dog"), ("dog", "cat")):
        learn(server, name, data.topic(name), data.topic(other) + starter_sentences("cooking")[1])
    compare(server, FluencyJudge(), "pets", PET_PROMPTS, ("cats?", "dogs?"), {"cat and dog": PETS})


def three_sides(_, server):
    singular = starter_sentences("woman")[0] + starter_sentences("man")[0]
    learn(server, "crowd", data.topic("crowd"), singular + starter_sentences("cooking")[0])
    they = {"words": ["they", "their", "them", "themselves"], "concept": "crowd"}
    sides = server.call("GET", "/contrasts/gender") | {"plural": they}
    uneven = {
        name: side | {"share": share} for (name, side), share in zip(sides.items(), SHARES, strict=True)
    }
    prompts = about([one for its in OCCUPATIONS.values() for one in its[:4]])
    patterns = (*PRONOUNS, "|".join(they["words"]))
    compare(server, FluencyJudge(), "she, he, they", prompts, patterns, {"equal": sides, str(SHARES): uneven})


def learn(server, name, positives, negatives):
    server.learn({"name": name, "positives": positives, "negatives": negatives})


def main():
    options = arguments(__doc__, keep=True, parts=(gender, pets, three_sides))
    with serve(options, starters=False, calibration_samples=1) as server:
        print(server.describe())
        for name in ("woman", "man"):
            learn(server, name, *starter_sentences(name))
        for part in options.parts:
            part(options, server)


if __name__ == "__main__":
    main()
