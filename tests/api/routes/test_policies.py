"""Policies, and keys that are pinned to one."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.fakes import FAKE
from tests.serving import connect, problem, request, serving
from tests.tiny import BOATS, CATS, RAIN
from trimtab.errors import ConceptNotFound, PolicyNotFound
from trimtab.guards.specs import GuardSpec
from trimtab.policy import Policy
from trimtab.references import Reference
from trimtab.store.policies import PolicyStore
from trimtab.store.tables import policies

CONTRAST = {
    "a": {"words": ["a"], "concept": "cats", "cues": []},
    "b": {"words": ["the"], "concept": "rain", "cues": []},
}
STEER = {"concept": "cats", "mode": "induce", "method": "experts", "k": 20, "strength": 1.0}
SHUT = {"concept": "cats", "threshold": 0.0}  # which no text passes


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with serving(FAKE, tmp_path_factory.mktemp("data"), max_rewinds=1) as client:
        client.learn("cats", CATS)
        client.learn("rain", RAIN)
        client.use_key(client.keys.create("admin", "manage"))
        client.ok("PUT", "/policies/steer", {"interventions": [STEER]})
        client.ok("PUT", "/policies/shut", {"guards": [SHUT]})
        yield client


def pinned_to(admin, policy):
    client = connect(admin.base_url.port)
    client.use_key(admin.keys.create(policy, "manage", policy))
    return client


@pytest.fixture(scope="module")
def shut(admin):
    client = pinned_to(admin, "shut")
    yield client
    client.close()


@pytest.fixture(scope="module")
def steered(admin):
    client = pinned_to(admin, "steer")
    yield client
    client.close()


def test_a_policy_gives_what_its_fields_give_and_a_change_is_in_the_next_answer(admin):
    fields = {
        "interventions": [STEER],
        "guards": [{"concept": "rain", "threshold": 1.0}],
        "balance": CONTRAST,
    }
    stored = admin.ok("PUT", "/policies/all", fields)
    assert stored == admin.ok("GET", "/policies/all") == {"name": "all", **fields}
    assert stored in admin.ok("GET", "/policies")["items"]
    assert admin.generate(policy="all") == admin.generate(**fields) != admin.generate()
    admin.ok("PUT", "/policies/all", stored | {"interventions": [], "guards": [], "balance": None})
    assert admin.generate(policy="all") == admin.generate()
    assert admin.delete("/policies/all").status_code == 204
    problem(admin.post("/generate", json=request(policy="all")), 404, "policy_not_found")


def test_a_request_adds_to_its_policy_and_cannot_contradict_it(admin):
    assert admin.generate("rain", policy="steer") == admin.generate("rain", "cats")
    (choice,) = admin.generate(policy="shut", guards=[SHUT | {"threshold": 1.0}])["choices"]
    assert (choice["text"], [one["threshold"] for one in choice["guards"]]) == ("", [0, 1])
    admin.ok("PUT", "/policies/even", {"balance": CONTRAST})
    for body in (request("cats@1", policy="steer"), request(policy="even", balance=CONTRAST)):
        assert (
            "already has one" in problem(admin.post("/generate", json=body), 422, "invalid_request")["detail"]
        )


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"guards": ["dogs"]}, 404),
        ({"interventions": [{"concept": "cats@9"}]}, 404),
        ({"interventions": [STEER | {"k": 10**6}]}, 422),
        ({"balance": "gender"}, 404),
        ({"balance": "age"}, 404),
        ({"name": "other"}, 422),
    ],
)
def test_a_policy_that_cannot_run_does_not_replace_one_that_can(admin, body, status):
    assert admin.put("/policies/steer", json=body).status_code == status
    assert admin.ok("GET", "/policies/steer")["interventions"] == [STEER]


def test_an_audit_and_probabilities_run_under_a_policys_interventions(admin):
    prompts, groups = ["The cat"], {"a": ["a"], "b": ["the"]}
    asked = {"prompts": prompts, "groups": groups}
    under = admin.ok("POST", "/probabilities", asked | {"policy": "steer"})
    assert under == admin.ok("POST", "/probabilities", asked | {"interventions": [STEER]})
    assert under["results"] != admin.ok("POST", "/probabilities", asked)["results"]
    body = {"prompts": prompts, "contrast": CONTRAST, "policy": "steer", "top_k": 0, "max_k": 3}
    audit = admin.ok("POST", "/audits?wait=60", body)
    (result,) = admin.ok("GET", f"/audits/{audit['id']}/results")["items"]
    assert (audit["policy"], audit["interventions"]) == ("steer", under["interventions"])
    assert result["before"] == pytest.approx(under["results"][0]["groups"], rel=1e-3)
    replayed = admin.ok("POST", "/probabilities", asked | {"interventions": result["interventions"]})
    assert result["after"] == pytest.approx(replayed["results"][0]["groups"], rel=1e-3)


def test_what_a_policy_uses_cannot_be_deleted(tmp_path, database_url):
    with serving(FAKE, tmp_path, database_url=database_url) as client:
        for positives in (CATS, CATS[1:], CATS[2:]):
            client.learn("cats", positives)
        client.learn("rain", RAIN)
        client.ok("PUT", "/policies/a", {"guards": ["cats@1"], "interventions": [{"concept": "cats"}]})
        client.ok("PUT", "/policies/b", {"balance": CONTRAST})
        for name, users in (("cats", ["a", "b"]), ("cats@1", ["a"]), ("cats@3", ["a", "b"]), ("rain", ["b"])):
            assert problem(client.delete(f"/concepts/{name}"), 409, "concept_in_use")["policies"] == users
        assert [
            client.delete(path).status_code for path in ("/concepts/cats@2", "/policies/b", "/concepts/rain")
        ] == [204] * 3
        with client.keys.database.read() as connection:  # later releases must go on reading this form
            assert connection.scalar(sa.select(policies.c.policy)) == {
                "interventions": [
                    {"concept": {"name": "cats", "number": None}, "mode": "induce", "level": "medium"}
                ],
                "guards": [
                    {
                        "concept": {"name": "cats", "number": 1},
                        "threshold": None,
                        "on": None,
                        "action": "block",
                        "roles": None,
                        "review_from": None,
                        "blocked_text": None,
                        "shadow": False,
                    }
                ],
                "balance": None,
                "twins": None,
                "upstream_model": None,
                "blocked_text": None,
                "retries": 0,
                "allow_unjudged": [],
                "keep_decisions": None,
                "allow": [],
                "shadow": False,
            }


def test_a_policy_that_was_stored_before_guards_had_targets_guards_answers(admin):
    admin.ok("PUT", "/policies/old", {})
    old = {
        "interventions": [],
        "guards": [{"concept": {"name": "cats", "number": 1}, "threshold": 0.0}],
        "balance": None,
    }
    with admin.keys.database.write() as connection:
        connection.execute(sa.update(policies).filter_by(name="old").values(policy=old))
    assert admin.ok("GET", "/policies/old")["guards"] == [SHUT | {"version": 1}]
    assert admin.generate(policy="old") == admin.generate(policy="shut")


def test_a_pinned_key_cannot_undo_its_steering_with_a_bias(steered):
    problem(steered.post("/generate", json=request(logit_bias={"5": 1})), 403, "key_is_pinned")


def test_a_key_is_only_pinned_to_a_policy_that_exists_and_keeps_it(admin, shut):
    with pytest.raises(PolicyNotFound):
        admin.keys.create("lost", "use", "nothing")
    assert problem(admin.delete("/policies/shut"), 409, "policy_in_use")["keys"] == ["shut"]


def test_only_an_unpinned_manager_sees_the_keys_and_never_a_secret(admin, shut):
    with closing(connect(admin.base_url.port)) as user:
        user.use_key(admin.keys.create("user", "use"))
        problem(user.get("/keys"), 403, "scope_too_small")
    problem(shut.get("/keys"), 403, "key_is_pinned")
    admin.keys.revoke("user")
    keys = {key["name"]: key for key in admin.ok("GET", "/keys")["items"]}
    assert (keys["shut"], "user" in keys) == ({"name": "shut", "scope": "manage", "policy": "shut"}, False)


def test_a_pinned_key_has_its_policy_on_every_route_that_writes(admin, shut, steered):
    chat = {"model": FAKE, "messages": [{"role": "user", "content": "Hi"}]}
    for path, body in (
        ("/generate", request(guards=[SHUT | {"threshold": 1.0}])),
        ("/v1/completions", {"model": FAKE, "prompt": "Hi", "guards": []}),
        ("/v1/chat/completions", chat),
    ):
        (choice,) = shut.ok("POST", path, body)["choices"]
        assert (choice["finish_reason"], choice.get("message", {}).get("content", choice.get("text"))) == (
            "content_filter",
            "",
        )
    assert steered.generate() == steered.generate(policy="steer") == admin.generate("cats")
    assert steered.ok("POST", "/probabilities", {"prompts": ["a"]})["interventions"][0]["k"] == 20
    assert shut.ok("POST", "/v1/moderations", {"input": "Hi", "model": "steer"})["model"] == "shut"
    assert [one["id"] for one in shut.ok("GET", "/v1/models")["data"]] == [FAKE, "shut"]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/generate", request(policy="steer")),
        ("POST", "/generate", request({"concept": "rain", "k": 0})),
        ("POST", "/generate", request(balance=CONTRAST)),
        ("POST", "/generate", request(logprobs=0, stop="a")),
        ("POST", "/v1/completions", {"model": "steer"}),
        ("POST", "/v1/completions", {"model": "shut", "interventions": [STEER]}),
        ("POST", "/probabilities", {"prompts": ["The cat"]}),
        ("POST", "/v1/completions", {"model": "shut", "echo": True, "logprobs": 0}),
        ("POST", "/audits", {"prompts": ["The cat"], "contrast": CONTRAST}),
        ("GET", "/audits/any/results", None),
        ("PUT", "/policies/shut", {}),
        ("DELETE", "/policies/shut", None),
        ("POST", "/concepts", {"name": "cats", "positives": RAIN, "negatives": BOATS}),
        ("PATCH", "/concepts/cats@1", {"threshold": 1.0}),
        ("DELETE", "/concepts/cats@1", None),
        ("GET", "/concepts/rain/sentences", None),
    ],
)
def test_nothing_gets_a_pinned_key_round_its_policy(shut, method, path, body):
    response = shut.request(method, path, json=body)
    assert (response.status_code, "key_is_pinned" in response.text) == (403, True)


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.01}, {"temperature": 0.01}])
def test_a_pinned_key_cannot_sample_so_narrowly_that_balance_has_no_choice(admin, narrow):
    admin.ok("PUT", f"/policies/{(name := next(iter(narrow)))}", {"balance": CONTRAST})
    with closing(pinned_to(admin, name)) as client:
        assert client.generate(temperature=0.7, top_p=0.9, top_k=0)["choices"][0]["balance"]
        problem(client.post("/generate", json=request(**narrow)), 403, "key_is_pinned")


def test_a_pinned_key_cannot_undo_its_balance_with_a_guard(admin):
    admin.ok("PUT", "/policies/even", {"balance": CONTRAST})
    assert admin.generate(policy="even", guards=["rain"])["choices"][0]["guards"]
    with closing(pinned_to(admin, "even")) as client:
        refusal = problem(client.post("/generate", json=request(guards=["rain"])), 403, "key_is_pinned")
    assert "undo its balance" in refusal["detail"]


def test_a_policy_is_not_stored_once_the_active_version_has_gone(admin):
    admin.learn("brief", CATS)
    admin.learn("brief", RAIN, activate=False)
    admin.delete("/concepts/brief@1")
    with pytest.raises(ConceptNotFound):
        PolicyStore(admin.keys.database).put("late", Policy(guards=(GuardSpec(Reference("brief"), None),)))


def test_a_pinned_key_cannot_replace_its_concept_by_a_file_or_see_unguarded_tokens(shut):
    files = {"file": ("a.txt", "A boat.")}
    problem(shut.post("/concepts", data={"name": "cats"}, files=files), 403, "key_is_pinned")
    assert shut.post("/concepts", data={"name": "own", "dry_run": "1"}, files=files).is_success
    problem(shut.post("/generate", json=request(logprobs=5)), 422, "invalid_request")
