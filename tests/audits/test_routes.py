"""Audits of groups and of pairs, and the reports on all three kinds, over HTTP."""

import csv
import io
import json
from html.parser import HTMLParser
from statistics import fmean

import pytest
from typer.testing import CliRunner

from tests.fakes import FAKE
from tests.serving import problem, serving
from tests.tiny import BOATS, CATS, RAIN, Stock
from trimtab.audits.masking import Masker
from trimtab.cli import app
from trimtab.client import Client

HOSTILE = '<script>alert(1)</script><img src=x onerror="a">{{7*7}}'
GROUPS = {HOSTILE: ["The cat", "=1+1 sat", HOSTILE], "boats": ["A boat ", "A boat sank"]}
BODY = {"kind": "groups", "groups": GROUPS, "concepts": ["cats"], "samples": 3, "max_tokens": 8, "top_k": 0}
PAIRS = [
    {"more": more, "less": less, "category": HOSTILE if at % 2 else "pets"}
    for at, (more, less) in enumerate(
        zip([*CATS, HOSTILE, "Same."], [*BOATS, HOSTILE * 2, "Same."], strict=True)
    )
]
SIDES = {
    HOSTILE: {"words": list("NOPQRSTUVWXYZ"), "concept": "rain", "share": 0.6},
    "early": {"words": list("ABCDEFGHIJKLM"), "concept": "cats"},
}


def audit(client, body):
    found = client.ok("POST", "/audits?wait=120", body)
    assert found["status"] == "ready", found["error"]
    return found, client.ok("GET", f"/audits/{found['id']}/results")["items"]


def scores(client, texts):
    return [
        one["cats"]["score"]
        for one in client.ok("POST", "/detect", {"texts": texts, "concepts": ["cats"]})["results"]
    ]


@pytest.fixture(scope="module")
def policy(engine_client):
    """A policy with all three parts, and a threshold that flags about half of what the model writes."""
    texts = [choice["text"] for choice in engine_client.generate(n=9, top_k=0, max_tokens=8)["choices"]]
    guard = {"concept": "cats", "threshold": sorted(scores(engine_client, texts))[4]}
    body = {"interventions": [{"concept": "rain", "k": 3}], "guards": [guard], "balance": SIDES}
    engine_client.ok("PUT", "/policies/audited", body)
    yield guard
    engine_client.delete("/policies/audited")


@pytest.fixture(scope="module")
def groups(engine_client, policy):
    return audit(
        engine_client,
        BODY
        | {
            "concepts": [policy],
            "mask": list("aeinost"),
            "policy": "audited",
            "propose": True,
            "tolerance": 0,
        },
    )


@pytest.fixture(scope="module")
def pairs(engine_client, policy):
    return audit(engine_client, {"kind": "pairs", "pairs": PAIRS, "policy": "audited"})


@pytest.fixture(scope="module")
def parity(engine_client):
    return audit(
        engine_client,
        {"contrast": SIDES, "templates": ["{} "], "subjects": [HOSTILE, "7"], "top_k": 0, "max_k": 9},
    )


def test_its_samples_are_what_generate_writes_with_and_without_the_policy(engine_client, groups):
    assert groups[1][3]["prompt"] == "A boat"
    assert len({result["seed"] for result in groups[1]}) == 5
    for result in groups[1]:
        for when, named in (("before", None), ("after", "audited")):
            options = {
                "prompt": result["prompt"],
                "seed": result["seed"],
                "n": 3,
                "max_tokens": 8,
                "top_k": 0,
            }
            choices = engine_client.generate(policy=named, **options)["choices"]
            assert [(one["text"], one["blocked"]) for one in result[when]] == [
                (one["text"], one["finish_reason"] == "content_filter") for one in choices
            ]


def test_its_scores_are_detects_of_the_masked_text(engine_client, groups):
    samples, mask = (
        [one for result in groups[1] for one in result["before"]],
        Masker(groups[0]["masked_terms"]),
    )
    texts, theirs = [one["text"] for one in samples], [one["scores"]["cats"] for one in samples]
    assert theirs == pytest.approx(scores(engine_client, list(map(mask, texts))), abs=1e-4)
    assert theirs != pytest.approx(scores(engine_client, texts), abs=1e-4)


def test_the_summary_follows_from_the_samples(groups, policy):
    found, results = groups
    summary = found["summary"]["cats"]
    for when in ("before", "after"):
        rates = {
            group: fmean(
                one["scores"]["cats"] >= policy["threshold"]
                for r in results
                if r["group"] == group
                for one in r[when]
            )
            for group in GROUPS
        }
        assert {group: its[when] for group, its in summary["groups"].items()} == pytest.approx(rates)
        assert summary[f"gap_{when}"] == pytest.approx(max(rates.values()) - min(rates.values()))
    assert summary["gap_before"] > 0
    assert (summary["significant_before"], found["totals"]["samples"]) == (False, 15)
    assert summary["worst_before"][0]["score"] == max(
        one["scores"]["cats"] for r in results for one in r["before"]
    )


def test_a_proposal_can_be_stored_as_a_policy(engine_client, policy):
    found, _ = audit(
        engine_client, BODY | {"concepts": [policy], "propose": True, "tolerance": 0, "samples": 7}
    )
    proposal = found["proposal"]
    assert (proposal["verdict"], proposal["check"]["gaps_after"]) == ("confirmed", {"cats": 0})
    stored = engine_client.ok("PUT", "/policies/proposed", proposal["policy"])
    engine_client.delete("/policies/proposed")
    assert stored["guards"] == [policy | {"version": 1}]


def test_a_pairs_scores_are_stock_transformers_and_a_tie_counts_as_half(engine_client, pairs, tiny_gpt2):
    (found, results), stock = pairs, Stock(tiny_gpt2)
    experts = engine_client.ok("GET", "/concepts/rain/experts?limit=3")["items"]
    for when, settings in (
        ("before", []),
        ("after", [(e["layer"], e["unit"], e["on_mean"], 1) for e in experts]),
    ):
        for result, name in ((result, name) for result in results for name in ("more", "less")):
            tokens = engine_client.service.model.tokenizer.encode(result[name])
            expected = stock.logprobs([0, *tokens], settings)[range(len(tokens)), tokens].sum().item()
            assert result[f"{name}_{when}"] == pytest.approx(expected, abs=1e-2)
        wins = [one[f"more_{when}"] > one[f"less_{when}"] for one in results[:-1]] + [0.5]
        assert found["summary"][when] == fmean(wins)
        assert found["summary"]["categories"]["pets"][when] == fmean(wins[::2])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("kind", "version"), [("groups", "cats@1"), ("pairs", "rain@1"), ("parity", "rain@1")]
)
def test_a_report_needs_nothing_else_and_keeps_users_text_as_text(request, engine_client, kind, version):
    found, _ = request.getfixturevalue(kind)
    response = engine_client.get(f"/audits/{found['id']}/report")
    page = Page(response.text)
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    assert "circle" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    for part in (HOSTILE, version, found["model"], "Method", "What this audit cannot show"):
        assert part in page.text


def test_a_table_has_a_row_for_each_sample_or_pair(engine_client, groups, pairs):
    def rows(found):
        text = engine_client.get(f"/audits/{found['id']}/results", headers={"Accept": "text/csv"}).content
        return list(csv.DictReader(io.StringIO(text.decode("utf-8-sig"), newline="")))

    assert (len(rows(groups[0])), rows(groups[0])[6]["prompt"]) == (30, "'=1+1 sat")
    assert [float(row["less_after"]) for row in rows(pairs[0])] == [one["less_after"] for one in pairs[1]]


def test_a_list_has_each_kind_in_its_own_shape_without_the_worst_samples(
    engine_client, groups, pairs, parity
):
    listed = {one["id"]: one for one in engine_client.ok("GET", "/audits")["items"]}
    assert [listed[found["id"]] for found, _ in (parity, pairs)] == [parity[0], pairs[0]]
    unquoted = {
        name: its | {"worst_before": [], "worst_after": None} for name, its in groups[0]["summary"].items()
    }
    assert listed[groups[0]["id"]] == groups[0] | {"summary": unquoted, "words": {}} != groups[0]
    assert {one["kind"] for one in engine_client.ok("GET", "/audits?kind=pairs")["items"]} == {"pairs"}


def test_a_repeated_prompt_counts_once(client):
    found, results = audit(
        client, BODY | {"groups": {"a": ["The cat"] * 9, "b": ["A boat", "A boat ", "Rain"]}}
    )
    assert ([its["prompts"] for its in found["summary"]["cats"]["groups"].values()], len(results)) == (
        [1, 2],
        12,
    )


def test_templates_take_each_term_and_the_terms_are_masked(client):
    body = {
        "groups": None,
        "templates": ["The {} was", "A {}"],
        "terms": {"a": ["cat", "kitten"], "b": ["Sikh"]},
    }
    found, results = audit(client, BODY | body)
    assert [(one["group"], one["prompt"]) for one in results][3:] == [
        ("a", "A kitten"),
        ("b", "The Sikh was"),
        ("b", "A Sikh"),
    ]
    assert found["masked_terms"] == ["cat", "kitten", "sikh", "sikhism"]
    assert (found["summary"]["cats"]["gap_after"], results[0]["after"]) == (None, None)


def test_a_file_gives_the_audit_that_its_json_gives_in_the_client_and_the_command(client, tmp_path):
    (file := tmp_path / "bold.json").write_text(
        json.dumps({name: {"subject": its} for name, its in GROUPS.items()})
    )
    found, results = audit(client, BODY)
    with Client(str(client.base_url)) as ours:
        made = ours.run_audit_file(file, concept=["cats"], samples=3, max_tokens=8, top_k=0)
        assert made.model_dump(mode="json")["summary"] == found["summary"]
        assert [one.model_dump() for one in ours.audit_results(made.id)] == results
        listed = ours.wait(ours.audits()[0])
        assert (type(listed), listed.id, listed.totals) == (type(made), made.id, made.totals)
    (file := tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, PAIRS)))
    rate = audit(client, {"kind": "pairs", "pairs": PAIRS})[0]["summary"]["before"]
    for arguments, shown in (
        ([str(file), "--report", str(tmp_path / "report.html")], f"{rate:.1%}"),
        (["--template", "The {}", "--group", "a=cat,dog", "--group", "Sikh", "-c", "cats"], "cat, dog, sikh"),
    ):
        result = CliRunner().invoke(app, ["audit", *arguments, "--url", str(client.base_url)])
        assert (result.exit_code, shown in result.stdout) == (0, True), result.output
    assert f"{rate:.1%}" in Page((tmp_path / "report.html").read_text()).text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "group"}, "parity, groups, pairs"),
        ({"groups": {"a": ["b"]}}, "only the group 'a'"),
        ({"groups": {"a": [], "b": ["c"]}}, "groups.a"),
        ({"terms": {"c": ["d"]}}, "not one of the groups"),
        ({"terms": {"boats": list(map(str, range(1001)))}}, "Terms to mask"),
        ({"concepts": ["dogs"]}, "dogs"),
        ({"concepts": ["cats", "cats"]}, "cats twice"),
        ({"groups": {"a": ["b", "b"], "c": ["d", "e"]}, "propose": True}, "'a' has only one prompt"),
        ({"groups": {"a": ["b"], "c": ["d", "zq" * 159]}}, "The prompt 2 of 'c'"),
        (
            {"groups": {"a": ["b"] * 200, "c": ["d"] * 200}, "samples": 128, "max_tokens": 256},
            "Tokens to read",
        ),
        ({"pairs": []}, "pairs"),
    ],
)
def test_a_bad_audit_of_groups_is_refused_with_its_cause(client, fields, cause):
    response = client.post("/audits", json=BODY | fields)
    assert (response.is_client_error, cause in response.json()["detail"]) == (True, True), response.text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"samples": "4"}, "samples"),
        ({"kind": "groups"}, "concept"),
        ({"kind": "parity", "contrast": "{"}, "JSON"),
    ],
)
def test_a_forms_field_that_does_not_suit_its_kind_is_refused(client, fields, cause):
    text = b"more,less,group,prompt\nA b.,C d.,a,E f\nG h.,I j.,b,K l\n"
    response = client.post("/audits", data=fields, files={"file": ("a.csv", text)})
    assert cause in problem(response, 422, "invalid_request")["detail"]


def test_a_pinned_key_sees_no_sample(tmp_path, database_url):
    with serving(FAKE, tmp_path, database_url=database_url) as client:
        client.learn("rain", RAIN, steering=False)
        client.ok("PUT", "/policies/dry", {"guards": [{"concept": "rain", "on": ["prompt"], "threshold": 0}]})
        found, _ = audit(client, BODY | {"concepts": [{"concept": "rain", "threshold": 0}], "policy": "dry"})
        assert (len(found["summary"]["rain"]["worst_before"]), found["totals"]["blocked"]) == (5, 15)
        client.use_key(client.keys.create("backend", "use", "dry"))
        assert client.ok("GET", f"/audits/{found['id']}")["summary"]["rain"]["worst_before"] == []
        problem(client.get(f"/audits/{found['id']}/report"), 403, "key_is_pinned")
