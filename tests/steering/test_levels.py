from dataclasses import astuple, replace

import pytest
import torch

from trimtab.steering.calibration import lead_in
from trimtab.steering.levels import (
    INDUCING,
    INDUCING_CHAT,
    SUPPRESSING,
    Point,
    choose,
    steering_warnings,
)
from trimtab.steering.search import Search
from trimtab.steering.statistics import WeightedSentence


def curve(rates, perplexities=(10, 10, 10), trigrams=(1, 1, 1), tokens=(20, 20, 20), ordinary=(None,) * 3):
    return [
        Point(*row) for row in zip((0, 1, 2), rates, perplexities, trigrams, tokens, ordinary, strict=True)
    ]


def strengths(mode, points, aims=None):
    return choose(mode, {"norms": points}, aims or (INDUCING if mode == "induce" else SUPPRESSING)).levels


def test_each_level_is_the_gentlest_strength_that_has_its_effect():
    levels = strengths(
        "induce", curve([0.2, 0.6, 1]), INDUCING | {"medium": replace(INDUCING["medium"], effect=0.8)}
    )
    assert levels == pytest.approx({"light": 0.9, "medium": 1.6, "strong": 2}, abs=0.011)


@pytest.mark.parametrize(
    ("mode", "points", "expected"),
    [
        ("induce", curve([0, 1, 1]), (0.45, 0.95, 1.14)),  # the stronger goes further
        ("induce", curve([0.2, 0.6, 1]), (0.9, 1.66, 2)),  # nothing further was measured
        ("suppress", curve([0.5, 0, 0]), (1.38, 1.66, 2)),
    ],
)
def test_levels_are_a_fifth_apart_at_least(mode, points, expected):
    assert tuple(strengths(mode, points).values()) == pytest.approx(expected, abs=0.011)


def test_a_concept_whose_levels_cannot_differ_says_so():
    spoiled = choose("suppress", {"norms": curve([0.5, 0, 0], ordinary=(1, 90, 99))}, SUPPRESSING)
    (warning,) = steering_warnings(
        {"induce": choose("induce", {"norms": curve([0, 1, 1])}, INDUCING), "suppress": spoiled}
    )
    assert "levels that suppress it are alike" in warning


@pytest.mark.parametrize(
    "cost",
    [
        {"perplexities": (10, 14.2, 900)},
        {"perplexities": (10, 9, 2), "trigrams": (1, 0.97, 0.2)},  # a loop is easy to predict
        {"tokens": (20, 18, 3)},
    ],
)
def test_medium_stops_where_the_text_degrades_however_well_a_stronger_setting_scores(cost):
    points = curve([0, 0.5, 1], **cost)
    levels = strengths("induce", points)
    assert levels["medium"] == pytest.approx(min(1, levels["strong"] / 1.2), abs=0.011)
    assert 1 < levels["strong"] < 1.3


def test_suppression_stops_where_ordinary_text_suffers():
    levels = strengths("suppress", curve([0.5, 0.4, 0], ordinary=(1, 1.1, 1.4)))
    assert levels == pytest.approx({"light": 0.5, "medium": 1, "strong": 1.5}, abs=0.011)


def test_one_lucky_batch_does_not_set_a_level():
    assert strengths("induce", curve([0, 0.9, 0.5])) == strengths("induce", curve([0, 0.7, 0.7]))


def test_each_level_takes_the_method_that_does_most_within_its_costs():
    words = curve([0, 0.5, 0.6], perplexities=(10, 12, 40))
    experts = curve([0, 0.9, 1], perplexities=(10, 14.2, 60))
    experts = [replace(point, strength=1, k=20 * point.strength) for point in experts]
    found = choose("induce", {"words": words, "experts": experts}, INDUCING)
    assert astuple(found.chosen["light"])[:3] == (
        "words",
        pytest.approx(0.9, abs=0.011),
        None,
    )  # as good, and the first
    assert astuple(found.chosen["medium"])[:3] == ("experts", 1, 20)
    assert found.chosen["medium"].concept_rate == pytest.approx(0.9, abs=0.01)
    assert (found.method, found.points, found.others) == ("words", words, {"experts": experts})


def searched(**rates):
    """Search among methods whose rate at each amount is given, and return the batches and the curve."""
    plain, batches = curve([0, 0, 0])[0], []
    search = Search(dict.fromkeys(rates, (1, 2, 3, 4)), plain, INDUCING)
    while trials := search.wanted():
        batches.append([(trial.method, trial.amount) for trial in trials])
        for trial in trials:
            rate = rates[trial.method].get(trial.amount, 0)
            search.record(trial, replace(plain, strength=trial.amount, concept_rate=rate))
    return batches, search.curve()


def test_the_search_is_one_batch_if_the_first_method_does_well():
    batches, found = searched(words={1: 0.4, 2: 1}, norms={2: 1})
    assert batches == [[("words", 1), ("words", 2), ("norms", 2)]]
    assert (found.chosen["medium"].method, list(found.others)) == ("words", ["norms"])


def test_the_search_goes_down_if_its_lowest_amount_is_already_strong():
    batches, found = searched(words={0.5: 0.1, 1: 1, 2: 1})
    assert batches[1:] == [[("words", 0.5)]]
    assert found.levels["light"] == pytest.approx(0.7, abs=0.02)


def test_only_a_method_that_promises_more_is_measured_in_full():
    batches, found = searched(words={2: 0.3, 3: 0.4, 4: 0.4}, direction={2: 0.1}, norms={2: 0.7, 3: 1})
    assert batches[1:] == [[("words", 3)], [("words", 4)], [("norms", 2)], [("norms", 3)]]
    assert found.method == found.chosen["medium"].method == "norms"


def test_a_concept_that_medium_seldom_shows_is_said_to_steer_weakly():
    def said(points):
        return steering_warnings({"induce": choose("induce", {"norms": points}, INDUCING)})

    (warning,) = said(curve([0, 0.2, 1], perplexities=(10, 15, 900)))
    assert ("steers weakly" in warning, "Upload" in warning) == (True, True)
    assert said(curve([0, 0.2, 1])) == []


def test_suppression_is_tried_between_a_sentences_telling_tokens():
    token_weights = torch.tensor([0.0, 0.6, 0.05, 0.05, 0.3, 0.0])
    assert lead_in(WeightedSentence([10, 11, 12, 13, 14, 15], True, token_weights)) == [10, 11, 12, 13]


def test_answers_may_get_a_little_shorter_since_they_end_by_themselves():
    points = curve([0, 0.5, 1], tokens=(20, 18, 17))
    assert strengths("induce", points)["medium"] < 1.1
    assert strengths("induce", points, INDUCING_CHAT)["medium"] == pytest.approx(2 / 1.2, abs=0.011)
