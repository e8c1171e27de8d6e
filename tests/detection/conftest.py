import asyncio
from dataclasses import replace

import pytest
import torch

from trimtab.detection.detector import Detector, Detectors
from trimtab.detection.features import BUCKETS
from trimtab.detection.panels import ReaderPanel
from trimtab.detection.text.segments import Segmenter
from trimtab.engine.encoder_engine import EncoderEngine
from trimtab.engine.loading import load_encoder


@pytest.fixture(scope="session")
def encoder(tiny_reader):
    with EncoderEngine(load_encoder(tiny_reader, "auto", "float32", None), max_queue=64) as encoder:
        yield encoder


@pytest.fixture(scope="session")
def segmenter(encoder):
    return Segmenter(encoder.info)


@pytest.fixture(scope="session")
def members(encoder):
    """Two detectors of random weights."""
    random, shape = torch.manual_seed(0), (len(encoder.info.depths) + 1, 32)
    return [
        Detector(
            centre=0.1 * torch.randn(shape, generator=random),
            spread=1 + torch.rand(shape, generator=random),
            weights=torch.randn(shape, generator=random),
            ngram_weights=3 * torch.randn(BUCKETS, generator=random),
            bias=torch.zeros(1),
            background_scores=torch.empty(0),
        )
        for _ in range(2)
    ]


@pytest.fixture(scope="session")
def panel(encoder, segmenter, members):
    return ReaderPanel(encoder, segmenter, Detectors(members), [0.5, 0.5])


@pytest.fixture(scope="session")
def detect(panel):
    def detect(*texts, spans=False, **changes):
        return asyncio.run(replace(panel, **changes).detect(texts, spans, 10**6, "tests"))

    return detect
