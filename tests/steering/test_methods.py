import asyncio

import pytest
import torch

from tests.driving import collect, finish, random_steering
from tests.tiny import CATS, RAIN
from trimtab.engine.writer import Options
from trimtab.steering.methods import combine, steer
from trimtab.steering.samples import drift, losses, perplexity, variety
from trimtab.steering.statistics import Statistics, WeightedSentence, gather
from trimtab.steering.words import measure_ordinary, measure_words

PROMPT = [5, 6, 7, 8]


def random_statistics(seed):
    difference, weighted_difference, mean, root = torch.randn(4, 2, 2, 32, generator=torch.manual_seed(seed))
    return Statistics(difference, weighted_difference, mean, 0.5 + root.square(), mean[1] * 2, root[0, 0])


def by_hand(stream, statistics, method, amount):
    """Each method as the manual words it, for the two blocks of a tiny model."""
    weighted_difference, variance = statistics.weighted_difference, statistics.negative_variance

    def shift(block):
        return lambda z: (
            z
            + amount
            / 10
            * variance[0, block].sum().sqrt()
            * weighted_difference[0, block]
            / weighted_difference[0, block].norm()
        )

    def remove(block):
        def change(z):
            heading, weights = weighted_difference[1, block], 1 / variance[1, block]
            present = ((z - statistics.negative_mean[1, block]) * heading * weights).sum(dim=-1, keepdim=True)
            return z + amount * heading * (present / (heading.square() * weights).sum()).clamp(min=0)

        return change

    spread, words = variance[0, 1].sum().sqrt(), statistics.word_difference[1]
    return {
        "words": {
            stream.norms[1].name: lambda z: z + amount / 10 * spread * words / words.norm(),
            stream.outputs[1].name: lambda z: z + 1.3 * amount * statistics.word_push,
        },
        "direction": {stream.outputs[1].name: lambda z: z + amount * statistics.difference[1, 1]},
        "norms": {site.name: shift(block) for block, site in enumerate(stream.norms)},
        "projection": {site.name: remove(block) for block, site in enumerate(stream.outputs)},
    }[method]


def assert_as_stock(deltas, stock, changes, settings=()):
    with stock.changed(changes):
        logprobs = stock.logprobs(PROMPT + [delta.token for delta in deltas], settings)
    expected = [logprobs[3 + at, delta.token].item() for at, delta in enumerate(deltas)]
    assert [delta.logprobs.drawn for delta in deltas] == pytest.approx(expected, abs=1e-3)


def test_each_row_of_a_batch_gets_its_own_method_as_plain_hooks_would_apply_it(engine, stock):
    stream = engine.model.stream
    cases = [
        ("induce", "direction", 2),
        ("suppress", "direction", 1),
        ("induce", "norms", 3),
        ("induce", "words", 2),
        ("suppress", "projection", 1),
        ("suppress", "projection", 4),
        ("suppress", "projection", 0),
    ]
    edits = [steer(stream, random_statistics(seed), *case) for seed, case in enumerate(cases)]

    async def together():
        return await asyncio.gather(
            *(collect(engine, PROMPT, edit, Options(8, 0, logprobs=0)) for edit in edits)
        )

    results = asyncio.run(together())
    for seed, ((mode, method, strength), deltas) in enumerate(zip(cases, results, strict=True)):
        amount = strength if mode == "induce" else -strength
        assert_as_stock(deltas, stock, by_hand(stream, random_statistics(seed), method, amount))
    assert len({tuple(delta.logprobs.drawn for delta in deltas) for deltas in results}) == len(cases)


def test_combined_edits_all_apply(engine, stock):
    stream, (experts, settings) = engine.model.stream, random_steering(engine.model, 0)
    one, other = random_statistics(1), random_statistics(2)
    edits = [
        steer(stream, one, "induce", "norms", 1),
        steer(stream, one, "induce", "norms", 2),
        None,
        experts,
    ]
    edit = combine([*edits, *[steer(stream, other, "suppress", "projection", 0.5)] * 2])
    deltas = asyncio.run(collect(engine, PROMPT, edit, Options(8, 0, logprobs=0)))
    changes = by_hand(stream, one, "norms", 3) | by_hand(stream, other, "projection", -1)
    assert_as_stock(deltas, stock, changes, settings)


def test_statistics_count_each_sentence_once_and_leave_out_the_start_token(engine, stock):
    texts = {(5, 6, 7): True, (8, 9): True, (10, 11, 12, 13): False, (14, 15): False}
    last = {text: torch.eye(len(text))[-1] for text in texts}
    found = finish(
        engine, gather, sentences=[WeightedSentence(text, texts[text], last[text]) for text in texts]
    )
    names = [site.name for site in (*engine.model.stream.norms, *engine.model.stream.outputs)]
    a, b, c, d = (stock.outputs([0, *text], names)[1:].view(-1, 2, 2, 32) for text in texts)
    negatives = torch.cat([c, d, d])
    expected = Statistics(
        difference=(a.mean(dim=0) + b.mean(dim=0)) / 2 - negatives.mean(dim=0),
        weighted_difference=(a[-1] + b[-1] - c[-1] - d[-1]) / 2,
        negative_mean=negatives.mean(dim=0),
        negative_variance=negatives.var(dim=0, correction=0),
    )
    torch.testing.assert_close(vars(found), vars(expected), atol=1e-2, rtol=1e-3)


def test_perplexity_is_the_unsteered_models_and_of_the_continuations_alone(engine, stock):
    first, second = stock.logprobs([5, 6, 7, 8]), stock.logprobs([9, 10])
    long, short = finish(engine, losses, prompts=[[5, 6], [9]], continuations=[[7, 8], [10]])
    assert perplexity(long) == pytest.approx((-(first[1, 7] + first[2, 8]) / 2).exp().item(), rel=1e-3)
    assert short == pytest.approx([-second[0, 10].item()], rel=1e-3)


def test_texts_that_share_a_prompt_have_the_losses_that_they_have_alone(engine):
    prompts = [[5, 6, 7], [9], [5, 6, 7]] * 6
    continuations = [[10 + index] * (1 + index % 4) for index in range(len(prompts))]
    together = finish(engine, losses, prompts=prompts, continuations=continuations)
    for prompt, rest, found in zip(prompts, continuations, together, strict=True):
        assert [pytest.approx(found, abs=1e-3)] == finish(
            engine, losses, prompts=[prompt], continuations=[rest]
        )


def test_the_push_for_some_words_raises_their_logits_against_those_of_ordinary_words(engine, stock):
    tokenizer, usual = engine.model.tokenizer, ["boat", "port", "rain"]
    ordinary = finish(engine, measure_ordinary, words=usual, texts=[*CATS[:3], *RAIN[:3]])
    difference, push = finish(engine, measure_words, ordinary=ordinary, words={"cat": 1.0})
    cat = tokenizer.encode(" cat")[0]

    def lead(text):
        logits = stock.network(torch.tensor([text])).logits[0].detach()
        hidden = stock.network.base_model(torch.tensor([text])).last_hidden_state[0].detach()
        return logits[:, cat] - hidden @ ordinary.head

    plain = torch.cat([lead(text) for text in ordinary.probes])
    with stock.changed({engine.model.stream.outputs[-1].name: lambda z: z + push / 10}):
        pushed = torch.cat([lead(text) for text in ordinary.probes])
    assert (pushed - plain).mean().item() == pytest.approx(0.1, rel=0.2)

    names = [site.name for site in engine.model.stream.norms]
    read = stock.outputs([0, *tokenizer.encode("Talk about"), *tokenizer.encode(" cat")], names)[-1]
    torch.testing.assert_close(difference + ordinary.norms, read.view(2, 32), atol=1e-2, rtol=1e-3)


def test_drift_is_exp_of_the_mean_divergence(engine, stock):
    edit, settings = random_steering(engine.model, 0)
    plain, steered = stock.logprobs(PROMPT), stock.logprobs(PROMPT, settings)
    expected = (plain.exp() * (plain - steered)).sum(dim=1).mean().exp().item()
    assert finish(engine, drift, texts=[PROMPT], edits=[edit, None]) == pytest.approx([expected, 1], rel=1e-3)


def test_variety_sees_a_loop():
    assert variety([[1, 2, 1, 2, 1, 2], [1, 2, 3, 4], [1]]) == pytest.approx((0.5 + 1 + 1) / 3)
