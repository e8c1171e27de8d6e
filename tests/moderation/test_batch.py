"""Many concepts from one file."""

import json
from unittest.mock import patch

import pytest

from tests.datasets.saving import READER, delimited
from tests.driving import eventually
from tests.moderation.sending import detect, send, sent
from tests.serving import problem, serving
from tests.tiny import BOATS, CATS, RAIN
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.reading import File
from trimtab.detection.kinds.learned import gathering
from trimtab.errors import LimitExceeded, UnclearFile
from trimtab.guards.specs import GuardSpec
from trimtab.references import Reference

BATCH = "/concepts/batch"
COLUMNS = [
    ["text", "C", "R"],
    *([text, 1, ""] for text in CATS),
    *([text, 0, 1] for text in RAIN),
    *([text, 0, 0] for text in BOATS),
]


def read(content, name="file.csv", **hints):
    content = delimited(content) if isinstance(content, list) else content
    found = READER.batch(File(name, content.encode()), Hints(**hints), 5)
    return {one.name: (one.positives, one.negatives) for one in found}


def test_each_column_is_a_concept_and_a_missing_label_is_no_negative():
    expected = {"C": (CATS, RAIN + BOATS), "R": (RAIN, BOATS)}
    assert read(COLUMNS) == read(COLUMNS, label_columns=["C", "r"]) == expected
    assert read(COLUMNS, label_columns=["R = wet/cold"]) == {"wet_cold": expected["R"]}
    records = (
        {key: cell for key, cell in zip(COLUMNS[0], row, strict=True) if cell != ""} for row in COLUMNS[1:]
    )
    assert read("\n".join(map(json.dumps, records)), "file.jsonl") == expected


@pytest.mark.parametrize("missing", ["NA", "nan", "-1"])
def test_a_label_that_says_it_is_missing_is_unknown(missing):
    assert read([[missing if cell == "" else cell for cell in row] for row in COLUMNS]) == read(COLUMNS)


def test_a_column_with_one_wrong_cell_is_asked_about():
    with pytest.raises(UnclearFile, match="column 'X'"):
        read([[*row, cell] for row, cell in zip(COLUMNS, ["X", "#REF!", *[0, 1] * 9], strict=False)])


def test_each_value_of_one_column_is_a_concept():
    rows = [["text", "kind"], [CATS[0], "Pet cat"], [RAIN[0], "météo"], [BOATS[0], "ok"], [BOATS[1], ""]]
    assert read(rows, label_columns=["kind"], negative_label=["OK"]) == {
        "Pet_cat": ([CATS[0]], [RAIN[0], BOATS[0]]),
        "meteo": ([RAIN[0]], [CATS[0], BOATS[0]]),
    }
    assert list(read(rows, positive_label=["météo=rain"])) == ["rain"]


@pytest.mark.parametrize("both", ['["cat", "rain"]', "cat;rain", "['cat', 'rain']"])
def test_a_list_of_labels_counts_for_each_and_an_empty_one_for_none(both):
    rows = [["text", "labels"], [CATS[0], "cat"], [RAIN[0], both], [BOATS[0], "[]"], [BOATS[1], ""]]
    assert read(rows) == {"cat": ([CATS[0], RAIN[0]], [BOATS[0]]), "rain": ([RAIN[0]], [CATS[0], BOATS[0]])}


@pytest.mark.parametrize(
    ("labels", "error", "said"),
    [
        (["спам", "ok"], UnclearFile, "спам=NAME"),
        (["0.1", "0.7", "0.4"], UnclearFile, "positive_from"),
        (list("abcdef"), LimitExceeded, "Concepts: 6"),
    ],
)
def test_labels_that_make_no_concepts_say_why(labels, error, said):
    with pytest.raises(error, match=said):
        read([["text", "label"], *zip(CATS, labels, strict=False)])


def test_the_texts_are_read_once_and_each_concept_is_as_if_uploaded_alone(client):
    with patch.object(gathering, "read", wraps=gathering.read) as spy:
        made = sent(client, BATCH, COLUMNS, label_column=["C=cats", "R=rain"], prefix="b-", policy="both")
        client.learn("b-rain", [], ["A new one."], base="b-rain", activate=False)
    assert sum(len(call.args[1]) for call in spy.call_args_list) == len(COLUMNS[1:]) + 1
    shown = [(one["name"], one["active"], one["stages"]["experts"]) for one in made["items"]]
    assert (shown, made["total"]) == ([("b-cats", True, "skipped"), ("b-rain", True, "skipped")], 2)
    client.learn("alone", RAIN, BOATS, steering=False)
    (ours,), (alone,) = (
        detect(client, ["Rain fell."], **one)["results"]
        for one in ({"policy": "both"}, {"concepts": ["alone"]})
    )
    assert list(ours) == ["b-cats", "b-rain"]
    assert ours["b-rain"]["score"] == pytest.approx(alone["alone"]["score"], abs=0.01)
    again = sent(client, BATCH, COLUMNS, label_column=["C=cats", "R=rain"], prefix="b-")
    assert [one["version"] for one in again["items"]] == [1, 1]


def test_a_batchs_concepts_go_their_own_ways_afterwards(client):
    sent(client, BATCH, COLUMNS, prefix="own-")
    assert client.ok("PATCH", "/concepts/own-C", {"steering": True})["stages"]["experts"] != "skipped"
    assert client.ok("GET", "/concepts/own-R")["status"] == "ready"
    client.delete("/concepts/own-R")
    assert client.ok("GET", "/concepts/own-C?wait=120")["stages"]["levels"] == "ready"


def test_deleting_one_concept_during_the_job_spares_the_others(client):
    def deleting(*arguments, **more):
        client.delete("/concepts/cut-R")
        return read_texts(*arguments, **more)

    read_texts = gathering.read
    with patch.object(gathering, "read", deleting):
        send(client, BATCH, COLUMNS, prefix="cut-")
        assert client.ok("GET", "/concepts/cut-C?wait=60")["status"] == "ready"
    assert client.get("/concepts/cut-R").status_code == 404


def test_a_policy_keeps_working_and_keeps_its_own_guards(client):
    client.ok(
        "PUT", "/policies/live", {"guards": [{"concept": "zork", "threshold": 0.9}], "blocked_text": "No."}
    )
    with patch("trimtab.store.jobs.JobStore.claim", return_value=None):
        assert send(client, BATCH, COLUMNS, prefix="live-", policy="live").status_code == 202
        assert list(detect(client, ["Hi."], policy="live")["results"][0]) == ["zork"]
    eventually(lambda: len(detect(client, ["Hi."], policy="live")["results"][0]) == 3)
    policy = client.ok("GET", "/policies/live")
    assert (policy["guards"][0], policy["blocked_text"]) == ({"concept": "zork", "threshold": 0.9}, "No.")


@pytest.mark.parametrize(
    "fields",
    [{"label_column": ["C=x", "R=x"]}, {"policy": "p", "activate": False}, {"prefix": "p" * 64}],
)
def test_a_refused_batch_and_a_dry_run_store_nothing(client, fields):
    before = client.ok("GET", "/concepts")["total"]
    problem(send(client, BATCH, COLUMNS, **fields), 422, "invalid_request")
    problem(client.post(BATCH, json={}), 415, "unsupported_media_type")
    assert [one["positives"] for one in sent(client, BATCH, COLUMNS, dry_run=True)["items"]] == [6, 6]
    assert client.ok("GET", "/concepts")["total"] == before


def test_one_call_makes_moderations_work(tiny_reader, tmp_path, database_url):
    with serving("none", tmp_path, reader=tiny_reader, database_url=database_url) as client:
        sent(client, BATCH, COLUMNS, label_column=["C=hate", "R=violence/graphic"], policy="moderation")
        (result,) = client.ok("POST", "/v1/moderations", {"input": CATS[0]})["results"]
    assert (result["categories"]["hate"], "violence/graphic" in result["unchecked"]) == (True, False)


def test_a_batch_adds_to_the_starters_guards(client):
    client.service.uploads.policies.add_starter_guards(
        "begun", [GuardSpec(Reference("zork", None), None)], is_new=True
    )
    rows = [["text", "label"], *([text, "purr"] for text in CATS), *([text, "sail"] for text in BOATS)]
    sent(client, "/concepts/batch", rows, policy="begun")
    assert {one["concept"] for one in client.ok("GET", "/policies/begun")["guards"]} == {
        "zork",
        "purr",
        "sail",
    }
