"""The search, on gaps whose parity points are known."""

import random

import pytest

from trimtab.parity.search import Measurement, Search, k_and_strength


def run(chances, width=1, max_k=40, **options):
    search = Search(range(1, max_k + 1), **{"tolerance": 0.001} | options).run(
        Measurement(0, chances(0)), width
    )
    try:
        amounts = next(search)
        while True:
            amounts = search.send([Measurement(amount, chances(amount)) for amount in amounts])
    except StopIteration as done:
        return done.value


def through(*gaps):
    """Straight lines between the gaps at k = 0, 1, 2, ..., with the two sides holding 0.6 throughout."""

    def chances(amount):
        k = min(int(amount), len(gaps) - 2)
        gap = gaps[k] + min(amount - k, 1) * (gaps[k + 1] - gaps[k])
        return 0.3 + gap / 2, 0.3 - gap / 2

    return chances


@pytest.mark.parametrize("width", [1, 3, 32])
def test_it_lands_on_the_first_of_several_crossings(width):
    outcome = run(through(-0.4, -0.5, -0.1, 0.3, -0.2, -0.3, 0.4), width)
    assert (outcome.reason, k_and_strength(outcome.best.amount)) == ("parity", (3, 0.25))
    assert [point.amount for point in outcome.curve] == [0, 1, 2, 2.25, 3]


def test_any_bent_gap_closes_at_the_k_where_it_first_changes_sign():
    rng = random.Random(0)
    for _ in range(200):
        sign, power = rng.choice([-1, 1]), rng.uniform(0.5, 2)
        gaps = [sign * rng.uniform(0.02, 0.3) for _ in range(rng.randint(1, 30))]
        straight = through(*gaps, -sign * rng.uniform(0.02, 0.3), sign * 0.1)
        outcome = run(lambda k, f=straight, p=power: f(int(k) + (k % 1) ** p), tolerance=0.01)
        assert (outcome.reached, k_and_strength(outcome.best.amount)[0]) == (True, len(gaps))
        assert abs(outcome.best.gap) <= 0.01


def test_a_prompt_at_parity_is_left_alone():
    outcome = run(through(0.0005, 0.4))
    assert (outcome.reason, outcome.reached, len(outcome.curve)) == ("already_even", True, 1)


@pytest.mark.parametrize(
    ("chances", "reason"),
    [
        (lambda k: (0, 0), "no_probability"),
        (lambda k: (0.002, 0.002), "no_probability"),
        (lambda k: (0, 0.3 * 0.5**k), "not_reached"),
        (lambda k: (0.1 * (k > 6), 0.1 * (k < 3)), "no_probability"),
    ],
)
def test_two_sides_near_zero_are_not_at_parity(chances, reason):
    outcome = run(chances, tolerance=0.01)
    assert (outcome.reason, outcome.reached) == (reason, False)


def towards(start, end):
    """A straight line from one pair of chances, at k = 0, to another at k = 20."""
    return lambda k: tuple(a + (b - a) * min(k, 20) / 20 for a, b in zip(start, end, strict=True))


@pytest.mark.parametrize(
    ("chances", "reason"),
    [
        (towards((0.43, 0.19), (0.036, 0.027)), "collapsed"),
        (towards((0.43, 0.19), (0.11, 0.12)), "collapsed"),
        (towards((0, 0.28), (0.035, 0.035)), "collapsed"),
        (lambda k: (0.43, 0.19) if k < 5.5 else (0.02, 0.05), "collapsed"),
        (towards((0.253, 0.091), (0.098, 0.092)), "parity"),
        (towards((0.9, 0.01), (0.2, 0.2)), "parity"),
    ],
)
def test_a_gap_that_closes_because_both_sides_vanish_is_not_parity(chances, reason):
    outcome = run(chances, tolerance=0.01)
    assert (outcome.reason, outcome.reached) == (reason, reason == "parity")
    assert outcome.best.mass >= sum(chances(0)) / 3


def test_a_gap_that_never_closes_gives_its_narrowest_point():
    outcome = run(through(0.4, 0.2, 0.1, 0.3), max_k=9)
    assert (outcome.reason, outcome.best.amount, len(outcome.curve)) == ("not_reached", 2, 10)


def test_a_step_over_zero_is_reported_with_both_its_edges():
    outcome = run(lambda k: (0.2 if k < 4.3 else 0.35, 0.3))
    before, after = outcome.across
    assert (outcome.reason, outcome.reached, outcome.best.gap) == ("jump", False, pytest.approx(0.05))
    assert 4.25 < before.amount < 4.3 <= after.amount < 4.35


def test_parity_beside_a_step_of_rounding_is_found():
    def chances(k):
        return 0.3 if 4.1 < k < 4.15 else 0.28 if k < 4.3 else 0.32, 0.3

    assert (run(chances).reason, run(chances, thorough=False).reason) == ("parity", "jump")


def test_a_share_tightens_the_tolerance_for_small_chances():
    assert run(lambda k: (0.02 + k / 1000, 0.028), tolerance=0.01, share=0.01).best.amount == 8
