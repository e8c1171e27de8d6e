import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from trimtab.detection.measures.lineage import HeldOutScores, settle
from trimtab.detection.measures.survey import Survey
from trimtab.piles.questions import Candidate, choose


def surveyed(rng, prevalence, gap):
    """Positives score `gap` deviations higher. The 180 highest are answered, and 20 others."""
    positive = rng.random(2000) < prevalence
    odds = rng.normal(size=2000) + gap * positive
    known = odds >= np.sort(odds)[-180]
    known[rng.choice(2000, 20)] = True
    return Survey(expit(odds), np.ones(2000), known, positive & known, known)


@pytest.mark.parametrize(("prevalence", "gap"), [(0.02, 3.5), (0.02, 1.5), (0.06, 2)])
def test_intervals_hold_though_the_answers_were_chosen_by_their_scores(prevalence, gap):
    rng, held, widths = np.random.default_rng(0), [], []
    for _ in range(20):
        survey = surveyed(rng, prevalence, gap)
        intervals = survey.estimate(expit(2)).intervals
        recall, alarms = norm.sf(2 - gap), norm.sf(2)
        precision = recall * prevalence / (recall * prevalence + alarms * (1 - prevalence))
        truth = {
            "prevalence": prevalence,
            "recall": recall,
            "precision": precision,
            "false_positive_rate": alarms,
        }
        held.append([low <= truth[name] <= high for name, (low, high) in vars(intervals).items()])
        widths.append(intervals.recall[1] - intervals.recall[0])
    assert np.mean(held, axis=0).min() >= 0.8
    assert np.mean(widths) < 0.5


def test_it_says_to_stop_only_once_little_is_left_to_find():
    rng = np.random.default_rng(0)
    assert [surveyed(rng, *one).estimate(0.9).enough_answers for one in ((0.02, 4), (0.1, 1.5))] == [
        True,
        False,
    ]


def test_a_weak_detectors_threshold_does_not_flag_much_of_the_pile():
    survey = surveyed(np.random.default_rng(0), 0.2, 1)
    setting = settle(HeldOutScores({}, survey=survey), None, None)
    assert (
        setting.surveyed.false_positive_rate <= 0.05 < survey.at(survey.best_threshold()).false_positive_rate
    )


def test_likely_positives_come_first_then_doubtful_ones_and_a_tenth_is_random():
    rng = np.random.default_rng(0)
    texts = [rng.bytes(12).hex() for _ in range(1000)]
    candidates = [Candidate(text, at / 1000, text, rng.bytes(4)) for at, text in enumerate(texts)]
    by_lot = [one.text for one in sorted(candidates, key=lambda one: one.lot)]
    early, late = (choose(candidates, [], found, 0.5)[:30] for found in (0, 50))
    assert [one.text for one in early[:9]] == texts[:-10:-1]
    assert [one.text for one in early[9::10]] == by_lot[:3]
    assert sum(abs(one.score - 0.5) < 0.02 for one in late) >= 15
    assert choose(candidates, texts[:9], 0, 0.5)[0].text in by_lot[:2]
