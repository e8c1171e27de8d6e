"""The stage `tuning`, on a tiny random reader."""

import random
from unittest.mock import patch

import pytest
from sklearn.metrics import roc_auc_score

from tests.fakes import FAKE
from tests.serving import serving
from tests.tiny import CATS
from trimtab.store.jobs import JobStore
from trimtab.store.stages import TUNING_JOB


def pairs(count, seed):
    """A text is positive if the cat comes before the boat, so both sides have the same words."""
    rng, words = random.Random(seed), ["sat", "here", "a", "on", "in", "port", "mat", "all", "down", "away"]
    drawn = (rng.sample([*rng.sample(words, 3), "cat", "boat"], 5) for _ in range(count))
    return {" ".join(one): one.index("cat") < one.index("boat") for one in drawn}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(FAKE, tmp_path_factory.mktemp("data")) as client:
        yield client


def scores(client, texts, name):
    results = client.ok("POST", "/detect", {"texts": list(texts), "concepts": [name], "spans": True})[
        "results"
    ]
    return [one[name]["score"] for one in results]


def upload(name, labelled):
    sides = [[text for text in labelled if labelled[text] is side] for side in (True, False)]
    return {"name": name, "positives": sides[0], "negatives": sides[1], "tune": True, "steering": False}


@patch.multiple("trimtab.engine.encoders.tuning", _PEAK_RATE=0.003, _EPOCHS=6)
def test_a_copy_that_wins_replaces_the_detector_that_served_meanwhile_and_is_exported(client):
    claim, new = JobStore.claim, pairs(200, 1)
    with patch.object(
        JobStore, "claim", lambda store, kinds: None if TUNING_JOB in kinds else claim(store, kinds)
    ):
        first = client.ok("POST", "/concepts?wait=60&until=detector", upload("same", pairs(900, 0)))
        before = roc_auc_score([*new.values()], scores(client, new, "same"))
    assert (first["stages"]["tuning"], first["tuned"], first["active"]) == ("queued", False, False)
    last = client.ok("GET", "/concepts/same?wait=120")
    assert (last["stages"]["tuning"], last["tuned"], last["active"]) == ("ready", True, True)
    assert roc_auc_score([*new.values()], after := scores(client, new, "same")) > max(0.998, before)
    assert last["estimate"]["positives"] == pytest.approx(first["estimate"]["positives"] / 5, abs=1)
    file = {"file": client.get("/concepts/same/export").content}
    assert client.post("/concepts/import", data={"name": "copy"}, files=file).json()["tuned"]
    assert scores(client, new, "copy") == pytest.approx(after, abs=1e-4)


def test_a_copy_that_does_not_win_is_not_used(client):
    plain = {f"{text} {'rain' * (at % 2)}": bool(at % 2) for at, text in enumerate(pairs(300, 2))}
    lost = client.ok("POST", "/concepts?wait=120", upload("plain", plain))
    for concept in (lost, client.learn("few", CATS, tune=True)):
        assert (concept["status"], concept["stages"]["tuning"], concept["tuned"]) == ("ready", "ready", False)
        assert any("not tuned" in one for one in concept["warnings"])
    assert "tuning" not in client.learn("few", CATS, tune=False)["stages"]
