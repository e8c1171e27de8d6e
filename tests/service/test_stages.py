"""A version's stages: the detector first, and steering only where it is wanted."""

import asyncio
import math
from contextlib import contextmanager
from threading import Event

import pytest

from tests.fakes import FAKE
from tests.serving import problem, request, serving
from tests.tiny import BOATS, CATS, RAIN
from trimtab.concepts.learning import Learner
from trimtab.detection.text.segments import Segmenter
from trimtab.steering.calibration import Calibrator

DETECTOR_ONLY = {"detector": "ready", "experts": "skipped", "levels": "skipped"}


def detect(client, concept, text=CATS[0]):
    return client.ok("POST", "/detect", {"texts": [text], "concepts": [concept]})["results"][0][concept]


@contextmanager
def rankings_held():
    """Yields an event that is set once a ranking has begun."""
    begun, freed, rank = Event(), Event(), Learner.rank

    async def held(*arguments):
        begun.set()
        await asyncio.to_thread(freed.wait)
        return await rank(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "rank", held)
        try:
            yield begun
        finally:
            freed.set()


def test_a_detector_serves_before_its_experts_and_passes_another_concepts_ranking(client):
    def upload(name, positives):
        body = {"name": name, "positives": positives, "negatives": BOATS}
        return client.ok("POST", "/concepts?wait=60&until=detector", body)

    client.learn("renewed", RAIN)
    with rankings_held() as begun:
        upload("early", CATS)
        assert begun.wait(60)
        second = upload("renewed", CATS)
        assert second["stages"] == {"detector": "ready", "experts": "queued", "levels": "queued"}
        assert [detect(client, name)["version"] for name in ("early", "renewed", "renewed@2")] == [1, 1, 2]
        assert client.generate(guards=["early"])["choices"][0]["guards"][0]["concept"] == "early"
        refusal = problem(client.post("/generate", json=request("early")), 409, "concept_not_ready")
        assert "detector can already be used" in refusal["detail"]
    assert client.ok("GET", "/concepts/renewed@2?wait=60")["active"]


def test_levels_that_induce_serve_before_the_others_and_survive_their_failure(client, monkeypatch):
    async def broken(*_):
        raise RuntimeError

    with monkeypatch.context() as patch:
        patch.setattr(Calibrator, "suppress", broken)
        half = client.learn("half", CATS)
    assert (half["stages"]["levels"], half["calibration"]) == ("failed", None)
    early = client.generate({"concept": "half"})
    problem(
        client.post("/generate", json=request({"concept": "half", "mode": "suppress"})), 409, "concept_failed"
    )
    with monkeypatch.context() as patch:
        patch.setattr(Calibrator, "induce", broken)
        assert client.learn("half", CATS)["calibration"].keys() == {"induce", "suppress"}
    assert client.generate({"concept": "half"}) == early


def test_a_concept_without_a_subject_has_no_key_words_and_says_what_to_upload(client, monkeypatch):
    monkeypatch.setattr("trimtab.detection.kinds.learned.lexicon._NAMING", math.inf)
    concept = client.learn("styled", CATS, None)
    assert any("negatives from the same source" in warning for warning in concept["warnings"])
    assert concept["calibration"]["induce"]["key_words"] == []
    refusal = client.post("/generate", json=request({"concept": "styled", "method": "words"}))
    assert "no key words" in problem(refusal, 422, "invalid_request")["detail"]


def test_steering_can_be_left_out_is_inherited_and_can_be_added(client):
    assert client.learn("plain", CATS, steering=False)["stages"] == DETECTOR_ONLY
    assert "PATCH" in problem(client.post("/generate", json=request("plain")), 409, "no_steering")["detail"]
    problem(client.get("/concepts/plain/experts"), 409, "no_steering")
    assert client.learn("plain", RAIN[:1], None, base="plain")["stages"] == DETECTOR_ONLY

    before = detect(client, "plain@1")
    client.patch("/concepts/plain@1", json={"steering": True}).raise_for_status()
    grown = client.ok("GET", "/concepts/plain@1?wait=60")
    assert (set(grown["stages"].values()), grown["active"]) == ({"ready"}, False)
    assert detect(client, "plain@1") == before
    assert client.generate("plain@1")["choices"] == client.generate("cats")["choices"]
    problem(client.patch("/concepts/plain@1", json={"steering": False}), 422, "invalid_request")


def test_a_detector_alone_cannot_replace_a_version_that_a_policy_steers_by(client):
    client.learn("needed", CATS)
    client.ok("PUT", "/policies/needs", {"interventions": [{"concept": "needed", "k": 5}]})
    body = {"name": "needed", "positives": RAIN, "steering": False}
    assert "needs" in problem(client.post("/concepts", json=body), 409, "concept_in_use")["detail"]
    client.delete("/policies/needs").raise_for_status()


def test_a_correction_reads_only_its_new_sentences(client, monkeypatch):
    client.learn("mended", CATS, steering=False)
    read, cut = [], Segmenter.at_least_one
    monkeypatch.setattr(Segmenter, "at_least_one", lambda self, text: read.append(text) or cut(self, text))
    mended = client.learn("mended", [RAIN[0], BOATS[0]], None, base="mended")
    assert (read, mended["positives"], mended["negatives"]) == ([RAIN[0]], 8, 5)


def test_a_detector_learns_from_more_than_the_ranking_and_keeps_a_rare_class_whole(tmp_path):
    negatives = [f"{boat} {number}" for boat in BOATS for number in range(10)]
    with serving(FAKE, tmp_path, sample_size=10, detector_sentences=40) as client:
        concept = client.learn("cats", CATS, negatives)
    counts = [
        concept[side] for side in ("positives", "negatives", "detector_positives", "detector_negatives")
    ]
    assert counts == [6, 10, 6, 34]
    assert any("40 of the 66" in warning for warning in concept["warnings"])


def test_a_detector_learns_from_the_end_of_a_long_sentence(client):
    opening = "The same words come first. " * 80
    texts = [[f"{opening}{word * 3} {number}." for number in range(6)] for word in ("cat ", "boat ")]
    learned = client.learn("long", *texts, steering=False)
    assert (learned["held_out_auroc"], any("cut" in one for one in learned["warnings"])) == (1, False)
