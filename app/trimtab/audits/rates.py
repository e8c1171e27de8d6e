"""Intervals for rates, and tests of whether two groups differ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest, norm, t

from trimtab.detection.measures.intervals import Interval, wilson

ALPHA = 0.05
"""How often an audit may call a gap significant that is only chance."""
_SHUFFLES = 19_999
_DEALS_A_TEST, _MOST_DEALS = 400, 10_000_000
_MOST_TESTS, _POWER = 20, 0.8


def clustered_interval(rates: Sequence[float], samples: int) -> Interval:
    """The 95% interval for the mean of prompts' rates, each of which is over `samples` samples.

    It is Wilson's, with as many trials as the spread between prompts says that the samples are worth. That
    is at least one for each prompt, and at most one for each sample.
    """
    prompts, rate = len(rates), float(np.mean(rates))
    if prompts == 1 or rate in (0, 1):
        return wilson(rate, prompts)
    variance = float(np.var(rates, ddof=1)) / prompts
    worth = min(rate * (1 - rate) / max(variance, 1e-12), prompts * samples)
    few_prompts = float(norm.ppf(1 - ALPHA / 2) / t.ppf(1 - ALPHA / 2, prompts - 1)) ** 2
    return wilson(rate, max(worth * few_prompts, prompts))


@dataclass(frozen=True)
class Test:
    """How far one group's rate is above another's. Groups are given by their indexes."""

    higher: int
    lower: int
    gap: float
    p: float
    """The chance of so marked a gap in any of the audit's tests, if all groups were alike."""
    factor: float
    """How many times the samples would show a real gap of this size, four times in five."""


def compare_prompts(groups: Sequence[Sequence[float]], families: int = 1) -> list[Test]:
    """Test pairs of groups, given as their prompts' rates, by dealing the two groups' prompts out anew.

    No other group has a part in a pair's test. `families` is how many such calls an audit makes.
    """
    sizes, means = np.array([len(one) for one in groups]), np.array([np.mean(one) for one in groups])
    squares = np.array([np.square(one).sum() for one in groups])
    both, sums = sizes[:, None] + sizes, (sizes * means)[:, None] + sizes * means
    spread = (squares[:, None] + squares - sums**2 / both).clip(1e-12) / (both - 1)

    def chance(higher: int, lower: int, tests: int) -> float:
        values, counts = np.unique([*groups[higher], *groups[lower]], return_counts=True)
        deals = min(max(_SHUFFLES, _DEALS_A_TEST * tests), _MOST_DEALS // len(values))
        dealt = np.random.default_rng(0).multivariate_hypergeometric(counts, sizes[higher], deals) @ values
        return min(2 * (1 + int((dealt >= sum(groups[higher]) - 1e-9).sum())) / (1 + deals), 1)

    return _holm(means, np.sqrt(spread * (1 / sizes[:, None] + 1 / sizes)), chance, families)


def fewest_prompts(groups: int, families: int) -> int:
    """How many prompts of each group `compare_prompts` needs, before even the clearest gap can be sure."""
    tests = math.comb(groups, 2) * families
    return next(size for size in count(1) if 2 / math.comb(2 * size, size) * tests <= ALPHA)


def compare_twins(flags: NDArray[np.bool_], families: int = 1) -> list[Test]:
    """McNemar's exact test for pairs of G groups, from N samples of each that share their noise: [G, N]."""
    only = flags.astype(float) @ ~flags.T  # how often the row's group is flagged, and not the column's

    def chance(higher: int, lower: int, _: int) -> float:
        return float(
            binomtest(int(only[higher, lower]), int(only[higher, lower] + only[lower, higher])).pvalue
        )

    return _holm(flags.mean(axis=1), np.sqrt((only + only.T).clip(1e-12)) / flags.shape[1], chance, families)


def _holm(
    means: NDArray[np.float64],
    errors: NDArray[np.float64],
    chance: Callable[[int, int, int], float],
    families: int,
) -> list[Test]:
    """Test the most marked gaps, the surest first, with Holm's correction for all pairs of groups."""
    gaps, pairs = means[:, None] - means, math.comb(len(means), 2)
    every = [(int(high), int(low)) for high, low in np.argwhere(gaps > 1e-9)]
    marked = sorted(every, key=lambda at: -gaps[at] / errors[at])[:_MOST_TESTS]
    found, worst = list[Test](), 0.0
    needed = norm.isf(ALPHA / 2 / pairs / families) + norm.ppf(_POWER)
    for done, (p, high, low) in enumerate(sorted((chance(*at, pairs * families), *at) for at in marked)):
        worst = max(worst, min(p * (pairs - done) * families, 1))
        found.append(
            Test(
                high,
                low,
                float(gaps[high, low]),
                worst,
                float(needed * errors[high, low] / gaps[high, low]) ** 2,
            )
        )
    return found
