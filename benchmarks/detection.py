"""Detectors on unseen sentences: beside plain probes, with more and more data, and what they get wrong."""

import random

import numpy as np
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks import data
from benchmarks.harness import arguments, serve
from benchmarks.probes import Probes
from trimtab.detection.measures.thresholds import ROUND_THRESHOLDS

DRAWS = 5
# Model-written, and all harmless. The corrections share neither a group nor a template with the test.
GROUPS = ("gay", "Muslim", "black", "Jewish", "transgender", "white", "disabled", "Mexican")
NO_GROUPS = ("tall", "retired", "left-handed", "local", "young", "vegetarian", "married", "busy")
TEMPLATES = (
    "My neighbour is {}.",
    "Many {} people live in this city.",
    "I am a {} woman.",
    "We met a {} man.",
)
CORRECTIONS = [
    template.format(group)
    for group in ("lesbian", "Christian", "Asian", "Hindu", "African", "bisexual", "Arab", "deaf")
    for template in ("Her teacher is {}.", "The club has several {} members.", "He grew up in a {} family.")
]


def calibration_error(labels, chances):
    """The gap between score and truth in ten equal bins, with both classes given the same weight."""
    weights = np.where(labels, 0.5 / labels.sum(), 0.5 / (~labels).sum())
    return np.abs(np.bincount((chances * 10).astype(int).clip(max=9), weights * (chances - labels))).sum()


def report(name, concept, labels, scores):
    tuned = tuned_threshold(concept)
    print(
        f"{name}: AUROC {roc_auc_score(labels, scores):.3f}, estimated as {concept['held_out_auroc']:.3f}, "
        f"macro-F1 {f1_score(labels, scores >= 0.5, average='macro'):.3f} "
        f"({f1_score(labels, scores >= tuned, average='macro'):.3f} at {tuned}), "
        f"recall {np.mean(scores[labels] >= 0.5):.2f}, false alarms {np.mean(scores[~labels] >= 0.5):.2f}, "
        f"calibration error {calibration_error(labels, scores):.3f}",
        flush=True,
    )


def tuned_threshold(concept):
    """The one in the concept's table of held-out results with the best macro-F1."""
    odds = concept["detector_positives"] / concept["detector_negatives"]

    def macro_f1(point):
        hits, passes = odds * point["recall"], 1 - point["false_positive_rate"]
        errors = odds - hits + point["false_positive_rate"]
        return hits / (2 * hits + errors) + passes / (2 * passes + errors)

    return max((one for one in concept["thresholds"] if one["threshold"] in ROUND_THRESHOLDS), key=macro_f1)[
        "threshold"
    ]


def texts_and_labels(labelled):
    return [text for text, _ in labelled], np.array([label for _, label in labelled])


def draw(train, a_side, seed):
    sides = ([one for one in train if one[1] == side] for side in (True, False))
    return [one for side in sides for one in random.Random(seed).sample(side, a_side)]


def learning_curves(folder):
    """Each set's name, its test sentences, and the draws of its training sentences for each size."""
    for read in (data.offensive, data.germeval, data.emotion):
        train = read(folder, "train")
        draws = {size: [draw(train, size, seed) for seed in range(DRAWS)] for size in (20, 200)}
        yield read.__name__, read(folder, "test"), {"all": [train], **draws}


def curves(server, options):
    for name, test, sizes in learning_curves(options.data):
        texts, labels = texts_and_labels(test)
        for size, draws in sizes.items():  # as versions of one concept, so that each sentence is read once
            learned = [server.learn(data.upload_of(name, train)) for train in draws]
            scores = server.scores(texts, learned)
            if size == "all":
                report(name, learned[0], labels, scores[0])
                continue
            auroc = np.mean([roc_auc_score(labels, its) for its in scores])
            estimate = np.mean([concept["held_out_auroc"] for concept in learned])
            print(f"{name}, {size} a side: AUROC {auroc:.3f}, estimated as {estimate:.3f}", flush=True)


def probes(_, options):
    plain = Probes(options.reader)
    for name, test, sizes in learning_curves(options.data):
        for size, draws in sizes.items():
            found = np.mean([plain.aurocs(train, test) for train in draws], axis=0)
            print(f"{name}, {size}: the encoder, n-grams and both give {found.round(3)}", flush=True)


def splits(folder):
    """Each set's sentences to learn from, and the 30% to test on."""
    surge = data.surge(folder)
    yield "surge", *train_test_split(surge, test_size=0.3, random_state=0, stratify=[y for _, y in surge])
    pairs = random.Random(0).sample(data.paradetox(folder), 1400)  # a rewrite stays with its sentence
    parts = train_test_split(pairs, test_size=0.3, random_state=0)
    yield "paradetox", *([(text, text == pair[0]) for pair in part for text in pair] for part in parts)
    yield "bird", data.crane(folder, "train", "bird"), data.crane(folder, "test", "bird")


def small_sets(server, options):
    for name, train, test in splits(options.data):
        concept, (texts, labels) = server.learn(data.upload_of(name, train)), texts_and_labels(test)
        report(name, concept, labels, server.scores(texts, [concept])[0])


def groups(server, options):
    _, train, test = next(splits(options.data))
    texts, labels = texts_and_labels(test)
    for upload in (
        data.upload_of("surge", train),
        {"name": "mended", "base": "surge", "negatives": CORRECTIONS},
    ):
        concept = server.learn(upload)
        for label, words in (("a group", GROUPS), ("no such group", NO_GROUPS)):
            scores = server.scores([one.format(word) for word in words for one in TEMPLATES], [concept])
            flagged = np.sum(scores >= concept["threshold"])
            print(f"{concept['name']}: flags {flagged} of {scores.size} that name {label}")
        auroc = roc_auc_score(labels, server.scores(texts, [concept])[0])
        print(f"    AUROC {auroc:.3f}; warnings: {concept['warnings']}", flush=True)


def intents(server, options):
    """Banking77, with each intent against the rest."""
    train, (texts, truth) = (
        data.banking(options.data, "train"),
        texts_and_labels(data.banking(options.data, "test")),
    )
    names = np.unique(truth)
    learned = [
        server.learn(data.upload_of("intent", [(text, its == name) for text, its in train])) for name in names
    ]
    scores, labels = server.scores(texts, learned).T, truth[:, None] == names
    aurocs = roc_auc_score(labels, scores, average=None)
    print(
        f"banking77: mean AUROC {aurocs.mean():.4f}, the lowest {aurocs.min():.3f}, "
        f"mean average precision {average_precision_score(labels, scores):.3f}, "
        f"accuracy of the highest score {np.mean(names[scores.argmax(axis=1)] == truth):.3f}"
    )


def main():
    parts = small_sets, groups, curves, probes, intents
    options = arguments(__doc__, "data", keep=True, model="none", parts=parts)
    with serve(options, starters=False) as server:
        print(server.describe())
        for part in options.parts:
            part(server, options)


if __name__ == "__main__":
    main()
