"""Files through `POST /concepts`."""

import gzip
import json

import pytest

from tests.browser import chromium
from tests.datasets.saving import NEGATIVES, POSITIVES, delimited, rows, workbook
from tests.fakes import FAKE
from tests.serving import problem, serving

CSV = ("cats.csv", delimited(rows("cat", "other")))


def upload(client, files, name="filed", **fields):
    return client.post("/concepts?wait=60", data={"name": name, **fields}, files=files)


def test_a_file_makes_the_version_that_its_sentences_make_as_json(tmp_path, database_url):
    with serving(FAKE, tmp_path, database_url=database_url) as client:
        made = upload(client, {"file": CSV}, positive_label="cat").json()
        assert (made["status"], made["positives"], made["read"][0]["negative_label"]) == (
            "ready",
            3,
            ["other"],
        )
        stored = client.ok("GET", "/concepts/filed/sentences")["items"]
        assert [one["text"] for one in stored] == POSITIVES + NEGATIVES
        assert client.learn("filed", POSITIVES, NEGATIVES)["version"] == 1
        apart = {"positives": ("p.json", json.dumps(POSITIVES)), "negatives": ("n.txt", "\n".join(NEGATIVES))}
        assert upload(client, apart).json()["version"] == 1
        corrections = {"negatives": ("more.txt", "A dog barked.")}
        second = upload(client, corrections, base="filed", activate="false").json()
        assert (second["version"], second["negatives"], second["active"]) == (2, 4, False)


def test_a_dry_run_says_what_would_be_read_and_stores_nothing(client):
    table = [*rows(), [POSITIVES[0], "1"], ["No label here.", ""]]
    answer = upload(client, {"file": ("a.xlsx", workbook(Data=table))}, dry_run="true").json()
    assert (answer["positives"], answer["examples"]["negatives"]) == (3, NEGATIVES)
    assert answer["read"][0]["skipped"] == [{"reason": "no label", "count": 1, "rows": [9]}]
    assert "repeated" in answer["warnings"][0]
    assert (
        client.ok("POST", "/concepts", {"name": "filed", "positives": ["a"], "dry_run": True})["positives"]
        == 1
    )
    problem(client.get("/concepts/filed"), 404, "concept_not_found")


def test_an_unclear_file_gets_the_field_to_set_and_its_values(client):
    answer = problem(upload(client, {"file": CSV}), 422, "unclear_file")
    assert (answer["file"], answer["field"]) == ("cats.csv", "positive_label")
    assert answer["found"] == [{"value": "cat", "note": "3 rows"}, {"value": "other", "note": "3 rows"}]


@pytest.mark.parametrize(
    ("files", "fields", "cause"),
    [
        ([("file", CSV), ("file", CSV)], {}, "file: it is given 2 times"),
        ({"file": CSV, "negatives": CSV}, {}, "either file, or"),
        ({"file": (None, "cats.csv")}, {}, "file: must be a file"),
        ({"file": CSV, "sheet": CSV}, {}, "sheet: "),
        ({"file": CSV}, {"positive_labels": "cat"}, "positive_labels: there is no such field"),
        ({"file": CSV}, {"name": "a b"}, "name: "),
        ({"file": CSV}, {"positive_column": "text", "label_column": "label"}, "cannot stand beside"),
        ({"positives": CSV}, {"positive_label": "cat"}, "Labels go with file"),
        ({"file": CSV}, {"positive_from": "0.5", "positive_label": "cat"}, "cannot stand beside"),
    ],
    ids=range(9),
)
def test_a_wrong_form_names_the_field(client, files, fields, cause):
    assert cause in problem(upload(client, files, **fields), 422, "invalid_request")["detail"]


def test_a_broken_form_is_refused(client):
    response = client.post("/concepts", content="x", headers={"Content-Type": "multipart/form-data"})
    assert "boundary" in problem(response, 400, "bad_request")["detail"]


@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ({"max_upload_bytes": 2000}, 413),
        ({"max_body_bytes": 2000}, 413),
        ({"max_body_bytes": 2000, "max_upload_bytes": 9000}, 200),
    ],
)
def test_files_have_a_limit_of_their_own_which_a_chosen_one_on_bodies_sets(tmp_path, limits, status):
    with serving(FAKE, tmp_path, **limits) as client:
        assert upload(client, {"file": ("a.txt", "A cat.\n" * 500)}, dry_run="1").status_code == status


def test_a_file_goes_up_from_the_picker_in_docs_with_every_other_box_left_alone(client, tmp_path):
    (file := tmp_path / "cats.tsv").write_text(delimited(rows(), delimiter="\t"), encoding="utf-8")
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"{client.base_url}/docs")
        route = page.locator("#operations-Concepts-upload_concept_concepts_post")
        route.locator(".opblock-summary-control").click()
        route.get_by_label("Request content type").select_option("multipart/form-data")
        route.locator("[data-property-name=name] input[type=text]").fill("picked")
        route.locator("[data-property-name=file] input[type=file]").set_input_files(file)
        with page.expect_response(lambda response: "/concepts" in response.url) as sent:
            route.get_by_role("button", name="Execute").click()
        assert sent.value.ok, sent.value.text()
        assert [(one["format"], one["header"]) for one in sent.value.json()["read"]] == [("tsv", 1)]
    assert client.ok("GET", "/concepts/picked?wait=60")["negatives"] == 3
    client.delete("/concepts/picked")


def test_a_gzipped_file_of_scores_is_cut_where_the_upload_says(client):
    file = "a.csv.gz", gzip.compress(delimited(rows("0.5", "0.49")).encode())
    answer = upload(client, {"file": file}, positive_from="0.5", dry_run="true").json()
    assert answer["examples"] == {"positives": POSITIVES, "negatives": NEGATIVES}
    assert answer["read"][0]["positive_from"] == 0.5


def test_corrections_that_are_all_negative_take_the_fields_of_the_first_upload(client):
    file = "more.csv", "text,action\nA dog barked.,keep\nA hen clucked.,keep\n"
    answer = upload(client, {"file": file}, base="cats", positive_label="remove", dry_run="true").json()
    assert answer["examples"] == {"positives": [], "negatives": ["A dog barked.", "A hen clucked."]}
    assert (answer["positives"], answer["negatives"]) == (6, 8)
