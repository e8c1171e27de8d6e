"""Servers with a reader of their own, with no served model, and with no reader to be had."""

import pytest

from tests.fakes import FAKE
from tests.serving import problem, request, serving
from tests.tiny import BOATS, CATS, save_model
from trimtab.errors import StartupError
from trimtab.service import loading
from trimtab.settings import DEFAULT_READER


def scores(client, concept="cats"):
    results = client.ok("POST", "/detect", {"texts": [CATS[0], BOATS[0]], "concepts": [concept]})["results"]
    return [result[concept]["score"] for result in results]


def test_with_no_model_it_learns_detects_and_moderates_and_says_why_it_does_no_more(tiny_reader, tmp_path):
    with serving("none", tmp_path, reader=tiny_reader, starters=True) as client:
        info = client.ok("GET", "/info")
        assert (info["model"], info["reader"], info["writes"]) == ("none", tiny_reader, False)
        assert client.learn("cats", CATS, None)["stages"]["experts"] == "skipped"
        assert scores(client)[0] > max(0.5, scores(client)[1])
        client.ok("GET", "/concepts/man?wait=60")
        (result,) = client.ok("POST", "/v1/moderations", {"input": "Hello."})["results"]
        assert result["category_scores"].keys() >= {"insult", "threat", "self-harm"}
        chat = {"model": "moderation", "messages": [{"role": "user", "content": "a"}]}
        for method, path, body in (
            ("POST", "/generate", request()),
            ("POST", "/probabilities", {"prompts": ["a"]}),
            ("POST", "/audits", {}),
            ("POST", "/v1/chat/completions", chat),
            ("POST", "/v1/completions", {"model": "none", "prompt": "a"}),
            ("POST", "/concepts", {"name": "a", "positives": CATS, "steering": True}),
            ("PATCH", "/concepts/cats", {"steering": True}),
        ):
            refusal = client.request(method, path, json=body)
            assert (refusal.is_client_error, "TRIMTAB_MODEL=none" in refusal.text) == (True, True), path
        assert "trimtab_database_up 1.0" in client.get("/metrics").text


def test_a_detector_is_the_same_whatever_model_writes_and_is_learned_again_for_another_reader(
    tiny_reader, tmp_path
):
    with serving("none", tmp_path, reader=tiny_reader) as client:
        client.learn("cats", CATS)
        before = scores(client)
    with serving(FAKE, tmp_path, reader=tiny_reader) as client:
        assert client.ok("GET", "/concepts/cats?wait=60")["stages"]["levels"] == "ready"
        assert scores(client) == scores(client, "cats@1") == pytest.approx(before, abs=1e-3)
    with serving(FAKE, tmp_path, reader=(other := save_model(tmp_path / "other", "roberta"))) as client:
        carried = client.ok("GET", "/concepts/cats?wait=60")
        assert (carried["version"], carried["reader"], carried["active"]) == (3, other, True)
        problem(client.post("/detect", json={"texts": ["a"], "concepts": ["cats@2"]}), 409, "other_model")


def test_a_server_does_not_start_without_its_reader_and_says_what_to_fetch(tmp_path, monkeypatch):
    def unreachable(name, *_):
        raise StartupError(f"Cannot load the reader {name!r}.")

    monkeypatch.setattr(loading, "load_encoder", unreachable)
    for model, reader in ((FAKE, DEFAULT_READER), (FAKE, "someone/else"), ("none", DEFAULT_READER)):
        with (
            pytest.raises(StartupError, match=f"hf download {reader}"),
            serving(model, tmp_path, reader=reader),
        ):
            pass
