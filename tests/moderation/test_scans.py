"""A file goes in, and the same rows come back with scores and, given labels, with measures."""

import csv
import io
import json
import random
from unittest.mock import patch

import pytest
from sklearn import metrics

from tests.datasets.saving import workbook
from tests.driving import eventually
from tests.moderation.sending import detect, noisy, send, sent
from tests.serving import problem, serving
from tests.tiny import BOATS, CATS
from trimtab.jobs import scan as scan_job

TEXTS = ["A zork sat.", "A calm day.", "The quux left."]


def scan(client, content, file="file.csv", **fields):
    return sent(client, "/scans", content, file, **fields or {"concept": "zork"})


def results(client, done, query=""):
    return client.ok("GET", f"/scans/{done['id']}/results?{query or 'limit=10000'}")["items"]


def as_csv(client, done):
    response = client.get(f"/scans/{done['id']}/results", headers={"Accept": "text/csv"})
    return list(csv.reader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


def test_rows_come_back_in_their_order_with_detects_scores(client):
    texts = [f"Row {at} has {'zork' * (at % 3 == 0)} in it." for at in range(600)]
    done = scan(client, [["id", "text"], *enumerate(texts)], concept=["zork", "quux@1"])
    rows, expected = results(client, done), detect(client, texts, "zork")["results"]
    assert [(row["id"], row["text"]) for row in rows] == [(str(at), text) for at, text in enumerate(texts)]
    assert list(rows[0]) == ["id", "text", "zork_score", "zork_flagged", "quux@1_score", "quux@1_flagged"]
    assert [row["zork_score"] for row in rows] == pytest.approx(
        [one["zork"]["score"] for one in expected], abs=1e-4
    )
    assert results(client, done, "offset=250&limit=10") == rows[250:260]
    summary = done["summary"]["zork"]
    assert (done["rows"], summary["flagged"], summary["auroc"], summary["recall"]) == (600, 200, None, None)
    assert len(as_csv(client, done)) == 601


def test_cells_are_kept_and_stay_text_in_a_spreadsheet(client):
    header = ["id", "text", "=note", "zork_score"]
    rows = [
        ["007", '=HYPERLINK("x") zork ', "1/2", "old"],
        ["17", "", "@a", ""],
        ["1e5", 'Say "hi",\nok', "", ""],
    ]
    done = scan(client, [header, *rows], concept="zork", text_column="text")
    assert [[cell or "" for cell in list(row.values())[:4]] for row in results(client, done)] == rows
    names, *table = as_csv(client, done)
    assert names == ["id", "text", "'=note", "old_zork_score", "zork_score", "zork_flagged"]
    assert [row[:3] + row[5:] for row in table] == [
        ["'007", "'" + rows[0][1], "'1/2", "True"],
        ["17", "", "'@a", "False"],
        ["'1e5", rows[2][1], "", "False"],
    ]


def test_json_keeps_its_types(client):
    record = {
        "id": 7,
        "text": "A zork.",
        "tags": ["a"],
        "votes": [{"by": "x" * 300}],
        "seen": True,
        "gone": None,
    }
    (row,) = results(client, scan(client, json.dumps([record | {"user": {"age": 5 / 6}}]), "file.json"))
    assert row.items() >= (record | {"user.age": 5 / 6}).items()


@pytest.mark.parametrize(
    ("file", "content", "recall"),
    [
        ("file.txt", "\n".join(TEXTS), None),
        ("file.xlsx", workbook(Sheet=[["text", "label"], *zip(TEXTS, [1, 0, 1], strict=True)]), 0.5),
        ("file.json", json.dumps({"positives": TEXTS[::2], "negatives": TEXTS[1:2]}), 0.5),
        (
            "file.train",
            "".join(f"__label__{k} {t}\n" for k, t in zip(["zork", "x", "y"], TEXTS, strict=True)),
            1,
        ),
        ("file.csv", [["text", "label"], *([text, 1] for text in TEXTS)], pytest.approx(1 / 3)),
        ("file.csv", [["text", "zork", "quux"], *zip(TEXTS, [1, 0, 0], [0, 0, 1], strict=True)], 1),
        ("file.csv", [["author", "text", "forum"], *zip("abc", TEXTS, "xyx", strict=True)], None),
    ],
    ids=range(7),
)
def test_every_kind_of_file_is_scanned_and_its_labels_found(client, file, content, recall):
    summary = scan(client, content, file)["summary"]["zork"]
    assert (summary["rows"], summary["flagged"], summary["recall"]) == (3, 1, recall)


def test_the_measures_are_scikit_learns_overall_and_by_slice(client):
    client.learn("tested", noisy(40, True), noisy(40, False), steering=False)
    client.learn("tested", noisy(5, True, 2), noisy(5, False, 2), steering=False, activate=False)
    rng, taught = random.Random(0), noisy(40, True)[:3]
    rows = [[text, int(side), rng.choice("ab")] for side in (True, False) for text in noisy(60, side, 1)]
    rows += [[text, "", "a"] for text in taught]
    done = scan(
        client,
        [["text", "bad", "group"], *rows],
        concept=["tested@1", "tested@2"],
        label_column="bad",
        slice_column="group",
    )
    summary, scored = done["summary"]["tested@1"], results(client, done)

    def columns(name, group="ab"):
        kept = [row for row in scored if row["bad"] and row["group"] in group]
        return [row["bad"] == "1" for row in kept], [row[name] for row in kept]

    assert summary["auroc"] == pytest.approx(metrics.roc_auc_score(*columns("tested@1_score")))
    assert summary["average_precision"] == pytest.approx(
        metrics.average_precision_score(*columns("tested@1_score"))
    )
    for group, measured in (("ab", summary), *summary["slices"].items()):
        flags = columns("tested@1_flagged", group)
        assert measured["precision"] == pytest.approx(metrics.precision_score(*flags))
        assert measured["recall"] == pytest.approx(metrics.recall_score(*flags))
        assert 1 - measured["false_positive_rate"] == pytest.approx(
            metrics.recall_score(*flags, pos_label=False)
        )
        assert all(low <= measured[name] <= high for name, (low, high) in measured["intervals"].items())
    misses = sorted(
        row["tested@1_score"] for row in scored if row["bad"] == "1" and not row["tested@1_flagged"]
    )
    assert [one["score"] for one in summary["worst_misses"]] == misses[:10] != []
    assert all(scored[one["index"]]["text"] == one["text"] for one in summary["worst_misses"])
    (compared,) = done["comparisons"]
    assert compared["auroc_gain"] == pytest.approx(done["summary"]["tested@2"]["auroc"] - summary["auroc"])
    assert (summary["taught_rows"], len(done["warnings"])) == (3, 1)


def test_a_concept_without_labels_leaves_the_others_measured_and_a_guess_is_said(client):
    rows = [["text", "label"], *zip(TEXTS, ["zork", "ok", "NA"], strict=True)]
    done = scan(client, rows, concept=["zork", "quux"], slice_column="label")
    assert [(one["recall"], one["negatives"]) for one in done["summary"].values()] == [(1, 1), (None, 0)]
    assert (done["warnings"], results(client, done)[2]["label"]) == (
        ["The file has no labels for quux."],
        "NA",
    )
    assert (
        "'rude' was taken" in scan(client, [["text", "rude"], *zip(TEXTS, "010", strict=True)])["warnings"][0]
    )


def test_a_slice_is_one_however_it_is_typed(client):
    rows = [["text", "group"], *zip(TEXTS, ["Café", "CAFE\u0301", "bar"], strict=True)]
    slices = scan(client, rows, concept="zork", slice_column="group")["summary"]["zork"]["slices"]
    assert {name: one["rows"] for name, one in slices.items()} == {"Café": 2, "bar": 1}


def test_votes_are_no_sides_and_lines_lose_their_endings(client):
    votes = [["comment", "positive", "negative"], *([text, 3 + at, 12] for at, text in enumerate(TEXTS))]
    assert [row["comment"] for row in results(client, scan(client, votes))] == TEXTS
    assert [row["text"] for row in results(client, scan(client, "\n".join(TEXTS), "file.txt"))] == TEXTS


def test_each_concept_can_have_its_own_column_and_a_policy_gives_its_thresholds(client):
    client.ok("PUT", "/policies/scanning", {"guards": ["zork", {"concept": "quux", "threshold": 0}]})
    rows = [["text", "Z", "Q"], *zip(TEXTS, [1, 0, 0], [0, "", 1], strict=True)]
    summary = scan(client, rows, policy="scanning", label_column=["Z=zork", "Q=quux"])["summary"]
    assert [(one["precision"], one["negatives"]) for one in summary.values()] == [(1, 2), (0.5, 1)]


@pytest.mark.parametrize(
    ("fields", "status", "code"),
    [
        ({}, 422, "invalid_request"),
        ({"concept": "nothing"}, 404, "concept_not_found"),
        ({"policy": "nothing"}, 404, "policy_not_found"),
        ({"concept": "zork", "slice_column": "nothing"}, 422, "unclear_file"),
        ({"concept": "zork", "label_column": "kind"}, 422, "unclear_file"),
        ({"concept": "zork", "label_column": "kind=quux"}, 422, "unclear_file"),
    ],
)
def test_a_bad_scan_is_refused_before_it_is_queued(client, fields, status, code):
    before = client.ok("GET", "/scans")["total"]
    for path in ("/scans", "/scans/preview"):
        problem(
            send(client, path, [["text", "kind"], *zip(TEXTS, "aba", strict=True)], **fields), status, code
        )
    assert client.ok("GET", "/scans")["total"] == before


def test_a_scan_goes_on_after_a_restart_from_where_it_was(tiny_reader, tmp_path, database_url):
    settings, stored = {"reader": tiny_reader, "database_url": database_url}, []
    write, find = scan_job.write_scores, scan_job.ScanStore.next_unscored

    def noting(connection, scan_id, part, scores):
        stored.append(part.start)
        write(connection, scan_id, part, scores)

    def stalling(store, scan_id, start):
        eventually(lambda: not start or client.server.should_exit)
        return find(store, scan_id, start)

    with patch.object(scan_job, "write_scores", noting):
        with (
            patch.object(scan_job.ScanStore, "next_unscored", stalling),
            serving("none", tmp_path, **settings) as client,
        ):
            client.learn("cats", CATS)
            pending = send(client, "/scans", "\n".join((CATS + BOATS) * 500), "file.txt", concept="cats")
            path = pending.headers["location"]
            eventually(lambda: stored)
            problem(client.get(f"{path}/results"), 409, "scan_not_ready")
        assert len(stored) < 24
        with serving("none", tmp_path, **settings) as client:
            assert client.ok("GET", f"{path}?wait=120")["summary"]["cats"]["flagged"] == 3000
            assert client.delete(path).status_code == 204
            problem(client.get(path), 404, "scan_not_found")
    assert stored == list(range(0, 6000, 256))


def test_a_concept_that_a_queued_scan_needs_cannot_be_deleted(client):
    client.learn("needed", CATS, steering=False)
    with patch("trimtab.store.jobs.JobStore.claim", return_value=None):
        scan = send(client, "/scans", b"A cat.", "file.txt", concept="needed").json()["id"]
        assert scan in problem(client.delete("/concepts/needed"), 409, "concept_in_use")["detail"]
    assert client.ok("GET", f"/scans/{scan}?wait=60")["status"] == "ready"
    assert client.delete("/concepts/needed").status_code == 204
