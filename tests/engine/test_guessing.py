"""Guessing tokens saves passes, and changes nothing that is written."""

import asyncio
from dataclasses import replace
from unittest.mock import Mock, patch

import pytest

from tests.driving import collect, generate, open_engine, random_request
from tests.engine.test_controllers import Script
from trimtab.engine.sampling import NOT_FINITE
from trimtab.engine.writer import Halt, Options, Rewind
from trimtab.errors import ComputationFailed


@pytest.fixture(scope="module")
def engine(folder):
    """The model guesses for itself here. OpenVINO's own tests have its copy in 8 bits do so."""
    with (
        open_engine(folder) as engine,
        changed(engine, execute=engine._runner.execute, guess=engine._runner.execute),
    ):
        yield engine


def changed(engine, **changes):
    return patch.object(engine._backend, "steps", replace(engine._backend.steps, **changes))


def same(found, expected):
    """A pass for several tokens rounds differently than one for each."""
    assert [replace(one, logprobs=None) for one in found] == [replace(one, logprobs=None) for one in expected]
    logprobs = [[one.logprobs.drawn for one in deltas if one.logprobs] for deltas in (found, expected)]
    assert logprobs[0] == pytest.approx(logprobs[1], abs=1e-4)


def test_one_pass_gives_several_tokens(engine):
    with changed(engine, execute=(counted := Mock(wraps=engine._runner.execute)), decode=None):
        assert len(generate(engine, [5, 6], None, Options(61, 0))) == 61
    assert counted.call_count == 1 + 60 // 5


@pytest.mark.parametrize("guess", [None, 7, NOT_FINITE], ids=["its own", "wrong", "not finite"])
def test_tokens_and_log_probabilities_are_those_without_guessing(engine, guess):
    requests = [random_request(engine.model, seed) for seed in range(12)]
    requests = [
        (prompt, edit, replace(options, logprobs=2, stop=("e ",))) for prompt, edit, options in requests
    ]

    async def in_pairs():
        pairs = zip(requests[::2], requests[1::2], strict=True)
        found = [await asyncio.gather(*(collect(engine, *one) for one in pair)) for pair in pairs]
        return [one for pair in found for its in pair for one in sorted(its, key=lambda one: one.index)]

    with changed(
        engine, guess=(lambda rows, *_: (None, [guess] * len(rows))) if guess else engine._runner.execute
    ):
        guessed = asyncio.run(in_pairs())
    with changed(engine, guess=None):
        same(guessed, asyncio.run(in_pairs()))


def test_a_controller_sees_each_token_and_may_rewind_halt_or_fail_among_guessed_ones(engine):
    def written():
        script = Script({3: Rewind(1, 2), 4: Rewind(1, 1), 9: Rewind(5, 5), 14: Halt(9)})
        return generate(engine, [5, 6], None, Options(30, 0, logprobs=0), [script]), script.reviews

    guessed, reviews = written()
    with changed(engine, guess=None):
        plain, plain_reviews = written()
    same(guessed, plain)
    assert reviews == plain_reviews
    with pytest.raises(ComputationFailed):
        generate(engine, [5, 6], None, Options(30, 0), [script := Script({3: ValueError()})])
    assert script.reviews == 3
