"""A server whose model is an encoder."""

import pytest

from tests.serving import problem, request, serving
from tests.tiny import BOATS, CATS, save_model


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("bert"), "bert")


def test_it_ranks_detects_and_moderates_and_says_why_it_does_no_more(bert, tmp_path):
    with serving(bert, tmp_path) as client:
        concept = client.learn("cats", CATS)
        assert (concept["status"], concept["calibration"], client.ok("GET", "/info")["writes"]) == (
            "ready",
            {},
            False,
        )
        assert client.ok("GET", "/concepts/cats/experts")["items"][0]["layer"].startswith("encoder.layer.")
        client.ok("PUT", "/policies/moderation", {"guards": ["cats"]})
        results = client.ok("POST", "/v1/moderations", {"input": [CATS[0], BOATS[0]]})["results"]
        assert [result["flagged"] for result in results] == [True, False]
        for method, path, body in (
            ("POST", "/generate", request()),
            ("POST", "/probabilities", {"prompts": ["a"]}),
            ("POST", "/audits", {}),
            ("PUT", "/policies/a", {"interventions": [{"concept": "cats"}]}),
        ):
            assert (
                "cannot write"
                in problem(client.request(method, path, json=body), 422, "cannot_write")["detail"]
            )
        alone = client.learn("alone", CATS, None)
        assert alone["stages"] == {"detector": "ready", "experts": "ready", "levels": "skipped"}


def test_it_keeps_the_negatives_that_an_earlier_model_wrote(bert, tiny_gpt2, tmp_path):
    with serving(tiny_gpt2, tmp_path, sample_size=10) as client:
        client.learn("cats", CATS, None)
    with serving(bert, tmp_path, sample_size=10) as client:
        carried = client.ok("GET", "/concepts/cats?wait=60")
    assert (carried["version"], carried["status"], carried["model_written"]) == (2, "ready", 10)
