"""Guessing tokens saves passes, and changes nothing that is written."""

import asyncio
from dataclasses import replace
from unittest.mock import Mock, patch

import pytest

from tests.driving import collect, generate, open_engine, random_request
from tests.engine.test_controllers import Script
from trimtab.engine.cpu import device
from trimtab.engine.sampling import NOT_FINITE
from trimtab.engine.writer import Halt, Options, Rewind
from trimtab.errors import ComputationFailed


@pytest.fixture(scope="module")
def engine(folder):
    with patch.object(device, "_SMALL_MODELS", range(10**6)), open_engine(folder) as engine:
        if not engine._steps.guesser:
            pytest.skip("only the CPU's kernels guess")
        yield engine


def changed(engine, **changes):
    return patch.object(engine, "_steps", replace(engine._steps, **changes))


def test_one_pass_gives_several_tokens(engine):
    with changed(engine, execute=(counted := Mock(wraps=engine._steps.execute))):
        assert len(generate(engine, [5, 6], None, Options(61, 0))) == 61
    assert 11 <= counted.call_count < 20


@pytest.mark.parametrize("guess", [None, 7, NOT_FINITE], ids=["its own", "wrong", "not finite"])
def test_tokens_and_log_probabilities_keep_their_bits(engine, guess):
    requests = [random_request(engine.model, seed) for seed in range(12)]
    requests = [
        (prompt, edit, replace(options, logprobs=2, stop=("e ",))) for prompt, edit, options in requests
    ]

    async def in_pairs():
        pairs = zip(requests[::2], requests[1::2], strict=True)
        found = [await asyncio.gather(*(collect(engine, *one) for one in pair)) for pair in pairs]
        return [sorted(deltas, key=lambda delta: delta.index) for pair in found for deltas in pair]

    guesser = engine._steps.guesser
    if guess:
        guesser = replace(guesser, execute=lambda rows, *_: (None, [guess] * len(rows)))
    with changed(engine, guesser=guesser):
        guessed = asyncio.run(in_pairs())
    with changed(engine, guesser=None):
        assert guessed == asyncio.run(in_pairs())


def test_a_controller_sees_each_token_and_may_rewind_halt_or_fail_among_guessed_ones(engine):
    def written():
        script = Script({3: Rewind(1, 2), 4: Rewind(1, 1), 9: Rewind(5, 5), 14: Halt(9)})
        return generate(engine, [5, 6], None, Options(30, 0, logprobs=0), [script]), script.reviews

    guessed = written()
    with changed(engine, guesser=None):
        assert guessed == written()
    with pytest.raises(ComputationFailed):
        generate(engine, [5, 6], None, Options(30, 0), [script := Script({3: ValueError()})])
    assert script.reviews == 3
