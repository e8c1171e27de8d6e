"""Benchmarks are not run here, yet a change to the source must not leave one unable to start."""

import importlib
import pkgutil

import pytest

import benchmarks

EXTRAS = ("matplotlib", "profanity_check", "sentence_transformers", "sacrebleu")


@pytest.mark.parametrize(
    "name", [one.name for one in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
)
def test_a_benchmark_finds_all_that_it_imports(name):
    try:
        assert importlib.import_module(name).__doc__
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        pytest.skip(f"{error.name} comes with the extra benchmarks")
