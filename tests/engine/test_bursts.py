"""A burst gives each choice what single steps would give it."""

import asyncio
import random

import pytest

from tests.tiny import save_model
from trimtab.engine.sampling import NOT_FINITE
from trimtab.engine.serving.bursts import burst
from trimtab.engine.serving.choice import Choice, Request
from trimtab.engine.writer import Options
from trimtab.errors import OutputNotFinite
from trimtab.model.checkpoint import read_checkpoint


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return read_checkpoint(save_model(tmp_path_factory.mktemp("ends"), ends=True)).info.tokenizer


def decoding(tokenizer, options):
    async def made():
        return Request([1], None, options)

    choice = Choice(asyncio.run(made()), 0, tokenizer)
    choice.draft(tokenizer.encode("a")[0], None)
    choice.cached = 1
    return choice


@pytest.mark.parametrize("seed", range(5))
def test_ends_stop_strings_split_characters_and_failures_fall_where_they_would(tokenizer, seed):
    rng, tokens = random.Random(seed), [*tokenizer.encode("the cat sat on the mat " * 4 + "é"), 0, NOT_FINITE]
    options = [Options(rng.choice([3, 7, 20]), 0, stop=rng.choice([(), (), ("t o",)])) for _ in range(40)]
    steps = [rng.choices(tokens, k=len(options)) for _ in range(6)]
    choices = [decoding(tokenizer, one) for one in options]
    messages = burst(lambda *_: steps, choices)
    for choice, its, drawn in zip(choices, options, zip(*steps, strict=True), strict=True):
        single, failed = decoding(tokenizer, its), False
        for token in drawn:
            if (failed := token == NOT_FINITE) or single.draft(token, None):
                break
        found = [item for request, item in messages if request is choice.request]
        assert failed == isinstance(found[-1], OutputNotFinite)
        assert found[: len(found) - failed] == single.settle(single.review())
        assert (choice.tokens, choice.cached) == (single.tokens, len(single.tokens) - 1)


@pytest.mark.parametrize("option", [{"logprobs": 0}, {"exclusive": True}])
def test_one_choice_that_needs_single_steps_gets_them(tokenizer, option):
    choices = [decoding(tokenizer, Options(9, 0, **(option if at == 3 else {}))) for at in range(9)]
    assert burst(lambda *_: [[5] * 9], choices) is None
