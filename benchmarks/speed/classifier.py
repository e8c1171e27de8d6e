"""A classifier of BERT's shape, against transformers' own on sorted batches, which is what Detoxify runs.

Every text gets the whole pass: the screen, which spares ordinary texts, needs real weights.
"""

import random
from functools import partial

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.rounds import seconds, show, take_turns
from benchmarks.speed.shapes import random_classifier
from trimtab.engine.loading import encoders_device, load_classifier

_BATCH = 64
_CALLS = 512  # texts for each measure


@torch.inference_mode()
def stock(network, tokenizer, texts):
    texts, found = sorted(texts, key=len), []
    for start in range(0, len(texts), _BATCH):
        inputs = tokenizer(texts[start : start + _BATCH], padding=True, return_tensors="pt")
        found.append(network(**inputs.to(network.device)).logits.sigmoid().cpu())
    return found


def in_calls(read, texts, size):
    for start in range(0, len(texts), size):
        read(texts[start : start + size])


def main(options):
    rng, device = random.Random(0), encoders_device("auto", options.dtype)
    lengths = [min(round(rng.lognormvariate(3, 0.7)) + 1, 200) for _ in range(4 * _CALLS)]
    texts = [" ".join(map(str, rng.sample(range(1, 30_000), length))) for length in lengths]
    with random_classifier() as folder:
        ours = load_classifier(folder, device)
        network = AutoModelForSequenceClassification.from_pretrained(folder).to(device.place)
        theirs = partial(stock, network, AutoTokenizer.from_pretrained(folder))
        print(
            f"on {device.place} in {device.precision}, with {sum(lengths) / len(lengths):.0f} tokens a text"
        )
        for size, count in ((1, _CALLS // 8), (16, _CALLS), (len(texts), len(texts))):
            taken = take_turns(
                options.rounds,
                ours=partial(seconds, in_calls, ours, texts[:count], size),
                theirs=partial(seconds, in_calls, theirs, texts[:count], size),
            )
            show(f"{size} a call, texts/s", count / taken["ours"])
            show(f"{size} a call, over transformers", taken["theirs"] / taken["ours"])
