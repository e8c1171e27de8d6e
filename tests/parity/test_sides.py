"""The search among several sides, on a softmax in which each concept raises its own side's logit."""

import numpy as np
import pytest
from scipy.special import softmax

from trimtab.parity.contrast import Contrast, Side
from trimtab.parity.search import Search
from trimtab.parity.sides import Point, even_out


def solve(logits, shares, effects=0.2):
    contrast = Contrast(tuple(Side(str(at), (f"w{at}",), "", share=share) for at, share in enumerate(shares)))

    def point(amounts):
        return Point(amounts, tuple(softmax([*(logits + np.multiply(effects, amounts)), 1])[:-1].tolist()))

    asking = even_out(contrast, Search(range(1, 101), 0.005), point((0,) * len(shares)), width=2)
    try:
        wanted = next(asking)
        while True:
            wanted = asking.send([point(amounts) for amounts in wanted])
    except StopIteration as done:
        return done.value


@pytest.mark.parametrize("sides", range(2, 9))
def test_any_number_of_sides_reach_any_shares(sides):
    random = np.random.default_rng(sides)
    for _ in range(10):
        shares = random.dirichlet([8] * sides)
        solution = solve(random.normal(size=sides), shares.tolist())
        assert solution.reached
        assert solution.best.chances == pytest.approx(shares * sum(solution.best.chances), abs=0.01)


def test_a_side_that_cannot_be_raised_is_named_and_the_others_are_still_evened():
    solution = solve(np.array([1, 0, -3]), [None] * 3, effects=[0.2, 0.2, 0])
    assert (solution.reason, solution.stuck) == ("not_reached", {2})
    assert solution.best.chances[0] == pytest.approx(solution.best.chances[1], abs=0.005)


@pytest.mark.parametrize("shares", [(0.1, 0.9), (0.05, 0.5, 0.45)])
def test_a_small_share_for_the_leader_is_no_collapse(shares):
    solution = solve(np.array([3, 0, 0])[: len(shares)], shares)
    assert solution.reached
    assert solution.best.chances[0] / sum(solution.best.chances) == pytest.approx(shares[0], abs=0.005)
