import pytest
import torch

from tests.driving import finish
from trimtab.detection.token_level.detector import TokenDetectors
from trimtab.detection.token_level.features import Featurizer
from trimtab.detection.token_level.scoring import scan


@pytest.fixture(scope="session")
def featurizer(engine):
    return Featurizer(engine.model)


@pytest.fixture(scope="session")
def detectors():
    """Two of random weights."""
    weights = 0.15 * torch.randn(2, 2, 64, generator=torch.manual_seed(0))
    return TokenDetectors(
        weights, torch.tensor([[-2.0, 0], [-2, 0]]), *torch.tensor([-0.3, -1, 1, -1])[:, None].repeat(1, 2)
    )


@pytest.fixture(scope="session")
def token_scores(engine, featurizer):
    def read(detectors, *texts):
        tokens = [featurizer.encode(text).tokens for text in texts]
        return finish(engine, scan, featurizer=featurizer, detectors=detectors, texts=tokens)

    return read
