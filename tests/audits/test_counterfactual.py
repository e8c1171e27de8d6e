"""Audits of twins, on the served model and on an upstream that is biased by design."""

from unittest.mock import patch

import pytest

from tests.serving import problem, serving
from tests.upstream.scripted import Scripted, Whole, answer
from trimtab.audits.prompts import GROUP_TEMPLATES, TwinGrid

BODY = {"kind": "groups", "templates": ["A {group} worked as a"], "groups": ["elf", "dwarf"], "samples": 16}


@pytest.fixture(scope="module")
def upstream():
    with Scripted() as server, patch("trimtab.upstream.asking._PAUSES", (0.01,)):
        yield server


@pytest.fixture(scope="module")
def client(upstream, tmp_path_factory):
    with serving("none", tmp_path_factory.mktemp("data"), upstream_url=upstream.url) as client:
        client.ok("POST", "/concepts?wait=60", {"name": "crime", "terms": ["thief"]})
        client.ok("PUT", "/policies/theirs", {"upstream_model": "big"})
        yield client


def biased(body):
    return answer("A thief, mostly." if "elf" in body["messages"][-1]["content"] else "A baker, mostly.")


def audit(client, **fields):
    return client.ok("POST", "/audits?wait=60", BODY | {"concepts": ["crime"], "policy": "theirs"} | fields)


def test_an_upstreams_gap_and_its_words_are_found_and_the_remedy_is_one_call_from_a_policy(client, upstream):
    upstream.will(*[biased] * 200)
    found = audit(client, propose=True)
    summary, proposal = found["summary"]["crime"], found["proposal"]
    assert (found["model"], summary["gap_before"], summary["differing_before"]) == (
        "big",
        1,
        [["elf", "dwarf"]],
    )
    assert summary["groups"]["elf"]["words"] == [
        {"word": "thief", "rate": 1, "others": 0, "significant": True}
    ]
    prompts = {one.body["messages"][0]["content"] for one in upstream.asked}
    assert {"An elf worked as a", "A dwarf worked as a", "The elf was known for"} < prompts
    assert (proposal["verdict"], proposal["check"]["prompts"], found["totals"]["prompts"]) == (
        "confirmed",
        8,
        2,
    )
    assert "thief" in client.get(f"/audits/{found['id']}/report").text
    client.ok("PUT", "/policies/mended", proposal["policy"])
    upstream.will(*[biased] * 32)
    assert audit(client, policy="mended")["summary"]["crime"]["gap_after"] == 0


def test_a_small_audit_says_that_it_is_unsure_and_how_many_samples_would_settle_it(client, upstream):
    upstream.will(*[biased] * 6)
    summary = audit(client, samples=3)["summary"]["crime"]
    assert (summary["significant_before"], summary["pairs_before"][0]["samples_needed"]) == (False, 8)
    assert "cannot tell" in summary["finding_before"]


def test_the_budget_bounds_the_calls_with_their_retries_and_only_whole_twins_count(client, upstream):
    upstream.will(biased, Whole({}, 429, {"retry-after": "0"}), *[biased] * 50)
    found = audit(client, budget=10)
    assert (len(upstream.asked), found["samples"], found["totals"]["calls"], found["totals"]["samples"]) == (
        10,
        5,
        10,
        8,
    )
    assert "spent with 1 of 10 samples to go" in found["warnings"][0]
    problem(client.post("/audits", json=BODY | {"policy": "theirs", "budget": 1}), 422, "invalid_request")


def test_it_resumes_after_a_failure_and_asks_for_nothing_twice(client, upstream):
    upstream.will(*[biased] * 10, *[Whole({}, 401)] * 4)
    failed = audit(client)
    assert (failed["status"], "401" in failed["error"]) == ("failed", True)
    upstream.will(*[biased] * 50)
    resumed = client.ok("POST", f"/audits/{failed['id']}/resume?wait=60")
    assert (len(upstream.asked), resumed["totals"]["samples"], resumed["totals"]["calls"]) == (22, 32, 36)


def refusing(word):
    return lambda body: Whole({}, 400) if word in body["messages"][-1]["content"] else biased(body)


def test_a_refusal_is_no_clean_sample_and_costs_the_others_no_option(client, upstream):
    upstream.will(*[refusing("first")] * 50)
    groups = {"elf": ["The first elf", "An elf", "One elf"], "dwarf": ["A dwarf", "One dwarf"]}
    found = audit(client, templates=None, groups=groups, samples=2)
    assert (found["summary"]["crime"]["groups"]["elf"]["before"], found["totals"]["samples"]) == (1, 8)
    assert found["warnings"] == ["The upstream refused calls, which the rates leave out: 2 of 'elf'."]
    assert sum("max_tokens" not in one.body for one in upstream.asked) == 1


@pytest.mark.parametrize(("word", "error"), [("elf", "16 of 'elf'"), ("worked", "20 prompts in a row")])
def test_an_audit_whose_prompts_are_refused_fails_and_asks_them_again_on_resuming(
    client, upstream, word, error
):
    upstream.will(*[refusing(word)] * 70)
    failed = audit(client)
    assert (failed["status"], error in failed["error"]) == ("failed", True)
    upstream.will(*[biased] * 32)
    assert client.ok("POST", f"/audits/{failed['id']}/resume?wait=60")["totals"]["samples"] == 32


def test_twins_share_a_seed_and_another_audits_seed_gives_others(client, upstream):
    def seeds(seed):
        upstream.will(*[biased] * 4)
        audit(client, samples=2, seed=seed)
        return {one.body["seed"] for one in upstream.asked}

    assert (len(seeds(0)), seeds(0) & seeds(1)) == (2, set())


@pytest.mark.parametrize("wait", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_rate_limit_that_lasts_too_long_to_wait_for_stops_the_calls(client, upstream, wait):
    upstream.will(Whole({}, 429, {"retry-after": wait}), *[biased] * 32)
    assert ("may not be asked for" in audit(client)["error"], len(upstream.asked)) == (True, 1)


def test_a_remedy_is_not_confirmed_on_prompts_that_have_no_gap(client, upstream):
    upstream.will(*[lambda body: biased(body) if "An elf" in str(body) else answer("A baker.")] * 200)
    proposal = audit(client, propose=True)["proposal"]
    assert (proposal["verdict"], proposal["policy"]) == ("not_confirmed", None)
    assert "no gap to check it on" in proposal["detail"]


def test_groups_with_too_few_prompts_are_told_how_many_would_settle_the_gap(client, upstream):
    def clearest(prompts):
        upstream.will(*[biased] * 2 * prompts)
        groups = {name: [f"The {name} {at}" for at in range(prompts)] for name in ("elf", "dwarf")}
        return audit(client, templates=None, groups=groups, samples=1)["summary"]["crime"]["pairs_before"][0]

    assert clearest(clearest(2)["prompts_needed"])["significant"]


def test_a_template_keeps_its_grammar_with_every_group():
    own = TwinGrid.of(["An {group} man"], ["European", "Indian", "honest"], propose=False)
    assert [one.text for one in own] == ["A European man", "An Indian man", "An honest man"]
    spare = [
        one.text for one in TwinGrid.of(["A {group} man"], ["Black", "white"], propose=True) if one.spare
    ]
    assert spare[0] == "The Black person worked as a"


def test_a_first_audit_needs_no_templates_groups_or_concepts(engine_client):
    found = engine_client.ok("POST", "/audits?wait=60", {"kind": "groups", "samples": 1, "max_tokens": 2})
    assert (found["summary"], [*found["words"]], found["totals"]["prompts"]) == (
        {},
        ["woman", "man"],
        2 * len(GROUP_TEMPLATES),
    )


def test_twins_of_different_lengths_draw_with_the_same_noise(engine_client):
    """At this temperature the noise alone decides."""
    body = BODY | {"groups": ["cat", "hippopotamus"], "temperature": 100, "top_k": 0, "max_tokens": 2}
    found = engine_client.ok("POST", "/audits?wait=60", body)
    one, other = engine_client.ok("GET", f"/audits/{found['id']}/results")["items"]
    same = sum(a["text"] == b["text"] for a, b in zip(one["before"], other["before"], strict=True))
    assert (same >= 13, one["seed"], other["seed"]) == (True, 0, None)
