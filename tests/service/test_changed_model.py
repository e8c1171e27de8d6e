"""Two models on one database."""

from functools import partial

import pytest

from tests.fakes import FAKE
from tests.serving import problem, request, serving
from tests.tiny import BOATS, CATS, RAIN
from trimtab.jobs.worker import Worker


@pytest.fixture
def old(tmp_path, database_url):
    return partial(serving, FAKE, tmp_path, database_url=database_url)


@pytest.fixture
def new(tmp_path, database_url):
    return partial(serving, f"{FAKE}-other", tmp_path, database_url=database_url)


def used(client, concept):
    return client.generate(concept)["interventions"][0]["version"]


def sentences(client, reference):
    return [
        (one["text"], one["label"]) for one in client.ok("GET", f"/concepts/{reference}/sentences")["items"]
    ]


def test_the_active_version_is_ranked_again_once_and_is_active_for_the_new_model_only(old, new):
    with old() as before:
        before.learn("cats", CATS)
        before.learn("cats", RAIN, activate=False)
        before.ok("PATCH", "/concepts/cats", {"threshold": 0.123})
        with new() as after:
            carried = after.ok("GET", "/concepts/cats?wait=60")
            assert (carried["version"], carried["active"], carried["threshold"]) == (3, True, 0.123)
            assert 0.123 in [point["threshold"] for point in carried["thresholds"]]
            assert sentences(after, "cats") == sentences(after, "cats@1")
            assert after.ok("GET", "/concepts/cats/experts") != after.ok("GET", "/concepts/cats@1/experts")
            assert (used(before, "cats"), used(after, "cats")) == (1, 3)
            for client, pin in ((after, "cats@1"), (before, "cats@3")):
                refusal = problem(client.post("/generate", json=request(pin)), 409, "other_model")
                assert "other weights" in refusal["detail"]
    for again, version in ((new, 3), (old, 1)):
        with again() as client:
            assert (client.ok("GET", "/concepts/cats/versions")["total"], used(client, "cats")) == (
                3,
                version,
            )


def test_a_carried_version_does_not_take_the_name_from_a_later_upload(old, new, monkeypatch):
    with old() as client:
        client.learn("cats", CATS)
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "_main", lambda _: None)
        with new() as client:
            problem(client.post("/generate", json=request("cats")), 409, "concept_not_ready")
            client.post("/concepts", json={"name": "cats", "positives": RAIN, "negatives": BOATS})
    with new() as client:
        assert [client.ok("GET", f"/concepts/cats@{n}?wait=60")["active"] for n in (3, 2)] == [True, False]


def test_what_is_uploaded_beside_the_new_model_is_brought_over_with_base(old, new):
    with old() as before, new() as after:
        before.learn("cats", CATS)
        assert (
            '"base"' in problem(after.post("/generate", json=request("cats")), 409, "other_model")["detail"]
        )
        after.ok("POST", "/concepts?wait=60", {"name": "cats", "base": "cats@1"})
        assert used(after, "cats") == 2


def test_the_new_model_gets_stand_ins_of_its_own(old, new):
    with old(sample_size=10) as client:
        client.learn("cats", CATS, None)
    with new(sample_size=8) as client:
        assert client.learn("cats", CATS, None)["version"] == 2
        assert [len(sentences(client, f"cats@{n}")) - len(CATS) for n in (1, 2)] == [10, 8]


@pytest.mark.parametrize("change", ["correction", "threshold", "roll back"])
def test_what_is_changed_on_one_model_is_there_after_a_change_back_to_the_other(old, new, change):
    def active(client):
        for version in client.ok("GET", "/concepts/cats/versions")["items"][-1:]:
            client.ok("GET", f"/concepts/cats@{version['version']}?wait=60")
        return sentences(client, "cats"), client.ok("GET", "/concepts/cats")["threshold"]

    with old() as client:
        client.learn("cats", CATS, steering=False)
    with new() as client:
        first = active(client)
        if change == "threshold":
            client.ok("PATCH", "/concepts/cats", {"threshold": 0.123})
        else:
            client.learn("cats", [], RAIN[:1], base="cats")
        expected = active(client)
    with old() as client:
        assert active(client) == expected != first
    if change == "roll back":
        with old() as client:
            client.ok("PATCH", "/concepts/cats", {"active_version": 1})
        expected = first
    counts = []
    for model in (new, old, new):
        with model() as client:
            assert active(client) == expected
            counts.append(client.ok("GET", "/concepts/cats/versions")["total"])
    assert len(set(counts)) == 1


def test_a_detector_with_more_corrections_than_a_ranking_takes_is_carried(old, new):
    with old(sample_size=2) as client:
        client.learn("cats", CATS, steering=False)
        client.learn("cats", [], RAIN, base="cats")
    with new(sample_size=2) as client:
        assert client.ok("GET", "/concepts/cats@3?wait=60")["active"]
