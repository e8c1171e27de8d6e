"""Faults that must not last, or mislead."""

import errno
import tempfile
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import sqlalchemy as sa

from tests.serving import problem, request
from tests.store.test_store import models
from tests.tiny import BOATS, CATS, RAIN
from trimtab.references import Reference
from trimtab.store.catalogue import Catalogue
from trimtab.store.tables import detectors, readings, statistics, versions
from trimtab.store.versions import VersionStore

ASKS = {
    "generate": ("POST", "/generate", lambda name: request(name)),
    "guard": ("POST", "/generate", lambda name: request(guards=[name], max_tokens=1)),
    "detect": ("POST", "/detect", lambda name: {"texts": ["a"], "concepts": [name]}),
    "show": ("GET", "/concepts/{}", lambda _: None),
    "experts": ("GET", "/concepts/{}/experts", lambda _: None),
    "sentences": ("GET", "/concepts/{}/sentences", lambda _: None),
}


def forget_detectors(client):
    """Calibration has used the detector, so it is in memory."""
    client.service.detection.scorers.library._kept.clear()


@pytest.mark.parametrize("ask", ASKS)
def test_a_name_means_the_older_version_if_the_active_one_goes_while_it_is_read(client, monkeypatch, ask):
    (method, path, body), name, find = ASKS[ask], f"going-{ask}", Catalogue.find
    client.learn(name, CATS)
    older = client.ok(method, path.format(name), body(name))
    client.learn(name, RAIN)
    forget_detectors(client)

    def find_then_delete(self, *reference):
        found = find(self, *reference)
        if found and found.reference == Reference(name, 2):
            VersionStore(client.keys.database, models(found.fingerprint)).delete(name, 2)
        return found

    monkeypatch.setattr(Catalogue, "find", find_then_delete)
    library = client.service.detection.scorers.library
    monkeypatch.setattr(library, "_meant", lambda names: {one: library._catalogue.find(one) for one in names})
    assert client.ok(method, path.format(name), body(name)) == older


DAMAGE = {
    "cut": lambda blob: blob[:100],
    "flipped": lambda blob: blob[:-2] + bytes([blob[-2] ^ 1]) + blob[-1:],
}


@pytest.mark.parametrize(
    ("columns", "damage", "met_by"),
    [
        ([detectors.c.tensors], "cut", "detect"),
        ([detectors.c.tensors, readings.c.tensors], "flipped", "show"),
        ([statistics.c.tensors], "flipped", "generate"),
        ([statistics.c.tensors, detectors.c.tensors], "cut", "upload"),
    ],
)
def test_damaged_tensors_are_learned_again_and_give_the_same_answers(client, columns, damage, met_by):
    name = f"damaged-{met_by}"
    client.learn(name, CATS)
    client.ok("PATCH", f"/concepts/{name}", {"threshold": 0.123})
    forget_detectors(client)
    with client.keys.database.write() as connection:
        version_id = connection.scalar(sa.select(versions.c.id).filter_by(name=name))
        for column in columns:
            its = column.table.c.version_id == version_id
            blob = connection.scalar(sa.select(column).where(its))
            connection.execute(sa.update(column.table).where(its).values({column: DAMAGE[damage](blob)}))

    asks = {"detect": {"texts": ["The cat sat."], "concepts": [name, "cats"]}}
    asks["generate"] = request({"concept": name})
    if met_by in asks:
        refusal = problem(client.post(f"/{met_by}", json=asks[met_by]), 409, "concept_not_ready")
        assert "damaged" in refusal["detail"]
    mended = client.learn(name, CATS) if met_by == "upload" else client.ok("GET", f"/concepts/{name}?wait=60")
    assert (mended["status"], mended["version"], mended["threshold"]) == ("ready", 1, 0.123)
    ours, undamaged = client.ok("POST", "/detect", asks["detect"])["results"][0].values()
    assert ours["score"] == pytest.approx(undamaged["score"], abs=1e-3)
    assert client.generate({"concept": name})["choices"] == client.generate({"concept": "cats"})["choices"]


def test_an_upload_that_finds_the_disk_full_is_told_so(client, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    files = {"file": ("a.txt", "\n".join(BOATS * 20_000))}
    response = client.post("/concepts", data={"name": "big"}, files=files)
    assert "No space left" in problem(response, 503, "disk_full")["detail"]


def test_requests_that_race_uploads_and_deletes_of_a_newer_version_all_get_one_of_the_two(client):
    client.learn("raced", CATS, steering=False)
    done, body = Event(), {"texts": CATS[:1], "concepts": ["raced"], "examples": 1}

    def ask():
        versions = set()
        while not done.is_set():
            versions.add(client.ok("POST", "/detect", body)["results"][0]["raced"]["version"])
            versions.add(client.ok("GET", "/concepts/raced")["version"])
        return versions

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        try:
            for _ in range(8):
                newer = client.learn("raced", RAIN, steering=False)["version"]
                client.delete(f"/concepts/raced@{newer}").raise_for_status()
        finally:
            done.set()
    assert {1} < set().union(*(one.result() for one in askers)) <= set(range(1, 10))
