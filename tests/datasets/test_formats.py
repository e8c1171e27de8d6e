"""JSON, plain text, lists of words, and OneSec's XML."""

import json
import random

import pytest

from tests.datasets.saving import NEGATIVES, POSITIVES, delimited, read, rows, sides, workbook
from trimtab.errors import TrimtabError, UnclearFile, UnreadableFile

RECORDS = [{"text": text, "label": label} for text, label in rows(True, False, header=None)]
ONESEC = """<?xml version="1.0" encoding="ISO-8859-1"?><corpus><lexelt item="crane.n">
<instance id="1"><answer senseid="crane%1:05:00::"/><context>Two grey
    <head>cranes</head> flew past the café .</context></instance>
<instance id="2"><answer senseid="crane%1:06:00::"/><context>A <head>crane</head> lifts .</context></instance>
<instance id="3"><answer senseid="boat%1:06:00::"/>
<context>A <head>boat</head> &amp; an oar</context></instance>
</lexelt></corpus>""".encode("latin-1")


def lines(records, **options):
    return "\r\n\r\n".join(json.dumps(record, ensure_ascii=False, **options) for record in records)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.txt"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"name": "cats", "positives": POSITIVES, "negatives": NEGATIVES}, indent=2),
        json.dumps({"concept": "cat-1", "sentences": {"positive": POSITIVES, "negative": NEGATIVES}}),
        json.dumps(
            {"Positives": [{"text": t} for t in POSITIVES], "Negatives": [{"text": t} for t in NEGATIVES]}
        ),
        json.dumps(RECORDS),
        json.dumps({"version": 2, "data": RECORDS}),
        json.dumps({field: [record[field] for record in RECORDS] for field in ("text", "label")}),
        json.dumps({"labels": ["negative", "positive"], "data": RECORDS}),
        lines(record | {"label": [record["label"]]} for record in RECORDS),
        lines(RECORDS),
        lines(RECORDS, indent=1),
        lines({"id": at, "post": record, "tags": ["x"]} for at, record in enumerate(RECORDS)),
        lines(record | {"label": float(record["label"])} for record in RECORDS),
    ],
    ids=range(12),
)
def test_json_of_any_usual_shape_gives_the_same_sentences(name, text):
    assert sides(name, text.encode("utf-8-sig")) == (POSITIVES, NEGATIVES)


@pytest.mark.parametrize("value", [POSITIVES, {"positives": POSITIVES, "negatives": None}])
def test_json_with_one_side_leaves_the_negatives_to_the_model(value):
    assert sides("a.json", json.dumps(value)) == sides("a.txt", json.dumps(value)) == (POSITIVES, None)


def test_a_misspelled_side_is_not_dropped_in_silence():
    with pytest.raises(UnclearFile, match="negative_column to one of: 'negativs'"):
        read("a.json", json.dumps({"positives": POSITIVES, "negativs": NEGATIVES}))


def test_a_nested_field_is_named_by_its_path():
    text = lines(
        {"prompt": {"text": a}, "reply": {"text": b}} for a, b in zip(POSITIVES, NEGATIVES, strict=True)
    )
    with pytest.raises(UnclearFile, match=r"'prompt\.text'.*'reply\.text'"):
        read("a.jsonl", text)
    assert sides("a.jsonl", text, text_column="reply.text") == (NEGATIVES, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"text": "a"}\n{"text": "b",}', "line 2"),
        ('{"positives": ["a"], "positives": ["b"]}', "twice"),
        ('{"positives": ["a", ["b"]]}', "holds lists"),
        ("[" * 100_000, "nested too deeply"),
        ('["a\\u0000b"]', "NUL"),
        ('["a\\ud800b"]', "half of a character"),
    ],
    ids=range(6),
)
def test_json_that_would_lose_something_is_refused(text, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read("a.json", text)


def test_a_line_of_text_is_one_sentence_whatever_it_holds():
    sentences = [
        '"Well, well, well," he said',
        "# Cats; dogs",
        "[laughs] A\u2028cat\x0csat.",
        "Yes, no, maybe",
    ]
    assert sides("a.txt", "\r\n\r\n".join(sentences).encode("utf-16")) == (sentences, None)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "cat\nkitten\ntabby cat\npurr\n"),
        ("a.txt", "cat, kitten, tabby cat,\npurr"),
        ("a.txt", "cat;kitten;tabby cat;purr"),
        ("a.csv", "cat,kitten,tabby cat,purr\n"),
        ("a.csv", "Words\ncat\nkitten\ntabby cat\npurr"),
    ],
)
def test_a_list_of_words_gives_each_as_a_positive(name, text):
    assert sides(name, text) == (["cat", "kitten", "tabby cat", "purr"], None)


def test_a_word_that_could_name_a_column_does_not_make_text_a_table():
    assert sides("a.txt", "team, goal, target\nball, text, class")[0] == [
        "team",
        "goal",
        "target",
        "ball",
        "text",
        "class",
    ]
    sentences = ["Good morning, class", "Open your books, please.", "Well, that is all."]
    assert sides("a.txt", "\n".join(sentences))[0] == sentences


def test_a_name_that_tells_no_format_is_asked_about():
    with pytest.raises(UnclearFile, match="Set format"):
        read("export", delimited(rows()))
    assert sides("export", delimited(rows()), format="csv") == (POSITIVES, NEGATIVES)


@pytest.mark.parametrize("sense", ["crane%1:05:00", "Crane%1:05:00::"])
def test_onesec_sets_a_sense_against_other_lemmas_and_not_against_its_homographs(sense):
    contents = read("a.xml", ONESEC, sense=sense)
    assert (contents.positives, contents.negatives) == (
        ["Two grey cranes flew past the café ."],
        ["A boat & an oar"],
    )
    assert [(one.reason, one.rows) for one in contents.reports[0].skipped] == [("another sense", [2])]
    assert sides("a.xml", ONESEC, sense=sense, negative_label=["crane%1:06:00"])[1] == ["A crane lifts ."]


@pytest.mark.parametrize("sense", [None, "crane"])
def test_onesec_lists_its_senses(sense):
    with pytest.raises(UnclearFile, match=r"Set sense to one of: 'crane%1:05:00::' \(1 sentence\)"):
        read("a.xml", ONESEC, sense=sense)


@pytest.mark.parametrize("entity", ['"cat"', 'SYSTEM "{file}"'])
def test_onesec_expands_no_entity_and_opens_no_file(entity, tmp_path):
    (file := tmp_path / "secret").write_text("cat")
    declaration = f"<!DOCTYPE corpus [<!ENTITY x {entity.format(file=file.as_uri())}>]><corpus>"
    with pytest.raises(UnreadableFile, match="entity or an external reference"):
        read(
            "a.xml",
            ONESEC.replace(b"<corpus>", declaration.encode()).replace(b"&amp;", b"&x;"),
            sense="boat%1:06:00",
        )


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", delimited(rows()).encode()),
        ("a.txt", delimited(rows(), delimiter="\t").encode()),
        ("a.jsonl", lines(RECORDS).encode()),
        ("a.json", json.dumps({"positives": POSITIVES, "negatives": NEGATIVES}).encode()),
        ("a.xlsx", workbook(Data=rows())),
        ("a.xml", ONESEC),
    ],
    ids=range(6),
)
def test_a_mangled_file_is_read_or_refused_and_never_crashes_the_reader(name, data):
    rng, refused = random.Random(0), 0
    for _ in range(100 if name == "a.xlsx" else 600):
        mangled = data
        for _ in range(rng.randint(1, 4)):
            at, cut = rng.randrange(len(mangled) + 1), rng.choice([0, 1, 5, 40, 400])
            mangled = (
                mangled[:at]
                + bytes(rng.choices(b'\n\t",;[]{}<>&_ 01a', k=rng.randrange(4)))
                + mangled[at + cut :]
            )
        try:
            read(name, mangled, sense="crane%1:05:00")
        except TrimtabError:
            refused += 1
    assert refused
