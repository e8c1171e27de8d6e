import asyncio
from dataclasses import replace

import pytest
import torch

from trimtab.detection.heads import Head
from trimtab.detection.kinds.learned.detector import Detector, Stacked
from trimtab.detection.kinds.learned.features import BUCKETS
from trimtab.detection.scorer import Scorer
from trimtab.detection.text.segments import Segmenter
from trimtab.engine.loading import load_encoder
from trimtab.engine.serving.reader_thread import ReaderThread


@pytest.fixture(scope="session")
def reader(tiny_reader):
    with ReaderThread(load_encoder(tiny_reader, "auto", "float32", None), max_queue=64) as reader:
        yield reader


@pytest.fixture(scope="session")
def segmenter(reader):
    return Segmenter(reader.info)


@pytest.fixture(scope="session")
def members(reader):
    """Two detectors of random weights."""
    random, shape = torch.manual_seed(0), (len(reader.info.depths) + 1, 32)
    return [
        Detector(
            head=Head(
                centre=0.1 * torch.randn(shape, generator=random),
                spread=1 + torch.rand(shape, generator=random),
                weights=torch.randn(shape, generator=random),
            ),
            ngram_weights=3 * torch.randn(BUCKETS, generator=random),
            bias=torch.zeros(1),
        )
        for _ in range(2)
    ]


@pytest.fixture(scope="session")
def scorer(reader, segmenter, members):
    return Scorer(reader, segmenter, Stacked(reader, members), [0, 1], [0.5, 0.5], 10**7, 10**6, "tests")


@pytest.fixture(scope="session")
def detect(scorer):
    def detect(*texts, spans=False, **changes):
        changed = replace(scorer, places=range(len(changes.get("thresholds", scorer.places))), **changes)
        return [list(found.values()) for found in asyncio.run(changed.detect(texts, spans))]

    return detect
