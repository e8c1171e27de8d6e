"""Figures come from the user's own sentences, and decide which version may become active."""

import numpy as np
import pytest

from tests.moderation.sending import detect, noisy
from tests.serving import problem, serving
from tests.tiny import CATS
from trimtab.concepts.starters import starter_sentences
from trimtab.detection.measures.estimates import estimate
from trimtab.detection.measures.lineage import HeldOutScores, settle

POSITIVES, NEGATIVES = noisy(80, True), noisy(160, False)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving("none", tmp_path_factory.mktemp("data"), starters=True) as client:
        client.ok("GET", "/concepts/man?wait=60")
        yield client


def figures(concept):
    return concept["estimate"], concept["held_out_auroc"], concept["thresholds"], concept["operating_point"]


def test_without_enough_of_the_users_sentences_nothing_is_claimed(client):
    alone = client.learn("alone", POSITIVES, None, false_positive_rate=0.01)
    corrected = client.learn("threat", POSITIVES[:3], NEGATIVES[:3], base="threat", activate="if_better")
    for concept in (alone, corrected, client.ok("GET", "/concepts/insult")):
        assert (*figures(concept), concept["active"]) == (None, None, [], None, True)
    assert "is not met" in alone["warnings"][-1]
    problem(client.patch("/concepts/insult", json={"false_positive_rate": 0.01}), 422, "invalid_request")
    assert client.learn("few", CATS)["estimate"] is None


def test_a_corrected_starter_is_measured_and_judged_on_the_corrections_alone(client):
    new = client.learn("self-harm", POSITIVES, NEGATIVES, base="self-harm", activate="if_better")
    assert (new["estimate"]["positives"], new["estimate"]["negatives"], new["active"]) == (80, 160, True)
    old = [one["self-harm@1"]["flagged"] for one in detect(client, POSITIVES, "self-harm@1")["results"]]
    assert (new["comparison"]["sentences"], new["comparison"]["before"]["recall"]) == (240, np.mean(old))


def test_corrections_that_turn_a_starter_round_are_not_better(client):
    positives, negatives = ([f"{text} So." for text in side] for side in starter_sentences("identity-attack"))
    wrong = client.learn(
        "identity-attack", negatives, positives, base="identity-attack", activate="if_better"
    )
    assert (wrong["active"], "not made active" in wrong["warnings"][-1]) == (False, True)


def test_precision_is_at_the_stated_prevalence(client):
    def check(concept, share, stated):
        found = concept["estimate"]
        right, wrong = share * found["recall"], (1 - share) * found["false_positive_rate"]
        assert (found["prevalence"], found["prevalence_stated"]) == (share, stated)
        assert found["precision"] == pytest.approx(right / (right + wrong))
        assert all(low <= found[name] <= high for name, (low, high) in found["intervals"].items())
        (row,) = (one for one in concept["thresholds"] if one["threshold"] == concept["threshold"])
        assert row["precision"] == found["precision"]

    check(first := client.learn("rare", POSITIVES, NEGATIVES), 0.02, False)
    assert (first["threshold"] > 0.5, first["estimate"]["false_positive_rate"] <= 0.05) == (True, True)
    check(client.ok("PATCH", "/concepts/rare", {"prevalence": 0.3}), 0.3, True)
    check(client.learn("rare", [], ["A boat."], base="rare"), 0.3, True)
    check(client.learn("rare", POSITIVES[1:], NEGATIVES, prevalence=0.001), 0.001, True)


def test_a_version_that_catches_almost_nothing_does_not_replace_one_that_works(client):
    client.learn("works", POSITIVES, NEGATIVES, false_positive_rate=0.1)
    for _ in range(2):
        blind = client.learn("works", noisy(80, False, 1), noisy(80, False, 2), false_positive_rate=0.01)
        assert (blind["version"], blind["active"]) == (2, False)
        assert any("not made active" in one for one in blind["warnings"])
    assert client.ok("PATCH", "/concepts/works", {"active_version": 2})["active"]


@pytest.mark.parametrize("size", [20, 200, 5000])
def test_the_intervals_hold_the_rates_on_the_next_few_hundred_texts(size):
    rng, held = np.random.default_rng(size), []

    def drawn(count, positive):
        return 1 / (1 + np.exp(-rng.normal(1 if positive else -1, 1, count)))

    for _ in range(40):
        scores = {
            f"{side}{at}": (side, one, "upload")
            for side in (True, False)
            for at, one in enumerate(drawn(size, side))
        }
        setting = settle(HeldOutScores(scores), None, None)
        (point,) = (one for one in setting.thresholds if one.threshold == setting.threshold)
        found = estimate(point, setting.counts, None).intervals
        for (low, high), side, count in ((found.recall, True, 150), (found.false_positive_rate, False, 300)):
            held.append(low <= (drawn(count, side) >= point.threshold).mean() <= high)
    assert np.mean(held) >= 0.88
