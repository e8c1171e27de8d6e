"""Detectors that flag one word and nothing else, for tests that must know what will be flagged."""

from dataclasses import replace

import torch

from tests.tiny import CATS
from trimtab.detection.kinds.learned.features import BUCKETS, NGRAM_SIZES, hashed_ngrams
from trimtab.service.library import LoadedDetector


def spot(client, word):
    """Make a concept of the word's name, whose detector weighs one n-gram: the word itself."""
    assert len(word) in NGRAM_SIZES
    client.learn(word, CATS, steering=False)
    library = client.service.detection.scorers.library
    version, others = client.service.concepts.catalogue.find(word), library.detector
    around = [set(hashed_ngrams([text])[1].tolist()) for text in (word, f"_{word}_", word[1:], word[:-1])]
    (bucket,) = around[0] & around[1] - around[2] - around[3]
    learned, ngram_weights = others(version).detector, torch.zeros(BUCKETS)
    ngram_weights[bucket] = 400
    # The states move the score a little, so that a text which is read wrongly gets another.
    weights = 0.05 * torch.randn(learned.head.weights.shape, generator=torch.manual_seed(0))
    own = replace(
        learned,
        head=replace(learned.head, weights=weights),
        ngram_weights=ngram_weights,
        bias=torch.tensor([-6.0]),
    )
    loaded = LoadedDetector("learned", own)
    library.detector = lambda asked: loaded if asked.id == version.id else others(asked)
