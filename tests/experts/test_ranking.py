import random
from itertools import islice

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.driving import finish, random_steering
from tests.tiny import BOATS, CATS
from trimtab.engine.inspector import Row
from trimtab.experts.expertise import auroc, average_precision
from trimtab.experts.ranking import rank
from trimtab.experts.responses import Responses


def responses(runner, sentences):
    source, blocks = Responses(runner, sentences), []
    for block in range(len(runner.model.stream.outputs)):
        blocks.append((yield from source.of_block(block)))
    return torch.cat(blocks, dim=1)


def plain_responses(model, stock, sentences):
    prefix, layers = model.tokenizer.prefix, [site.name for site in model.units.sites]
    return torch.stack([stock.outputs(prefix + one, layers)[len(prefix) :].amax(dim=0) for one in sentences])


@pytest.mark.parametrize("seed", range(40))
def test_ap_and_auroc_equal_scikit_learns_on_random_data_with_ties(seed):
    rng = np.random.default_rng(seed)
    positives, negatives = rng.choice([1, 2, 7, 50], size=2)
    levels = rng.choice([1, 2, 5, 30, 10**6])
    z = (rng.integers(levels, size=(6, positives + negatives)) - levels // 2).astype(np.float32)
    z[z == 0] *= rng.choice([-1, 1], size=(z == 0).sum())  # -0 ties with 0
    labels = np.arange(positives + negatives) < positives
    sides = [torch.from_numpy(np.sort(z[:, side])).contiguous() for side in (labels, ~labels)]
    assert average_precision(*sides).tolist() == pytest.approx(
        [average_precision_score(labels, u) for u in z]
    )
    assert auroc(*sides).tolist() == pytest.approx([roc_auc_score(labels, u) for u in z])


@pytest.mark.parametrize("seed", range(20))
def test_a_unit_that_reaches_the_ap_asked_for_is_never_skipped(seed):
    rng = np.random.default_rng(seed)
    on, off = (rng.normal(size=(200, rng.choice([1, 16, 17, 90]))) for _ in range(2))
    on = on + rng.normal(size=(200, 1))
    sides = [torch.from_numpy(np.sort(side.round(seed % 3))).float() for side in (on, off)]
    exact = average_precision(*sides)
    needed = exact.sort().values[180].item()
    some = average_precision(*sides, at_least=needed)
    assert torch.equal(some[exact >= needed], exact[exact >= needed])
    assert ((some == exact) | (some == 0)).all()
    assert (some == 0).any()


def test_a_ranking_pauses_after_each_block_of_each_slice_and_other_passes_may_come_between(engine):
    sentences = [[token] * 200 for token in range(1, 9)]
    edit, _ = random_steering(engine.model, 0, k=200)

    def interrupted(runner):
        work, pauses = responses(runner, sentences), 0
        try:
            while True:
                yield next(work)
                runner.hidden_states([Row([3, 4], edit)])
                pauses += 1
        except StopIteration as done:
            return done.value, pauses, len(list(runner.batches([201] * 8, 2 * runner.batch_tokens)))

    z, pauses, slices = finish(engine, interrupted)
    assert torch.equal(z, finish(engine, responses, sentences=sentences))
    assert pauses == 2 * slices


def test_a_response_is_the_maximum_over_the_sentences_own_tokens_whatever_its_batch(engine, stock):
    rng = random.Random(0)
    sentences = [rng.choices(range(1, 300), k=rng.choice([1, 2, 9, 9, 40, 300])) for _ in range(30)]
    together = finish(engine, responses, sentences=sentences).cpu()
    alone = torch.cat([finish(engine, responses, sentences=[one]) for one in sentences]).cpu()
    assert torch.allclose(together, alone, atol=1e-4)
    assert torch.allclose(together, plain_responses(engine.model, stock, sentences), atol=1e-4)


def test_the_ranking_is_the_papers(engine, stock):
    rng, model = random.Random(0), engine.model
    # No token twice: sentences that share one tie in the first block, and rounding would break those ties.
    tokens = iter(rng.sample(range(1, 300), 299))
    sentences = [list(islice(tokens, rng.randint(2, 6))) for _ in range(60)]
    z, labels = plain_responses(model, stock, sentences).numpy(), np.arange(60) < 25
    aps = [average_precision_score(labels, column) for column in z.T]

    experts = finish(engine, rank, positives=sentences[:25], negatives=sentences[25:], keep=30)
    assert [expert.rank for expert in experts] == list(range(1, 31))
    assert [expert.ap for expert in experts] == pytest.approx(sorted(aps, reverse=True)[:30], abs=1e-6)
    for expert in experts:
        number = model.units.number(expert.layer, expert.unit)
        assert expert.ap == pytest.approx(aps[number], abs=1e-6)
        assert expert.auroc == pytest.approx(roc_auc_score(labels, z[:, number]), abs=1e-6)
        assert expert.on_mean == pytest.approx(z[labels, number].mean(), abs=1e-4)


def test_of_units_that_tie_the_one_with_the_wider_gap_goes_first(engine, stock):
    model = engine.model
    cats, boats = ([model.tokenizer.encode(text) for text in side] for side in (CATS, BOATS))
    experts = finish(engine, rank, positives=cats, negatives=boats, keep=10**6)
    perfect = [model.units.number(expert.layer, expert.unit) for expert in experts if expert.ap == 1]
    on, off = (plain_responses(model, stock, side)[:, perfect].numpy() for side in (cats, boats))
    gaps = (on.mean(axis=0) - off.mean(axis=0)) / np.sqrt(on.var(axis=0) + off.var(axis=0) + 1e-20)
    clear = gaps[gaps < 100]  # beyond that the spread is only rounding
    assert len(experts) == model.units.count
    assert len(clear) > 5
    assert clear.tolist() == pytest.approx(sorted(clear, reverse=True), rel=1e-3)
