"""What the screen costs: the default policy's flags and AUROC, with it and without."""

import random

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import data
from benchmarks.day_one import highest, moderate
from benchmarks.harness import arguments
from benchmarks.waits.table import without_model

SAMPLED = 600
LONGER = "The invoice for March is attached and {} so please pay it by Friday."


def main():
    options = arguments(__doc__, "data")
    folder = options.data
    sets = {
        "chat": data.convabuse(folder, "test"),
        "OffensEval": data.offensive(folder, "test"),
        "Davidson": data.davidson(folder)[1::2],
        "EDOS": data.edos(folder, "dev"),
    }
    short = [(text, label) for its in sets.values() for text, label in its if len(text.split()) <= 10]
    sets["short ones in a longer sentence"] = [
        (LONGER.format(text.strip(".!? ")), label) for text, label in short
    ]
    with without_model(options) as screened, without_model(options, screen=False) as exact:
        for name, labelled in sets.items():
            texts, labels = zip(*random.Random(0).sample(labelled, SAMPLED), strict=True)
            found = moderate(screened, texts), moderate(exact, texts)
            ours, theirs = (np.array([one["flagged"] for one in its]) for its in found)
            half, exact_half = (np.array(highest(its)) >= 0.5 for its in found)
            print(
                f"{name}: {sum(theirs & ~ours)} of {sum(theirs)} flags lost, and at 0.5, "
                f"{sum(exact_half & ~half)} of {sum(exact_half)}; "
                + "AUROC {:.3f} for {:.3f}".format(*(roc_auc_score(labels, highest(its)) for its in found)),
                flush=True,
            )


if __name__ == "__main__":
    main()
