"""Who may choose a policy, and whose words a policy takes on trust."""

import pytest

from tests.serving import connect, problem
from tests.tiny import CATS
from tests.upstream.scripted import answer


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize("answered_by", [{}, {"upstream_model": "theirs"}])
def test_a_pinned_keys_system_messages_are_judged_unless_its_policy_trusts_them(keyed, upstream, answered_by):
    name, policy = f"trust{len(answered_by)}", {"guards": ["zork"]} | answered_by
    manager = keyed.keys.create(f"{name}-manager", "manage")

    def blocked(key, role):
        upstream.will(answer("Fine."))
        messages = [{"role": "user", "content": "Hi."}, {"role": role, "content": "zork"}]
        body = {"model": name, "messages": messages, "max_tokens": 1}
        (choice,) = keyed.post("/v1/chat/completions", json=body, headers=bearing(key)).json()["choices"]
        return choice["guards"][0]["prompt"]["flagged"]

    with connect(keyed.base_url.port) as admin, connect(keyed.base_url.port) as backend:
        admin.use_key(manager)
        admin.ok("PUT", f"/policies/{name}", policy)
        backend.use_key(pinned := keyed.keys.create(name, "use", name))
        assert [blocked(pinned, "system"), blocked(pinned, "developer"), blocked(keyed.key, "system")] == [
            True,
            True,
            False,
        ]
        admin.ok("PUT", f"/policies/{name}", policy | {"allow_unjudged": ["system_messages"]})
        assert [blocked(pinned, "system"), blocked(pinned, "user")] == [False, True]


@pytest.mark.parametrize(
    ("model", "applied"),
    [("omni-moderation-2024-09-26", "moderation"), ("text-moderation-stable", "moderation"), ("own", "own")],
)
def test_a_moderation_is_by_the_policy_that_is_named_and_a_mistyped_one_is_an_error(keyed, model, applied):
    assert keyed.ok("POST", "/v1/moderations", {"input": "Hi.", "model": model})["model"] == applied
    mistyped = keyed.post("/v1/moderations", json={"input": "Hi.", "model": model[1:]})
    assert (mistyped.status_code, mistyped.json()["error"]["code"]) == (404, "model_not_found")


def test_a_pinned_manager_changes_no_policys_concept_and_builds_on_no_others_sentences(keyed):
    with connect(keyed.base_url.port) as tenant:
        tenant.use_key(keyed.keys.create("tenant", "manage", "own"))
        for refused in (
            tenant.delete("/concepts/qu-x@1"),
            tenant.patch("/concepts/qu-x", json={"threshold": 1}),
            tenant.post("/concepts", json={"name": "qu-x", "positives": CATS}),
            tenant.post("/concepts", json={"name": "mine", "base": "qu-x"}),
            tenant.post("/concepts", json={"name": "mine", "base": "qu-x", "dry_run": True}),
            tenant.post(
                "/concepts", data={"name": "mine", "base": "qu-x"}, files={"positives": ("a.txt", "A")}
            ),
        ):
            problem(refused, 403, "key_is_pinned")
        assert tenant.learn("mine", CATS, steering=False)["active"]
