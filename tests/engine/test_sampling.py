import pytest
import torch
from transformers import (
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from trimtab.engine.sampling import Draw, Sampling, sample

LOGITS = torch.tensor([1.0, -0.5, 2.0, 0.3, -2.0, 1.4, 0.0, -1.0])
HISTORY = [2, 1, 2]
DRAWS = 20_000


def frequencies(draws):
    return torch.tensor(sample(LOGITS.expand(len(draws), -1), draws)).bincount(minlength=8) / len(draws)


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(top_k=0),
        Sampling(top_k=3),
        Sampling(top_k=999, temperature=2.5),
        Sampling(top_k=0, top_p=0.7),
        Sampling(repetition_penalty=2.0, temperature=0.6, top_k=5, top_p=0.9),
    ],
)
def test_draws_follow_the_distribution_that_transformers_gives(sampling):
    scores = LOGITS[None]
    for stage in (
        RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty),
        TemperatureLogitsWarper(sampling.temperature),
        TopKLogitsWarper(sampling.top_k or 8),
        TopPLogitsWarper(sampling.top_p),
    ):
        scores = stage(torch.tensor([HISTORY]), scores)
    expected = scores[0].softmax(dim=0)
    seen = frequencies([Draw(sampling, seed, 0, HISTORY) for seed in range(DRAWS)])
    assert torch.allclose(seen, expected, atol=0.012)
    assert torch.equal(seen == 0, expected == 0)


def test_choices_and_positions_each_get_noise_of_their_own():
    for draws in (
        [Draw(Sampling(), 7, choice, HISTORY) for choice in range(DRAWS)],
        [Draw(Sampling(), 7, 0, range(position)) for position in range(DRAWS)],
    ):
        assert torch.allclose(frequencies(draws), LOGITS.softmax(dim=0), atol=0.012)


@pytest.mark.parametrize(
    "sampling",
    [Sampling(temperature=0), Sampling(temperature=5e-324), Sampling(top_p=5e-324), Sampling(top_k=1)],
)
def test_the_extremes_are_greedy(sampling):
    assert frequencies([Draw(sampling, seed, 0, []) for seed in range(50)])[2] == 1


def test_a_row_draws_the_same_whatever_its_neighbours_ask_for():
    logits = torch.randn(60, 1000, generator=torch.Generator().manual_seed(0)).round()  # ties, as in bfloat16
    kinds = [
        Sampling(),
        Sampling(top_k=0),
        Sampling(top_k=300, top_p=0.5),
        Sampling(1.5, 0),
        Sampling(top_k=90),
    ]
    draws = [Draw(kinds[row % 5], row, 0, HISTORY) for row in range(60)]
    assert sample(logits, draws) == [sample(logits[[row]], [draws[row]])[0] for row in range(60)]
