"""Stores and exports that the real earlier releases wrote, with what those releases answered."""

import json
import shutil
import tarfile

import pytest

from tests.serving import problem, request, serving
from tests.store.released.write import ARCHIVE, TEXTS
from tests.tiny import RAIN
from trimtab.jobs.worker import Worker

ON_THE_READER = ("format-1", "schema-0011")
EXPORTING = (*ON_THE_READER, "schema-0011-read-by-the-served-model", "schema-0011-from-0005")
# What a detector that is learned again changes, and what counts the sentences that it learns from.
OF_THE_DETECTOR = {"held_out_auroc", "held_out_score", "thresholds", "reader", "warnings", "results"}
OF_THE_DETECTOR |= {"detector_positives", "detector_negatives"}


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root := tmp_path_factory.mktemp("releases"), filter="data")
    return root


def today(releases, data, **settings):
    return serving(str(releases / "gpt2"), data, reader=str(releases / "reader"), **settings)


def assert_kept(old, new, changed):
    """Every value of the old answer is in the new one. An empty `chosen` has been filled."""
    if isinstance(old, dict):
        for name in old.keys() - changed:
            assert_kept(old[name], new[name], changed)
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_kept(*pair, changed)
    else:
        assert new == (pytest.approx(old, abs=1e-4) if isinstance(old, float) else old)


@pytest.mark.parametrize("name", ["schema-0001", "schema-0004", "schema-0005", *EXPORTING])
def test_a_store_gives_its_releases_answers_and_can_be_corrected(releases, tmp_path, name):
    shutil.copytree(releases / name, tmp_path, dirs_exist_ok=True)
    changed = {"on", "results", "precision"} | (
        set() if name in ON_THE_READER else OF_THE_DETECTOR
    )  # see the changelog
    with today(releases, tmp_path) as client:
        for number in (1, 2):
            assert set(client.ok("GET", f"/concepts/pets@{number}?wait=60")["stages"].values()) == {"ready"}
        for method, path, body, answer in json.loads((tmp_path / "answers.json").read_text()):
            assert_kept(answer, client.ok(method, path, body), changed)
        found = client.ok("POST", "/detect", {"texts": TEXTS[:2], "concepts": ["pets"]})["results"]
        assert [(one["pets"]["version"], one["pets"]["flagged"]) for one in found] == [(1, True), (1, False)]
        assert client.learn("pets", [], RAIN[:1], base="pets")["comparison"]["base"] == "pets@1"


@pytest.mark.parametrize("name", ["schema-0005", "schema-0011-read-by-the-served-model"])
def test_until_its_detector_is_learned_again_a_version_steers_and_its_guards_refuse(
    releases, tmp_path, monkeypatch, name
):
    shutil.copytree(releases / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(Worker, "_main", lambda _: None)
    with today(releases, tmp_path) as client:
        concept = client.ok("GET", "/concepts/pets/versions")["items"][0]
        assert (concept["threshold"], *concept["stages"].values()) == (0.625, "queued", "ready", "ready")
        assert client.generate({"concept": "pets"})["interventions"][0]["version"] == 1
        for path, body in (
            ("/generate", request(policy="pets")),
            ("/detect", {"texts": TEXTS, "policy": "pets"}),
        ):
            problem(client.post(path, json=body), 409, "concept_not_ready")


def test_each_export_gives_its_releases_text_and_keeps_its_threshold(releases, tmp_path):
    with today(releases, tmp_path) as client:
        for name in EXPORTING:
            file = {"file": ("pets.trimtab", (releases / name / "pets.trimtab").read_bytes())}
            concept = client.post("/concepts/import?wait=60", files=file).json()
            assert (concept["status"], concept["threshold"]) == ("ready", 0.625), concept
            assert ("is learned again" in str(concept["warnings"])) == (name not in ON_THE_READER)
            for method, path, body, answer in json.loads((releases / name / "answers.json").read_text()):
                if path == "/generate":
                    assert_kept(answer, client.ok(method, path, body), {"version"})
