"""A moderator's work from a description to a live policy, and state that must not lie, in Chromium."""

from playwright.sync_api import expect

from tests.console.pages import MARKUP, PHONE, choose_file, follow, press, region, row, tick
from tests.driving import eventually
from tests.serving import serving
from tests.tiny import CATS
from tests.upstream.scripted import answer

PILE = [
    ["body"],
    *([f"Text {word} number {at}."] for at in range(4) for word in ["cat", "boat", "rain", "tree"]),
]


def fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_description_and_a_pile_become_a_live_policy(visit, server):
    with visit(server, viewport=PHONE) as page:
        page.get_by_role("link", name="start from a description").click()
        page.get_by_label("Name").fill("felines")
        page.get_by_label("What to find").fill("About a cat")
        choose_file(page, "export.csv", PILE)
        expect(page.locator(".preview")).to_contain_text("16 texts, from body")
        press(page, "Start labelling")
        shown = region(page, "Question").locator(".text")
        first = shown.text_content()
        page.keyboard.type("y")
        expect(shown).not_to_have_text(first)
        second = shown.text_content()
        page.keyboard.type("u")
        expect(page.get_by_text("You answered yes")).to_be_visible()
        page.keyboard.type("ny")
        expect(page.get_by_text("1 yes, 1 no")).to_be_visible()

        def answers():
            found = server.get("/concepts/felines/sentences").json().get("items", [])
            return {one["text"]: one["label"] for one in found if one["text"] in (first, second)}

        eventually(lambda: answers() == {first: "negative", second: "positive"})
        fits(page)

        def learning(route):
            (*_, newest) = server.ok("GET", "/concepts/felines/versions")["items"]
            route.fulfill(json={"items": [newest | {"status": "running", "unlabelled": 99}], "total": 1})

        page.route("**/versions?*", learning)
        page.keyboard.type("s")
        expect(page.get_by_text("Your 99 texts")).to_be_visible()
        page.unroute_all(behavior="wait")
        expect(page.get_by_text("Your 16 texts")).to_be_visible()
        press(page, "Make a policy of it")
        page.get_by_label("Name").fill("no-cats")
        press(page, "Save")
        expect(page.get_by_text("It is live")).to_be_visible()
    assert server.ok("GET", "/policies/no-cats")["guards"] == [{"concept": "felines"}]


def test_a_rule_is_made_and_tried_at_once_and_its_deletion_says_that_it_is_live(visit, server):
    with visit(server, "concepts", viewport=PHONE) as page:
        press(page, "A rule")
        page.get_by_role("textbox", name="Name").fill("private")
        page.get_by_label("What it finds").select_option("entities")
        press(page, "Untick all")
        tick(page, "Email addresses")
        press(page, "Make it")
        page.get_by_label("A text of yours").fill(f"{MARKUP} ann@example.com")
        press(page, "Check")
        expect(page.locator("mark")).to_have_text("ann@example.com")
        expect(page.get_by_text("Learn to steer")).to_have_count(0)
        fits(page)
        press(page, "Delete")
        expect(page.get_by_role("dialog")).to_contain_text("This version is in use")
        press(page, "Keep it")
        expect(page.get_by_role("button", name="Delete", exact=True)).to_be_focused()
        follow(page, "Detect")
        page.get_by_label("Text", exact=True).fill("A cat.")
        press(page, "Detect")
        expect(page.locator(".verdict", has_text="private")).to_have_text("private 0.00")
        follow(page, "Concepts")
        page.get_by_role("textbox", name="Name").fill("private")
        page.get_by_label("What it finds").select_option("entities")
        press(page, "Make it")
        expect(page.get_by_role("dialog", name="Replace private?")).to_be_visible()


def test_a_chat_shows_what_each_guard_did_and_the_chart_what_shadow_would_have(visit, server, upstream):
    fields = {"guards": ["zork"], "upstream_model": "big", "keep_decisions": {"days": 1}}
    server.ok("PUT", "/policies/bot", fields)
    with visit(server, "policies/bot", viewport=PHONE) as page:

        def say(text):
            page.get_by_label("Your message").fill(text)
            press(page, "Send")
            expect(page.get_by_label("Your message")).to_have_value("")

        say("A zork.")
        expect(page.locator(".chat li")).to_contain_text(["zork blocked the prompt", "not asked"])
        expect(page.get_by_text("1 text kept")).to_be_visible()
        upstream.will(answer("Hello."))
        say("Good day.")
        expect(page.locator(".chat li")).to_contain_text(
            ["no longer sees", "not asked", "zork passed the prompt", "Hello."]
        )
        tick(page, "Shadow: only report what it would do")
        press(page, "Save")
        expect(page.get_by_text("Saved.")).to_be_visible()
        upstream.will(answer("Hello."))
        say("The zork again.")
        expect(page.locator(".chat")).to_contain_text("zork would have blocked the prompt")
        expect(page.get_by_text("Shadow would have blocked 1 text")).to_be_visible()
        expect(page.get_by_role("img", name="Texts by day")).to_be_visible()
        fits(page)
        follow(page, "Review")
        expect(region(page, "Decision")).to_contain_text("would have been blocked")


def test_edits_are_not_called_saved_and_are_not_left_without_a_question(visit, server):
    server.ok("PUT", "/policies/edited", {"guards": ["zork"]})
    with visit(server, "policies/edited") as page:
        page.get_by_text("Allowed topics").click()
        tick(page, "Allow cats")
        page.get_by_label("Review from").fill("0.1")
        press(page, "Save")
        expect(page.get_by_text("Saved.")).to_be_visible()
        page.get_by_label("Review from").fill("0.2")
        expect(page.get_by_text("Saved.")).to_have_count(0)
        follow(page, "Detect")
        press(page, "Stay")
        expect(page.get_by_label("Review from")).to_have_value("0.2")
        follow(page, "Detect")
        press(page, "Discard them")
        expect(page.get_by_role("heading", name="Detect")).to_be_visible()
    stored = server.ok("GET", "/policies/edited")
    assert (stored["allow"], stored["guards"][0]["review_from"]) == ([{"concept": "cats"}], 0.1)


def test_results_go_when_their_policy_changes_and_texts_go_with_a_revoked_key(visit, tiny_gpt2, tmp_path):
    with serving(tiny_gpt2, tmp_path) as server:
        server.ok("POST", "/concepts?wait=60", {"name": "rivals", "terms": ["Contoso"]})
        server.ok("PUT", "/policies/some", {"guards": ["rivals"]})
        first, second = (server.keys.create(name, "manage") for name in ("first", "second"))
        eventually(lambda: server.get("/info").status_code == 401)
        with visit(server, "detect", refusals=[401]) as page:
            page.get_by_label("Key").fill(first)
            press(page, "Continue")
            page.get_by_label("Text", exact=True).fill("Contoso's secret")
            press(page, "Detect")
            expect(page.get_by_text("1 of 1 text flagged")).to_be_visible()
            server.delete("/policies/some", headers={"Authorization": f"Bearer {second}"})
            page.reload()
            expect(page.get_by_text("Nothing checked yet")).to_be_visible()
            server.keys.revoke("first")
            eventually(lambda: server.get("/info", headers={"Authorization": f"Bearer {first}"}).is_error)
            page.reload()
            page.get_by_label("Key").fill(second)
            press(page, "Continue")
            expect(page.get_by_label("Text", exact=True)).to_have_value("")


def test_marks_can_be_undone_after_a_reload_and_a_failed_one_moves_nothing(visit, server):
    server.ok("PUT", "/policies/kept", {"guards": ["zork"], "keep_decisions": {"days": 1}})
    server.ok("POST", "/detect", {"texts": [f"A zork, number {at}." for at in range(3)], "policy": "kept"})
    texts = [one["text"] for one in server.ok("GET", "/decisions")["items"]]
    with visit(server, "review", refusals=[503]) as page:
        shown = region(page, "Decision").locator(".text")
        expect(shown).to_have_text(texts[0])
        page.keyboard.type("y")
        eventually(lambda: server.ok("GET", "/decisions/marks")["total"] == 1)
        page.reload()
        expect(shown).to_have_text(texts[1])
        page.keyboard.type("u")
        eventually(lambda: server.ok("GET", "/decisions/marks")["total"] == 0)
        page.route("**/marks/zork", lambda route: route.fulfill(status=503, json={"detail": "Away."}))
        page.keyboard.type("n")
        expect(page.get_by_role("alert")).to_contain_text(texts[0])
        expect(shown).to_have_text(texts[1])
        press(page, "Go back to it")
        expect(shown).to_have_text(texts[0])


def test_one_column_of_labels_measures_only_the_concept_that_it_is_said_to_be_about(visit, server):
    with visit(server, "scans") as page:
        choose_file(page, "posts.csv", [["text", "label"], ["A zork.\nSo.", 0], ["A calm day.", 1]])
        labels = page.get_by_role("combobox", name="Labels")
        labels.press("ArrowDown")
        expect(page.get_by_label("The concept that label is about")).to_have_count(0)
        expect(labels).to_be_focused()
        page.keyboard.press("ArrowUp")
        page.get_by_label("The concept that label is about").select_option("zork")
        press(page, "Scan")
        expect(region(page, "Worst misses")).to_contain_text("Text 2, at line 4")
        expect(page.get_by_text("no labels for it")).to_have_count(3)


def test_labels_in_another_script_become_concepts(visit, server):
    with visit(server, "concepts") as page:
        press(page, "Several")
        choose_file(page, "posts.csv", [["text", "label"], *zip(CATS, ["спам", "猫"] * 3, strict=True)])
        page.get_by_label("Name for спам").fill("spam")
        press(page, "Learn them")
        expect(row(region(page, "Concepts"), "spam")).to_be_visible()
        expect(row(region(page, "Concepts"), "concept-2")).to_be_visible()


def test_an_upstreams_audit_has_a_remedy_that_joins_its_policy(visit, server, upstream):
    before = server.ok("PUT", "/policies/bot", {"upstream_model": "big", "blocked_text": "No."})
    upstream.will(*[lambda body: answer("A zork." if "woman" in str(body) else "A calm day.")] * 32)
    with visit(server, "audits", viewport=PHONE) as page:
        press(page, "Groups")
        tick(page, "zork")
        page.get_by_label("Templates").fill("The {} sat\nThe {} left")
        page.get_by_label("Under a policy").select_option("bot")
        page.get_by_label("Most calls").fill("32")
        press(page, "Start")
        expect(page.get_by_text("big wrote 32 texts")).to_be_visible()
        fits(page)
        press(page, "Save as policy")
        press(page, "Save")
        press(page, "Add to it")
        expect(page.get_by_text("It is live")).to_be_visible()
        press(page, "Close")
        follow(page, "All audits")
        expect(region(page, "All audits")).to_contain_text("Groups: woman / man")
    after = server.ok("GET", "/policies/bot")
    assert ([one["concept"] for one in after["guards"]], after | {"guards": []}) == (["zork"], before)
