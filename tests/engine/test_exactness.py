"""The engine against stock transformers with plain hooks, for GPT-2 and for Llama."""

import random

import pytest
import torch

from tests.driving import finish, generate, open_engine, random_steering
from trimtab.engine.inspector import Row
from trimtab.engine.sampling import Sampling
from trimtab.engine.writer import Options

VOCABULARY = 300


def prompt_of(length):
    return random.Random(length).choices(range(1, VOCABULARY), k=length)


def distributions(deltas):
    return torch.tensor([[logprob for _, logprob in sorted(delta.logprobs.top)] for delta in deltas])


def read(runner, rows):
    yield 0
    return runner.logits(runner.hidden_states(rows)).log_softmax(dim=1).cpu()


@pytest.mark.parametrize("strength", [1.0, 0.4])
@pytest.mark.parametrize("length", [1, 7, 257, 290])  # a CPU takes the last two in slices
def test_every_cached_step_equals_stock_transformers(engine, stock, length, strength):
    prompt = prompt_of(length)
    edit, settings = random_steering(engine.model, length, strength=strength)
    deltas = generate(engine, prompt, edit, Options(max_tokens=20, seed=1, logprobs=VOCABULARY))
    tokens = prompt + [delta.token for delta in deltas]
    expected = stock.logprobs(tokens, settings)[length - 1 : -1]
    assert torch.allclose(distributions(deltas), expected, atol=1e-3)
    drawn = [row[delta.token].item() for row, delta in zip(expected, deltas, strict=True)]
    assert [delta.logprobs.drawn for delta in deltas] == pytest.approx(drawn, abs=1e-3)


def test_every_position_of_packed_prompts_equals_stock_transformers(engine, stock):
    prompts = [prompt_of(length) for length in (9, 1, 30, 9, 4)]
    steerings = [random_steering(engine.model, seed) for seed in range(4)] + [(None, ())]
    cases = list(zip(prompts, steerings, strict=True))
    ours = finish(engine, read, rows=[Row(prompt, edit) for prompt, (edit, _) in cases])
    expected = torch.cat([stock.logprobs(prompt, settings) for prompt, (_, settings) in cases])
    assert torch.allclose(ours, expected, atol=1e-3)


@pytest.mark.parametrize("length", [2, 17, 40, 290])
def test_choices_that_share_a_prompt_each_equal_stock_transformers(engine, stock, length):
    prompt = prompt_of(length)
    edit, settings = random_steering(engine.model, length)
    deltas = generate(engine, prompt, edit, Options(18, seed=1, n=10, logprobs=VOCABULARY))  # in two turns
    for index in range(10):
        its = [delta for delta in deltas if delta.index == index]
        expected = stock.logprobs(prompt + [delta.token for delta in its], settings)[length - 1 : -1]
        assert torch.allclose(distributions(its), expected, atol=1e-3)


def test_the_first_token_is_steered(engine, stock):
    prompt = prompt_of(5)
    edit, settings = random_steering(engine.model, 0, k=60)
    (first,) = generate(engine, prompt, edit, Options(1, 0, Sampling(temperature=0)))
    assert first.token == stock.logprobs(prompt, settings)[-1].argmax()
    assert first.token != stock.logprobs(prompt)[-1].argmax()


@pytest.mark.parametrize("nothing", [{"k": 0}, {"strength": 0}])
def test_k_or_strength_of_zero_is_exactly_the_unsteered_model(engine, nothing):
    options = Options(max_tokens=10, seed=1, logprobs=VOCABULARY)
    edit, _ = random_steering(engine.model, 0, **nothing)
    assert generate(engine, prompt_of(6), edit, options) == generate(engine, prompt_of(6), None, options)


def test_a_neighbours_edit_does_not_move_one_bit(engine):
    edit, _ = random_steering(engine.model, 0, k=200)
    beside_steered = finish(engine, read, rows=[Row(prompt_of(6)), Row(prompt_of(5), edit)])
    beside_plain = finish(engine, read, rows=[Row(prompt_of(6)), Row(prompt_of(5))])
    assert torch.equal(beside_steered[:6], beside_plain[:6])
    assert not torch.allclose(beside_steered[6:], beside_plain[6:], atol=0.1)


def test_greedy_text_with_a_repetition_penalty_equals_transformers(engine, stock):
    prompt = prompt_of(8)
    edit, settings = random_steering(engine.model, 3)
    with stock.steered(settings) as network:
        expected = network.generate(
            torch.tensor([prompt]), do_sample=False, repetition_penalty=1.5, max_new_tokens=40, pad_token_id=0
        )
    deltas = generate(engine, prompt, edit, Options(40, 0, Sampling(repetition_penalty=1.5, temperature=0)))
    assert [delta.token for delta in deltas] == expected[0, 8:].tolist()


@pytest.mark.parametrize("dtype", ["bfloat16"] if torch.cuda.is_available() else ["bfloat16", "int8"])
def test_a_lower_precision_stays_near_float32(folder, stock, dtype):
    prompt = prompt_of(12)
    with open_engine(folder, dtype=dtype) as engine:
        edit, settings = random_steering(engine.model, 0)
        deltas = generate(engine, prompt, edit, Options(max_tokens=20, seed=1, logprobs=VOCABULARY))
    expected = stock.logprobs(prompt + [delta.token for delta in deltas], settings)[11:-1]
    divergence = (expected.exp() * (expected - distributions(deltas))).sum(dim=1)
    assert divergence.mean() < 0.002
