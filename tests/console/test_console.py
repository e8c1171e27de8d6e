"""The console in Chromium, against a real server."""

import json
import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.datasets.saving import delimited
from tests.driving import gated
from tests.serving import serving
from tests.tiny import BOATS, CATS, RAIN, save_model

MARKUP = "<script>alert(1)</script> <img src=x> it's $HOME"
DROP = """text => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([text], "my pets.csv"));
  return transfer;
}"""


@pytest.fixture(scope="module")
def server(tiny_gpt2, tmp_path_factory):
    with serving(tiny_gpt2, tmp_path_factory.mktemp("data"), stored_experts=40) as server:
        for name, positives, negatives in (
            ("cats", CATS, BOATS),
            ("man", BOATS, RAIN),
            ("woman", RAIN, BOATS),
        ):
            server.learn(name, positives, negatives)
        yield server


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def pane(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_the_playground_streams_both_texts_from_one_seed_and_hands_the_request_on(visit, server):
    plain, steered = (
        server.generate(*how, prompt=MARKUP, max_tokens=48)["choices"][0]["text"] for how in ([], ["cats"])
    )
    with visit(server) as page:
        page.get_by_label("Prompt").fill(MARKUP)
        page.get_by_label("Amount").select_option("k")
        page.get_by_label("Tokens").fill("48")
        with gated(server.engine) as gate:
            press(page, "Generate")
            gate.allow(20)
            for name in ("Unsteered", "Steered"):
                expect(pane(page, name).locator(".written")).not_to_be_empty()
                expect(pane(page, name)).to_contain_text("Writing…")
        expect(pane(page, "Steered")).to_contain_text("Induced cats@1 with 20 experts")
        expect(pane(page, "Unsteered")).not_to_contain_text("Writing…")
        assert page.locator(".pane .text").all_text_contents() == [MARKUP + plain, MARKUP + steered]

        press(page, "Copy as curl")
        expect(page.get_by_text("It is on the clipboard")).to_be_visible()
        command = page.evaluate("navigator.clipboard.readText()")
        ran = subprocess.run(["sh", "-c", command], capture_output=True, env=os.environ | {"no_proxy": "*"})
        assert json.loads(ran.stdout)["choices"][0]["text"] == steered
        page.keyboard.press("Escape")

        press(page, "Save as policy")
        page.get_by_label("Name").fill("saved")
        for shown in ("Saved.", "its callers would change at once"):
            press(page, "Save")
            expect(page.get_by_role("dialog")).to_contain_text(shown)
    assert server.generate(policy="saved", prompt=MARKUP, max_tokens=48)["choices"][0]["text"] == steered
    server.delete("/policies/saved")


def test_the_playground_marks_the_concepts_words_and_counts_a_guards_trips(visit, server):
    server.ok("PATCH", "/concepts/man", {"threshold": 0.0})
    with visit(server) as page:
        page.get_by_role("checkbox", name="man", exact=True).check()
        press(page, "Generate")
        expect(pane(page, "Steered")).to_contain_text("guard man: 21 trips")
        expect(pane(page, "Steered")).to_contain_text("no clean way on")
        expect(pane(page, "Unsteered").locator("mark[title=man]").first).to_be_visible()
    server.ok("PATCH", "/concepts/man", {"threshold": 0.5})


def test_pasted_sentences_become_a_concept_with_its_quality_experts_and_levels(visit, server):
    with visit(server, "concepts") as page:
        page.get_by_label("Name").fill("pasted")
        page.get_by_label("sentences that show it").fill("\n".join([*CATS, MARKUP]))
        page.get_by_label("Sentences that do not").fill("\n".join(BOATS))
        with gated(server.engine):
            press(page, "Learn")
            expect(page.get_by_role("progressbar")).to_be_visible()
        expect(page.get_by_text("too small to trust")).to_be_visible()
        concept, experts = (server.ok("GET", f"/concepts/pasted{part}") for part in ("", "/experts"))
        expect(page.locator(".figures")).to_contain_text(f"{concept['held_out_auroc']:.3f}")
        layers = [expert["layer"] for expert in experts["items"]]
        kinds = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
        counts = [layers.count(f"transformer.h.{block}.{kind}") for block in (0, 1) for kind in kinds]
        assert [int(text or 0) for text in page.locator(".heat").all_text_contents()] == counts
        expect(pane(page, "Top experts").get_by_role("row").nth(1)).to_contain_text(
            str(experts["items"][0]["unit"])
        )
        curve = concept["calibration"]["induce"]
        chart = page.get_by_role("img", name=re.compile(f"Inducing.*medium {curve['levels']['medium']:g}"))
        drawn = chart.evaluate("canvas => Chart.getChart(canvas).data.datasets[0].data.map(point => point.x)")
        assert drawn == [point["strength"] for point in curve["points"]]

        page.get_by_role("link", name="Try it in the playground").click()
        expect(page.get_by_label("Concept", exact=True)).to_have_value("pasted")
        page.go_back()
        press(page, "Delete")
        press(page, "Delete it")
        expect(pane(page, "Concepts").get_by_role("link")).to_have_text(["cats", "man", "woman"])


def test_a_dropped_file_is_asked_about_until_it_is_clear(visit, server):
    rows = [
        ["post", "reply", MARKUP],
        *([text, f"{text} Yes.", "cat" if text in CATS else "<b>"] for text in CATS + BOATS),
    ]
    with visit(server, "concepts", refusals=[422, 422]) as page:
        page.locator(".drop").dispatch_event(
            "drop", {"dataTransfer": page.evaluate_handle(DROP, delimited(rows))}
        )
        expect(page.get_by_role("radio", name=MARKUP)).to_be_visible()
        page.get_by_role("radio", name="post").check()
        press(page, "Use this")
        page.get_by_role("checkbox", name="cat").check()
        page.keyboard.press("Enter")
        expect(page.locator(".preview")).to_contain_text("6 negatives (<b>)")
        press(page, "Learn")
        expect(page.get_by_role("heading", name="Top experts")).to_be_visible()
    assert [one["text"] for one in server.ok("GET", "/concepts/my-pets/sentences")["items"]] == CATS + BOATS
    server.delete("/concepts/my-pets")


@pytest.mark.parametrize(("first", "none"), [("post", "None: every row"), ("positive", "None: ordinary")])
def test_a_file_with_no_negatives_is_no_dead_end(visit, server, first, none):
    rows = [[text, f"{text} Yes.", "AB"[at % 2], "CD"[at // 3]] for at, text in enumerate(CATS)]
    text, asked_twice = delimited([[first, "reply", "day", "shift"], *rows]), first == "post"
    with visit(server, "concepts", refusals=[422] * (1 + asked_twice)) as page:
        page.locator(".drop").dispatch_event("drop", {"dataTransfer": page.evaluate_handle(DROP, text)})
        if asked_twice:
            page.get_by_role("radio", name="post").check()
            press(page, "Use this")
        page.get_by_role("button", name=none).click()
        expect(page.locator(".preview")).to_contain_text("6 positives")


def test_a_new_version_is_found_from_the_active_one(visit, server):
    server.learn("twice", CATS)
    server.learn("twice", RAIN, activate=False)
    with visit(server, "concepts/twice") as page:
        page.get_by_role("link", name="Version 2 (ready)").click()
        expect(page.locator(".figures")).to_contain_text("2, not active")
    server.delete("/concepts/twice")


def test_detect_marks_the_apis_spans_and_shows_markup_as_typed(visit, server):
    texts = [f"🐈🐈 {CATS[0]}", MARKUP]
    server.ok("PATCH", "/concepts/cats", {"threshold": 0.01})
    results = server.ok("POST", "/detect", {"texts": texts, "concepts": ["cats"], "spans": True})["results"]
    with visit(server, "detect") as page:
        page.get_by_label("Text", exact=True).fill("\n".join(texts))
        for name in ("man", "woman"):
            page.get_by_role("checkbox", name=name, exact=True).uncheck()
        page.keyboard.press("Control+Enter")
        expect(page.locator("li .text")).to_have_text(texts)
        spans = [span["text"] for result in results for span in result["cats"]["spans"]]
        assert spans
        assert page.locator("mark").all_text_contents() == spans
        expect(page.locator("li").first).to_contain_text(f"cats {results[0]['cats']['score']:.2f} flagged")


def test_an_audit_is_started_read_and_downloaded(visit, server):
    with visit(server, "audits") as page:
        expect(page.get_by_text("No audits yet")).to_be_visible()
        page.get_by_label("Contrast").select_option("own")
        for side, (words, concept) in enumerate(
            ((", ".join("abcdefghijklm"), "cats"), (",".join("nopqrstuvwxyz"), "man")), start=1
        ):
            page.get_by_label(f"Side {side}: words").fill(words)
            page.get_by_label(f"Side {side}: concept").select_option(concept)
        page.get_by_label("Templates").fill("The {} sat.")
        page.get_by_label("Subjects").fill("\n".join(["<script>", *"abcdefghij"]))
        page.get_by_role("button", name="Start").dblclick()
        expect(page.get_by_role("heading", name="Gap by subject")).to_be_visible()
        expect(page.get_by_text("Gaps are within the top 10 tokens")).to_be_visible()
        path = f"/audits/{page.url.rpartition('/')[2]}/results"
        results = server.ok("GET", path)["items"]
        assert server.ok("GET", "/audits")["total"] == 1
        searched = max(results, key=lambda result: len(result["curve"]))
        press(page, searched["subject"])
        drawn = page.locator("canvas").evaluate("canvas => Chart.getChart(canvas).data.datasets[0].data")
        assert sorted((point["x"], point["y"]) for point in drawn) == sorted(
            (p["k"], p["gap"]) for p in searched["curve"]
        )
        row = (
            pane(page, "Gap by subject")
            .get_by_role("row")
            .filter(has=page.get_by_text(searched["subject"], exact=True))
        )
        expect(row).to_contain_text(f"{abs(searched['gap_before']):.3f}")
        press(page, "<script>")
        samples = [results[0]["prompt"] + sample["text"] for sample in results[0]["samples"]]
        assert page.locator(".samples .text").all_text_contents() == samples
        with page.expect_download() as download:
            press(page, "Download the CSV")
        assert download.value.path().read_bytes() == server.get(path, headers={"Accept": "text/csv"}).content


def test_every_view_fits_a_phone_in_the_dark_and_is_reached_by_keyboard(visit, server):
    audit = server.ok("POST", "/audits?wait=60", {"subjects": ["x" * 60], "max_k": 2})
    with visit(server, viewport={"width": 360, "height": 640}, color_scheme="dark") as page:
        expect(page.get_by_label("Prompt")).to_be_visible()
        for key in ("Tab", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("heading", name="Detect")).to_be_focused()
        expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 27)")
        views = {"playground": "Steered", "concepts": "Teach a concept", "concepts/cats": "Top experts"}
        views |= {"detect": "Detect", "audits": "Start an audit", f"audits/{audit['id']}": "One prompt"}
        for view, heading in views.items():
            page.evaluate("view => location.hash = view", view)
            expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == 360, view
    server.delete(f"/audits/{audit['id']}")


def test_an_error_says_what_to_do_next(visit, server):
    with visit(server, "concepts/catz", refusals=[404, 422, 422]) as page:
        expect(page.get_by_role("alert")).to_contain_text("Did you mean 'cats'")
        page.get_by_role("link", name="Playground").click()
        page.get_by_label("Prompt").fill("q" * 310)
        press(page, "Generate")
        expect(page.get_by_role("alert")).to_contain_text(["Shorten either"] * 2)


def test_it_asks_for_a_key_and_says_what_an_empty_server_needs(visit, tiny_gpt2, tmp_path):
    with serving(tiny_gpt2, tmp_path) as server:
        server.use_key(key := server.keys.create("reader", "use"))
        with visit(server, refusals=[401]) as page:
            for secret, shown in (("wrong", "This key is unknown"), (key, "No concept can steer yet")):
                page.get_by_label("Key").fill(secret)
                page.keyboard.press("Enter")
                expect(page.get_by_text(shown)).to_be_visible()
            press(page, "Copy as curl")
            assert ("$TRIMTAB_KEY" in page.content(), key in page.content()) == (True, False)
            page.goto(f"{server.base_url}/#concepts")
            page.reload()
            expect(page.get_by_text("No concepts yet")).to_be_visible()
            expect(page.get_by_text("a key with the scope manage")).to_be_visible()
            press(page, "Forget key reader")
            expect(page.get_by_label("Key")).to_be_visible()


def test_an_encoder_is_shown_without_what_it_cannot_do(visit, tmp_path):
    with serving(save_model(tmp_path / "bert", "bert"), tmp_path) as server:
        server.learn("cats", CATS)
        with visit(server) as page:
            expect(page.get_by_text("cannot write")).to_be_visible()
            page.goto(f"{server.base_url}/#concepts/cats")
            expect(page.locator(".heat")).to_have_count(12)


def test_its_policy_lets_no_markup_or_inline_code_run(server, browser):
    response = server.get("/")
    assert "unsafe" not in response.headers["content-security-policy"]
    assert server.get("/", headers={"If-None-Match": response.headers["etag"]}).status_code == 304
    with browser.new_context() as context:
        (page := context.new_page()).goto(str(server.base_url))
        assert (
            page.evaluate(
                "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
            )
            == "TypeError"
        )
