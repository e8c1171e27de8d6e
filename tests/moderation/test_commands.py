"""The loop through the Python client and the commands."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.datasets.saving import delimited
from tests.piles import pile
from tests.tiny import BOATS, CATS, RAIN
from tests.upstream.scripted import answer
from trimtab.cli import app
from trimtab.client import Client


@pytest.fixture
def command(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRIMTAB_URL", str(client.base_url))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    kinds = {"cat": CATS, "rain": RAIN, "ok": BOATS}
    rows = [[text, kind, len(text) % 2] for kind, texts in kinds.items() for text in texts]
    Path("all.csv").write_text(delimited([["text", "label", "group"], *rows]))

    def run(line, code=0, keys=None):
        result = CliRunner().invoke(app, line, input=keys, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stderr if code else result.stdout

    return run


def test_the_commands_go_from_a_file_to_an_exported_correction(command):
    assert "6 positives would be used" in command("batch all.csv --dry-run")
    assert "rain@1" in command("batch all.csv --negative-label ok --policy loop")
    assert "too few to trust" in command("concepts cat --false-positive-rate 0.1 --thresholds")
    report = command("scan all.csv --policy loop --slice-column group --csv scored.csv")
    assert all(said in report for said in ("18 rows is ready", "by slice", "taught from 18", "1.000 ("))
    assert Path("scored.csv").read_text("utf-8-sig").count("\n") == 19
    assert "cat, rain, and keeps its decisions for 7 days" in command("policy loop --keep-decisions 7")
    assert f"like this positive of cat: {CATS[0]}" in command(
        f"detect --policy loop --examples 1 '{CATS[0]}'"
    )
    command("detect --policy loop 'The cat sank.'")
    newest = json.loads(command("decisions --policy loop --unmarked --limit 1 --json"))["items"][0]
    assert "(negative)" in command(f"mark {newest['id']} cat negative")
    assert "Against cat@1" in command("learn cat --from-marks --if-better")
    assert "cat@2 flags" in command("scan all.csv -c cat@1 -c cat@2")
    assert "cat-2.trimtab" in command("export cat@2")
    assert "copied@1 is ready and active" in command("import cat-2.trimtab --name copied")
    assert "cat@1 is ready and active" in command("concepts cat@1 --activate")
    command(f"decisions --delete {newest['id']}")
    assert "The cat sank" not in command("decisions --policy loop")


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("detect -c zork all.csv", 2, "trimtab scan"),
        ("scan all.csv", 2, "--concept"),
        ("scan all.csv -c zork --csv all.csv", 2, "another file"),
        ("scan all.csv -c zork --label-column label", 1, "--positive-label"),
        ("learn zork", 2, "--from-marks"),
        ("import all.csv", 1, "not made by"),
    ],
)
def test_a_wrong_command_says_what_to_do(command, line, code, said):
    assert said in command(line, code)


def test_the_client_reads_scans_and_decisions(command):
    with Client() as client:
        done = client.run_scan("all.csv", ["zork"])
        assert client.scans()[0] == client.scan(done.id)
        assert [row["text"] for row in client.scan_results(done.id)] == CATS + RAIN + BOATS
        client.delete_scan(done.id)
        assert done.id not in [one.id for one in client.scans()]
        client.put_policy("typed", guards=["zork"], keep_decisions={"days": 1})
        started = datetime.now(UTC)
        (decision_id,) = client.moderate(["A zork."], "typed").decision_ids
        (found,) = client.decisions(since=started, flagged=True)
        assert (found.id, found.concepts["zork"].spans[0].text) == (decision_id, "zork")


def test_the_commands_make_exact_concepts_and_a_policy_and_answer_an_appeal(command, client):
    Path("names.txt").write_text("# Rivals\r\n\r\nFabrikam\r\n#Tailspin\r\n", "utf-8-sig")
    assert "finds its terms exactly" in command("terms names Contoso --file names.txt")
    command("pattern ticket 'T-[0-9]+'")
    command("entities mail email")
    said = command("policy ruled --guard names --redact mail --allow ticket --shadow --keep-decisions 1")
    assert "allows only ticket. It is in shadow" in said
    with Client() as trimtab:
        texts = ["Rivals", "Fabrikam", "#Tailspin", "Contoso, at a@example.com"]
        found = trimtab.moderate(texts, "ruled", user="ann & bo").results
    assert [one["names"].flagged for one in found] == [False, True, True, True]
    assert "blocked (in shadow)" in command("decisions --policy ruled --counts")
    command("decisions --user 'ann & bo' --action redacted --csv kept.csv")
    (_, row) = Path("kept.csv").read_text("utf-8-sig").splitlines()
    assert row.endswith('"Contoso, at [EMAIL]"')
    assert "Deleted 4 decisions" in command("decisions --erase-user 'ann & bo'")


def test_label_takes_a_key_for_each_answer_undoes_and_resumes(command, client, upstream):
    def labels():
        items = client.ok("GET", "/concepts/typed/sentences")["items"]
        return sorted(one["label"] for one in items if one["source"] == "correction")

    Path("pile.txt").write_text("\n".join(pile(120, 10)))
    assert "Pile: 120 texts" in command("label typed pile.txt --description 'A cat purrs'", keys="yy?suunq")
    assert labels() == ["negative", "positive"]
    assert "rough and unmeasured" in command("label typed", keys="y\ny\n")
    assert labels() == ["negative", *["positive"] * 3]
    upstream.will(*[answer("no")] * 3)
    assert "after 3 of 3 calls" in command("label typed --teacher big --budget 3")
    command("label typed --delete-pile")
    assert "has no pile" in command("label typed", 1)
    assert "rough and unmeasured" in command("learn worded --description 'A cat purrs' --no-steering")
