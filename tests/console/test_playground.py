"""The playground and Detect, in Chromium."""

import json
import os
import subprocess

from playwright.sync_api import expect

from tests.console.pages import MARKUP, PHONE, follow, press, region, tick
from tests.driving import gated
from tests.tiny import CATS
from tests.upstream.scripted import stream

HALVES = {
    "first": {"words": [*"abcdefghijklm"], "concept": "cats", "cues": []},
    "last": {"words": [*"nopqrstuvwxyz"], "concept": "man", "cues": []},
}


def finish(page):
    expect(page.locator(".pane").first).to_be_visible()
    expect(page.get_by_text("Writing…")).to_have_count(0)


def test_both_texts_stream_from_one_seed_and_curl_repeats_the_one_on_screen(visit, server):
    plain, steered = (
        server.generate(*how, prompt=MARKUP, max_tokens=48)["choices"][0]["text"] for how in ([], ["cats"])
    )
    with visit(server) as page:
        page.get_by_label("Prompt").fill(MARKUP)
        page.get_by_label("Amount").select_option("k")
        with gated(server.engine) as gate:
            press(page, "Generate")
            gate.allow(20)
            for name in ("Unsteered", "Steered"):
                expect(region(page, name).locator(".written")).not_to_be_empty()
                expect(region(page, name)).to_contain_text("Writing…")
        finish(page)
        page.get_by_label("Prompt").fill("Typed later")
        follow(page, "Concepts")
        page.go_back()
        page.reload()
        expect(page.get_by_label("Prompt")).to_have_value("Typed later")
        expect(region(page, "Steered")).to_contain_text("Steers towards cats (20 experts)")
        assert page.locator(".pane .text").all_text_contents() == [MARKUP + plain, MARKUP + steered]

        press(page, "Copy as curl")
        expect(page.get_by_text("It is on the clipboard")).to_be_visible()
        command = page.evaluate("navigator.clipboard.readText()")
    ran = subprocess.run(["sh", "-c", command], capture_output=True, env=os.environ | {"no_proxy": "*"})
    assert json.loads(ran.stdout)["choices"][0]["text"] == steered


def test_a_guard_that_did_its_job_is_no_error_and_an_empty_prompt_is_explained(visit, server):
    shut = {"guards": [{"concept": "man", "threshold": 0}]}
    server.ok("PUT", "/policies/shut", shut)
    server.ok("PUT", "/policies/shadowed", shut | {"allow": ["zork"], "shadow": True})
    with visit(server) as page:
        page.get_by_label("Prompt").fill("")
        page.get_by_label("Write under").select_option("shut")
        press(page, "Generate")
        expect(region(page, "Under shut")).to_contain_text("man found no clean way on")
        expect(region(page, "Unsteered")).to_contain_text("the model begins a text of its own")
        expect(page.get_by_role("alert")).to_have_count(0)
        page.get_by_label("Prompt").fill("A cat")
        page.get_by_label("Write under").select_option("shadowed")
        press(page, "Generate")
        expect(region(page, "Under shadowed").locator(".notes p")).to_contain_text(
            ["off topic, so it would have been refused", "man would have blocked the answer"]
        )


def test_balance_marks_its_place_and_gives_the_chances_in_several_samples(visit, server):
    server.ok("PUT", "/policies/even", {"balance": HALVES, "guards": ["zork"]})
    asked = {"prompt": "1 ", "policy": "even", "max_tokens": 48, "n": 6}
    choices = server.generate(**asked)["choices"]
    balanced = [one for one in choices if one["balance"]["reason"] in ("parity", "already_even")]
    with visit(server) as page:
        page.get_by_label("Prompt").fill("1 ")
        page.get_by_label("Write under").select_option("even")
        press(page, "Generate")
        finish(page)
        pane, first = region(page, "Under even"), balanced[0]["balance"]
        expect(pane.get_by_role("listitem")).to_have_count(6)
        rests = [one["text"][one["balance"]["offset"] :].lstrip() for one in balanced]
        marks = pane.locator("mark.balanced").all_text_contents()
        assert [rest[: len(mark)] for rest, mark in zip(rests, marks, strict=True)] == marks != []
        for time in ("before", "after"):
            expect(pane).to_contain_text(f"were first {first[time]['first']:.0%} and last")


def test_an_upstreams_policy_is_answered_by_the_upstream(visit, server, upstream):
    server.ok("PUT", "/policies/theirs", {"guards": ["zork"], "upstream_model": "big", "blocked_text": "No."})
    upstream.will(stream("A calm ", "day."), stream("A zork."))
    with visit(server, "policies/theirs") as page:
        follow(page, "Try it in the playground")
        for shown in (("A calm day.", "zork passed the answer"), ("No.", "zork blocked the answer")):
            press(page, "Generate")
            for words in shown:
                expect(region(page, "Under theirs")).to_contain_text(words)
            finish(page)
    assert upstream.asked[0].body["messages"] == [{"role": "user", "content": "Once upon a time"}]


def test_on_a_phone_an_answer_and_an_error_come_into_sight(visit, server):
    with visit(server, refusals=[422, 422], viewport=PHONE) as page:
        press(page, "Generate")
        expect(region(page, "Unsteered").locator(".written")).to_be_in_viewport()
        finish(page)
        page.get_by_label("Prompt").fill("q " * 2000)
        press(page, "Generate")
        expect(page.get_by_role("alert")).to_contain_text(["too long"] * 2)
        expect(page.get_by_role("alert").first).to_be_in_viewport()


def test_a_frozen_server_is_reported(visit, server):
    with visit(server) as page:
        page.clock.install()
        expect(page.get_by_label("Prompt")).to_be_visible()
        page.route("**/*", lambda _: None)  # no request is ever answered
        press(page, "Generate")
        with page.expect_request("**/health/live"):
            page.clock.run_for(6000)
        page.clock.run_for(11_000)
        expect(page.get_by_role("alert")).to_contain_text(["has stopped answering"] * 2)


def test_detect_marks_the_apis_spans_in_a_colour_for_each_concept(visit, server):
    server.learn("fifth", CATS, steering=False)
    server.ok("PATCH", "/concepts/fifth", {"threshold": 0.01})
    texts = [f"🐈🐈 {CATS[0]}", MARKUP]
    results = server.ok("POST", "/detect", {"texts": texts, "concepts": ["fifth"], "spans": True})["results"]
    with visit(server, "detect") as page:
        page.get_by_label("Text", exact=True).fill("\n".join(texts))
        page.keyboard.press("Control+Enter")
        expect(page.locator("li .text")).to_have_text(texts)
        tags = page.locator("li").first.locator(".tag")
        assert len(set(tags.evaluate_all("all => all.map(one => one.style.cssText)"))) == 5
        for name in ("cats", "man", "woman", "zork"):
            tick(page, name, False)
        press(page, "Detect")
        expect(tags).to_have_text([f"fifth {results[0]['fifth']['score']:.2f} flagged"])
        page.reload()
        spans = [span["text"] for result in results for span in result["fifth"]["spans"]]
        assert spans
        expect(page.locator("mark")).to_have_text(spans)
