"""A threshold for a false-positive rate, and versions that keep it."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from tests.driving import eventually
from tests.moderation.sending import detect, noisy
from tests.serving import problem
from tests.tiny import BOATS, CATS
from trimtab.store.jobs import JobStore
from trimtab.store.stages import DETECTOR_JOB

POSITIVES, NEGATIVES = noisy(80, True), noisy(160, False)


@pytest.fixture
def name(client, request):
    name = f"c{abs(hash(request.node.name))}"
    client.learn(name, POSITIVES, NEGATIVES, steering=False)
    return name


def false_alarms(client, version):
    """Among the first version's negatives, by their held-out scores."""
    found = client.ok("GET", f"/concepts/{version['name']}@{version['version']}/sentences?limit=1000")[
        "items"
    ]
    return sum(one["held_out_score"] >= version["threshold"] for one in found if one["text"] in NEGATIVES)


def test_a_rate_sets_the_threshold_and_says_whether_to_trust_it(client, name):
    chosen = client.ok("PATCH", f"/concepts/{name}", {"false_positive_rate": 0.02})
    point = chosen["operating_point"]
    assert (false_alarms(client, chosen), point["negatives"], point["enough_negatives"]) == (3, 160, True)
    assert point["false_positive_rate"] == 3 / 160 < point["highest_rate"]
    assert detect(client, ["Hi."], name)["results"][0][name]["threshold"] == point["threshold"]
    strict = {"false_positive_rate": 0.001}
    refused = problem(client.patch(f"/concepts/{name}", json=strict), 422, "invalid_request")
    assert "would then catch" in refused["detail"]
    client.ok("PATCH", f"/concepts/{name}", {"threshold": 1})
    strict = client.ok("PATCH", f"/concepts/{name}", strict)
    assert "at least 3000" in strict["warnings"][-1]
    by_hand = client.ok("PATCH", f"/concepts/{name}", {"threshold": 0.6})
    assert (by_hand["false_positive_rate"], by_hand["operating_point"]) == (None, None)
    assert by_hand["warnings"] == strict["warnings"][1:-1]
    both = {"threshold": 0.6, "false_positive_rate": 0.1}
    problem(client.patch(f"/concepts/{name}", json=both), 422, "invalid_request")


def test_a_rate_needs_held_out_scores_and_can_come_with_an_upload(client):
    client.learn("lonely", CATS[:1], steering=False)
    problem(client.patch("/concepts/lonely", json={"false_positive_rate": 0.1}), 422, "invalid_request")
    for rate, alarms in ((0.05, 8), (0.1, 16)):
        version = client.learn("rated", POSITIVES, NEGATIVES, steering=False, false_positive_rate=rate)
        assert (version["version"], false_alarms(client, version)) == (1, alarms)


@pytest.mark.parametrize("setting", [{"false_positive_rate": 0.01}, {"threshold": 0.925}])
def test_a_correction_keeps_its_bases_false_alarms_and_is_compared_with_it(client, name, setting):
    base = client.ok("PATCH", f"/concepts/{name}", setting)
    hard = [text for text in noisy(200, False, 1) if "cat" in text][:7]
    new = client.learn(name, [], hard, base=name)
    assert false_alarms(client, new) <= max(false_alarms(client, base), "false_positive_rate" in setting)
    assert (new["active"], new["threshold"] > 0.7) == (True, True)
    assert new["false_positive_rate"] == setting.get("false_positive_rate")
    compared = new["comparison"]
    assert (compared["base"], compared["sentences"]) == (f"{name}@1", 240)
    assert compared["before"]["auroc"] == pytest.approx(base["held_out_auroc"])
    assert compared["after"]["false_positive_rate"] == false_alarms(client, new) / 160


def test_if_better_promotes_only_a_version_that_is_no_worse(client, name):
    asked = {"base": f"{name}@1", "activate": "if_better"}
    for _ in range(2):  # sending it again changes nothing
        worse = client.learn(name, noisy(60, False, 1), noisy(60, True, 1), **asked)
        assert (worse["version"], worse["active"], worse["comparison"]["no_worse"]) == (2, False, False)
    assert "not made active" in worse["warnings"][-1]
    assert detect(client, ["Hi."], name)["results"][0][name]["version"] == 1
    assert client.learn(name, ["The cat saw a cat."], None, **asked)["active"]
    unrelated = client.learn(name, CATS, BOATS, steering=False, activate="if_better")
    assert (unrelated["active"], unrelated["comparison"]) == (False, None)
    assert client.learn(f"{name}-new", CATS, steering=False, activate="if_better")["active"]


def test_a_dry_run_gives_every_warning_that_needs_no_learning(client, name):
    long = [f"{text} {text} {text}" for text in BOATS]
    upload = {
        "name": name,
        "positives": CATS,
        "negatives": long,
        "steering": False,
        "false_positive_rate": 0.01,
    }
    foreseen = client.ok("POST", "/concepts", upload | {"dry_run": True})["warnings"]
    for said, warning in zip(
        ["far fewer than the 240", "too small", "Length alone", "too few"], foreseen, strict=True
    ):
        assert said in warning
    assert (
        client.ok("POST", "/concepts", upload | {"dry_run": True, "activate": False})["warnings"]
        == foreseen[1:]
    )
    assert set(client.ok("POST", "/concepts?wait=60", upload)["warnings"]) >= set(foreseen)


def test_examples_are_the_concepts_nearest_sentences(client, name):
    results = detect(client, [POSITIVES[3], NEGATIVES[5], " "], name, examples=3)["results"]
    first, second, blank = (one[name]["examples"] for one in results)
    assert first[0] == {"text": POSITIVES[3], "positive": True, "similarity": pytest.approx(1, abs=0.002)}
    assert (second[0]["text"], second[0]["positive"], len(second), blank) == (NEGATIVES[5], False, 3, [])
    assert first[0]["similarity"] > first[1]["similarity"] >= first[2]["similarity"]
    assert "examples" not in detect(client, ["Hi."], name)["results"][0][name]


def test_a_threshold_is_never_lost_in_silence(client, name):
    threshold = client.ok("PATCH", f"/concepts/{name}", {"false_positive_rate": 0.02})["threshold"]
    staged = client.learn(name, POSITIVES, NEGATIVES, steering=False, activate=False, false_positive_rate=0.3)
    assert (staged["threshold"], "keeps its threshold" in staged["warnings"][0]) == (threshold, True)
    assert client.learn(name, POSITIVES[1:], NEGATIVES, steering=False)["false_positive_rate"] == 0.02
    client.ok("PATCH", f"/concepts/{name}", {"threshold": 0.925})
    with patch("trimtab.store.jobs.JobStore.claim", return_value=None):
        client.post("/concepts", json={"name": name, "base": name, "negatives": ["A cat."]})
        client.delete(f"/concepts/{name}@2")
    assert client.ok("GET", f"/concepts/{name}@3?wait=60")["threshold"] == 0.925
    assert client.learn(name, POSITIVES[2:], NEGATIVES, steering=False)["threshold"] == 0.925


def test_sentences_that_are_uploaded_again_get_the_concepts_threshold(client, name):
    client.learn(name, [], ["A boat."], base=name)
    client.ok("PATCH", f"/concepts/{name}", {"threshold": 0.8})
    again = client.learn(name, POSITIVES, NEGATIVES, steering=False)
    assert (again["version"], again["active"], again["threshold"]) == (1, True, 0.8)


@pytest.mark.parametrize("corrected", [False, True])
def test_a_threshold_that_is_set_while_a_version_waits_is_that_versions_too(client, name, corrected):
    body = {"name": name, "positives": POSITIVES[1:], "negatives": NEGATIVES, "steering": False}
    with patch("trimtab.store.jobs.JobStore.claim", return_value=None):
        client.post("/concepts", json=body)
        last = correct(client, name, "A boat.") if corrected else 2
        assert client.ok("PATCH", f"/concepts/{name}", {"threshold": 0.8})["version"] == 1
    new = client.ok("GET", f"/concepts/{name}@{last}?wait=60")
    assert (new["active"], new["threshold"]) == (True, 0.8)


def test_a_threshold_reaches_a_version_that_waits_for_its_steering(client, name):
    claim = JobStore.claim

    def only_detectors(store, kinds, *more, **named):
        return claim(store, kinds, *more, **named) if DETECTOR_JOB in kinds else None

    with patch.object(JobStore, "claim", only_detectors):
        client.post("/concepts", json={"name": name, "positives": CATS, "negatives": BOATS})
        eventually(lambda: client.get(f"/concepts/{name}@2").json()["thresholds"])
        assert client.ok("PATCH", f"/concepts/{name}", {"threshold": 0.8})["version"] == 1
    new = client.ok("GET", f"/concepts/{name}@2?wait=60")
    assert (new["active"], new["threshold"]) == (True, 0.8)


def test_if_better_compares_a_version_that_was_uploaded_before(client, name):
    for positives, negatives, better in ((POSITIVES, [*NEGATIVES, "Zz zz."], True), (CATS, BOATS, False)):
        first = client.learn(name, positives, negatives, steering=False, activate=False)
        again = client.learn(name, positives, negatives, steering=False, activate="if_better")
        assert (again["version"], again["active"]) == (first["version"], better)
        assert any("not made active" in one for one in again["warnings"]) != better


def correct(client, name, text, **more):
    response = client.post("/concepts", json={"name": name, "base": name, "negatives": [text]} | more)
    assert response.is_success, response.text
    return response.json()["version"]


def corrections(client, name):
    """Those of the version that is active once all jobs have ended."""
    for version in client.ok("GET", f"/concepts/{name}/versions")["items"]:
        client.ok("GET", f"/concepts/{name}@{version['version']}?wait=60")
    found = client.ok("GET", f"/concepts/{name}/sentences?limit=1000")["items"]
    return {one["text"] for one in found if one["source"] == "correction"}


def test_corrections_that_are_sent_at_once_are_all_kept(client, name):
    texts = [f"Boat number {number}." for number in range(8)]
    with patch("trimtab.store.jobs.JobStore.claim", return_value=None), ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda text: correct(client, name, text), texts)) == list(range(2, 10))
    assert corrections(client, name) == set(texts)


@pytest.mark.parametrize("learned", [False, True])
def test_a_correction_after_a_roll_back_leaves_out_what_was_rolled_back(client, name, learned):
    if learned:
        client.learn(name, [], ["A mistake."], base=name)
    with patch("trimtab.store.jobs.JobStore.claim", return_value=None):
        if not learned:
            correct(client, name, "A mistake.")
        client.ok("PATCH", f"/concepts/{name}", {"active_version": 1})
        correct(client, name, "A boat.")
    assert corrections(client, name) == {"A boat."}


def test_a_correction_waits_to_know_whether_the_one_before_was_good_enough(client, name):
    wrong = {"positives": NEGATIVES[:70], "negatives": POSITIVES[:35], "activate": "if_better"}
    with patch("trimtab.store.jobs.JobStore.claim", return_value=None):
        correct(client, name, "", **wrong)
        with patch("trimtab.api.routes.uploads._BASE_SECONDS", 0):
            early = client.post("/concepts", json={"name": name, "base": name, "negatives": ["A boat."]})
        problem(early, 409, "concept_not_ready")
    correct(client, name, "A boat.")
    assert corrections(client, name) == {"A boat."}


def test_a_base_alone_is_learned_again_at_its_rate(client, name):
    client.ok("PATCH", f"/concepts/{name}", {"false_positive_rate": 0.02})
    again = client.ok("POST", "/concepts?wait=60", {"name": name, "base": name})
    assert (again["version"], again["active"], again["false_positive_rate"]) == (2, True, 0.02)
