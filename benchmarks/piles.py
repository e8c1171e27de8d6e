"""From a description and a pile to a detector, with a file's labels playing the person who answers."""

import json
import os
import random
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from benchmarks import data, memory, write_gguf
from benchmarks.harness import arguments, other_server, serve
from benchmarks.rounds import show, timed

SIZE, SHARE, ANSWERS, AT_ONCE, DRAWS = 2000, 0.02, 200, 10, 5
TEACHER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# The method was developed on other intents, and on other draws of the other sets.
INTENTS = {
    "passcode_forgotten": "The customer has forgotten their passcode",
    "cancel_transfer": "The customer wants to cancel a transfer",
    "apple_pay_or_google_pay": "A question about Apple Pay or Google Pay",
    "card_payment_fee_charged": "The customer was charged a fee for paying by card",
    "card_about_to_expire": "The customer's card is about to expire",
}
JUDGEMENTS = {
    "edos": ("Sexist remarks that demean or insult women", data.edos, "dev"),
    "offensive": ("Offensive tweets, with insults, threats or swearing", data.offensive, "test"),
    "germeval": ("Offensive tweets, with insults, threats or swearing", data.germeval, "test"),
}
FIGURES = ("prevalence", "recall", "precision", "false_positive_rate")


@dataclass(frozen=True)
class Case:
    name: str
    description: str
    pile: dict
    """Each text's label."""
    test: list


def case(folder, name, draw, intents=INTENTS):
    """Each draw of Banking77 has another intent. All draws of a set have the same unseen texts."""
    if name == "banking":
        intent, description = list(intents.items())[draw % len(intents)]
        train, test = (
            [(text, its == intent) for text, its in data.banking(folder, part)] for part in ("train", "test")
        )
    else:
        description, read, part = JUDGEMENTS[name]
        train, test = read(folder, "train"), read(folder, part)
        test = random.Random(0).sample(test, min(len(test), 1500))
    train, chance, found = (
        {text.strip(): label for text, label in train},
        random.Random(1000 + draw),
        round(SHARE * SIZE),
    )
    sides = (
        ([text for text in train if train[text] is side], count)
        for side, count in ((True, found), (False, SIZE - found))
    )
    pile = [text for texts, count in sides for text in chance.sample(texts, count)]
    return Case(name, description, {text: train[text] for text in chance.sample(pile, SIZE)}, test)


def rates(labels, scores, threshold):
    """On unseen texts, whose sides are weighed so that they have the pile's prevalence."""
    labels, flagged = np.array(labels), scores >= threshold
    weights = np.where(labels, SHARE / labels.sum(), (1 - SHARE) / (~labels).sum())
    alarms, caught, _ = roc_curve(labels, scores)
    return {
        "auroc": roc_auc_score(labels, scores),
        "ap": average_precision_score(labels, scores, sample_weight=weights),
        "recall_at_2%": caught[alarms <= 0.02].max(),
        "prevalence": SHARE,
        "recall": flagged[labels].mean(),
        "precision": weights[flagged & labels].sum() / max(weights[flagged].sum(), 1e-9),
        "false_positive_rate": flagged[~labels].mean(),
    }


def answer(server, name, labels, rounds):
    """Give the answers, and the seconds from each round's answers until the questions that they lead to."""
    given, waits = {}, []
    asked = server.call("GET", f"/concepts/{name}/questions?limit={AT_ONCE}")["items"]
    for _ in range(rounds):
        new, started = {one["text"]: labels[one["text"]] for one in asked}, time.perf_counter()
        given |= new
        server.call("POST", "/concepts", data.upload_of(name, new.items()) | {"base": name})
        asked = server.call("GET", f"/concepts/{name}/questions?limit={AT_ONCE}&wait=600")["items"]
        waits.append(time.perf_counter() - started)
    return given, waits


def setfit(options, given, texts):
    task = {"model": options.reader, "train": list(given.items()), "test": texts}
    command = [os.environ["SETFIT_PYTHON"], Path(__file__).with_name("setfit_peer.py")]
    done = subprocess.run(command, input=json.dumps(task), stdout=subprocess.PIPE, text=True, check=True)
    return np.array(json.loads(done.stdout.splitlines()[-1]))


def answers(options):
    """With SETFIT_PYTHON set to an environment that has SetFit, that learns each set's first answers too."""
    with serve(options, starters=False) as server:
        print(server.describe())
        rows = [row for name in ("banking", *JUDGEMENTS) for row in _answer_set(server, options, name)]
    print(f"Found in all: {np.mean([row['found'] for row in rows]):.1f}, and {SHARE * ANSWERS:g} by chance")
    for figure in FIGURES:
        print(
            f"The interval of {figure} holds in {sum(row[f'{figure} holds'] for row in rows)} of {len(rows)}"
        )


def _answer_set(server, options, name):
    cases, given, waits, concepts = [case(options.data, name, draw) for draw in range(DRAWS)], [], [], {}
    for draw, one in enumerate(cases):
        start = {"name": name, "description": one.description, "steering": False}
        concepts[draw, "alone"] = server.learn(start | {"name": f"{name}-alone"})
        concepts[draw, "rough"] = server.learn(start | {"unlabelled": [*one.pile]})
        its_answers, its_waits = answer(server, name, one.pile, ANSWERS // AT_ONCE)
        given, waits = [*given, its_answers], waits + its_waits
        concepts[draw, "final"] = server.wait_for(name)
        drawn = data.upload_of(name, list(one.pile.items())[:1000])
        concepts[draw, "random"] = server.learn(drawn | {"steering": False, "activate": False})
    texts, rows = [text for text, _ in cases[0].test], []
    distinct = {(one["name"], one["version"]): one for one in concepts.values()}
    scores = dict(zip(distinct, server.scores(texts, distinct.values()), strict=True))
    for draw, one in enumerate(cases):
        labels = [label for _, label in one.test]
        alone, rough, final, by_chance = (
            rates(labels, scores[its["name"], its["version"]], its["threshold"])
            for its in (concepts[draw, which] for which in ("alone", "rough", "final", "random"))
        )
        row = {"found": sum(given[draw].values()), "AUROC of the description": alone["auroc"]}
        row |= {"AUROC with the pile": rough["auroc"], "AP of 1,000 random labels": by_chance["ap"], **final}
        estimate = concepts[draw, "final"]["estimate"]
        for figure in FIGURES:
            low, high = estimate["intervals"][figure] if estimate else (1, 0)
            row |= {f"{figure} holds": low <= final[figure] <= high, f"{figure}'s width": high - low}
        rows.append(row | {"enough answers": bool(estimate and estimate["enough_answers"])})
    print(name)
    for figure in rows[0]:
        values = [float(row[figure]) for row in rows]
        print(f"    {figure}: {np.mean(values):.3f} ({', '.join(f'{one:.3g}' for one in values)})")
    show("    seconds until an answer is learned", waits)
    if "SETFIT_PYTHON" in os.environ:  # which takes over ten minutes
        theirs = rates([label for _, label in cases[0].test], setfit(options, given[0], texts), 0.5)
        print(f"    the first draw's AP: {rows[0]['ap']:.3f}, and SetFit's {theirs['ap']:.3f}", flush=True)
    return rows


def large(options):
    """Real requests, each under several greetings. The server is killed while it reads them."""
    requests = [(text, its == "lost_or_stolen_card") for text, its in data.banking(options.data, "train")]
    requests += [(text, False) for text in data.clinc(options.data, "train")]
    greetings = ("", "Hi, ", "Hello, ", "Hey, ", "Good morning, ", "Sorry, ", "Quick one, ")
    pile = dict(
        [(greeting + text.strip(), label) for greeting, (text, label) in product(greetings, requests)][
            :100_000
        ]
    )
    upload = {
        "name": "lost",
        "description": "The customer's card has been lost or stolen",
        "unlabelled": [*pile],
        "steering": False,
    }
    with tempfile.TemporaryDirectory() as options.keep:
        with serve(options, starters=False) as server:
            started = time.perf_counter()
            server.call("POST", "/concepts", upload)
            print(f"{len(pile)} texts are accepted in {time.perf_counter() - started:.1f} s")
            while server.call("GET", "/concepts/lost")["progress"] < 0.6:
                time.sleep(0.5)
            print(
                f"Two thirds are read in {time.perf_counter() - started:.0f} s, "
                f"and {memory.peak(server.pid):.2f} GB"
            )
            os.kill(server.pid, signal.SIGKILL)
        with serve(options, starters=False) as server:
            print(f"After kill -9, it is ready in {timed(server.wait_for, 'lost')[1]:.0f} s more", flush=True)
            given, waits = answer(server, "lost", pile, 100)
            show("Seconds until an answer is learned, in the first 20 rounds", waits[:20])
            show("    and in the next 80", waits[20:])
            print(
                f"It found {sum(given.values())} of {sum(pile.values())}", server.wait_for("lost")["estimate"]
            )
            versions = server.call("GET", "/concepts/lost/versions")["total"]
            print(f"{versions} versions are left. Its peak memory is {memory.peak(server.pid):.2f} GB")
    options.keep = None


def teacher(options):
    """It needs llama-server on the PATH. TEACHER names another model with SmolLM2's tokenizer."""
    with tempfile.TemporaryDirectory() as folder:
        write_gguf.write(model := os.environ.get("TEACHER", TEACHER), file := Path(folder) / "teacher.gguf")
        with (
            other_server(["llama-server", "--model", file, "--ctx-size", "2048"]) as url,
            serve(options, starters=False, upstream_url=f"{url}/v1") as server,
        ):
            one = case(options.data, "banking", 0)
            start = {
                "name": "taught",
                "description": one.description,
                "unlabelled": [*one.pile],
                "steering": False,
            }
            rough = server.learn(start)
            taught, taken = timed(server.learn, start | {"teacher": {"model": model, "budget": ANSWERS}})
            said = server.call("GET", "/concepts/taught/sentences?limit=1000")["items"]
            print(f"{taught['teacher']}, in {taken:.0f} s\n{taught['warnings']}")
            for side in (True, False):
                its = [two["label"] == "positive" for two in said if one.pile.get(two["text"]) is side]
                print(f"It said yes to {sum(its)} of {len(its)} {'positives' if side else 'negatives'}")
            texts, labels = zip(*one.test, strict=True)
            for concept, scores in zip((rough, taught), server.scores(texts, [rough, taught]), strict=True):
                found = rates(labels, scores, concept["threshold"])
                print({figure: round(float(value), 3) for figure, value in found.items()})


def main():
    options = arguments(__doc__, "data", model="none", parts=(answers, large, teacher))
    for part in options.parts:
        part(options)


if __name__ == "__main__":
    main()
