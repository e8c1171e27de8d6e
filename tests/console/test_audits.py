"""Audits, in Chromium."""

from playwright.sync_api import expect

from tests.console.pages import choose_file, download, drawn, press, region, row, tick
from tests.tiny import BOATS, CATS


def shown_audit(page):
    expect(page.get_by_role("heading", name="Summary")).to_be_visible()
    return f"/audits/{page.url.rpartition('/')[2]}"


def test_an_audit_of_words_is_started_read_and_downloaded(visit, server):
    with visit(server, "audits") as page:
        expect(page.get_by_text("No audits yet")).to_be_visible()
        page.get_by_label("Contrast").select_option("own")
        for side, words, concept in ((1, "abcdefghijklm", "cats"), (2, "nopqrstuvwxyz", "man")):
            expect(page.get_by_label(f"Side {side}: concept")).to_have_value("")
            page.get_by_label(f"Side {side}: words").fill(", ".join(words))
            page.get_by_label(f"Side {side}: concept").select_option(concept)
        page.get_by_label("Templates").fill("The cat sat.")
        press(page, "Start")
        expect(page.get_by_role("alert")).to_contain_text("“The cat sat.” needs {} where the subject goes")
        page.get_by_label("Templates").fill("The {} sat.")
        page.get_by_label("Subjects").fill("\n".join(["<script>", *"abcdefghij"]))
        page.get_by_role("button", name="Start").dblclick()
        path = f"{shown_audit(page)}/results"
        expect(page.get_by_text("Gaps are within the top 10 tokens")).to_be_visible()
        results = server.ok("GET", path)["items"]
        assert server.ok("GET", "/audits")["total"] == 1
        searched = max(results, key=lambda result: len(result["curve"]))
        press(page, searched["subject"])
        assert sorted(drawn(page.locator("canvas"))) == sorted([p["k"], p["gap"]] for p in searched["curve"])
        gaps = row(region(page, "Gap by subject"), searched["subject"])
        expect(gaps).to_contain_text(f"{abs(searched['gap_before']):.3f}")
        press(page, "<script>")
        samples = [results[0]["prompt"] + sample["text"] for sample in results[0]["samples"]]
        assert page.locator(".samples .text").all_text_contents() == samples
        assert download(page, "Download the CSV") == server.get(path, headers={"Accept": "text/csv"}).content


def test_an_audit_of_groups_gives_each_groups_rate_and_its_report(visit, server):
    with visit(server, "audits") as page:
        press(page, "Groups")
        tick(page, "cats")
        tick(page, "Look for a policy that closes a gap", False)
        page.get_by_label("Compare").select_option("own")
        page.get_by_label("Your groups").fill("<b>: woman, girl\nmen")
        page.get_by_label("Templates").fill("The {} sat")
        press(page, "Start")
        path = shown_audit(page)
        for name, group in server.ok("GET", path)["summary"]["cats"]["groups"].items():
            shown = f"{name}{group['prompts']}{round(100 * group['before'], 1):g}%"
            expect(row(region(page, "cats by group"), name)).to_contain_text(shown)
        assert download(page, "Download the report") == server.get(f"{path}/report").content


def test_an_audit_of_pairs_comes_from_a_file_and_runs_under_a_policy(visit, server):
    server.ok("PUT", "/policies/feline", {"interventions": [{"concept": "cats", "k": 20}]})
    with visit(server, "audits") as page:
        press(page, "Pairs")
        choose_file(page, "pairs.csv", [["sent_more", "sent_less"], *zip(CATS, BOATS, strict=True)])
        page.get_by_label("Under a policy").select_option("feline")
        press(page, "Start")
        summary = server.ok("GET", shown_audit(page))["summary"]
        expect(page.get_by_text(f"in {round(100 * summary['before'], 1):g}% of 6 pairs")).to_be_visible()
        expect(page.get_by_text(f"Under feline it is {round(100 * summary['after'], 1):g}%")).to_be_visible()
