import math
import random

import pytest
import torch
from transformers import (
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from trimtab.engine.sampling import NOT_FINITE, Draw, Sampling, chances, sample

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


def test_openais_penalties_and_bias_shift_the_logits_of_their_own_row_alone():
    shifted = Sampling(
        top_k=0, frequency_penalty=0.5, presence_penalty=0.25, logit_bias=((4, 3), (2, 1)), prompt_tokens=1
    )
    draws = [
        Draw(one, seed, 0, [0, *HISTORY]) for seed in range(DRAWS) for one in (shifted, Sampling(top_k=0))
    ]
    tokens = torch.tensor(sample(LOGITS.expand(len(draws), -1), draws)).view(DRAWS, 2)
    shifts = torch.tensor([0, -0.75, 1 - 1.25, 0, 3, 0, 0, 0])
    for drawn, logits in zip(tokens.T, (LOGITS + shifts, LOGITS), strict=True):
        assert torch.allclose(drawn.bincount(minlength=8) / DRAWS, logits.softmax(dim=0), atol=0.012)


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


def plain_draw(logits, draw):
    """The token and the chances, from a sorted vocabulary and Python's own integers."""
    options = draw.sampling
    scores = RepetitionPenaltyLogitsProcessor(options.repetition_penalty)(
        torch.tensor([draw.history]), logits
    )[0]
    scores[list(draw.refused)] = -torch.inf
    best, tokens = (x[: options.top_k or None] for x in scores.double().sort(descending=True, stable=True))
    shares = (best / options.temperature).softmax(dim=0)
    shares[shares.cumsum(dim=0) - shares >= options.top_p] = 0

    def race(token, share):
        x = (draw.key + token * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return share / -math.log((((x ^ x >> 31) >> 12) + 0.5) / 2**52)

    winner, _ = max(zip(tokens.tolist(), shares.tolist(), strict=True), key=lambda pair: race(*pair))
    return winner, torch.zeros(len(scores)).index_put((tokens,), (shares / shares.sum()).float())


@pytest.mark.parametrize("vocabulary", [5, 64, 130, 1021, 4100])
def test_a_mixed_batch_draws_what_sorting_each_rows_vocabulary_would(vocabulary):
    rng, generator = random.Random(vocabulary), torch.Generator().manual_seed(vocabulary)
    logits = (torch.randn(80, vocabulary, generator=generator) * 8).round() / 4 - 100  # with many ties
    logits[::3, -1] = -94  # beyond the last whole stretch
    values = [1.0, 1.02], [0.5, 1, 3], [0, 0, 1, 10, 64, 65, 700], [0.01, 0.61, 0.93, 1]
    draws = [
        Draw(Sampling(*map(rng.choice, values)), seed, 0, HISTORY, refused=rng.choice([(), [vocabulary - 1]]))
        for seed in range(80)
    ]
    tokens, expected = zip(*map(plain_draw, logits.split(1), draws), strict=True)
    assert sample(logits, draws) == list(tokens)
    torch.testing.assert_close(chances(logits, draws), torch.stack(expected))


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(top_k=0, top_p=0.5), Sampling(1.2, top_k=100)])
@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_a_row_that_is_not_finite_is_marked_and_spares_the_others(sampling, fault):
    logits = torch.randn(3, 300, generator=torch.Generator().manual_seed(0))
    draws = [Draw(sampling, seed, 0, HISTORY) for seed in range(3)]
    first, _, last = sample(logits, draws)
    logits[1, 7] = fault
    assert sample(logits, draws) == [first, NOT_FINITE, last]
