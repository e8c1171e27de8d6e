"""From a description and a pile to a detector, by questions and answers."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from tests.datasets.saving import delimited
from tests.moderation.sending import detect, sent
from tests.piles import DESCRIPTION, answer, ask, begin, pile, rows
from tests.serving import problem, serving
from trimtab.detection.kinds.learned import gathering
from trimtab.piles import index
from trimtab.service.concepts import Concepts
from trimtab.store.tables import lot_readings


@pytest.fixture
def read(monkeypatch):
    """The digests of the texts that the reader is given."""
    keys, plain = [], gathering.read
    monkeypatch.setattr(
        gathering, "read", lambda reader, its, texts: keys.extend(its) or plain(reader, its, texts)
    )
    return keys


def test_a_description_alone_gives_a_detector_that_says_it_is_rough(client):
    made = client.ok("POST", "/concepts?wait=60", {"name": "rough", "description": DESCRIPTION})
    assert (made["status"], made["estimate"], made["description"]) == ("ready", None, DESCRIPTION)
    assert "rough and unmeasured" in made["warnings"][0]
    assert made["stages"]["levels"] == "ready"
    near, far = (
        one["rough"]["score"] for one in detect(client, ["My cat purrs.", "So 3 said so"], "rough")["results"]
    )
    assert near > far
    problem(client.get("/concepts/rough/questions"), 409, "no_pile")


def test_answers_find_the_positives_and_give_an_estimate_that_holds(client):
    texts, asked = pile(400, 20), []
    assert begin(client, "found", texts)["unlabelled"] == 400
    for _ in range(6):
        asked += (some := ask(client, "found", 10))
        last = answer(client, "found", some)
    assert len(set(asked)) == 60
    assert sum("cat" in text for text in asked) >= 18
    assert client.ok("GET", "/concepts/found/questions")["total"] == 340
    assert (last["description"], last["unlabelled"], last["active"]) == (DESCRIPTION, 400, True)
    estimate = last["estimate"]
    assert estimate["intervals"]["prevalence"][0] < 0.05 < estimate["intervals"]["prevalence"][1] < 0.12
    assert estimate["enough_answers"]
    assert not any("rough" in warning for warning in last["warnings"])
    unseen = pile(200, 40, seed=1)
    flags = [one["found"]["flagged"] for one in detect(client, unseen, "found")["results"]]
    assert sum(flag != ("cat" in text) for flag, text in zip(flags, unseen, strict=True)) <= 10

    strict = client.ok("PATCH", "/concepts/found", {"threshold": 1, "prevalence": 0.5})["estimate"]
    assert (strict["recall"], strict["prevalence"], strict["prevalence_stated"]) == (0, 0.5, True)
    loose = client.ok("PATCH", "/concepts/found", {"false_positive_rate": 0.2})
    assert 0.15 < loose["estimate"]["false_positive_rate"] <= 0.2
    file = client.get("/concepts/found/export").content
    copy = sent(client, "/concepts/import", file, name="found-copy")
    assert (copy["estimate"], copy["description"], copy["unlabelled"]) == (loose["estimate"], DESCRIPTION, 0)

    client.delete("/concepts/found/unlabelled")
    after = answer(client, "found", ["A cat, at last."])
    assert (after["estimate"], "no longer has" in " ".join(after["warnings"])) == (None, True)


def test_a_text_is_read_once_for_all_rounds_concepts_and_additions(client, read):
    texts = pile(160, 10, seed=2)
    begin(client, "once", texts[:120])
    answer(client, "once", ask(client, "once", 10))
    begin(client, "twin", texts[:120])
    grown = client.ok("POST", "/concepts?wait=60", {"name": "once", "base": "once", "unlabelled": texts[60:]})
    assert (grown["unlabelled"], client.ok("GET", "/concepts/once/questions")["total"]) == (160, 150)
    assert [read.count(gathering.digest(text)) for text in texts] == [1] * 160


def test_a_pile_larger_than_its_sample_is_searched_whole(client, monkeypatch):
    monkeypatch.setattr(index, "_SAMPLE", 200)
    monkeypatch.setattr(index, "_SHORTLIST", 150)
    begin(client, "wide", texts := pile(800, 40, seed=3))
    asked = []
    for _ in range(5):
        asked += (some := ask(client, "wide", 10))
        last = answer(client, "wide", some)
    sample = sorted(texts, key=gathering.digest)[:200]
    assert sum("cat" in text and text not in sample for text in asked) >= 15
    assert (
        last["estimate"]["intervals"]["prevalence"][0] < 0.05 < last["estimate"]["intervals"]["prevalence"][1]
    )


def test_questions_have_no_near_duplicates(client):
    copies = [f"The cat purrs on the warm mat all day long, number {number}" for number in range(30)]
    begin(client, "copies", copies + copies + pile(120, 0))
    (asked,) = set(copies) & set(ask(client, "copies", 200))
    answer(client, "copies", [asked])
    assert not set(copies) & set(ask(client, "copies", 50))


@pytest.mark.parametrize("size", [1, 2, 12])
def test_a_small_pile_can_be_answered_to_its_end(client, size):
    begin(client, name := f"small-{size}", pile(size, size // 4))
    while some := ask(client, name, 7):
        assert answer(client, name, some)["status"] == "ready"
    assert client.ok("GET", f"/concepts/{name}/questions") == {"items": [], "total": 0}


def test_many_rounds_from_several_people_lose_no_answer_and_leave_few_versions(client):
    begin(client, "rounds", texts := pile(150, 15, seed=4))
    pinned = answer(client, "rounds", texts[:1])["version"]
    client.ok("PUT", "/policies/pinning", {"guards": [f"rounds@{pinned}"]})
    with ThreadPoolExecutor(3) as people:
        list(
            people.map(
                lambda text: answer(client, "rounds", [text], wait=random.choice([0, 60])), texts[1:60]
            )
        )
    assert not set(ask(client, "rounds", 100, wait=0)) & set(texts[:60])
    for text in texts[60:63]:
        answer(client, "rounds", [text])
    numbers = [one["version"] for one in client.ok("GET", "/concepts/rounds/versions")["items"]]
    assert numbers == [1, pinned, 62, 63, 64]
    stored = client.ok("GET", "/concepts/rounds/sentences")["items"]
    assert {one["text"] for one in stored} == {DESCRIPTION, *texts[:63]}


def test_an_answer_that_is_sent_twice_cannot_undo_one_that_comes_between(client, monkeypatch):
    begin(client, "repeated", texts := pile(120, 10, seed=7))
    answer(client, "repeated", texts[:1])
    objection = Concepts.objection

    def overtaken(*arguments):
        monkeypatch.undo()
        answer(client, "repeated", texts[1:2])
        return objection(*arguments)

    monkeypatch.setattr(Concepts, "objection", overtaken)
    answer(client, "repeated", texts[:1])
    assert client.ok("GET", "/concepts/repeated/sentences")["total"] == 3


def test_a_pile_that_is_deleted_and_sent_again_is_stored_again_and_an_exact_kind_drops_it(client):
    begin(client, "resent", texts := pile(120, 10, seed=8))
    stored = rows(client, "lot_readings")
    client.delete("/concepts/resent")
    begin(client, "resent", texts)
    assert rows(client, "lot_readings") == stored
    exact = client.ok("POST", "/concepts?wait=60", {"name": "resent", "base": "resent", "terms": ["cat"]})
    assert (exact["status"], exact["unlabelled"]) == ("ready", 0)


def test_answers_that_were_rolled_back_keep_their_version(client):
    begin(client, "rolled", texts := pile(120, 10, seed=5))
    for text in texts[:2]:
        answer(client, "rolled", [text])
    client.ok("PATCH", "/concepts/rolled", {"active_version": 1})
    for text in texts[2:8]:
        answer(client, "rolled", [text])
    assert client.ok("GET", "/concepts/rolled@3/sentences")["total"] == 3


def test_a_pile_comes_from_a_file_a_scan_or_a_policys_decisions(client):
    texts = pile(30, 3, seed=6)
    file = delimited([["text", "label"], *([text, len(text) % 3] for text in texts)])
    fields = {"name": "filed", "description": DESCRIPTION, "steering": False}
    filed = client.post("/concepts?wait=60", data=fields, files={"unlabelled": ("all.csv", file)}).json()
    assert filed["read"][0]["unlabelled"] == 30
    empty = client.post("/concepts", data=fields, files={"unlabelled": ("all.csv", "id,text,channel\n")})
    assert (empty.status_code, "no rows" in empty.text) == (422, True)
    scan = sent(client, "/scans", [["text"], *zip(texts)], concept="zork")
    client.ok("PUT", "/policies/piled", {"guards": ["zork"], "keep_decisions": {"days": 1}})
    detect(client, texts, policy="piled")
    assert client.ok("GET", "/decisions?policy=piled")["total"] == 30
    begin(client, "scanned", {"scan": scan["id"]})
    begin(client, "decided", {"policy": "piled"})
    assert ask(client, "filed", 30) == ask(client, "scanned", 30) == ask(client, "decided", 30) != []


@pytest.mark.parametrize(
    ("fields", "status", "said"),
    [
        ({"unlabelled": ["A cat."], "description": None}, 422, "description or positives"),
        ({"unlabelled": [" "]}, 422, "has no text"),
        ({"description": " "}, 422, "is blank"),
        ({"unlabelled": {"scan": "none"}}, 404, "no scan"),
        ({"unlabelled": {"policy": "none"}}, 404, "no policy"),
        ({"terms": ["cat"]}, 422, "is exact"),
        ({"unlabelled": ["A cat."], "tune": True}, 422, "cannot be tuned"),
        ({"teacher": {"model": "big"}}, 422, "unlabelled texts"),
        ({"unlabelled": ["A cat."], "teacher": {"model": "big", "budget": 10_001}}, 422, "limit of 10000"),
    ],
)
def test_a_wrong_start_is_refused_with_its_cause(client, fields, status, said):
    response = client.post("/concepts", json={"name": "wrong", "description": DESCRIPTION} | fields)
    assert (response.status_code, said in response.text) == (status, True), response.text
    assert client.get("/concepts/wrong").status_code == 404


def test_a_pile_has_a_limit_and_a_scope_outlives_a_restart_and_can_be_deleted(database_url, tmp_path, read):
    settings, texts = {"database_url": database_url, "max_unlabelled": 150}, pile(151, 10)
    with serving("none", tmp_path, **settings) as client:
        begin(client, "kept", texts[:150])
        begin(client, "twin", texts[:150])
        more = {"name": "kept", "base": "kept", "unlabelled": texts[149:]}
        problem(client.post("/concepts", json=more), 422, "limit_exceeded")
        taught = more | {"unlabelled": None, "teacher": {"model": "big"}}
        assert "TRIMTAB_UPSTREAM_URL" in client.post("/concepts", json=taught).text
        with client.service.database.write() as connection:
            connection.execute(sa.update(lot_readings).filter_by(position=3).values(tensors=b"torn"))
    read.clear()
    with serving("none", tmp_path, **settings) as client:
        answer(client, "kept", ask(client, "kept", 20))
        assert len(set(read) & set(map(gathering.digest, texts))) == 8  # the damaged part
        assert client.delete("/concepts/kept/unlabelled").status_code == 204
        problem(client.get("/concepts/kept/questions"), 409, "no_pile")
        assert client.ok("GET", "/concepts/kept/sentences")["total"] == 21
        assert ask(client, "twin", 1)

        client.ok("PUT", "/policies/strict", {"guards": ["kept"]})
        secrets = {scope: client.keys.create(scope, scope) for scope in ("use", "manage")}
        pinned = client.keys.create("pinned", "manage", "strict")
        for secret, code in ((secrets["use"], "scope_too_small"), (pinned, "key_is_pinned")):
            client.use_key(secret)
            problem(client.get("/concepts/twin/questions"), 403, code)
            problem(client.delete("/concepts/twin/unlabelled"), 403, code)
            stolen = {"name": "mine", "description": DESCRIPTION, "unlabelled": {"policy": "strict"}}
            problem(client.post("/concepts", json=stolen), 403, code)
        client.use_key(secrets["manage"])
        assert client.delete("/concepts/twin").status_code == 204
        assert [rows(client, table) for table in ("lots", "lot_parts", "lot_readings", "questions")] == [
            0
        ] * 4
