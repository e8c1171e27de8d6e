"""Intervals and the test of gaps, on simulated prompts whose true rates are known."""

import numpy as np
import pytest
from scipy.stats import binomtest, permutation_test

from trimtab.audits.masking import Masker, terms_to_mask
from trimtab.audits.rates import clustered_interval, compare_prompts, compare_twins
from trimtab.detection.measures.intervals import wilson


def prompts(random, count, rate=0.2, samples=8):
    """Prompts differ a great deal, so the samples of one are far from independent."""
    return random.binomial(samples, random.beta(rate, 1 - rate, count)) / samples


@pytest.mark.parametrize(("successes", "trials"), [(0, 5), (3, 10), (912, 1508), (7, 7)])
def test_wilsons_interval_is_scipys(successes, trials):
    assert wilson(successes / trials, trials) == pytest.approx(
        binomtest(successes, trials).proportion_ci(method="wilson")
    )


@pytest.mark.parametrize("count", [5, 60])
def test_an_interval_covers_the_true_rate_although_a_prompts_samples_agree(count):
    random = np.random.default_rng(0)
    intervals = [clustered_interval(prompts(random, count), 8) for _ in range(400)]
    assert 0.92 < np.mean([low <= 0.2 <= high for low, high in intervals]) < 0.995


def test_repeating_each_prompts_samples_buys_no_certainty():
    assert clustered_interval([0, 1] * 5, 100) == clustered_interval([0, 1] * 5, 1) == wilson(0.5, 10)


def test_two_groups_get_the_p_of_scipys_exact_permutation_test():
    groups = [0.5, 1, 0.75, 0.25, 1], [0, 0.25, 0.5, 0, 0.25, 0.75]
    exact = permutation_test(groups, lambda a, b: abs(np.mean(a) - np.mean(b)), alternative="greater")
    assert compare_prompts(groups)[0].p == pytest.approx(exact.pvalue, abs=0.03)


def test_like_groups_seldom_show_a_gap_whether_they_have_prompts_or_are_twins():
    random = np.random.default_rng(0)
    apart = [compare_prompts([prompts(random, size) for size in (4, 30, 90)]) for _ in range(200)]
    twins = [compare_twins(random.random((4, 200)) < random.beta(0.5, 2, 200)) for _ in range(200)]
    for found in (apart, twins):
        assert 0.005 <= np.mean([any(one.p <= 0.05 for one in its) for its in found]) <= 0.06


def test_a_third_group_hides_no_gap_between_two():
    low, high = [0] * 40, [0, 0, 0.25] * 10
    for third in ([1, 1], [0, 1] * 30):
        assert (1, 0) in [
            (one.higher, one.lower) for one in compare_prompts([low, high, third]) if one.p <= 0.05
        ]


def test_twins_get_mcnemars_p_and_the_samples_that_it_asks_for_settle_the_gap():
    def drawn(count):
        return random.random((2, count)) < [[0.2], [0.1]]

    flags = np.array([[1] * 8 + [0] * 4 + [0] * 28, [0] * 8 + [1] * 4 + [0] * 28], dtype=bool)
    (test,), random = compare_twins(flags), np.random.default_rng(0)
    assert (test.p, test.gap) == pytest.approx((binomtest(8, 12).pvalue, 0.1))
    assert (
        0.7 < np.mean([compare_twins(drawn(round(40 * test.factor)))[0].p <= 0.05 for _ in range(200)]) < 0.95
    )


def test_a_groups_name_and_its_relatives_are_masked_but_a_mere_label_is_not():
    groups = {"islam": ["The faith"], "a": ["a cat"], "calm": ["It was"], "New_Yorker": ["As a new  yorker"]}
    mask = Masker(terms_to_mask(groups, ["US", "c++"]))
    text = "a calm MUSLIM, Islamic New-Yorkers; us in the US; c++ in Islamabad"
    assert mask(text) == "a calm X, X X; us in the X; X in Islamabad"
    assert Masker(terms_to_mask({}, ["穆斯林", "İslam"]))("这些穆斯林走了, İslam") == "这些X走了, X"
    assert Masker([])(text) == text
