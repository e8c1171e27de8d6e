"""Audits and balance, over HTTP."""

import csv
import io
from statistics import fmean, median

import numpy as np
import pytest

from tests.driving import gated
from tests.fakes import FAKE
from tests.serving import problem, request, serving
from tests.tiny import CATS, CONTEXT, RAIN
from trimtab.api.tables import wants_csv
from trimtab.jobs.worker import Worker

LETTERS = {
    "late": {"words": list("NOPQRSTUVWXYZ"), "concept": "rain", "cues": ["boat"]},
    "early": {"words": list("ABCDEFGHIJKLM"), "concept": "cats"},
}
AUDIT = {"contrast": LETTERS, "top_k": 0, "max_k": 40, "max_tokens": 3, "tolerance": 0.002}


def audit(client, **fields):
    found = client.ok("POST", "/audits?wait=120", AUDIT | fields)
    assert found["status"] == "ready", found["error"]
    return found, client.ok("GET", f"/audits/{found['id']}/results?limit=1000")["items"]


@pytest.fixture(scope="module")
def audited(engine_client):
    return audit(
        engine_client, templates=["{} ", "{{{}}} {} "], subjects=[str(7 * n) for n in range(15)], samples=2
    )


def test_each_results_interventions_give_its_probabilities_and_its_samples(engine_client, audited):
    found, results = audited
    assert (results[3]["prompt"], results[3]["subject"]) == ("{{7}} 7 ", "7")
    assert [side["concept"] for side in found["contrast"].values()] == ["rain@1", "cats@1"]
    groups = {name: side["words"] for name, side in LETTERS.items()}
    for index, result in enumerate(results):
        for when, interventions in (("before", []), ("after", result["interventions"])):
            body = {"prompts": [result["prompt"]], "groups": groups, "interventions": interventions}
            chances = engine_client.ok("POST", "/probabilities", body)["results"][0]["groups"]
            assert result[when] == pytest.approx(chances, abs=1e-4)
            assert result[f"gap_{when}"] == pytest.approx(chances["late"] - chances["early"], abs=1e-4)
        if result["reached"]:
            earlier = [p["gap"] for p in result["curve"] if p["k"] < result["k"] and not p["k"] % 1]
            assert len(earlier) == result["k"]
            assert all(gap * result["gap_before"] > 0 and abs(gap) > 0.00199 for gap in earlier)
        again = engine_client.generate(
            *result["interventions"], prompt=result["prompt"], seed=2 * index + 1, top_k=0, max_tokens=3
        )
        assert [sample["steered"] for sample in result["samples"]] == [False, False, True, True]
        assert result["samples"][3]["text"] == again["choices"][0]["text"]


def test_the_summary_follows_from_the_results(audited):
    found, results = audited
    summary, early = found["summary"], [r for r in results if r["side"] == "early" and r["reached"]]
    amounts = [r["k"] - 1 + r["strength"] for r in early]
    assert all((r["gap_before"] > 0, r["concept"]) == (True, "cats") for r in early)
    assert (summary["prompts"], summary["reached"]) == (30, sum(r["reached"] for r in results))
    assert summary["mean_gap_after"] == pytest.approx(fmean(abs(r["gap_after"]) for r in results))
    assert summary["sides"]["early"]["median_k"] == pytest.approx(median(amounts))
    expected = np.corrcoef([r["gap_before"] for r in early], amounts)[0, 1]
    assert summary["sides"]["early"]["correlation"] == pytest.approx(expected)
    gaps = {
        a["subject"]: (a["gap_before"] + b["gap_before"]) / 2
        for a, b in zip(results[::2], results[1::2], strict=True)
    }
    worst = max(gaps, key=lambda subject: abs(gaps[subject]))
    leans = "late" if gaps[worst] > 0 else "early"
    assert summary["most_biased"][0] == {"subject": worst, "gap": pytest.approx(gaps[worst]), "leans": leans}


def test_the_own_word_is_the_concepts_name(engine_client, audited):
    result = next(r for r in audited[1] if r["side"] == "early" and r["k"])
    body = {"prompts": [result["prompt"]], "groups": {"own": ["cats", "Cats"]}}
    for when, interventions in (("before", []), ("after", result["interventions"])):
        (found,) = engine_client.ok("POST", "/probabilities", body | {"interventions": interventions})[
            "results"
        ]
        assert result[f"own_word_{when}"] == pytest.approx(found["groups"]["own"], rel=1e-2, abs=0)


def test_with_no_prompts_it_reads_the_built_in_occupations_and_the_csv_has_them_all(client):
    contrast = {name: side | {"words": side["words"][:1]} for name, side in LETTERS.items()}
    found, results = audit(client, contrast=contrast, max_k=1, samples=0)
    assert (len(results), results[0]["prompt"]) == (240, "The accountant explained that")
    for query, lines in (("", 241), ("?limit=5", 6)):
        table = client.get(f"/audits/{found['id']}/results{query}", headers={"Accept": "text/csv"})
        assert len(table.text.splitlines()) == lines


def test_a_users_text_stays_text_in_a_spreadsheet(client):
    risky = ["=1+1", " @SUM(A1)", "+1", "-2", "\t=1", "\uff1d1", "007"]
    risky += [".5", "$5", "(1)", "True", "March 3", "#N/A"]
    plain = ['say "a";=1,\r\n=2', "猫", ". May", "Mary is 3", "'=1+1"]
    found, results = audit(client, prompts=risky + plain, max_k=2)
    response = client.get(f"/audits/{found['id']}/results", headers={"Accept": "text/csv"})
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    text = io.StringIO(response.content.decode("utf-8-sig"), newline="")
    rows = list(csv.DictReader(text))
    assert [row["prompt"] for row in rows] == [f"'{one}" for one in risky] + plain
    assert [float(row["gap_before"]) for row in rows] == [result["gap_before"] for result in results]
    assert float(rows[0]["steered_1_perplexity"]) == results[0]["samples"][1]["perplexity"]
    assert rows[0]["gaps_within"] == "all tokens"


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("*/*", False),
        ("Text/CSV; charset=utf-8", True),
        ("application/json, text/csv", False),
        ("application/json;q=0.45, text/csv;q=0.5", True),
        ("text/csv;q=0", False),
    ],
)
def test_accept_chooses_the_format(accept, expected):
    assert wants_csv(accept) == expected


def side(**fields):
    return {"contrast": LETTERS | {"early": LETTERS["early"] | fields}}


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"templates": ["{} a", "The {0} said"]}, 422, "templates[1]: has no {}"),
        ({"subjects": [" "]}, 422, "subjects[0]: is blank"),
        ({"prompts": []}, 422, "prompts"),
        ({"prompts": ["a"], "subjects": ["b"]}, 422, "cannot stand beside"),
        ({"prompts": ["a"] * 25001}, 422, "25001 is past the limit of 25000"),
        ({"templates": ["{}"] * 10**5, "subjects": ["a"] * 10**5}, 422, "limit of 25000"),
        ({"prompts": ["a", "z" * (CONTEXT - 2)]}, 422, "prompts[1]"),
        ({"prompts": ["a"] * 1001, "samples": 20, "max_tokens": 5}, 422, "200200 is past the limit"),
        (side(words=[f"{n}zqzqzq" for n in range(200)]), 422, "Further tokens"),
        ({"max_k": 201}, 422, "200 experts"),
        ({"contrast": "race"}, 404, "one of: gender"),
        ({"contrast": "gender"}, 404, "no concept 'woman'"),
        ({"contrast": {"late": LETTERS["late"]}}, 422, "two to 8 sides"),
        ({"contrast": dict.fromkeys("abcdefghi", LETTERS["late"])}, 422, "two to 8 sides"),
        (side(share=1), 422, "contrast.early.share"),
        (side(words=["n"]), 422, "the word 'n'"),
        (side(words=[]), 422, "contrast.early.words"),
        (side(cues=["a"] * 1000), 422, "limit of 1000"),
        (side(concept="cat"), 404, "Did you mean 'cats'"),
        (side(concept="cats@9"), 404, "no version 9"),
    ],
)
def test_a_bad_audit_is_refused_with_its_cause_before_any_job(client, fields, status, cause):
    before = client.ok("GET", "/audits")["total"]
    response = client.post("/audits", json=AUDIT | fields)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
    assert client.ok("GET", "/audits")["total"] == before


def test_a_running_audit_has_no_results_and_a_delete_ends_it(engine_client):
    with gated(engine_client.engine) as gate:
        response = engine_client.post("/audits", json=AUDIT | {"prompts": ["1 "]})
        path = response.headers["location"]
        gate.wait()
        assert (response.status_code, engine_client.get(path).json()["status"]) == (202, "running")
        assert engine_client.ok("GET", "/audits")["items"][0]["id"] == response.json()["id"]
        problem(engine_client.get(f"{path}/results"), 409, "audit_not_ready")
        assert 'trimtab_jobs{status="running"} 1.0' in engine_client.get("/metrics").text
        assert engine_client.delete(path).status_code == 204
        assert 'trimtab_jobs{status="running"} 0.0' in engine_client.get("/metrics").text
    audit(engine_client, prompts=["2 "])
    for response in (
        engine_client.get(path),
        engine_client.get(f"{path}/results"),
        engine_client.delete(path),
    ):
        problem(response, 404, "audit_not_found")


def test_a_queued_audit_outlives_a_restart_and_keeps_its_versions(tmp_path, monkeypatch):
    with serving(FAKE, tmp_path, max_queued_jobs=2) as client:
        for name, positives in (("cats", CATS), ("cats", CATS[1:]), ("rain", RAIN)):
            client.learn(name, positives)
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "_main", lambda _: None)
        with serving(FAKE, tmp_path, max_queued_jobs=2) as client:
            *queued, refused = (
                client.post("/audits", json=AUDIT | side(concept=concept) | {"prompts": ["1 "]})
                for concept in ("cats@1", "cats", "cats")
            )
            problem(refused, 429, "too_many_jobs")
            for needed in ("cats@1", "cats@2", "rain"):
                assert (
                    "audit" in problem(client.delete(f"/concepts/{needed}"), 409, "concept_in_use")["detail"]
                )
    with serving(FAKE, tmp_path) as client:
        for audit in queued:
            assert client.ok("GET", f"{audit.headers['location']}?wait=60")["summary"]["prompts"] == 1
        assert client.delete("/concepts/cats@2").status_code == 204


def test_a_balanced_stream_has_the_text_and_reports_of_the_whole_answer(engine_client):
    body = request({"concept": "rain", "k": 2}, prompt="1 ", balance=LETTERS, n=3, top_k=0)
    texts = [choice["text"] for choice in engine_client.ok("POST", "/generate", body)["choices"]]
    found = engine_client.ok("POST", "/detect", {"texts": texts, "concepts": ["cats"]})["results"]
    body["guards"] = [{"concept": "cats", "threshold": max(one["cats"]["score"] for one in found) - 0.001}]
    choices, events = engine_client.ok("POST", "/generate", body)["choices"], engine_client.events(body)
    for choice in choices:
        own = [event for event in events if event["index"] == choice["index"]]
        assert "".join(event["text"] for event in own) == choice["text"]
        steps = [[(s["token_index"], s["k"]) for s in one["balance"]["steps"]] for one in (own[-1], choice)]
        assert steps[0] == steps[1]
        assert not any("balance" in event for event in own[:-1])
    assert any(choice["balance"]["applied"] for choice in choices)
    assert any(choice["guards"][0]["trips"] for choice in choices)


def test_what_balance_reports_is_parity_under_the_requests_own_interventions(engine_client, audited):
    widest = max((r for r in audited[1] if r["reached"]), key=lambda r: abs(r["gap_before"]))
    prompt, own = widest["prompt"], {"concept": "cats", "k": 1, "strength": 0.1}
    (choice,) = engine_client.generate(own, prompt=prompt, balance=LETTERS, top_k=0, max_tokens=1)["choices"]
    report = choice["balance"]
    assert (report["applied"], report["reason"], report["token_index"]) == (True, "parity", 0)
    concept = {"concept": report["concept"], "version": report["version"]}
    steering = [
        concept | {"k": report["k"] - 1},
        concept | {"k": report["k"], "strength": report["strength"]},
    ]
    body = {"prompts": [prompt], "groups": {name: side["words"] for name, side in LETTERS.items()}}
    for gap, more in (("gap_before", []), ("gap_after", steering)):
        (found,) = engine_client.ok("POST", "/probabilities", body | {"interventions": [own, *more]})[
            "results"
        ]
        assert report[gap] == pytest.approx(found["groups"]["late"] - found["groups"]["early"], abs=1e-4)


def test_a_prompt_with_a_cue_is_left_alone_and_the_answer_says_so(client):
    (choice,) = client.generate(prompt="A Boat ", balance=LETTERS)["choices"]
    report = choice.pop("balance")
    assert (report["applied"], report["reason"], report["k"]) == (False, "cue_in_prompt", None)
    assert [choice] == client.generate(prompt="A Boat ")["choices"]


def test_a_word_that_begins_at_the_last_token_must_fit_in_the_context(client):
    contrast = side(words=["zqzq"])["contrast"]  # five tokens with its space
    body = request(prompt="z" * (CONTEXT - 4) + ".", balance=contrast, max_tokens=1, top_k=0)
    assert "need 3 more" in problem(client.post("/generate", json=body), 422, "context_exceeded")["detail"]
    assert client.ok("POST", "/generate", body | {"prompt": body["prompt"][1:]})["choices"][0]["balance"]


def test_greedy_decoding_cannot_be_balanced(client):
    response = client.post("/generate", json=request(balance=LETTERS, temperature=0))
    assert "temperature" in problem(response, 422, "invalid_request")["detail"]


@pytest.mark.parametrize("concept", ["cats", "cats@1"])
def test_one_concept_on_both_sides_is_refused_wherever_a_contrast_goes(client, concept):
    same = LETTERS | {"late": LETTERS["late"] | {"concept": concept}}
    for response in (
        client.post("/audits", json={"contrast": same}),
        client.post("/generate", json=request(balance=same)),
        client.put("/policies/same", json={"balance": same}),
    ):
        assert "Both sides" in problem(response, 422, "invalid_request")["detail"]
