"""A kind that is one class and one entry of the registry works wherever a concept does."""

import json
from unittest.mock import patch

import pytest
import torch

from tests.fakes import FAKE
from tests.serving import problem, serving
from tests.tiny import CATS
from trimtab.detection.kinds.protocol import Fitted
from trimtab.detection.kinds.registry import KINDS
from trimtab.errors import InvalidRequest


class Letters:
    """Flags a segment that has any of some letters."""

    encoders, learns = frozenset(), False

    def __init__(self, tools=None, detectors=()):
        self.detectors = detectors

    def validate(self, config):
        if not (isinstance(config, str) and config.isalpha()):
            raise InvalidRequest("letters: give some.")

    async def fit(self, lesson, on_progress):
        return Fitted()

    def load(self, config, tensors):
        return set(config)

    def scoring(self, detectors):
        return Letters(detectors=detectors)

    def gists(self, segments, states):
        return [self._has(segment.text) for segment in segments]

    def score(self, passages, segments, gists):
        return passages.counted(torch.tensor(gists)[passages.first] * 60 - 30)

    def salience(self, segments, states):
        return torch.tensor(
            [self._has(one.spelled(at, at + 1)) for one in segments for at in range(len(one.tokens))]
        )

    def _has(self, text):
        return [float(bool(letters & set(text))) for letters in self.detectors]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with patch.dict(KINDS, letters=Letters), serving(FAKE, tmp_path_factory.mktemp("data")) as client:
        client.learn("cats", CATS, steering=False)
        client.ok("POST", "/concepts?wait=60", {"name": "zq", "letters": "zq"})
        yield client


def detect(client, text, *concepts, **more):
    return client.ok("POST", "/detect", {"texts": [text], "concepts": concepts, **more})["results"][0]


def test_it_is_versioned_and_checked_like_any_concept(client):
    def upload(**fields):
        return client.post("/concepts?wait=60", json={"name": "some", **fields})

    assert [upload(letters=its).json()["version"] for its in ("x", "x", "y")] == [1, 1, 2]
    again = upload(base="some@1").json()
    assert (again["version"], again["kind"], again["active"], again["threshold"]) == (3, "letters", True, 0.5)
    assert again["stages"] == {"detector": "ready", "experts": "skipped", "levels": "skipped"}
    assert [detect(client, text, "some")["some"]["flagged"] for text in "xy"] == [True, False]
    assert client.ok("GET", "/concepts/some/sentences")["total"] == 0
    assert client.ok("GET", "/concepts/cats")["kind"] == "learned"
    assert problem(upload(letters=1), 422, "invalid_request")["detail"] == "letters: give some."
    problem(client.patch("/concepts/some", json={"steering": True}), 422, "invalid_request")


def test_it_sees_through_markup_and_has_spans_beside_another_kind(client):
    text = "The cat sat. A <b>Qu</b>ail flew."
    found = detect(client, text, "cats", "zq", "cats@1", spans=True, examples=1)
    assert [span["text"] for span in found["zq"]["spans"]] == ["Qu</b>ail"]
    assert (
        found["cats"]["score"]
        == found["cats@1"]["score"]
        == pytest.approx(detect(client, text, "cats")["cats"]["score"])
    )
    assert (found["zq"]["examples"], len(found["cats"]["examples"])) == ([], 1)


def test_alone_it_costs_no_pass_of_the_reader(client):
    with patch.object(type(client.service.loaded.reader.encode), "__call__", side_effect=AssertionError):
        assert detect(client, "Quiet.", "zq")["zq"]["flagged"]


def test_it_guards_an_answer_and_its_decisions_are_kept(client):
    client.ok("PUT", "/policies/no-zq", {"guards": ["zq"], "keep_decisions": {"days": 1}})
    plain, guarded = (
        client.generate(n=16, max_tokens=30, **more)["choices"] for more in ({}, {"policy": "no-zq"})
    )
    assert [any(set("zqZQ") & set(one["text"]) for one in its) for its in (plain, guarded)] == [True, False]
    tripped = next(one for one in guarded if one["guards"][0]["trips"])
    assert client.ok("GET", f"/decisions/{tripped['decision_id']}")["concepts"]["zq"]["flagged"]


def test_it_scans_a_file_and_moves_by_export(client):
    exported = {"file": ("zq.trimtab", client.get("/concepts/zq/export").content)}
    copy = client.post("/concepts/import", data={"name": "copy"}, files=exported).json()
    assert (copy["kind"], copy["status"]) == ("letters", "ready")
    rows = {
        "file": ("rows.jsonl", "\n".join(json.dumps({"text": text}) for text in ("A zebra.", "A horse.")))
    }
    scan = client.post("/scans?wait=60", data={"concept": "copy"}, files=rows).json()
    assert [row["copy_flagged"] for row in client.ok("GET", f"/scans/{scan['id']}/results")["items"]] == [
        True,
        False,
    ]
