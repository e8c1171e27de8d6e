from unittest.mock import patch

import pytest

from tests.driving import eventually, gated
from tests.fakes import FAKE
from tests.serving import problem, request, serving
from tests.tiny import BOATS, CATS, RAIN
from trimtab.concepts.starters import GUARDED, INJECTION, STEERING


def version_used(client, concept):
    return client.generate(concept)["interventions"][0]["version"]


def test_an_upload_is_accepted_at_once_and_unusable_until_it_is_ready(engine_client):
    many = [f"{text} {number}" for text in CATS for number in range(20)]
    with gated(engine_client.engine) as gate:
        accepted = engine_client.post(
            "/concepts", json={"name": "slow", "positives": many, "negatives": BOATS}
        )
        assert (accepted.status_code, accepted.headers["location"]) == (202, "/concepts/slow@1")
        assert accepted.json()["status"] in ("queued", "running")
        gate.allow(1)
        if engine_client.engine.status.device == "cpu":  # a GPU takes it all in one slice
            progress = eventually(lambda: engine_client.get("/concepts/slow").json()["progress"])
            refusal = problem(engine_client.post("/generate", json=request("slow")), 409, "concept_not_ready")
            assert 0 < refusal["progress"] == progress < 1
            problem(engine_client.get("/concepts/slow/experts"), 409, "concept_not_ready")
            assert engine_client.get("/concepts/slow?wait=0.05").status_code == 202
    ready = engine_client.ok("GET", "/concepts/slow@1?wait=60")
    expected = {
        "status": "ready",
        "progress": 1,
        "positives": 120,
        "negatives": 6,
        "active": True,
        "error": None,
    }
    assert ready.items() >= expected.items()


def test_experts_are_listed_best_first_in_pages(client):
    page = client.ok("GET", "/concepts/cats/experts")
    aps = [expert["ap"] for expert in page["items"]]
    assert (len(aps), page["total"]) == (100, 200)
    assert aps == sorted(aps, reverse=True)
    assert aps[0] == client.ok("GET", "/concepts/cats")["best_ap"]
    assert set(page["items"][0]) == {"rank", "layer", "unit", "ap", "auroc", "on_mean"}
    assert client.ok("GET", "/concepts/cats/experts?limit=2&offset=3")["items"] == page["items"][3:5]


def test_sentences_come_back_as_they_were_sent(client):
    texts = ["<script>'; DROP TABLE jobs; --", "猫 😀\nsecond line", "z" * 5000]
    cut = "1 sentence is cut to the limit of 256 tokens for steering. The detector reads all of each."
    assert client.learn("odd", texts)["warnings"][0] == cut
    page = client.ok("GET", "/concepts/odd/sentences?limit=4")
    assert [(item["text"], item["label"]) for item in page["items"]] == [
        *((text, "positive") for text in texts),
        (BOATS[0], "negative"),
    ]
    assert page["total"] == 9


def test_new_sentences_make_a_version_and_the_old_one_can_be_pinned_or_rolled_back_to(client):
    client.learn("pets", CATS)
    first = client.generate("pets")["choices"]
    assert client.learn("pets", RAIN)["version"] == version_used(client, "pets") == 2
    assert client.generate("pets")["choices"] != first == client.generate("pets@1")["choices"]

    assert client.ok("PATCH", "/concepts/pets", {"active_version": 1})["active"]
    assert client.generate("pets")["choices"] == first
    versions = client.ok("GET", "/concepts/pets/versions")["items"]
    assert [(item["version"], item["active"]) for item in versions] == [(1, True), (2, False)]
    listed = client.ok("GET", "/concepts")["items"]
    assert [item["version"] for item in listed if item["name"] == "pets"] == [1]
    missing = problem(client.patch("/concepts/pets", json={"active_version": 3}), 404, "version_not_found")
    assert missing["versions"] == [1, 2]


def test_the_same_sentences_return_their_version(client):
    first = client.learn("same", CATS)["warnings"]
    client.learn("same", RAIN)
    again = client.learn("same", [*reversed(CATS), CATS[0]], activate=False)
    assert (again["version"], again["active"], again["warnings"][1:]) == (1, False, first)
    assert client.ok("GET", "/concepts/same@1")["warnings"] == first
    assert client.learn("same", CATS)["version"] == version_used(client, "same") == 1


def test_a_version_sent_with_activate_false_is_used_only_when_pinned_or_promoted(client):
    assert not client.learn("staged", CATS, activate=False)["active"]
    problem(client.post("/generate", json=request("staged")), 409, "no_active_version")
    assert version_used(client, "staged@1") == 1
    client.ok("PATCH", "/concepts/staged", {"active_version": 1})
    client.learn("staged", RAIN, activate=False)
    assert version_used(client, "staged") == 1


def test_deleting_falls_back_to_the_last_active_version_and_never_frees_a_number(client):
    client.learn("gone", CATS)
    client.learn("gone", CATS[:3], activate=False)
    client.learn("gone", RAIN)
    assert client.delete("/concepts/gone@3").status_code == 204
    assert version_used(client, "gone") == 1
    assert client.delete("/concepts/gone").status_code == 204
    problem(client.post("/generate", json=request("gone@1")), 404, "concept_not_found")
    problem(client.delete("/concepts/gone"), 404, "concept_not_found")
    assert client.learn("gone", RAIN)["version"] == 4
    assert client.generate("gone")["choices"] == client.generate("rain")["choices"]


def test_base_adds_corrections_to_a_version(client):
    corrected = client.learn("fixed", [BOATS[0]], ["A new negative."], base="cats@1")
    assert (corrected["positives"], corrected["negatives"]) == (7, 6)
    items = client.ok("GET", "/concepts/fixed/sentences")["items"]
    corrections = {item["text"]: item["label"] for item in items if item["source"] == "correction"}
    assert corrections == {BOATS[0]: "positive", "A new negative.": "negative"}


def test_while_a_version_is_pending_it_keeps_its_activation_and_can_be_corrected(engine_client):
    upload = {"name": "pending", "positives": CATS}
    with gated(engine_client.engine):
        engine_client.post("/concepts", json=upload)
        engine_client.post("/concepts", json=upload | {"activate": False})
        correction = {"name": "pending-too", "base": "pending@1", "negatives": ["One more."]}
        engine_client.post("/concepts", json=correction).raise_for_status()
    assert engine_client.ok("GET", "/concepts/pending-too?wait=120")["model_written"] > 0
    assert engine_client.ok("GET", "/concepts/pending?wait=120")["active"]


def test_a_failed_ranking_says_so_and_the_same_upload_tries_again(engine_client):
    layer = engine_client.engine._runner.weights.network.get_submodule("transformer.wte")
    with layer.register_forward_hook(lambda _, __, z: z * float("nan")):
        failed = engine_client.learn("flaky", CATS)
    assert (failed["status"], "not finite" in failed["error"]) == ("failed", True)
    problem(engine_client.post("/generate", json=request("flaky")), 409, "concept_failed")
    problem(engine_client.patch("/concepts/flaky", json={"active_version": 1}), 409, "concept_failed")
    assert (
        engine_client.learn("flaky", CATS).items() >= {"version": 1, "status": "ready", "error": None}.items()
    )


def test_negatives_stand_in_for_none_and_the_models_own_text_outlives_the_server(tmp_path, monkeypatch):
    with serving(FAKE, tmp_path) as client:
        concept = client.learn("cats", CATS, None)
        assert (concept["status"], concept["negatives"], concept["model_written"]) == ("ready", 64, 64)
        items = client.ok("GET", "/concepts/cats/sentences?offset=6")["items"]
        assert {(item["label"], item["source"]) for item in items} == {("negative", "model")}
        assert client.learn("cats", CATS, None)["version"] == 1
    monkeypatch.setattr("trimtab.concepts.pool.Options", None)  # sampling again would now fail the job
    with serving(FAKE, tmp_path) as client:
        assert client.learn("rain", RAIN, None)["status"] == "ready"
        assert client.learn("cats", [], ["One more."], base="cats")["negatives"] == 65


@pytest.mark.parametrize("deleted", ["insult", "insult@1"])
def test_starters_are_ranked_at_first_start_and_a_deleted_one_stays_deleted(tmp_path, deleted):
    with serving(FAKE, tmp_path, starters=True) as client:
        football = client.ok("GET", "/concepts/football?wait=60")
        assert football["model_written"] == football["positives"] + football["negatives"]
        client.delete(f"/concepts/{deleted}").raise_for_status()
    with serving(FAKE, tmp_path, starters=True) as client:
        listed = {item["name"]: item["version"] for item in client.ok("GET", "/concepts")["items"]}
        assert listed == dict.fromkeys({*GUARDED, INJECTION, *STEERING} - {"insult"}, 1)


def test_the_comparison_and_the_warning_about_fairness_follow_a_new_threshold(client):
    positives, negatives = ([f"{text} {at}" for text in its for at in range(2)] for its in (CATS, BOATS))
    client.learn("followed", positives, negatives, steering=False)
    client.learn("followed", ["One more cat."], base="followed")
    with patch("trimtab.store.records.fairness_warnings", lambda flagged: ["unfair"] * bool(flagged)):
        low, high = (client.ok("PATCH", "/concepts/followed", {"threshold": one}) for one in (0, 1))
    assert [one["comparison"]["after"]["false_positive_rate"] for one in (low, high)] == [1, 0]
    assert ["unfair" in one["warnings"] for one in (low, high)] == [True, False]
    client.delete("/concepts/followed")
