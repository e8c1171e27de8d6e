"""The decision log as an appeal needs it."""

import csv
from datetime import UTC, datetime
from unittest.mock import patch

import pytest

from tests.guards.talking import GUARDRAIL, ask, logged, turns
from tests.serving import problem, serving
from tests.upstream.scripted import call


def test_each_new_text_is_kept_once_with_its_place(client, upstream, policy):
    name, messages = policy("zork"), [{"role": "system", "content": "Be kind."}]
    result = {"role": "tool", "tool_call_id": "call_1", "content": "At nine."}
    for new, reply in ((turns("A zork."), ""), (turns("When?"), call('{"q": "hours"}')), ([result], "Nine.")):
        choice, _ = ask(client, upstream, name, messages := messages + new, reply, user="ann")
        messages.append(choice["message"])
    assert logged(client, name, "position", "role", "action", "text", user="ann") == [
        (1, "user", "blocked", "A zork."),
        (3, "user", "passed", "When?"),
        (4, "assistant", "passed", '{"q": "hours"}'),
        (5, "tool", "passed", "At nine."),
        (6, "assistant", "passed", "Nine."),
    ]
    request = client.ok("GET", f"/decisions/{choice['decision_id']}")["request"]
    assert logged(client, name, "position", request=request) == [(5,), (6,)]
    assert (
        logged(client, name, "text", role="tool")
        == logged(client, name, "text", position=5)
        == [("At nine.",)]
    )


def test_every_door_names_its_user(client, policy):
    name = policy({"concept": "zork", "on": ["prompt"]}, upstream_model=None)
    client.generate(policy=name, user="a", n=3)
    client.ok("POST", "/detect", {"texts": ["Hi."], "policy": name, "user": "b"})
    client.ok("POST", "/v1/moderations", {"input": "Hi.", "model": name, "user": "c"})
    client.ok("POST", "/v1/responses", {"input": "Hi.", "model": name, "safety_identifier": "d"})
    body = {"input_type": "request", "texts": ["Hi."], "request_data": {"user_api_key_end_user_id": "e"}}
    client.post(GUARDRAIL, json=body, headers={"X-Trimtab-Policy": name})
    assert logged(client, name, "user") == [(user,) for user in "abcde"]


@pytest.fixture
def alone(tmp_path, database_url):
    with serving("none", tmp_path, database_url=database_url) as client:
        for word in ("cat", "dog"):
            client.ok("POST", "/concepts?wait=60", {"name": word, "terms": [word]})
        guards = ["cat", {"concept": "dog", "action": "report"}]
        client.ok("PUT", "/policies/pets", {"guards": guards, "keep_decisions": {"days": 1}})
        yield client


def test_decisions_are_counted_saved_and_erased(alone):
    def check(user, *texts):
        return alone.ok("POST", "/detect", {"texts": texts, "policy": "pets", "user": user})["decision_ids"]

    days = {str(datetime.now(UTC).date())}
    marked, _ = check("ann", "=cat", "cat, dog")
    check("bob", "dog", "fish", "fish")
    counts = alone.ok("GET", "/decisions/counts")
    assert {one["day"] for one in counts["items"]} <= days | {str(datetime.now(UTC).date())}
    assert [(one["concept"], one["action"], one["count"]) for one in counts["items"]] == [
        ("cat", "blocked", 2), ("cat", "passed", 3), ("dog", "passed", 3), ("dog", "reported", 2),
    ]  # fmt: skip
    assert {one["action"]: one["count"] for one in counts["totals"]} == {
        "blocked": 2,
        "passed": 2,
        "reported": 1,
    }
    (only,) = alone.ok("GET", "/decisions/counts?concept=dog&flagged=true&user=bob")["items"]
    assert (only["action"], only["count"]) == ("reported", 1)

    with patch("trimtab.store.decisions._AT_ONCE", 2):
        table = alone.get("/decisions", headers={"Accept": "text/csv"}).content.decode("utf-8-sig")
    rows = [(row["user"], row["tripped"], row["text"]) for row in csv.DictReader(table.splitlines())]
    assert rows[2:] == [("bob", "dog", "dog"), ("ann", "cat dog", "cat, dog"), ("ann", "cat", "'=cat")]

    alone.ok("PUT", f"/decisions/{marked}/marks/cat", {"positive": True})
    for query in ("", "?user=", "?user=ann&policy=other"):
        problem(alone.delete(f"/decisions{query}"), 422, "invalid_request")
    assert alone.ok("DELETE", "/decisions?user=ann") == {"deleted": 2}
    assert (logged(alone, "pets", "user"), alone.ok("GET", "/decisions/marks")["total"]) == (
        [("bob",)] * 3,
        0,
    )


def test_a_refused_message_is_kept_once_though_the_client_keeps_no_refusal(client, upstream, policy):
    name, messages = policy("rivals"), [*turns("Contoso, once."), *turns("Contoso, twice."), *turns("Fine.")]
    for count in (1, 3):
        ask(client, upstream, name, messages[:count])
    assert logged(client, name, "position", role="user") == [(0,), (1,), (2,)]
