"""Platforms' exports: nested JSON, chats as text, several annotators, and columns that only look right."""

import json

import pytest

from tests.datasets.saving import READER, delimited, read, sides, unclear
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.reading import File
from trimtab.errors import UnclearFile, UnreadableFile
from trimtab.scans.rows import as_parts

A, B, C, D = TEXTS = ["You are a fool.", "What a fine day.", "Go away, clown.", "See you on Friday."]


def scanned(content, name="a.json", **hints):
    """The layout, and each row's text and cells."""
    data = (content if isinstance(content, str) else json.dumps(content)).encode()
    layout, contents = READER.scan(File(name, data), Hints(**hints), ["rude"])
    rows = [row for part in as_parts(contents) for row in part.rows]
    return (
        layout,
        [one.text for one in rows],
        [{layout.columns[at]: v for at, v in one.cells} for one in rows],
    )


def comment(text, *replies):
    return {"by": "Ann Lee", "body": text, "replies": list(replies)}


TREE = [comment(A, comment(B, comment(C))), comment(D)]


def test_a_path_goes_through_lists_and_each_row_has_its_ancestors_fields_and_no_other_lists():
    tickets = [
        {"id": 7, "events": [{"body": A}, {"body": B}], "tags": [{"tag": "x"}]},
        {"id": 8, "events": [{"body": C}]},
    ]
    export = {"desk": "Help desk", "agents": [{"name": "Ann Lee"}, {"name": "Bo Ek"}], "tickets": tickets}
    for hints in ({}, {"text_column": "tickets.events.body"}, {"text_column": "body"}):
        layout, texts, cells = scanned(export, **hints)
        assert (texts, layout.warnings) == ([A, B, C], [])
        assert cells[2] == {"tickets.id": 8, "desk": "Help desk", "tickets.events.body": C}


@pytest.mark.parametrize(("export", "top"), [(TREE, ""), ({"comments": TREE}, "comments.")])
def test_replies_that_a_path_leaves_out_are_named_and_can_be_read_at_any_depth(export, top):
    layout, texts, _ = scanned(export)
    assert texts == [A, D]
    assert f"2 texts in '{top}replies.body'" in layout.warnings[0]
    for path in (f"{top}replies.body", f"{top}replies.replies.body"):
        assert scanned(export, text_column=path)[1] == [B, C]
    layout, texts, _ = scanned(export, text_column="*.body")
    assert (texts, layout.warnings) == (TEXTS, [])
    assert "replies.body" in read("a.json", json.dumps(export), text_column=f"{top}body").warnings[0]


def test_text_at_several_depths_behind_wrappers_is_asked_about():
    def listing(*children):
        return {"kind": "Listing", "data": {"children": [{"kind": "t1", "data": one} for one in children]}}

    thread = [listing({"title": D}), listing({"body": A, "replies": listing({"body": B, "replies": ""})})]
    assert unclear("a.json", json.dumps(thread))[1] >= {"*.body", "data.children.data.title"}
    assert scanned(thread, text_column="*.body")[1] == [A, B]


def test_a_text_in_runs_is_joined_and_its_entities_are_no_rival():
    runs = ["You are a ", {"type": "bold", "text": "fool"}, "."]
    messages = [
        {"from": "Ann Lee", "date": "5 Jan 2026", "text": runs, "entities": [{"text": "You are a "}]},
        {"from": "Bo Ek", "date": "6 Jan 2026", "text": B, "entities": [{"text": B}]},
    ]
    layout, texts, _ = scanned({"name": "Garden club", "messages": messages})
    assert (texts, layout.warnings) == ([A, B], [])


def test_objects_by_their_ids_and_lists_of_sentences_give_a_row_each():
    talk = {"mapping": {f"id-0000{at}": {"parts": its} for at, its in enumerate([[A, B], [C]])}}
    assert scanned([talk], text_column="mapping.parts")[1] == [A, B, C]


def test_a_reply_does_not_inherit_its_parents_label():
    tree = [comment(A, comment(B), comment(C) | {"label": 0}) | {"label": 1}]
    assert sides("a.json", json.dumps(tree), text_column="*.body") == ([A], [C])


def test_lists_of_other_lengths_are_not_pasted_beside_the_text():
    assert scanned({"users": ["ann", "bo"], "texts": TEXTS})[2][0] == {"texts": A}
    with pytest.raises(UnreadableFile, match="'labels' has 2 items"):
        read("a.json", json.dumps({"labels": [0, 1], "texts": TEXTS}))


@pytest.mark.parametrize("text", ["Ты дурак, it’s so", "Un café, s'il vous plaît"])  # noqa: RUF001
def test_utf8_that_was_escaped_byte_by_byte_is_read_as_meant(text):
    for written in (text, text.encode().decode("latin-1")):
        assert scanned([{"content": written}])[1] == [text]


@pytest.mark.parametrize(
    "opening",
    ["[05/01/2026, 10:00:00] Ann Lee: ", "1/5/26, 9:07\u202fPM - +44 7700 900123: ", "[10:00] <ann> "],
)
def test_a_chat_as_text_has_its_messages_without_their_times_and_senders(opening):
    log = f"{opening}{A}\n{opening}{B}\nand more: yes\n{opening}{C}\n"
    assert scanned(log, "a.txt")[1] == sides("a.txt", log)[0] == [A, f"{B}\nand more: yes", C]
    assert len(sides("a.txt", log, format="text")[0]) == 4


@pytest.mark.parametrize(
    "rival",
    [
        "{} Jan 2026",
        "2026/01/0{} 10:00:00 AM GMT",
        "Ann{} Lee",
        "https://example.com/{}",
        "Monday, May {}th 2026",
    ],
)
def test_a_date_a_name_or_a_link_is_not_the_text(rival):
    others = [rival.format(at) for at in "4567"]
    assert sides("a.csv", delimited([["x", "said", "label"], *zip(others, TEXTS, "1010", strict=True)])) == (
        [A, C],
        [B, D],
    )
    assert (
        unclear("a.csv", delimited([["x", "label"], *zip(others, "1010", strict=True)]))[0] == "text_column"
    )


@pytest.mark.parametrize("flag", ["public", "is_public", "starred"])
def test_a_flag_is_not_the_labels_just_because_it_has_two_values(flag):
    rows = zip([f"2026-01-1{at}" for at in range(4)], TEXTS, ["true", "false"] * 2, strict=True)
    text = delimited([["created", "body", flag], *rows])
    with pytest.raises(UnclearFile, match=f"'{flag}' .such as 'true', 'false'"):
        read("a.csv", text)
    assert sides("a.csv", text, label_column=flag) == sides("a.csv", text, concept=flag) == ([A, C], [B, D])
    assert scanned(text, "a.csv")[0].label_columns == [None]


VOTES = {A: "yyn", B: "nny", C: "yn", D: "n"}


@pytest.mark.parametrize(
    ("records", "hints"),
    [
        ([{"text": text, "label": one} for text, its in VOTES.items() for one in its], {}),
        ([{"text": text, "votes": list(its)} for text, its in VOTES.items()], {"label_column": "votes"}),
        ([{"text": text, "labels": list(its)} for text, its in VOTES.items()], {"positive_label": ["y"]}),
        (
            [{"text": text, "raters": [{"label": one} for one in its]} for text, its in VOTES.items()],
            {"label_column": "raters.label"},
        ),
    ],
    ids=["rows", "list", "list by its label", "objects"],
)
def test_several_annotators_are_settled_by_majority_and_ties_are_reported(records, hints):
    contents = read("a.json", json.dumps(records), **hints)
    assert (set(contents.positives), set(contents.negatives)) == ({A}, {B, D})
    assert [one.reason for one in contents.reports[0].skipped] == ["annotations disagree"]
    assert "1 text had tied votes" in contents.warnings[0]


def test_annotators_labels_are_offered_and_never_guessed():
    records = [{"text": text, "raters": [{"label": one} for one in its]} for text, its in VOTES.items()]
    assert "raters.label" in unclear("a.json", json.dumps(records), text_column="text")[1]


def test_totals_and_comments_are_skipped_and_a_header_alone_is_refused():
    table = [["text", "label"], *zip(TEXTS, "1010", strict=True), ["Total", "2"]]
    for its in (table, [row[::-1] for row in table]):
        assert sides("a.csv", delimited(its)) == ([A, C], [B, D])
    assert sides("a.txt", "# Words that we block\nfool\n#clown\n// old\nmoron") == (
        ["fool", "#clown", "moron"],
        None,
    )
    with pytest.raises(UnreadableFile, match="header and no rows"):
        read("a.csv", "id,comment,label,created\n")


def test_a_scan_can_be_told_that_there_are_no_labels():
    text = delimited([["text", "label"], *zip(TEXTS, "1010", strict=True)])
    assert [scanned(text, "a.csv", no_labels=no)[0].label_columns for no in (False, True)] == [
        ["label"],
        [None],
    ]


def test_a_named_encoding_that_fails_is_not_recommended():
    with pytest.raises(UnreadableFile, match=r"Line 2 is not cp1252\. It has another encoding"):
        read("a.csv", b"text\nA \x81", encoding="cp1252")
