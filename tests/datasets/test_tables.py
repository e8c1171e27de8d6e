"""CSV, TSV and xlsx: the same sentences however they are saved, or a question."""

import csv
import io
import random
import zipfile

import pytest

from tests.datasets.saving import (
    NEGATIVES,
    POSITIVES,
    READER,
    delimited,
    read,
    rows,
    sides,
    unclear,
    workbook,
)
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.reading import File
from trimtab.errors import LimitExceeded, UnclearFile, UnreadableFile

BOTH = (POSITIVES, NEGATIVES)
HEADERS = [("text", "label"), ("TEXT", " Label "), ("Comment", "is_cat"), ("Beitrag", "Katze"), None]
HEADERS += [("What did they write?", "Is it about cats?")]
TRUTHS = [
    ("1", "0"),
    ("TRUE", "FALSE"),
    ("yes", "No"),
    ("1.0", "0.0"),
    ("1,0", "0,0"),
    ("1E+00", "0E+00"),
    ("Positive", "negative"),
]


@pytest.mark.parametrize("seed", range(300))
def test_any_mix_of_habits_gives_the_sentences_of_a_clean_file(seed):
    rng = random.Random(seed)
    header = rng.choice(HEADERS)
    table = rows(*rng.choice(TRUTHS), header)
    if rng.random() < 0.3:
        table = [row[::-1] for row in table]
    if header and rng.random() < 0.3:
        table = [[str(at + 1) if at else rng.choice(["", "ID"]), *row] for at, row in enumerate(table)]
    width = len(table[0])
    for _ in range(rng.choice([0, 0, 2])):
        table.insert(rng.randrange(len(table) + 1), rng.choice([[], [""] * width]))
    if rng.random() < 0.4:
        table = [["Cats, March 2026"] + [""] * rng.choice([0, width - 1]), *[[]] * rng.randrange(2), *table]
    if rng.random() < 0.2:
        table = [[*row, "", ""] for row in table]
    if rng.random() < 0.2:
        assert sides("a.XLSX", workbook(Data=table, Empty=[])) == BOTH
        return
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    text = delimited(table, delimiter=rng.choice(",;\t|"), quoting=quoting)
    text = text.replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    assert (
        sides(rng.choice(["a.csv", "a.TSV"]), text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
        == BOTH
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "sep=;\n" + delimited(rows(), delimiter=";")),
        ("a.txt", delimited(rows(), delimiter="\t").encode("utf-16")),
        ("a.txt", delimited(rows())),
        ("a.txt", delimited(rows(header=("review", "sentiment")))),
        ("a.csv", "Comments, March 2024\n" + delimited(rows())),
        ("a.csv", delimited(rows()[:3] + rows()[:1] + rows()[3:])),
        ("a.csv", delimited([["Exported by", "Ann"], ["On", "Friday"], *rows()])),
        ("a.csv", delimited(rows("TRUE", "no")[:3] + rows("1.0", "false")[3:])),
        ("a.csv", delimited([["Positives", "NEGATIVES"], *zip(POSITIVES, NEGATIVES, strict=True)])),
        (
            "a.csv",
            delimited([["nr", "positive", "negative"], *zip("123", POSITIVES, NEGATIVES, strict=True)]),
        ),
        ("a.csv", delimited(rows(header=("text", "positive")))),
        ("a.csv", workbook(Data=rows(True, False))),
        ("a.xlsx", workbook(Data=[[None, *row] for row in [[], *rows(1.0, 0)]])),
    ],
    ids=range(13),
)
def test_rarer_habits_do_too(name, content):
    assert sides(name, content) == BOTH


def test_a_tsv_without_quoting_keeps_its_quotes_and_its_rows():
    text = 'text\tlabel\n"Go away, he said\t1\nIt is 6"\t0\n"Hi" there\t0\n'
    assert sides("a.tsv", text) == (['"Go away, he said'], ['It is 6"', '"Hi" there'])
    assert sides("a.tsv", text.replace('"Hi" there', "No label\nHi")) == (
        ['"Go away, he said'],
        ['It is 6"', "Hi"],
    )


@pytest.mark.parametrize("header", ["", "text\n", "Beitrag\n", "My notes\n\nSentences\n"])
def test_one_column_is_all_positive_even_with_bare_commas(header):
    lines = ["Well, the cat sat.", "It slept all day.", "Cats, too, dream.", "One more cat here."]
    assert sides("a.csv", header + "\n".join(lines)) == (lines, None)


@pytest.mark.parametrize("first", ["Idiot!", "Thanks for your message", "你好世界"])
def test_a_short_first_sentence_is_not_taken_for_a_header(first):
    assert sides("a.csv", f"{first}\nThe cat sat on the mat.\nIt slept there all day.")[0][0] == first


@pytest.mark.parametrize("first", ["idiot", "I got your message"])
def test_a_first_row_whose_label_comes_again_is_data(first):
    text = delimited([[first, "cat"], *rows("cat", "other", header=None)])
    assert sides("a.csv", text, positive_label=["cat"]) == ([first, *POSITIVES], NEGATIVES)


def test_a_flag_that_may_mean_something_else_is_asked_about():
    assert unclear("a.csv", delimited(rows("yes", "no", ("text", "negative"))))[0] == "positive_label"
    text = "text,score,verified\nA cat.,0.9,TRUE\nA boat.,0.1,TRUE\nA dog.,0.2,TRUE"
    assert unclear("a.csv", text) == ("label_column", {"score", "verified"})


def test_a_sheet_for_each_side_is_not_taken_for_notes():
    data = workbook(Positive=[["id", "text"], *enumerate(POSITIVES)], Negative=[[text] for text in NEGATIVES])
    assert unclear("a.xlsx", data)[0] == "sheet"


def test_a_word_among_words_is_not_taken_for_a_header():
    for words in (["letter", "stamp", "message", "post"], ["goal", "free kick", "penalty kick"]):
        assert sides("a.csv", "\n".join(words)) == (words, None)


def test_the_report_says_what_was_read_and_each_row_that_was_not():
    text = "Cats\nid,text,label\n1,A cat,cat\n\n2,,cat\n3,A cow,cow\n4,A hen,\n5,A dog,Dog\n6,A pup,dog\n"
    contents = read("a.csv", text, positive_label=["CAT"], negative_label=["dog"])
    (report,) = contents.reports
    assert (contents.positives, contents.negatives) == (["A cat"], ["A dog", "A pup"])
    assert (report.header, report.text_column, report.label_column) == (2, "text", "label")
    assert (report.positive_label, report.negative_label, report.unused_columns) == (
        ["cat"],
        ["Dog", "dog"],
        ["id"],
    )
    skipped = {one.reason: one.rows for one in report.skipped}
    assert skipped == {"title": [1], "empty": [4], "no text": [5], "another label": [6], "no label": [7]}


@pytest.mark.parametrize(
    "labels", [("Toxic", "Not Toxic"), ("1", "2"), ("1", "-1"), ("F", "M"), ("0.9", "0.1")]
)
def test_which_side_is_positive_is_never_guessed(labels):
    text = delimited(rows(*labels))
    assert unclear("a.csv", text) == ("positive_label", set(labels))
    assert unclear("a.csv", text, positive_label=["other"]) == ("positive_label", set(labels))
    assert sides("a.csv", text, positive_label=[labels[1].lower()]) == BOTH[::-1]


def test_a_hint_may_turn_yes_and_no_round_in_any_spelling():
    assert sides("a.csv", delimited(rows("TRUE", "FALSE")), positive_label=["0"]) == BOTH[::-1]


def test_more_than_two_labels_need_both_sides_named():
    text = delimited([*rows("1", "0"), ["Perhaps a cat.", "-1"]])
    assert unclear("a.csv", text) == ("positive_label", {"1", "0", "-1"})
    assert unclear("a.csv", text, positive_label=["1"]) == ("negative_label", {"0", "-1"})
    assert sides("a.csv", text, positive_label=["1.0"], negative_label=["0"]) == BOTH


def test_a_column_for_each_side_is_asked_for_and_may_be_several():
    table = [["rude", "kind", "kinder"], *zip(POSITIVES, NEGATIVES, ["", "Thanks a lot.", ""], strict=True)]
    assert unclear("a.tsv", delimited(table, delimiter="\t")) == ("text_column", {"rude", "kind", "kinder"})
    hints = {"positive_column": ["Rude"], "negative_column": ["kind", "kinder"]}
    assert sides("a.tsv", delimited(table, delimiter="\t"), **hints) == (
        POSITIVES,
        [*NEGATIVES, "Thanks a lot."],
    )


@pytest.mark.parametrize("other", [["no", "no", "yes"] * 2, ["0.1", "0.25", "0.3", "0.4", "0.5", "0.9"] * 5])
def test_a_second_column_that_could_be_the_labels_is_asked_about(other):
    body = [[f"{text} {at}", label] for at in range(len(other) // 6) for text, label in rows(header=None)]
    scores = [cell + str(at) * ("." in cell) for at, cell in enumerate(other)]
    text = delimited(
        [["text", "cat", "other"], *([*row, cell] for row, cell in zip(body, scores, strict=True))]
    )
    assert unclear("a.csv", text) == ("label_column", {"cat", "other"})
    assert len(sides("a.csv", text, label_column="cat")[0]) == len(body) // 2
    assert len(sides("a.csv", text, positive_column=["text"])[0]) == len(body)


def test_labels_alone_are_not_taken_for_text():
    assert unclear("a.csv", "label\n1\n0\n1\n") == ("text_column", {"label"})


def test_a_column_of_dates_is_no_rival_for_the_labels():
    table = [
        [*row, f"2026-01-1{at}" if at else "date"] for at, row in enumerate(rows(header=("post", "is_cat")))
    ]
    assert sides("a.csv", delimited(table)) == BOTH


def test_two_columns_of_one_name_are_both_kept():
    text = delimited([["text", "text"], *zip(POSITIVES, NEGATIVES, strict=True)])
    assert unclear("a.csv", text) == ("text_column", {"1.text", "2.text"})


def test_the_header_can_be_named_or_denied():
    text = "text\nword\nline"
    assert [sides("a.csv", text, header=row)[0] for row in (0, 2)] == [["text", "word", "line"], ["line"]]


def test_one_of_several_sheets_must_be_named():
    (report,) = read("a.xlsx", workbook(Notes=[["Read me first."]], Data=rows())).reports
    assert (report.sheet, report.unused_sheets, report.positives) == ("Data", ["Notes"], 3)
    data = workbook(Notes=rows(header=("note", "done")), Data=rows())
    assert unclear("a.xlsx", data) == unclear("a.xlsx", data, sheet="x") == ("sheet", {"Notes", "Data"})
    assert sides("a.xlsx", data, sheet="data") == BOTH


def test_another_encoding_is_named_and_never_guessed():
    data = "text\nUn café noir.\n".encode("cp1252")
    with pytest.raises(UnreadableFile, match=r"Line 2 is not utf-8.*set encoding"):
        read("a.csv", data)
    assert sides("a.csv", data, encoding="Latin-1")[0] == ["Un café noir."]
    for name in ("zlib", "punycode", "nothing"):
        with pytest.raises(UnclearFile, match="no encoding"):
            read("a.csv", data, encoding=name)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no sentence"),
        ("a.csv", 'text,label\nA cat,1\n"A boat,0\nA dog,0\n', "line 3.*never closed"),
        ("a.csv", "text,label\nA cat,1\nWell, a boat,0\n", "Line 3 has 3 cells"),
        ("a.csv", "text\nA cat".encode("utf-16-le"), "NUL"),
        ("a.xlsx", "text,label", "no xlsx workbook"),
        ("a.xlsx", workbook(Data=rows())[:-30], "damaged"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "old .xls"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused_with_its_name_and_the_cause(name, content, cause):
    with pytest.raises(UnreadableFile, match=f"^{name}: .*{cause}"):
        read(name, content)


def repacked(change):
    data = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook(Data=rows()))) as old, zipfile.ZipFile(data, "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith("sheet1.xml") else old.read(name))
    return data.getvalue()


def test_a_workbook_that_unpacks_past_the_limit_is_refused_unread():
    with pytest.raises(LimitExceeded, match="unpacks to"):
        read("a.xlsx", repacked(lambda _: b"?" * 2**21))


@pytest.mark.parametrize(
    "extra",
    [b'<row r="2000000000"/>', b"".join(b'<row r="%d"><c r="XFD%d"/></row>' % (r, r) for r in range(9, 99))],
    ids=["far down", "far right"],
)
def test_a_sheet_that_spans_far_more_than_it_holds_is_refused(extra):
    with pytest.raises(LimitExceeded, match="spans too many cells"):
        read("a.xlsx", repacked(lambda xml: xml.replace(b"</sheetData>", extra + b"</sheetData>")))


def test_an_entity_in_a_workbook_is_refused():
    with pytest.raises(UnreadableFile):
        read("a.xlsx", repacked(lambda xml: b'<!DOCTYPE worksheet [<!ENTITY a "b">]>' + xml))


@pytest.mark.parametrize(
    "text", ["text\n" + "A cat.\n" * 1001, ",".join(["text", *map("c{}".format, range(1000))])]
)
def test_too_many_rows_or_columns_are_refused(text):
    with pytest.raises(LimitExceeded, match="1000"):
        read("a.csv", text)


def test_each_side_may_be_a_file_of_its_own_unless_it_has_labels():
    cats = File("cats.csv", delimited([["id", "text"], *enumerate(POSITIVES)]).encode())
    boats = File("boats.txt", "\n".join(NEGATIVES).encode())
    contents = READER.apart(cats, boats, Hints())
    assert (contents.positives, contents.negatives) == BOTH
    assert [(one.positives, one.negatives) for one in contents.reports] == [(3, 0), (0, 3)]
    with pytest.raises(UnclearFile, match="Send it as file"):
        READER.apart(File("a.csv", delimited(rows()).encode()), boats, Hints())
