"""Scans and the review queue, in Chromium."""

from playwright.sync_api import expect

from tests.console.pages import MARKUP, choose_file, download, follow, press, region, row, tick
from tests.tiny import CATS, RAIN

ROWS = [
    ["text", "label", "land"],
    ["A zork sat.", 1, "north"],
    ["The zork left.", 1, "north"],
    ["Nothing here.", 1, "south"],
    [f"zork {MARKUP}", 0, "south"],
    ["A calm day.", 0, "north"],
]


def test_a_scan_shows_its_measures_slices_and_mistakes_and_is_downloaded(visit, server):
    with visit(server, "scans") as page:
        for name in ("cats", "man", "woman"):
            tick(page, name, False)
        choose_file(page, "posts.csv", ROWS)
        expect(page.locator(".preview")).to_contain_text("5 rows, with the text in text")
        page.get_by_label("Measure apart for each").select_option("land")
        press(page, "Scan")
        expect(page.locator(".figures")).to_contain_text("Flagged3 (60%)Caught66.7%")
        expect(row(region(page, "zork by land"), "north")).to_contain_text("2 (66.7%)100%")
        expect(region(page, "Worst misses").locator(".text")).to_have_text(["Nothing here."])
        expect(region(page, "Worst false alarms").locator(".text")).to_have_text([ROWS[4][0]])
        expected = server.get(f"/scans/{page.url.rpartition('/')[2]}/results", headers={"Accept": "text/csv"})
        assert download(page, "Download the scored rows") == expected.content
        press(region(page, "Worst false alarms"), "Teach it this")
        press(page, "Teach zork")
        expect(page.get_by_role("dialog")).to_contain_text(f"Does not: {ROWS[4][0]}")


def test_a_scan_asks_what_labels_of_its_own_mean(visit, server):
    with visit(server, "scans", refusals=[422]) as page:
        for name in ("cats", "man", "woman"):
            tick(page, name, False)
        choose_file(page, "posts.csv", [ROWS[0][:2], *([text, "AB"[label]] for text, label, _ in ROWS[1:])])
        expect(page.get_by_text("choose it under Labels")).to_be_visible()
        page.get_by_label("Labels").select_option("label")
        page.locator(".question").get_by_role("checkbox", name="B").check()
        press(page, "Use this")
        expect(page.locator(".preview")).to_be_visible()
        press(page, "Scan")
        expect(page.locator(".figures")).to_contain_text("Caught66.7%")


def test_two_versions_are_compared_on_a_file(visit, server):
    for positives in (CATS, RAIN):
        server.learn("compared", positives, steering=False)
    with visit(server, "concepts/compared") as page:
        follow(page, "Compare versions 1 and 2 on a file")
        choose_file(page, "posts.csv", ROWS)
        expect(page.locator(".preview")).to_be_visible()
        press(page, "Scan")
        expect(page.get_by_text("that compared@1 does not")).to_contain_text("compared@2 flags")


def test_the_queue_is_worked_with_the_keyboard_and_ends_in_a_correction(visit, server):
    server.learn("reviewed", CATS, steering=False)
    guards = [{"concept": "reviewed", "threshold": 0}]
    server.ok("PUT", "/policies/kept", {"guards": guards, "keep_decisions": {"days": 1}})
    server.ok("POST", "/detect", {"texts": [f"Text {at} {MARKUP}" for at in range(53)], "policy": "kept"})
    with visit(server, "review") as page:
        desk = region(page, "Decision")
        expect(desk).to_contain_text("53 decisions without a mark")
        texts = [one["text"] for one in server.ok("GET", "/decisions?limit=100")["items"]]
        page.keyboard.type("yyun" + "j" * 48)
        expect(desk.locator(".text")).to_have_text(texts[50])
        page.keyboard.type("y")
        expect(desk).to_contain_text("50 decisions without a mark")
        page.keyboard.type("t")
        expect(page.get_by_role("button", name="Teach it")).to_be_focused()
        page.keyboard.press("Enter")
        expect(region(page, "Against version 1")).to_be_visible()
    sentences = server.ok("GET", "/concepts/reviewed@2/sentences")["items"]
    taught = {one["text"]: one["label"] for one in sentences if one["text"] in texts}
    assert taught == {texts[0]: "positive", texts[1]: "negative", texts[50]: "positive"}
