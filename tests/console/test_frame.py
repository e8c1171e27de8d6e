"""What all of the console's views share: the screen, the key, and what the server can do."""

from playwright.sync_api import expect

from tests.console.pages import PHONE, follow, press, region, row
from tests.moderation.sending import sent
from tests.serving import serving
from tests.spotting import spot
from tests.tiny import CATS, RAIN, save_model


def test_every_view_fits_a_phone_in_the_dark_and_is_reached_by_keyboard(visit, server):
    server.learn(long := "x" * 64, CATS, steering=False)
    server.ok("PUT", f"/policies/{long}", {"guards": [long], "keep_decisions": {"days": 1}})
    server.ok("POST", "/detect", {"texts": [long], "policy": long})
    server.ok("PATCH", f"/concepts/{long}", {"threshold": 0})
    scan = sent(server, "/scans", [["text", "label"], [long, 0], ["a", 1]], f"{long}.csv", concept=long)
    audit = server.ok("POST", "/audits?wait=60", {"subjects": [long], "max_k": 2})
    views = {
        "playground": "Playground",
        "concepts/cats": "Top experts",
        f"concepts/{long}": "Threshold",
        "detect": "Detect",
        "policies": "New policy",
        f"policies/{long}": "As saved",
        "scans": "Scan a file",
        f"scans/{scan['id']}": "Worst misses",
        "review": f"Does it show {long}?",
        "audits": "Start an audit",
        f"audits/{audit['id']}": "One prompt",
        "concepts": "Teach a concept",
    }
    with visit(server, viewport=PHONE, color_scheme="dark") as page:
        expect(page.get_by_label("Prompt")).to_be_visible()
        for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("heading", name="Detect")).to_be_focused()
        expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 27)")
        for view, heading in views.items():
            page.evaluate("view => location.hash = view", view)
            expect(page.get_by_role("heading", name=heading, exact=True)).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], view
        expect(page.get_by_role("columnheader", name="AUROC")).to_be_in_viewport(ratio=1)


def test_an_error_says_what_to_do_next_in_the_pages_own_words(visit, server):
    with visit(server, "concepts/catz", refusals=[404, 404]) as page:
        expect(page.get_by_role("alert")).to_contain_text("Did you mean 'cats'")
        page.goto(f"{server.base_url}/#concepts/nothing-like-it")
        expect(page.get_by_role("alert")).to_contain_text("nothing-like-it")
        expect(page.get_by_role("alert")).not_to_contain_text("GET")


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


def test_without_a_model_it_opens_on_detect_and_offers_a_pinned_key_only_what_it_may_do(
    visit, tiny_reader, tmp_path
):
    with serving("none", tmp_path) as server:
        spot(server, "zork")
        server.learn("rain", RAIN)
        server.ok("PUT", "/policies/polite", {"guards": ["zork"]})
        pinned = server.keys.create("backend", "manage", "polite")
        server.use_key(admin := server.keys.create("admin", "manage"))
        with visit(server) as page:
            views, delete = page.get_by_role("navigation").get_by_role("link"), page.get_by_text("Delete")
            page.get_by_label("Key").fill(pinned)
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", name="Detect")).to_be_visible()
            expect(views).to_have_text(["Concepts", "Detect", "Policies"])
            for name, buttons in (("zork", 0), ("rain", 1)):
                page.goto(f"{server.base_url}/#concepts/{name}")
                expect(page.get_by_role("heading", name=name)).to_be_visible()
                expect(delete).to_have_count(buttons)
            press(page, "Forget key backend")
            page.get_by_label("Key").fill(admin)
            page.keyboard.press("Enter")
            expect(views).to_have_text(["Concepts", "Label", "Detect", "Policies", "Scans", "Review"])
            follow(page, "Policies")
            expect(row(region(page, "Policies"), "polite")).to_contain_text("backend")


def test_an_encoder_is_shown_without_what_it_cannot_do(visit, tmp_path):
    with serving(save_model(tmp_path / "bert", "bert"), tmp_path) as server:
        server.learn("cats", CATS)
        with visit(server) as page:
            expect(page.get_by_role("heading", name="Detect")).to_be_visible()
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
