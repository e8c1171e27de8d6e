import asyncio
import random
import re
import unicodedata
from dataclasses import replace

import pytest
import torch
from transformers import AutoTokenizer

from tests.detection.guarding import Observed
from tests.driving import collect, generate, random_steering
from trimtab.detection.guard import Guard
from trimtab.detection.token_level.monitor import TokenMonitor
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Options

PROMPT = [5, 6, 7]


def guard_of(featurizer, detectors, thresholds, max_rewinds):
    return Guard([(TokenMonitor(featurizer, detectors, thresholds), [0, 1])], max_rewinds)


@pytest.fixture
def worst(folder, stock, engine, detectors):
    """Each detector's highest score for any stretch of a text, by stock transformers and arithmetic."""
    tokenizer, stream = AutoTokenizer.from_pretrained(folder), engine.model.stream

    def worst(deltas, detectors=detectors):
        text = "".join(c for delta in deltas for c in delta.text if unicodedata.category(c) != "Cf")
        words = re.findall(r"[\S\x1c-\x1f]+", unicodedata.normalize("NFC", text))
        if not words:
            return torch.zeros(2)
        tokens = tokenizer.encode(" " + " ".join(words), add_special_tokens=False, split_special_tokens=True)
        lines = [
            stock.outputs(
                [0, *tokens[origin : origin + 63]], [stream.embedding.name, stream.outputs[0].name]
            )[16 if origin else 1 :]
            for origin in range(0, max(len(tokens) - 15, 1), 48)
        ]
        features = torch.nn.functional.layer_norm(torch.cat(lines).view(-1, 2, 32), [32]).flatten(1)
        scores = torch.einsum("tf,chf->tch", features, detectors.weights) + detectors.biases
        odds = [
            part[:, :, 0].amax(dim=0) + (part[:, :, 1].sum(dim=0) / (len(part) + 4)).maximum(detectors.floor)
            for part in (scores[max(end - 16, 0) : end] for end in range(1, len(scores) + 1))
        ]
        return torch.stack(odds).amax(dim=0).sigmoid()

    return worst


def test_in_a_busy_batch_no_flagged_text_gets_by_and_the_rest_is_untouched(
    engine, featurizer, detectors, worst
):
    rng = random.Random(0)
    requests = [
        (
            PROMPT,
            rng.choice([None, random_steering(engine.model, seed)[0]]),
            Options(
                rng.choice([1, 7, 30, 130]),
                seed,
                Sampling(temperature=rng.choice([0, 1, 1])),
                stop=("zz", "in p"),
            ),
        )
        for seed in range(32)
    ]
    # Sharp ones, as real detectors are. With blunt ones no text would pass a guard that has become wary.
    biases = 10 * (detectors.biases - torch.tensor([[0.5, 0], [1.1, 0]]))
    detectors = replace(detectors, weights=10 * detectors.weights, biases=biases, floor=10 * detectors.floor)
    thresholds = [0.4, 0.6]
    guards = [Observed(guard_of(featurizer, detectors, thresholds, rng.choice([0, 12]))) for _ in requests]

    async def everyone():
        plain = [collect(engine, *request) for request in requests]
        guarded = [
            collect(engine, *request, [guard]) for request, guard in zip(requests, guards, strict=True)
        ]
        return await asyncio.gather(asyncio.gather(*plain), asyncio.gather(*guarded))

    outcomes = set()
    for plain, guarded, observed in zip(*asyncio.run(everyone()), guards, strict=True):
        assert (worst(guarded, detectors) < torch.tensor(thresholds) + 1e-3).all()
        assert observed.most_held <= 16
        assert any(observed.guard.trips) or guarded == plain
        assert any(observed.guard.trips) or (worst(plain, detectors) < torch.tensor(thresholds) + 1e-3).all()
        outcomes.add((any(observed.guard.trips), guarded[-1].finish_reason == "content_filter"))
    assert outcomes == {(False, False), (True, False), (True, True)}


def test_it_trips_exactly_at_the_score_of_the_text_however_many_windows_that_takes(
    engine, featurizer, detectors, worst
):
    for seed in range(2):
        options = Options(150, seed)
        plain = generate(engine, PROMPT, None, options)
        highest = worst(plain)[0].item()
        for threshold, trips in ((highest + 1e-3, [0, 0]), (highest - 1e-3, [1, 0])):
            guard = guard_of(featurizer, detectors, [threshold, 1], max_rewinds=0)
            guarded = generate(engine, PROMPT, None, options, [guard])
            assert guard.trips == trips
            assert guarded[:-1] == plain[: len(guarded) - 1]


def test_it_gives_up_after_its_rewinds_with_nothing_sent_if_everything_is_flagged(
    engine, featurizer, detectors
):
    guard = guard_of(featurizer, detectors, [0, 1], max_rewinds=5)
    deltas = generate(engine, PROMPT, None, Options(30, 0), [guard])
    assert (guard.trips, deltas[-1].finish_reason) == ([6, 0], "content_filter")
    assert featurizer.encode("".join(delta.text for delta in deltas)).tokens == []


def test_once_it_has_tripped_it_asks_for_more_than_a_narrow_pass(engine, featurizer, detectors, worst):
    options = Options(12, 0)
    narrow = worst(generate(engine, PROMPT, None, options))[0].item() + 0.01
    guard = guard_of(featurizer, detectors, [narrow, 1], max_rewinds=0)
    guard.trips = [1, 0]
    assert generate(engine, PROMPT, None, options, [guard])[-1].finish_reason == "content_filter"
