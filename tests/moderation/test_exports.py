"""A version leaves one server as a file, and reaches another."""

import io
import json
import random
import zipfile
from unittest.mock import patch

import pytest
import safetensors.torch
import torch

from tests.moderation.sending import detect, noisy, send, sent
from tests.serving import problem, serving
from tests.tiny import CATS, save_model

IMPORT, TEXTS = "/concepts/import", ["The cat saw a door.", "A road."]
SAME = (
    "stages",
    "threshold",
    "thresholds",
    "operating_point",
    "calibration",
    "held_out_auroc",
    "max_k",
    "negatives",
)


@pytest.fixture(scope="module")
def file(client):
    client.learn("moved", noisy(20, True), noisy(20, False), false_positive_rate=0.2)
    response = client.get("/concepts/moved/export")
    assert response.headers["content-disposition"] == 'attachment; filename="moved-1.trimtab"'
    return response.content


def repacked(file, name, change, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(io.BytesIO(file)) as old, zipfile.ZipFile(data := io.BytesIO(), "w", method) as new:
        for one in old.namelist():
            new.writestr(one, change(old.read(one)) if one == name else old.read(one))
    return data.getvalue()


def manifest(**fields):
    return "concept.json", lambda data: json.dumps(json.loads(data) | fields)


def chosen(**fields):
    def change(data):
        (found := json.loads(data))["calibration"]["induce"]["chosen"]["medium"] |= fields
        return json.dumps(found)

    return "concept.json", change


def tensors(name, **values):
    return f"{name}.safetensors", lambda data: safetensors.torch.save(safetensors.torch.load(data) | values)


def shown(client, name):
    concept = client.ok("GET", f"/concepts/{name}")
    lists = [client.ok("GET", f"/concepts/{name}/{part}?limit=1000") for part in ("sentences", "experts")]
    texts = [client.generate(one)["choices"] for one in ({"concept": name}, {"concept": name, "k": 20})]
    return (
        [concept[field] for field in SAME],
        lists,
        texts,
        detect(client, TEXTS, name, spans=True)["results"],
    )


def test_on_the_same_models_it_is_ready_at_once_and_the_same(
    client, file, tiny_gpt2, tiny_reader, tmp_path, database_url
):
    with (
        serving(tiny_gpt2, tmp_path, reader=tiny_reader, database_url=database_url) as other,
        patch("trimtab.store.jobs.JobStore.claim", return_value=None),
    ):
        response = send(other, IMPORT, file)
        assert (response.status_code, response.json().get("active")) == (200, True), response.text
        assert shown(other, "moved") == shown(client, "moved")
        (found,) = detect(other, noisy(20, True)[:1], "moved", examples=1)["results"]
        assert found["moved"]["examples"][0]["text"] == noisy(20, True)[0]
        assert send(other, IMPORT, file, name="copy", activate=False).json()["active"] is False


def test_on_other_models_what_does_not_fit_is_learned_again(client, file, tiny_reader, tmp_path):
    expected = detect(client, TEXTS, "moved")["results"]
    with serving("none", tmp_path / "none", reader=tiny_reader) as other:
        assert send(other, IMPORT, file).json()["stages"] == {
            "detector": "ready",
            "experts": "skipped",
            "levels": "skipped",
        }
        assert detect(other, TEXTS, "moved")["results"] == expected
    reader = save_model(tmp_path / "reader", "bert", seed=1, num_hidden_layers=4)
    with serving(save_model(tmp_path / "other", seed=1), tmp_path / "data", reader=reader) as other:
        moved = sent(other, IMPORT, file)
        assert (set(moved["stages"].values()), moved["active"]) == ({"ready"}, True)
        assert moved["operating_point"]["false_positive_rate"] <= moved["false_positive_rate"] == 0.2
        assert "learned again" in moved["warnings"][0]
        assert detect(other, TEXTS, "moved")["results"] != expected


EXPERT = {"rank": 1, "layer": "transformer.h.0.mlp.c_fc", "unit": 0, "ap": 1.0, "auroc": 1.0, "on_mean": 1.0}


@pytest.mark.parametrize(
    "damage",
    [
        manifest(format=4),
        manifest(kind="unknown"),
        manifest(threshold=2),
        manifest(experts=[EXPERT | {"unit": 10**6}]),
        manifest(experts=[EXPERT | {"layer": "nowhere"}]),
        manifest(experts=[EXPERT | {"on_mean": float("nan")}]),
        manifest(experts=[]),
        manifest(calibration={}),
        chosen(method="experts", k=10**6),
        chosen(method="experts", k=None),
        chosen(method="projection", k=None),
        tensors("statistics", word_push=torch.zeros(3)),
        manifest(model="a\0b"),
        ("concept.json", lambda _: "[" * 100_000),
        tensors("detector", bias=torch.tensor([torch.nan])),
        tensors("detector", weights=torch.zeros(3)),
        tensors("detector", more=torch.zeros(3)),
        tensors("statistics", difference=torch.zeros(1)),
        tensors("detector", bias=torch.zeros(1, dtype=torch.int8)),
        tensors("detector", background_scores=torch.zeros(2, 2)),
        ("detector.safetensors", lambda data: data[:100]),
        ("sentences.jsonl", lambda data: data + data),
        ("sentences.jsonl", lambda data: data.replace(b"cat", rb"\u0000")),
        ("", None, zipfile.ZIP_BZIP2),
    ],
)
def test_a_file_that_was_tampered_with_is_refused(client, file, damage):
    problem(send(client, IMPORT, repacked(file, *damage), name="refused"), 422, "unreadable_file")
    assert client.get("/concepts/refused").status_code == 404


def test_a_damaged_file_is_refused_or_else_is_whole(client, file):
    rng, whole = random.Random(0), client.service.exports.unpacker.unpack(file).sentences
    for cut in (b"", file[:-30], file[: len(file) // 2], "\n".join(CATS)):
        problem(send(client, IMPORT, cut), 422, "unreadable_file")
    for place in [*range(0, 40, 3), *range(-330, 0, 5), *rng.sample(range(len(file)), 10)]:
        (changed := bytearray(file))[place] ^= 1 << rng.randrange(8)
        with patch("trimtab.service.exports.add_imported", return_value=1) as add:
            response = send(client, IMPORT, bytes(changed))
        assert add.call_args.args[1].content == whole if add.called else response.status_code == 422


def test_an_oversized_file_is_refused_and_a_name_in_it_is_checked(client, file):
    bomb = repacked(file, "sentences.jsonl", lambda _: bytes(2**28 + 1))
    problem(send(client, IMPORT, bomb), 422, "limit_exceeded")
    problem(send(client, IMPORT, repacked(file, *manifest(name="../x"))), 422, "invalid_request")


def test_an_unfinished_version_is_not_exported(client):
    with patch("trimtab.store.jobs.JobStore.claim", return_value=None):
        client.post("/concepts", json={"name": "pending", "positives": CATS, "steering": False})
        problem(client.get("/concepts/pending/export"), 409, "concept_not_ready")
