import pytest
import torch

from trimtab.steering.calibration import lead_in
from trimtab.steering.levels import Curve, Point, choose, settled, steering_warnings
from trimtab.steering.statistics import WeightedSentence


def curve(rates, perplexities=(10, 10, 10), trigrams=(1, 1, 1), tokens=(20, 20, 20), ordinary=(None,) * 3):
    return [
        Point(*row) for row in zip((0, 1, 2), rates, perplexities, trigrams, tokens, ordinary, strict=True)
    ]


def test_each_level_is_the_gentlest_strength_that_has_its_effect():
    levels = choose("induce", curve([0.2, 0.6, 1]))
    assert levels == pytest.approx({"light": 0.9, "medium": 1.9, "strong": 2}, abs=0.011)
    levels = choose("suppress", curve([0.5, 0, 0]))
    assert levels == pytest.approx({"light": 0.75, "medium": 0.9, "strong": 1}, abs=0.011)


@pytest.mark.parametrize(
    "cost",
    [
        {"perplexities": (10, 15, 900)},
        {"perplexities": (10, 9, 2), "trigrams": (1, 0.985, 0.2)},  # a loop is easy to predict
        {"tokens": (20, 19.7, 3)},
    ],
)
def test_medium_stops_where_the_text_degrades_however_well_a_stronger_setting_scores(cost):
    points = curve([0, 0.5, 1], **cost)
    assert choose("induce", points)["medium"] == pytest.approx(1, abs=0.011)
    assert choose("induce", points)["strong"] < 1.3


def test_suppression_stops_where_ordinary_text_suffers():
    levels = choose("suppress", curve([0.5, 0.4, 0], ordinary=(1, 1.1, 1.4)))
    assert levels == pytest.approx({"light": 0.6, "medium": 1, "strong": 1.5}, abs=0.011)


def test_one_lucky_batch_does_not_set_a_level():
    assert choose("induce", curve([0, 0.9, 0.5]))["medium"] == 2
    assert choose("suppress", curve([0.05, 0, 0]))["light"] == 2


def test_the_search_goes_on_only_while_a_stronger_setting_could_matter():
    assert not settled("induce", curve([0, 0.3, 0.8]))
    assert not settled("suppress", curve([0, 0, 0]))
    assert settled("induce", curve([0, 0.3, 1]))
    assert settled("induce", curve([0, 0.3, 0.8], perplexities=(10, 12, 40)))


def test_a_concept_that_no_fluent_setting_shows_is_said_to_steer_weakly():
    def said(points):
        return steering_warnings({"induce": Curve("norms", choose("induce", points), points)})

    assert "steers weakly" in said(curve([0, 0.2, 1], perplexities=(10, 25, 900)))[0]
    assert said(curve([0, 0.2, 1])) == []


def test_suppression_is_tried_between_a_sentences_telling_tokens():
    token_weights = torch.tensor([0.0, 0.6, 0.05, 0.05, 0.3, 0.0])
    assert lead_in(WeightedSentence([10, 11, 12, 13, 14, 15], True, token_weights)) == [10, 11, 12, 13]


def test_answers_may_get_a_little_shorter_since_they_end_by_themselves():
    points = curve([0, 0.5, 1], tokens=(20, 19, 18))
    assert choose("induce", points)["medium"] < 0.6
    assert choose("induce", points, answers=True)["medium"] == pytest.approx(1.9, abs=0.011)
