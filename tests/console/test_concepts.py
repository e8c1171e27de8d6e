"""A concept's life, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.pages import MARKUP, choose_file, download, drawn, follow, press, region, row
from tests.datasets.saving import delimited
from tests.driving import gated
from tests.moderation.sending import noisy
from tests.tiny import BOATS, CATS, RAIN

DROP = """text => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([text], "my pets.csv"));
  return transfer;
}"""


def labels(server, reference):
    sentences = server.ok("GET", f"/concepts/{reference}/sentences?limit=1000")["items"]
    return {one["text"]: one["label"] for one in sentences}


def expect_version(page, text):
    expect(page.locator(".figures")).to_contain_text(f"Version{text}")


def test_pasted_sentences_become_a_concept_through_a_cut_in_the_network(visit, server):
    with visit(server, "concepts", refusals=["net::ERR_FAILED"]) as page:
        page.get_by_label("Name").fill("pasted")
        page.get_by_label("sentences that show it").fill("\n".join([*CATS, MARKUP]))
        page.get_by_label("Sentences that do not").fill("\n".join(BOATS))
        with gated(server.engine):
            press(page, "Learn")
            expect(page.get_by_role("progressbar")).to_be_visible()
            page.route("**/concepts/pasted*", lambda route: route.abort(), times=1)
            expect(page.get_by_role("alert")).to_contain_text("It keeps trying")
        expect(page.get_by_role("heading", name="Top experts")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.get_by_text("Its quality is unknown")).to_be_visible()
        expect(page.get_by_text("Its detector is")).to_have_count(0)
        concept, experts = (server.ok("GET", f"/concepts/pasted{part}") for part in ("", "/experts"))
        expect(page.locator(".figures")).to_contain_text(f"{concept['held_out_auroc']:.3f}")
        layers = [expert["layer"] for expert in experts["items"]]
        kinds = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")
        counts = [layers.count(f"transformer.h.{block}.{kind}") for block in (0, 1) for kind in kinds]
        assert [int(text or 0) for text in page.locator(".heat").all_text_contents()] == counts
        best = region(page, "Top experts").get_by_role("row").nth(1)
        expect(best).to_contain_text(str(experts["items"][0]["unit"]))
        curve = concept["calibration"]["induce"]
        chart = page.get_by_role("img", name=re.compile(f"towards.*medium {curve['levels']['medium']:g}"))
        assert [x for x, _ in drawn(chart)] == [point["strength"] for point in curve["points"]]

        follow(page, "Try it in the playground")
        expect(page.get_by_label("Concept", exact=True)).to_have_value("pasted")
        page.go_back()
        press(page, "Delete")
        press(page, "Delete it")
        expect(region(page, "Concepts").get_by_role("link")).to_have_text(["cats", "man", "woman", "zork"])
        follow(page, "woman")
        press(page, "Delete")
        expect(page.get_by_role("dialog")).to_contain_text("the built-in audit of gender need woman")


def test_a_dropped_file_is_asked_about_until_it_is_clear(visit, server):
    rows = [[text, f"{text} Yes.", "cat" if text in CATS else "<b>"] for text in CATS + BOATS]
    with visit(server, "concepts", refusals=[422, 422]) as page:
        choose_file(page, "first.csv", [["text"], *zip(CATS)])
        expect(page.locator(".preview")).to_contain_text("6 positives")
        press(page, "Remove")
        dropped = page.evaluate_handle(DROP, delimited([["post", "reply", MARKUP], *rows]))
        page.locator(".drop").dispatch_event("drop", {"dataTransfer": dropped})
        expect(page.get_by_role("radio", name=MARKUP)).to_be_visible()
        page.get_by_role("radio", name="post").check()
        press(page, "Use this")
        page.get_by_role("checkbox", name="cat").check()
        page.keyboard.press("Enter")
        expect(page.locator(".preview")).to_contain_text("6 negatives (<b>)")
        page.get_by_label("Learn to steer").uncheck()
        press(page, "Learn")
        expect(page.get_by_text("It is a detector only")).to_be_visible()
    assert list(labels(server, "my-pets")) == CATS + BOATS


@pytest.mark.parametrize(("first", "none"), [("post", "None: every row"), ("positive", "None: ordinary")])
def test_a_file_with_no_negatives_is_no_dead_end(visit, server, first, none):
    rows = [[text, f"{text} Yes.", "AB"[at % 2], "CD"[at // 3]] for at, text in enumerate(CATS)]
    with visit(server, "concepts", refusals=[422] * (1 + (first == "post"))) as page:
        choose_file(page, "pets.csv", [[first, "reply", "day", "shift"], *rows])
        if first == "post":
            page.get_by_role("radio", name="post").check()
            press(page, "Use this")
        page.get_by_role("button", name=none).click()
        expect(page.locator(".preview")).to_contain_text("6 positives")


def test_sentences_under_a_name_that_exists_are_added_or_replace_it_as_chosen_and_it_rolls_back(
    visit, server
):
    server.learn("rolled", CATS, steering=False)
    with visit(server) as page:
        for version, choice, positives in ((2, "Add them", RAIN[:2]), (3, "Replace it", RAIN[2:])):
            follow(page, "Concepts")
            page.get_by_label("Name").fill("rolled")
            page.get_by_label("sentences that show it").fill("\n".join(positives))
            page.get_by_label("Sentences that do not").fill("\n".join(BOATS))
            page.get_by_label("Learn to steer").uncheck()
            press(page, "Learn")
            expect(page.get_by_role("dialog")).to_contain_text(f"its version {version - 1} has")
            press(page, choice)
            expect(row(region(page, "Versions"), f"Version {version}")).to_contain_text("in use")
        assert set(labels(server, "rolled@2")) == {*CATS, *BOATS, *RAIN[:2]}
        assert set(labels(server, "rolled@3")) == {*BOATS, *RAIN[2:]}
        press(page, "Roll back to version 1")
        press(page, "Use it")
        expect_version(page, "3, not in use")
        follow(page, "Concepts")
        expect(row(region(page, "Concepts"), "rolled")).to_contain_text("Version 3not in use")
    assert server.ok("GET", "/concepts/rolled")["version"] == 1


def test_wrong_results_and_doubtful_labels_gather_and_are_taught_together(visit, server):
    server.learn("taught", noisy(40, True), noisy(40, False), steering=False)
    doubted = server.ok("GET", "/concepts/taught/sentences?order=mistakes")["items"][0]
    (found,) = server.ok("POST", "/detect", {"texts": [MARKUP], "concepts": ["taught"]})["results"]
    with visit(server, "detect") as page:
        page.get_by_label("Text", exact=True).fill(MARKUP)
        press(page, "Detect")
        page.locator(".verdict", has_text="taught").get_by_role("button", name="Wrong?").click()
        page.goto(f"{server.base_url}/#concepts/taught")
        page.get_by_role("button", name="Change its label").first.click()
        page.reload()
        expect(page.get_by_text("2 corrections to taught, not yet taught")).to_be_visible()
        press(page, "Teach taught")
        page.get_by_label("Use the new version").select_option("later")
        press(page, "Teach it")
        expect(region(page, "Against version 1")).to_be_visible()
        expect(page.get_by_text("not yet taught")).to_have_count(0)
        press(page, "Use version 2")
        press(page, "Use it")
        expect_version(page, "2, in use")
    taught = labels(server, "taught")
    assert (taught[MARKUP] == "negative") == found["taught"]["flagged"]
    assert taught[doubted["text"]] != doubted["label"]


def test_a_threshold_is_chosen_on_the_curve_and_the_concept_is_exported_and_imported(visit, server):
    concept = server.learn("pets", noisy(40, True), noisy(40, False), steering=False)
    lowest = min(concept["thresholds"], key=lambda point: point["threshold"])
    with visit(server, "concepts/pets") as page:
        points = drawn(page.get_by_role("img", name="What is caught against false alarms"))
        assert points[-1] == [100 * lowest["false_positive_rate"], 100 * lowest["recall"]]
        page.get_by_role("slider").press("End")
        press(page, "Use this threshold")
        expect(page.get_by_text(f"At {lowest['threshold']:g}, its threshold now")).to_be_visible()
        expect(page.get_by_role("slider")).to_be_focused()
        exported = download(page, "Export")
        follow(page, "All concepts")
        press(page, "Import")
        choose_file(page, "copy-1.trimtab", exported)
        press(page, "Import it")
        expect_version(page, "1, in use")
    assert server.ok("GET", "/concepts/copy")["threshold"] == lowest["threshold"]
    assert labels(server, "copy") == labels(server, "pets")


def test_several_concepts_and_their_policy_come_from_one_file(visit, server):
    rows = [[text, *(int(text in one) for one in (CATS, RAIN, BOATS))] for text in CATS + RAIN + BOATS]
    with visit(server, "concepts") as page:
        press(page, "Several")
        choose_file(page, "all.csv", [["text", "cats", "rain", "boats"], *rows])
        page.get_by_label("Name for cats").fill("pets")
        page.get_by_role("checkbox", name="boats").uncheck()
        page.get_by_label("Policy to guard with them").fill("both")
        press(page, "Learn them")
        for name in ("pets", "rain"):
            expect(row(region(page, "Concepts"), name)).to_contain_text("ready")
    assert [one["concept"] for one in server.ok("GET", "/policies/both")["guards"]] == ["pets", "rain"]
    assert [text for text, label in labels(server, "rain").items() if label == "positive"] == RAIN
