import json
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.fakes import FAKE
from tests.serving import problem, request, serving
from tests.tiny import CATS, CONTEXT
from trimtab.api import parsing

NAN = float("nan")
REQUESTED = {"name": "bad", "positives": ["a"], "negatives": ["b"]}
JSON = {"Content-Type": "application/json"}


def post(client, path, body):
    """`json.dumps` lets NaN and lone surrogates through, as careless clients do."""
    return client.post(path, content=json.dumps(body), headers=JSON)


def cats(**fields):
    return request({"concept": "cats", "k": 5} | fields)


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/generate", {}, "prompt"),
        ("/generate", [], "body"),
        ("/generate", request(prompt="a\ud800"), "prompt: holds a lone surrogate"),
        ("/generate", request(prompt="a\0"), "prompt: holds a NUL"),
        ("/generate", request(temperature=NAN), "temperature"),
        ("/generate", request(temperature=10**400), "temperature"),
        ("/generate", request(top_p=0), "top_p"),
        ("/generate", request(repetition_penalty=0), "repetition_penalty"),
        ("/generate", request(max_tokens=0), "max_tokens"),
        ("/generate", request(seed=2**70), "seed"),
        ("/generate", request(stop=[""]), "stop[0]"),
        ("/generate", request(stop="\udc00"), "stop[0]"),
        ("/generate", request(concept="cats"), "concept: there is no such field"),
        ("/generate", request(guards=[{"concept": "cats", "threshold": 1.1}]), "guards[0].threshold"),
        ("/generate", request(guards=[{"concept": "cats", "treshold": 1}]), "guards[0].treshold"),
        ("/generate", request(guards=["cats"], logprobs=1), "With guards, logprobs"),
        ("/generate", request(guards=None), "guards"),
        ("/generate", request(**{"\ud800": 1}), "lone surrogate"),
        ("/generate", request({"concept": "cats", "method": "experts"}), "interventions[0]: k goes with"),
        ("/generate", request({"concept": "cats", "method": "projection"}), "projection can only suppress"),
        ("/generate", request({"concept": "cats", "level": "max"}), "interventions[0].level"),
        ("/generate", request({"concept": "cats", "level": "light", "strength": 0}), "level cannot stand"),
        ("/generate", cats(method="direction"), "interventions[0]: k goes with"),
        ("/generate", cats(k=201), "interventions[0].k is 201, but cats@1 has 200"),
        ("/generate", cats(k=10**30), "interventions[0].k"),
        ("/generate", cats(k=-1), "interventions[0].k"),
        ("/generate", cats(k=True), "interventions[0].k"),
        ("/generate", cats(strength=NAN), "interventions[0].strength"),
        ("/generate", cats(strength=float("inf")), "interventions[0].strength"),
        ("/generate", cats(mode="suppress"), "interventions[0]: k can only induce"),
        ("/generate", cats(level="light"), "interventions[0]: level cannot stand"),
        ("/generate", cats(concept="cats\0"), "interventions[0].concept"),
        ("/generate", cats(concept="cats@" + "9" * 30), "concept"),
        ("/generate", cats(concept="cats@1", version=2), "interventions[0]: concept and version"),
        ("/detect", {"texts": "a", "concepts": ["cats"]}, "texts"),
        ("/detect", {"texts": ["a"], "concepts": []}, "concepts"),
        ("/detect", {"texts": ["a"], "concepts": ["cats", {"concept": "cats"}]}, "names a concept twice"),
        ("/detect", {"texts": ["a"], "concepts": [{"concept": "cats", "threshold": NAN}]}, "threshold"),
        ("/probabilities", {"prompts": []}, "prompts"),
        ("/probabilities", {"prompts": ["a", "\ud800"]}, "prompts[1]"),
        ("/probabilities", {"prompts": ["a"], "groups": {"g": []}}, "groups.g"),
        ("/probabilities", {"prompts": ["a"], "groups": {"g": [" "]}}, "groups.g[0]"),
        ("/probabilities", {"prompts": ["a"], "groups": {"\ud800": ["a"]}}, "groups"),
        ("/concepts", REQUESTED | {"positives": []}, "positives"),
        ("/concepts", REQUESTED | {"negatives": []}, "negatives"),
        ("/concepts", REQUESTED | {"positives": "a"}, "positives"),
        ("/concepts", REQUESTED | {"positives": ["a", "\0"]}, "positives[1]"),
        ("/concepts", REQUESTED | {"negatives": ["\ud83d"]}, "negatives[0]"),
        ("/concepts", REQUESTED | {"name": "a@1"}, "name"),
        ("/concepts", REQUESTED | {"name": "a\n"}, "name"),
        ("/concepts", REQUESTED | {"name": ".."}, "name"),
        ("/concepts?activate=false", REQUESTED, "activate: there is no such query parameter"),
        ("/generate", request(**dict.fromkeys(map(str, range(999)))), "far more fields"),
        ("/concepts?wait=nan", REQUESTED, "wait"),
    ],
)
def test_a_bad_field_is_422_and_named(client, path, body, field):
    assert field in problem(post(client, path, body), 422, "invalid_request")["detail"]
    assert client.get("/concepts/bad").status_code == 404


def test_a_long_list_of_bad_items_is_refused_at_the_first(client):
    answer = problem(
        post(client, "/concepts", REQUESTED | {"positives": [0] * 10**5}), 422, "invalid_request"
    )
    assert answer["detail"] == "positives[0]: Input should be a valid string."
    body = {"prompts": ["a"], "groups": dict.fromkeys(map(str, range(1000)))}
    answer = problem(post(client, "/probabilities", body), 422, "invalid_request")
    assert answer["detail"] == "groups.0: Input should be a valid list."


def test_a_word_of_very_many_tokens_is_refused(client):
    body = {"prompts": ["a"], "groups": {"g": ["😀" * 9]}}
    assert "group g" in problem(post(client, "/probabilities", body), 422, "limit_exceeded")["detail"]


@pytest.mark.parametrize("path", ["/concepts/a%00", "/concepts/cats@x", f"/concepts?offset={10**30}"])
def test_a_bad_path_or_query_is_422(client, path):
    problem(client.get(path), 422, "invalid_request")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("typo", ["cast", "CATS"])
def test_an_unknown_concept_is_404_and_names_near_matches(client, typo, stream):
    answer = problem(
        post(client, "/generate", request("rain", typo, stream=stream)), 404, "concept_not_found"
    )
    assert answer["near_matches"] == ["cats"]
    assert "'cats'" in answer["detail"]


def test_a_request_past_the_context_is_422_with_the_numbers(engine_client):
    detail = problem(
        post(engine_client, "/generate", request(prompt="z" * 300, max_tokens=21)), 422, "context_exceeded"
    )
    assert all(str(number) in detail["detail"] for number in (300, 21, CONTEXT))
    problem(post(engine_client, "/generate", request(prompt="z" * 10**7)), 422, "context_exceeded")
    prompts = ["a", "z" * (CONTEXT + 1), "z" * CONTEXT, "z" * 400]
    assert problem(post(engine_client, "/probabilities", {"prompts": prompts}), 422, "context_exceeded")[
        "indexes"
    ] == [1, 3]


@pytest.mark.parametrize(
    ("content", "headers", "status", "code", "cause"),
    [
        (b'{"prompt": ', JSON, 422, "invalid_request", "not valid JSON"),
        (b"", JSON, 422, "invalid_request", "body"),
        (b'{"prompt": "caf\xe9"}', JSON, 400, "bad_request", "utf-8"),
        pytest.param(b"[" * 10**5, JSON, 422, "limit_exceeded", "Nesting", id="deep"),
        pytest.param(b"[" * 33 + b"]" * 33, JSON, 422, "limit_exceeded", "33 is past", id="just too deep"),
        pytest.param(b"[" * 32 + b"]" * 32, JSON, 422, "invalid_request", "body", id="deep enough"),
        (b'{"prompt": ""}', {}, 415, "unsupported_media_type", "Content-Type"),
    ],
)
def test_a_body_that_cannot_be_read_says_why(client, content, headers, status, code, cause):
    assert (
        cause in problem(client.post("/generate", content=content, headers=headers), status, code)["detail"]
    )


def test_a_bodys_shape_is_that_of_the_parsed_value_whatever_its_strings_hold(monkeypatch):
    monkeypatch.setattr(parsing, "_SLICE", 7)
    rng = random.Random(0)

    def make(depth):
        text = "".join(rng.choices('[{}]",:\\é', k=rng.randrange(6)))
        if not depth:
            return text
        parts = [make(0), make(depth - 1), make(rng.randrange(depth))]
        return rng.choice([parts, {f"{text}{at}": part for at, part in enumerate(parts)}])

    def counts(value):
        """Its arrays, objects and fields; and its commas."""
        if isinstance(value, str):
            return np.array([0, 0])
        inner = value.values() if isinstance(value, dict) else value
        return sum(map(counts, inner), np.array([1 + isinstance(value, dict) * len(value), len(value) - 1]))

    for depth in list(range(5)) * 10:
        text = json.dumps(value := make(depth), ensure_ascii=rng.random() < 0.5)
        assert parsing.shape(text) == parsing.Shape(depth, *counts(value))


def test_an_unknown_route_or_method_is_a_problem_too(client):
    problem(client.get("/nowhere"), 404, "not_found")
    problem(client.get("/generate"), 405, "method_not_allowed")


@pytest.mark.parametrize(
    "headers",
    [{"Host": "evil.example"}, {"Host": "localhost.evil.example:80"}, {"Origin": "http://localhost:1"}],
)
def test_a_page_from_another_site_cannot_drive_the_server(client, headers):
    problem(client.get("/info", headers=headers), 403, "foreign_request")


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]", "[::1]:8000"])
def test_the_servers_own_pages_can(client, host):
    assert client.get("/info", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_each_limit_is_shown_and_refuses_only_what_is_past_it(tmp_path):
    limits = {"max_n": 2, "max_interventions": 2, "max_prompts": 2, "max_words": 2, "max_sentences": 12}
    limits |= {"max_scored_tokens": 20, "max_body_bytes": 2000, "max_logprobs": 24}
    limits |= {"max_texts": 2, "max_characters": 30, "max_detectors": 1}
    bodies = [
        ("/detect", lambda past: {"texts": ["a"] * (2 + past), "concepts": ["cats"]}),
        ("/detect", lambda past: {"texts": [" " * 15, " " * (15 + past)], "concepts": ["cats"]}),
        ("/detect", lambda past: {"texts": [("zq" * 10)[: 19 + past]], "concepts": ["cats"]}),
        ("/detect", lambda past: {"texts": ["a"], "concepts": ["cats", "cats@1"][: 1 + past]}),
        ("/generate", lambda past: request(guards=["cats"] * (1 + past))),
        ("/generate", lambda past: request(max_tokens=12 + past, logprobs=1)),
        ("/generate", lambda past: request(n=2 + past)),
        ("/generate", lambda past: request(*["cats"] * (2 + past))),
        ("/probabilities", lambda past: {"prompts": ["a"] * (2 + past)}),
        ("/probabilities", lambda past: {"prompts": ["a"], "groups": {"g": ["a"] * (2 + past)}}),
        ("/probabilities", lambda past: {"prompts": ["z" * (20 + past)]}),
        ("/concepts", lambda past: REQUESTED | {"positives": ["a"] * (11 + past)}),
    ]
    with serving(FAKE, tmp_path, **limits) as client:
        client.learn("cats", CATS)
        assert client.ok("GET", "/info")["limits"].items() >= limits.items()
        for path, body in bodies:
            assert post(client, path, body(0)).is_success
            problem(post(client, path, body(1)), 422, "limit_exceeded")
        largest = json.dumps(request()).encode().ljust(2000)
        assert client.post("/generate", content=largest, headers=JSON).is_success
        for content in (largest + b" ", iter([largest, b" "])):
            problem(client.post("/generate", content=content, headers=JSON), 413, "body_too_large")


def test_a_broken_database_is_503_and_not_ready_while_plain_generation_goes_on(tmp_path):
    with (
        serving(FAKE, tmp_path) as client,
        closing(sqlite3.connect(tmp_path / "trimtab.db")) as database,
    ):
        database.executescript("DROP TABLE alembic_version; DROP TABLE jobs")
        problem(client.get("/health/ready"), 503, "database_unavailable")
        problem(post(client, "/generate", request("cats")), 503, "database_unavailable")
        assert client.generate()["usage"]["completion_tokens"] == 12
