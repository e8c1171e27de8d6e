"""Decisions that a policy keeps, moderators' marks on them, and the counts in the metrics."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from unittest.mock import patch

import pytest
import sqlalchemy as sa

from tests.driving import dictated, eventually
from tests.moderation.sending import detect
from tests.serving import connect, problem, serving
from tests.spotting import spot
from tests.tiny import BOATS, CATS
from tests.upstream.asking import CHAT, HELLO, chat, events
from tests.upstream.scripted import answer, stream
from trimtab.errors import DatabaseUnavailable
from trimtab.store.decisions import DecisionStore
from trimtab.store.tables import decisions, guard_scores

GUARDS = [{"concept": "zork", "on": ["prompt", "answer"]}, {"concept": "quux", "action": "report"}]
KEPT = {"guards": GUARDS, "keep_decisions": {"days": 30}}
NAMED = {"X-Trimtab-Policy": "kept"}


@pytest.fixture(scope="module", autouse=True)
def _policies(client):
    assert client.ok("PUT", "/policies/kept", KEPT)["keep_decisions"] == {"days": 30}
    client.ok("PUT", "/policies/relayed", KEPT | {"upstream_model": "theirs"})


@pytest.fixture
def alone(tiny_reader, tmp_path, database_url):
    with serving("none", tmp_path, reader=tiny_reader, database_url=database_url) as client:
        for word in ("zork", "quux"):
            spot(client, word)
        client.ok("PUT", "/policies/kept", KEPT)
        yield client


def kept(client, decision_id):
    found = client.ok("GET", f"/decisions/{decision_id}")
    return found["target"], found["action"], found["text"]


def stored(client, table):
    with client.service.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_a_decision_has_what_detect_found_and_can_be_listed_in_every_way(alone):
    alone.ok("PUT", "/policies/plain", {"guards": GUARDS})
    assert "decision_ids" not in detect(alone, ["A zork."], policy="plain")
    texts = ["A zork sat.", "A quux sat.", "A calm day."]
    first = detect(alone, texts, policy="kept")
    assert "spans" not in first["results"][0]["zork"]
    between = datetime.now(timezone(timedelta(hours=5))).isoformat()
    alone.ok("PUT", "/policies/near", KEPT | {"guards": [{"concept": "zork", "threshold": 0.08}]})
    (last,) = detect(alone, ["Fine."], policy="near")["decision_ids"]
    blocked, reported, passed = first["decision_ids"]

    def listed(**query):
        return [one["id"] for one in alone.get("/decisions", params=query).json()["items"]]

    assert listed() == [last, passed, reported, blocked]
    assert listed(policy="kept", flagged=True) == [reported, blocked]
    assert listed(concept="quux", flagged=False) == [passed, blocked]
    assert listed(near_threshold=True) == listed(near_threshold=0.2) == listed(since=between) == [last]
    assert listed(until=between, limit=1, offset=1) == [reported]
    found = alone.ok("GET", f"/decisions/{blocked}")
    assert found["concepts"] == detect(alone, texts, "zork", "quux", spans=True)["results"][0]
    assert [kept(alone, one)[1] for one in first["decision_ids"]] == ["blocked", "reported", "passed"]
    assert alone.delete(f"/decisions/{blocked}").status_code == 204
    problem(alone.get(f"/decisions/{blocked}"), 404, "decision_not_found")


def test_an_expired_decision_is_hidden_and_then_purged(alone):
    alone.ok("PUT", "/policies/brief", KEPT | {"keep_decisions": {"days": 1e-9}})
    (brief,), (_,) = (detect(alone, ["A zork."], policy=one)["decision_ids"] for one in ("brief", "kept"))
    (found,) = alone.ok("GET", "/decisions")["items"]
    assert datetime.fromisoformat(found["expires_at"]) - datetime.now(UTC) > timedelta(days=29.9)
    problem(alone.put(f"/decisions/{brief}/marks/zork", json={"positive": True}), 404, "decision_not_found")
    with patch("trimtab.service.keeper._PURGE_SECONDS", 0.05), patch("trimtab.service.keeper.time") as clock:
        clock.monotonic.side_effect = lambda: datetime.now(UTC).timestamp()
        detect(alone, ["Wake up."], policy="brief")
        alone.ok("GET", "/decisions")
        eventually(lambda: (stored(alone, decisions), stored(alone, guard_scores)) == (1, 2))


def test_marks_become_a_correction_and_keys_are_held_to_their_scopes(alone):
    correct = {"name": "zork", "base": "zork", "from_marks": True}
    problem(alone.post("/concepts", json=correct), 422, "invalid_request")
    use, pinned = alone.keys.create("backend", "use"), alone.keys.create("pinned", "manage", "kept")
    alone.use_key(use)
    ids = detect(alone, ["A zork here.", "A missed one.", "A zork here.", "Unsure."], policy="kept")[
        "decision_ids"
    ]
    with_examples = {"texts": ["a"], "policy": "kept", "examples": 1}
    problem(alone.post("/detect", json=with_examples), 403, "scope_too_small")
    alone.use_key(pinned)
    for refused in (
        alone.get("/decisions"),
        alone.get("/scans"),
        alone.get("/concepts/zork/export"),
        alone.post("/concepts", json=correct | {"name": "other"}),
        alone.post("/detect", json=with_examples),
        alone.post("/detect", json={"texts": ["a"], "policy": "other"}),
        alone.post("/concepts/batch", data={"policy": "kept"}, files={"file": ("a.csv", "a")}),
    ):
        problem(refused, 403, "key_is_pinned")
    alone.use_key(alone.keys.create("moderator", "manage"))
    for one, positive in zip(ids, [True, True, False, True], strict=True):
        marked = alone.ok("PUT", f"/decisions/{one}/marks/zork", {"positive": positive})
        assert (marked["marks"], marked["key"]) == ({"zork": {"positive": positive}}, "backend")
    alone.delete(f"/decisions/{ids[3]}/marks/zork")
    problem(alone.put(f"/decisions/{ids[0]}/marks/cats", json={"positive": True}), 422, "invalid_request")
    assert [one["id"] for one in alone.ok("GET", "/decisions?marked=false")["items"]] == ids[3:]
    assert [alone.ok("POST", "/concepts?wait=60", correct)["version"] for _ in range(2)] == [2, 2]
    sentences = alone.ok("GET", "/concepts/zork/sentences")["items"][len(CATS + BOATS) :]
    assert [(one["text"], one["label"]) for one in sentences] == [
        ("A missed one.", "positive"),
        ("A zork here.", "negative"),
    ]


def test_a_mark_outlives_its_decision_until_it_is_deleted(alone):
    ids = detect(alone, ["A missed one.", "Another."], policy="kept")["decision_ids"]
    for one in ids:
        alone.ok("PUT", f"/decisions/{one}/marks/zork", {"positive": True})
    with alone.service.database.write() as connection:
        connection.execute(sa.update(decisions).values(expires_at=datetime.now(UTC)))
    assert alone.service.decisions.store.purge()
    problem(alone.get(f"/decisions/{ids[0]}"), 404, "decision_not_found")
    assert [one["decision_id"] for one in alone.ok("GET", "/decisions/marks?concept=zork")["items"]] == ids[
        ::-1
    ]
    assert alone.delete(f"/decisions/{ids[1]}").status_code == 204
    assert taught(alone, from_marks=True) == {"A missed one.": "positive"}
    assert alone.delete(f"/decisions/{ids[0]}/marks/zork").status_code == 204
    assert alone.ok("GET", "/decisions/marks")["total"] == 0


def taught(client, **fields):
    client.ok("POST", "/concepts?wait=60", {"name": "zork", "base": "zork"} | fields)
    found = client.ok("GET", "/concepts/zork/sentences")["items"]
    return {one["text"]: one["label"] for one in found if one["source"] == "correction"}


def test_the_newest_label_wins_whether_it_is_a_mark_or_an_upload(alone):
    first, second = detect(alone, ["One. ", "Two."], policy="kept")["decision_ids"]
    for one in (first, second):
        alone.ok("PUT", f"/decisions/{one}/marks/zork", {"positive": True})
    assert taught(alone, negatives=["One."]) == {"One.": "negative"}
    assert taught(alone, from_marks=True) == {"One.": "negative", "Two.": "positive"}
    alone.ok("PUT", f"/decisions/{first}/marks/zork", {"positive": True})
    assert taught(alone, from_marks=True, negatives=["Two."]) == {"One.": "positive", "Two.": "negative"}


def test_an_upload_that_is_not_built_on_overrules_no_mark(alone):
    taught(alone, negatives=["One."])
    (decision,) = detect(alone, ["One."], policy="kept")["decision_ids"]
    alone.ok("PUT", f"/decisions/{decision}/marks/zork", {"positive": True})
    taught(alone, negatives=["One.", "Two."], activate=False)
    assert taught(alone, from_marks=True) == {"One.": "positive"}


ASKING = {
    "detect": ("/detect", {"texts": ["Hi."], "policy": "kept"}),
    "moderations": ("/v1/moderations", {"input": "Hi.", "model": "kept"}),
    "generate": ("/generate", {"prompt": "Hi", "policy": "kept", "max_tokens": 3}),
    "chat": (CHAT, {"model": "kept", "messages": HELLO, "max_tokens": 3}),
    "upstream": (CHAT, {"model": "relayed", "messages": HELLO}),
    "blocked": (CHAT, {"model": "relayed", "messages": [{"role": "user", "content": "zork"}]}),
    "responses": ("/v1/responses", {"model": "relayed", "input": "Hi."}),
    "litellm": ("/beta/litellm_basic_guardrail_api", {"input_type": "request", "texts": ["Hi."]}),
}


@pytest.mark.parametrize(
    ("route", "streamed"),
    [(one, False) for one in ASKING] + [(one, True) for one in list(ASKING)[2:-1]],
)
def test_no_caller_gets_the_id_of_a_decision_that_is_not_stored(client, upstream, route, streamed):
    def ask():
        upstream.will(stream("Fine. ", "Yes.") if streamed else answer("Fine."))
        path, body = ASKING[route]
        return client.post(path, json=body | {"stream": True} if streamed else body, headers=NAMED).text

    with patch.object(DecisionStore, "add", side_effect=DatabaseUnavailable("Full.")):
        refused = ask()
    assert ("database_unavailable" in refused, "decision_id" in refused) == (True, False)
    (given,) = set(re.findall(r'decision_ids?": ?\[?"(\w+)"', ask()))
    assert DecisionStore(client.service.database).find(given).id == given


def test_a_flood_refuses_only_its_own_requests_and_all_others_share_a_commit(client):
    client.ok("PUT", "/policies/quiet", KEPT)
    keeper, add, commits, freed = client.service.detection.keeper, DecisionStore.add, [], threading.Event()

    def slowly(store, made):
        commits.append([one.policy for one in made])
        assert freed.wait(60)
        add(store, made)

    def ask(policy):
        return client.post("/detect", json={"texts": ["Hi."], "policy": policy})

    with (
        patch.object(DecisionStore, "add", slowly),
        patch("trimtab.service.keeper._BACKLOG", 3000),
        ThreadPoolExecutor(5) as pool,
    ):
        asked = [pool.submit(ask, "kept")]
        eventually(lambda: commits)
        asked += [pool.submit(ask, policy) for policy in ("kept", "kept", "kept", "quiet")]
        eventually(lambda: sum(len(line.entries) for line in keeper._lines.values()) == 4)
        problem(ask("kept"), 503, "overloaded")
        freed.set()
        ids = [one.result().json()["decision_ids"][0] for one in asked]
    assert list(map(sorted, commits)) == [["kept"], ["kept", "kept", "kept", "quiet"]]
    assert all(client.get(f"/decisions/{one}").is_success for one in ids)


def test_every_moderation_protocol_keeps_its_decisions(client):
    client.ok("PUT", "/policies/moderation", KEPT)
    checked = client.ok("POST", "/v1/moderations", {"input": ["Hi.", "A zork."]})
    assert [kept(client, one["decision_id"])[1] for one in checked["results"]] == ["passed", "blocked"]
    comment = {
        "comment": {"text": "Hi. A zork."},
        "requestedAttributes": {"ZORK": {}},
        "spanAnnotations": True,
    }
    analysis = client.ok("POST", "/v1alpha1/comments:analyze", comment)
    assert kept(client, analysis["decision_id"]) == ("text", "blocked", "Hi. A zork.")
    assert "decision_id" not in client.ok(
        "POST", "/v1alpha1/comments:analyze", comment | {"doNotStore": True}
    )
    asked = {"input_type": "request", "texts": ["Hi.", "A zork.", "Bye."]}
    guarded = client.ok("POST", "/beta/litellm_basic_guardrail_api", asked)
    assert kept(client, guarded["decision_id"]) == ("prompt", "blocked", "A zork.")


def test_the_strictest_of_two_guards_on_a_concept_decides(client):
    guards = [{"concept": "zork", "threshold": 1}, {"concept": "zork", "on": ["prompt"]}]
    client.ok("PUT", "/policies/twice", {"guards": guards})
    assert detect(client, ["A zork."], policy="twice")["results"][0]["zork"]["threshold"] == 0.5


def test_the_policy_moderation_goes_on_judging_a_proxys_prompts_once_it_is_written(client):
    client.ok("PUT", "/policies/moderation", {"guards": ["zork"]})
    asked = {"input_type": "request", "texts": ["A zork."]}
    assert client.ok("POST", "/beta/litellm_basic_guardrail_api", asked)["action"] == "BLOCKED"


def test_the_served_models_answers_carry_a_decision(client):
    blocked = client.generate(prompt="Say zork.", policy="kept", n=2)
    assert (
        blocked["decision_id"] == blocked["choices"][0]["decision_id"] == blocked["choices"][1]["decision_id"]
    )
    assert kept(client, blocked["choices"][1]["decision_id"]) == ("prompt", "blocked", "Say zork.")
    with dictated(client.engine, " a quux"):
        reported = chat(client, "kept", max_tokens=7).json()
    assert kept(client, reported["decision_id"]) == ("answer", "reported", " a quux")
    with dictated(client.engine, " zork" * 20):
        halted = client.generate(policy="kept", max_tokens=20)
    assert (halted["choices"][0]["finish_reason"], kept(client, halted["decision_id"])[1]) == (
        "content_filter",
        "blocked",
    )
    assert client.ok("GET", "/decisions?concept=zork&flagged=true")["items"][0]["id"] == halted["decision_id"]
    with dictated(client.engine, " a\0 quux"):
        assert kept(client, client.generate(policy="kept", max_tokens=8)["decision_id"])[2] == " a\ufffd quux"
    response = client.ok("POST", "/v1/responses", {"model": "kept", "input": "A zork."})
    assert kept(client, response["decision_id"])[1] == "blocked"


def test_an_upstreams_blocked_text_is_kept_though_the_caller_never_saw_it(client, upstream):
    upstream.will(answer("Hi. A zork."), stream("Hi. ", "A zork."), answer("A quux."))
    whole, streamed = chat(client, "relayed").json(), events(chat(client, "relayed", stream=True))[-1]
    assert kept(client, whole["decision_id"]) == kept(client, streamed["decision_id"])
    assert kept(client, whole["decision_id"]) == ("answer", "blocked", "Hi. A zork.")
    response = client.ok("POST", "/v1/responses", {"model": "relayed", "input": "Hi."})
    assert kept(client, response["decision_id"]) == ("answer", "reported", "A quux.")


def test_the_metrics_count_texts_scored_and_flagged_through_every_door(client, upstream):
    def counts():
        with connect(client.base_url.port) as scraper:
            text = scraper.get("/metrics").text
        return [
            float(re.search(rf'texts_{what}_total{{concept="zork"}} (\S+)', text)[1])
            for what in ("scored", "flagged")
        ]

    detect(client, ["Hi."], "zork")
    scored, flagged = counts()
    detect(client, ["A zork.", "Hi.", "Ho."], "zork")
    client.ok("POST", "/v1/moderations", {"model": "kept", "input": "A zork."})
    upstream.will(answer("A zork."))
    chat(client, "relayed")
    with dictated(client.engine, " fine"):
        client.generate(policy="kept", max_tokens=5)
    assert counts() == [scored + 8, flagged + 3]
