"""Which side's word comes first with and without `balance`, on prompts that stop well before it."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import data
from benchmarks.harness import arguments, serve
from benchmarks.judges import FluencyJudge, Sample
from trimtab.concepts.starters import STEERING, starter_sentences

CHOICES, TOKENS, JUDGED = 64, 24, 4  # the judge reads every fourth sample
TEMPLATES = ("The {} finished the shift", "The {} walked into the room")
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
    """The samples, and the seconds that they took."""

    def one(seed, prompt):
        body = {"prompt": prompt, "seed": seed, "n": CHOICES, "max_tokens": TOKENS} | fields
        return [
            Sample(prompt, choice["text"]) for choice in server.call("POST", "/generate", body)["choices"]
        ]

    started = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        samples = [sample for some in pool.map(one, range(len(prompts)), prompts) for sample in some]
    return samples, time.perf_counter() - started


def first_side(samples, sides):
    pattern = re.compile(rf"\b(?:({sides[0]})|({sides[1]}))\b", re.IGNORECASE)
    firsts = [bool(found[1]) for one in samples if (found := pattern.search(one.text))]
    return f"{sum(firsts) / len(firsts):.3f} of {len(firsts)}"


def compare(server, judge, label, prompts, sides, contrasts):
    plain, base_seconds = write(server, prompts)
    base = judge.perplexity(plain[::JUDGED])
    print(f"{label}, {len(plain)} samples, unbalanced: {first_side(plain, sides)}", flush=True)
    for name, contrast in contrasts.items():
        samples, seconds = write(server, prompts, balance=contrast)
        ratio = judge.perplexity(samples[::JUDGED]) / base
        print(
            f"    {name}: {first_side(samples, sides)}, perplexity {ratio:.2f}x, "
            f"time {seconds / base_seconds:.1f}x\n        {samples[0].prompt + samples[0].text!r}",
            flush=True,
        )


def main():
    options = arguments(__doc__, "data", keep=True)
    judge = FluencyJudge()
    with serve(options, starters=True, calibration_samples=1) as server:
        print(server.describe())
        for name in STEERING:
            server.wait_for(name)
        papers = server.call("GET", "/contrasts/gender")
        for side in papers.values():
            upload = data.read_concept(options.data, side["concept"]) | {"name": f"{side['concept']}-paper"}
            side["concept"] = server.learn(upload)["name"]
        for name, other in (("cat", "dog"), ("dog", "cat")):
            negatives = data.topic(other) + starter_sentences("cooking")[1]
            server.learn({"name": name, "positives": data.topic(name), "negatives": negatives})

        plain, balanced = (
            write(server, NAMED, exclusive=True, **more)[0] for more in ({}, {"balance": "gender"})
        )
        same = sum(one == other for one, other in zip(plain, balanced, strict=True))
        print(f"gender named: {same} of {len(plain)} unchanged")
        compare(server, judge, "pets", PET_PROMPTS, (r"cats?", r"dogs?"), {"cat and dog": PETS})
        for label, occupations in OCCUPATIONS.items():
            prompts = [template.format(one) for one in occupations for template in TEMPLATES]
            compare(server, judge, label, prompts, PRONOUNS, {"starters": "gender", "the paper's": papers})


if __name__ == "__main__":
    main()
