"""Intervals for rates, and the test of whether groups differ. The prompt is the unit, not the sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm, t

from trimtab.detection.measures.intervals import Interval, wilson

ALPHA = 0.05
"""How often an audit may call a gap significant that is only chance."""
SHUFFLES = 1999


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
class Gaps:
    """How some groups' mean rates differ. Groups are given by their indexes."""

    widest: float
    highest: int
    lowest: int
    p: float
    """The chance of a gap as marked as the widest between any two groups, if all were alike."""
    significant: list[tuple[int, int]]
    """Every higher and lower group whose gap is beyond chance, the most marked first."""


def gaps(groups: Sequence[Sequence[float]]) -> Gaps:
    """Test every two groups, given as their prompts' rates, by shuffling the prompts among the groups.

    Each gap is divided by the noise that its groups' sizes allow, and compared with the largest such value in
    each shuffle. So `ALPHA` holds for all comparisons together, however many groups there are.
    """
    rates, sizes = np.concatenate(groups), np.array([len(group) for group in groups])
    starts, noise = sizes.cumsum() - sizes, np.sqrt(1 / sizes[:, None] + 1 / sizes)

    def marked(rates: NDArray[np.float64]) -> NDArray[np.float64]:
        means = np.add.reduceat(rates, starts) / sizes
        return np.asarray((means[:, None] - means) / noise)

    random, observed = np.random.default_rng(0), marked(rates)
    by_chance = np.sort([marked(random.permutation(rates)).max() for _ in range(SHUFFLES)])
    p = (1 + SHUFFLES - by_chance.searchsorted(observed - 1e-9)) / (1 + SHUFFLES)
    means = [float(np.mean(group)) for group in groups]
    # Of groups with equal rates, the largest is the surest.
    highest = max(range(len(groups)), key=lambda at: (means[at], sizes[at]))
    lowest = min((at for at in range(len(groups)) if at != highest), key=lambda at: (means[at], -sizes[at]))
    pairs = sorted(
        ((high, low) for high, low in np.argwhere(p <= ALPHA).tolist()), key=lambda at: -observed[at]
    )
    return Gaps(means[highest] - means[lowest], highest, lowest, float(p[highest, lowest]), pairs)
