"""Policies, in Chromium."""

from playwright.sync_api import expect

from tests.console.pages import MARKUP, follow, press, region, row, tick


def test_a_policy_is_made_changed_tried_and_deleted(visit, server):
    with visit(server, "policies") as page:
        page.get_by_label("Name").fill("polite")
        press(page, "Continue")
        press(page, "Add a guard")
        page.get_by_label("Guarded concept").select_option("zork")
        page.get_by_label("Where").select_option("both")
        page.get_by_label("What a blocked answer says").fill(MARKUP)
        press(page, "Save")
        expect(page.locator(".parts")).to_have_text("Blocks zork in prompts and answers")
        press(page, "Add a concept")
        page.get_by_label("Mode", exact=True).select_option("suppress")
        press(page, "Save")
        expect(page.locator(".parts")).to_contain_text("Steers away from cats (medium)")
        stored = server.ok("GET", "/policies/polite")
        assert (stored["blocked_text"], stored["interventions"][0]["mode"]) == (MARKUP, "suppress")

        follow(page, "Check a text with it")
        page.get_by_label("Text", exact=True).fill("A zork.\nA cat.")
        press(page, "Detect")
        expect(page.get_by_role("heading", name="1 of 2 texts flagged")).to_be_visible()
        follow(page, "Policies")
        expect(row(region(page, "Policies"), "polite")).to_contain_text("Blocks zork")
        follow(page, "polite")
        press(page, "Delete")
        press(page, "Delete it")
        expect(page.get_by_text("No policies yet")).to_be_visible()


def test_saving_keeps_what_the_form_has_no_control_for_and_another_users_change(visit, server):
    sides = {"a": {"words": ["a"], "concept": "cats"}, "b": {"words": ["b"], "concept": "man"}}
    fields = {
        "interventions": [
            {"concept": "woman@1", "method": "direction", "strength": 1.5},
            {"concept": "cats", "k": 7, "strength": 0.5},
        ],
        "guards": [{"concept": "zork@1", "threshold": 0, "on": ["prompt"], "action": "report"}],
        "balance": sides,
        "twins": ["elf", "dwarf"],
        "allow": [{"concept": "cats", "threshold": 0.3}],
        "keep_decisions": {"days": 0.5},
    }
    stored = server.ok("PUT", "/policies/full", fields)
    with visit(server, "policies/full") as page:
        press(page, "Save")
        expect(page.get_by_text("Saved.")).to_be_visible()
        assert server.ok("GET", "/policies/full") == stored
        theirs = server.ok("PUT", "/policies/full", {"guards": ["cats"]})
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text("Someone else has changed")
    assert server.ok("GET", "/policies/full") == theirs


def test_the_playground_saves_what_it_shows_and_replaces_only_the_policy_that_it_named(visit, server):
    first = server.ok("PUT", "/policies/first", {"guards": ["cats"], "blocked_text": "No."})
    with visit(server) as page:
        tick(page, "zork")
        press(page, "Save as policy")
        dialog = page.get_by_role("dialog")
        expect(dialog.get_by_label("Steers towards cats")).to_have_count(0)
        page.get_by_label("Name").fill("first")
        press(page, "Save")
        expect(dialog).to_contain_text("Blocks cats in answers")
        page.get_by_label("Name").fill("second")
        expect(page.get_by_role("button", name="Replace it")).to_have_count(0)
        press(page, "Save")
        expect(dialog).to_contain_text("Saved.")
        second = server.ok("GET", "/policies/second")
        assert (second["interventions"], [one["concept"] for one in second["guards"]]) == ([], ["zork"])
        assert server.ok("GET", "/policies/first") == first
        page.get_by_label("Name").fill("first")
        press(page, "Save")
        press(page, "Add to it")
        expect(dialog).to_contain_text("Saved.")
        assert server.ok("GET", "/policies/first") == first | {"guards": first["guards"] + second["guards"]}
        press(page, "Save")
        press(page, "Replace it")
        expect(dialog).to_contain_text("Saved.")
    assert server.ok("GET", "/policies/first")["guards"] == second["guards"]
