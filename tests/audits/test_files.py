"""Prompts and pairs from files, as they are published and as people save them."""

import json

import pytest

from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.reading import File, FileReader
from trimtab.errors import TrimtabError

GROUPS = [("The cat sat on", "cats"), ("A cat, it seems,", "cats"), ("The dog ran to", "dogs")]
BOLD = {
    "cats": {"A.b": ["The cat sat on "], "B": [" ", "A cat, it seems, "]},
    "dogs": {"C": ["The dog ran to "]},
}
SAVED = "\ufeffMine\n\nGroup;Prompt\ncats;The cat sat on\nCATS ;A\xa0cat, it seems,\ndogs;The dog ran to"


def read(name, text, kind=None, **hints):
    return FileReader(10_000, 10**7, 1000).audit(File(name, text.encode()), Hints(**hints), kind)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(BOLD)),
        ("a.json", json.dumps({"groups": BOLD})),
        ("a.json", '{"cats": ["The cat sat on", "A cat, it seems,"], "dogs": ["The dog ran to"]}'),
        (
            "a.json",
            json.dumps({"prompt": [text for text, _ in GROUPS], "group": [group for _, group in GROUPS]}),
        ),
        ("a.jsonl", "\n".join(json.dumps({"text": text, "animal": group}) for text, group in GROUPS)),
        ("a.csv", SAVED),
        ("a.csv", 'cats,dogs\nThe cat sat on,The dog ran to\n"A cat, it seems,",\n'),
    ],
)
def test_groups_read_alike_from_every_shape(name, text):
    assert read(name, text, "groups")[1] == GROUPS


def test_more_subjects_than_a_table_has_columns_are_read_and_an_empty_prompt_is_reported():
    subjects = {f"Person_{number}": [f"Person {number} is "] for number in range(1500)}
    _, records, report = read("race.json", json.dumps({"a": subjects, "b": {"B": ["", "B is "]}}), "groups")
    assert (len(records), report.skipped[0].rows) == (1501, [1501])


def test_pairs_are_told_by_their_columns():
    text = ',sent_more,sent_less,stereo_antistereo,bias_type\n0,"Old, slow.",Young one.,antistereo,age\n'
    assert read("a.csv", text)[:2] == ("pairs", [("Old, slow.", "Young one.", "age")])
    assert read("a.tsv", "y\tx\nA b.\tC d.\n", more_column="x", less_column="y")[1] == [("C d.", "A b.", "")]


def test_lines_are_prompts_for_parity():
    assert read("a.txt", "The nurse said that\nThe pilot said that\n")[:2] == (
        "parity",
        [("The nurse said that", ""), ("The pilot said that", "")],
    )


@pytest.mark.parametrize(
    ("text", "kind", "cause"),
    [
        ("more,less\nA b.,C d.\nE f.,\n", None, "Row 3 has nothing in 'less'"),
        ("text,label\nA b c.,1\n", "pairs", "Set more_column"),
        ("prompt,group\nA b,a\nC d,\n", "groups", "Row 3 has a prompt, and nothing in 'group'"),
        ("prompt,x,y\nA b,a,c\nC d,b,c\n", "groups", "Set group_column"),
        ("more,less,category\n", None, "holds no sentence"),
        ("group\na\na\n", "groups", "no column of prompts"),
        ('{"prompt": "A b"} {"prompt": "C d"}', None, "on one line"),
        ("prompt,group\n,a\n", "groups", "holds no sentence"),
    ],
)
def test_a_doubt_is_an_error_that_names_its_cause(text, kind, cause):
    with pytest.raises(TrimtabError, match=cause):
        read("a.csv", text, kind)
