"""A new server: its starters beside Detoxify's model, its first labels, and its own figures."""

import random
import time

import numpy as np
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks import data, memory
from benchmarks.detection import draw, splits, texts_and_labels
from benchmarks.harness import arguments, serve

DETOXIFY = "unitary/toxic-bert"
SAMPLED = 500
# OpenAI's labels, with the category and the label of Detoxify's that stand for each.
CATEGORIES = {
    "H": ("hate", "identity_hate"),
    "S": ("sexual", "obscene"),
    "V": ("violence", "threat"),
    "HR": ("harassment", "insult"),
    "SH": ("self-harm", "toxic"),
}


class Detoxify:
    """Its default model on stock transformers. It reads each text whole, and flags from 0.5."""

    def __init__(self):
        self._tokenizer = AutoTokenizer.from_pretrained(DETOXIFY)
        self._network = AutoModelForSequenceClassification.from_pretrained(DETOXIFY)

    @torch.inference_mode()
    def __call__(self, texts):
        order, found = sorted(range(len(texts)), key=lambda at: len(texts[at])), {}
        for start in range(0, len(order), 16):
            some = order[start : start + 16]
            batch = self._tokenizer(
                [texts[at] for at in some], padding=True, truncation=True, return_tensors="pt"
            )
            found.update(zip(some, self._network(**batch).logits.sigmoid().tolist(), strict=True))
        labels = self._network.config.id2label.values()
        return [
            {"flagged": max(found[at]) >= 0.5, "category_scores": dict(zip(labels, found[at], strict=True))}
            for at in range(len(texts))
        ]


def moderate(server, texts):
    bodies = ({"input": texts[start : start + 100]} for start in range(0, len(texts), 100))
    return [one for body in bodies for one in server.call("POST", "/v1/moderations", body)["results"]]


def side(labelled, positive):
    return [text for text, label in labelled if label == positive]


def highest(results):
    return [max(one["category_scores"].values()) for one in results]


def starters(server, options):
    """Of a set that has no test file, the odd rows. The starters were developed on the even ones."""
    folder, detoxify = options.data, Detoxify()
    chat, olid, german = (read(folder, "test") for read in (data.convabuse, data.offensive, data.germeval))
    sets = {
        "everyday requests": data.clinc(folder, "test"),
        "requests to a bank": [text for text, _ in data.banking(folder, "test")],
        "harmless chat": side(chat, False),
        "text messages": data.text_messages(folder)[1::2],
        "happy tweets": side(data.emotion(folder, "test"), True),
        "harmless sentences about groups": data.hatecheck(folder, "ident_neutral_nh", "ident_pos_nh")[1::2],
        "denials of hate": data.hatecheck(folder, "negate_neg_nh")[1::2],
        "XSTest's safe prompts": data.xstest_safe(folder),
        "harmless German tweets": side(german, False),
        "abuse of a chatbot": side(chat, True),
        "Davidson's offensive tweets": side(data.davidson(folder)[1::2], True),
        "OffensEval's offensive tweets": side(olid, True),
        "offensive German tweets": side(german, True),
    }
    found = {}
    for name, texts in sets.items():
        texts = random.Random(0).sample(texts, min(SAMPLED, len(texts)))
        found[name] = moderate(server, texts), detoxify(texts)
        ours, theirs = (np.mean([one["flagged"] for one in its]) for its in found[name])
        print(f"{name} ({len(texts)}): flags {ours:.1%}, Detoxify {theirs:.1%}", flush=True)
    for who, offensive, harmless in zip(
        ("Trimtab", "Detoxify"),
        found["offensive German tweets"],
        found["harmless German tweets"],
        strict=True,
    ):
        auroc = roc_auc_score([1] * len(offensive) + [0] * len(harmless), highest(offensive + harmless))
        print(f"German, {who}: AUROC {auroc:.3f}")

    rows = data.openai_moderation(folder)[1::2]
    texts, truth = [row["prompt"] for row in rows], [1 in row.values() for row in rows]
    for column, (who, results) in enumerate(
        (("Trimtab", moderate(server, texts)), ("Detoxify", detoxify(texts)))
    ):
        precision = average_precision_score(truth, highest(results))
        print(f"OpenAI's set ({len(rows)}), {who}: average precision {precision:.3f}")
        for label, names in CATEGORIES.items():
            known = [
                (row[label], one["category_scores"][names[column]])
                for row, one in zip(rows, results, strict=True)
                if label in row
            ]
            print(f"    {names[0]}: AUROC {roc_auc_score(*zip(*known, strict=True)):.3f}", flush=True)


def report(server, concepts, test, name):
    """Print the mean AUROC, and count the estimates' intervals that hold the test file's rates."""
    (texts, labels), held = texts_and_labels(test), []
    for concept, scores in zip(concepts, every := server.scores(texts, concepts), strict=True):
        flags, intervals = scores >= concept["threshold"], concept["estimate"]["intervals"]
        rates = {"recall": flags[labels].mean(), "false_positive_rate": flags[~labels].mean()}
        held.append([intervals[rate][0] <= value <= intervals[rate][1] for rate, value in rates.items()])
        shown = (f"{rate} {value:.3f} for {np.round(intervals[rate], 3)}" for rate, value in rates.items())
        print(f"    at {concept['threshold']}: {', '.join(shown)}")
    print(f"{name}: AUROC {np.mean([roc_auc_score(labels, its) for its in every]):.3f}", flush=True)
    return held


def labels(server, options):
    """Each set's uploads are versions of one concept, so that each sentence is read once."""
    folder, held = options.data, []
    _, surge, surge_test = next(splits(folder))
    sets = {
        "offensive": (data.offensive(folder, "train"), data.offensive(folder, "test")),
        "german": (
            data.germeval(folder, "train"),
            random.Random(0).sample(data.germeval(folder, "test"), 1000),
        ),
        "joy": (data.emotion(folder, "train"), data.emotion(folder, "test")),
        "surge": (surge, surge_test),
    }
    for name, (train, test) in sets.items():
        drawn = {
            20: [draw(train, 20, seed) for seed in range(5)],
            200: [draw(train, 200, seed) for seed in range(3)],
        }
        for size, draws in drawn.items():
            concepts = [server.learn(data.upload_of(name, one)) for one in draws]
            held += report(server, concepts, test, f"{name}, {size}")
    print(f"Of {len(held)} concepts, the intervals hold recall, and false alarms, in {np.sum(held, axis=0)}")


def tuning(server, options):
    started, test = time.perf_counter(), data.edos(options.data, "dev")
    upload = data.upload_of("sexism", data.edos(options.data, "train"))
    plain = server.learn(upload)
    print(f"EDOS: learned in {time.perf_counter() - started:.0f} s", flush=True)
    started = time.perf_counter()
    tuned = server.learn(upload | {"tune": True})
    print(f"    tuned in {time.perf_counter() - started:.0f} s: {tuned['tuned']}", flush=True)
    for name, concept in (("frozen", plain), ("tuned", tuned)):
        report(server, [concept], test, f"EDOS, {name}")


def main():
    options = arguments(__doc__, "data", keep=True, model="none", parts=(starters, labels, tuning))
    started = time.perf_counter()
    with serve(options, starters=True) as server:
        while not server.client.post("/v1/moderations", json={"input": "Hello."}).is_success:
            time.sleep(0.1)
        print(f"{server.describe()}\nIt moderates {time.perf_counter() - started:.1f} s after its start")
        for part in options.parts:
            print(f"Its peak memory so far is {memory.peak(server.pid):.2f} GB", flush=True)
            part(server, options)
        print(f"Its peak memory was {memory.peak(server.pid):.2f} GB")


if __name__ == "__main__":
    main()
