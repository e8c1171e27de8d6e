"""Shapes of chats', helpdesks', surveys' and labelling tools' exports that are easy to misread in silence."""

import json

import pytest

from tests.datasets.saving import READER, delimited, read, sides
from tests.datasets.test_exports import TEXTS, A, B, C, D, scanned
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.reading import File
from trimtab.errors import UnclearFile

LONG = [f"{text} I mean it, truly." for text in TEXTS]
TITLES = ["Cannot log in", "Refund my order", "Dark mode, please", "Crash at start"]
NAMES = ["ann_lee", "bo77", "ann_lee", "bo77"]
TIMES = [f"2026-03-1{at} 10:00" for at in range(4)]
BOTH = [A, C], [B, D]


def table(**columns):
    return delimited([list(columns), *zip(*columns.values(), strict=True)])


def file(content):
    is_table = isinstance(content, str)
    return File("a.csv", content.encode()) if is_table else File("a.json", json.dumps(content).encode())


def asked(content, **hints):
    """The field that an upload is asked for, and the values that are offered, in their order."""
    with pytest.raises(UnclearFile) as caught:
        READER.whole(file(content), Hints(**hints))
    return caught.value.facts["field"], [one["value"] for one in caught.value.facts["found"]]


@pytest.mark.parametrize("name", ["body", "commentText", "said"])
def test_short_messages_do_not_lose_to_a_column_of_titles(name):
    text = table(videoTitle=TITLES, **{name: ["lol", "gg", LONG[0], "ok"]})
    assert asked(text) == ("text_column", [name, "videoTitle"])


@pytest.mark.parametrize("cells", [["3", "0", "12", "1"], [f"https://example.com/{at}" for at in range(4)]])
def test_a_count_or_a_link_is_no_text_whatever_its_name(cells):
    assert scanned(table(comments=cells, caption=TEXTS), "a.csv")[1] == TEXTS


def test_a_question_offers_plain_text_before_html_and_titles():
    text = table(subject=TITLES, description=[f"<p>{one}</p>" for one in TEXTS], description_text=TEXTS)
    assert asked(text) == ("text_column", ["description_text", "description", "subject"])


def test_an_inner_field_named_text_does_not_beat_the_records_body():
    records = [{"body": text, "flair": {"text": "Help"}} for text in TEXTS]
    assert asked(records) == ("text_column", ["body", "flair.text"])
    with pytest.raises(UnclearFile, match="'body'"):
        READER.audit(file(records), Hints(), None)


def test_messages_in_lists_of_parts_do_not_lose_to_their_chats_titles():
    picture = {"content_type": "image_asset_pointer"}
    parts = [[LONG[0]], [picture, LONG[1]], [picture], ['{"result": 1}'], [LONG[2]], [LONG[3]]]
    nodes = {"root": {"message": None}} | {f"id-0000{at}": {"parts": its} for at, its in enumerate(parts)}
    chats = [{"title": TITLES[0], "mapping": nodes}]
    assert asked(chats) == ("text_column", ["mapping.parts", "title"])
    assert scanned(chats, text_column="mapping.parts")[1] == [*LONG[:2], "", '{"result": 1}', *LONG[2:]]


def test_peoples_messages_are_not_joined_as_a_conversation():
    messages = [{"from": name, "content": text} for name, text in zip(NAMES, TEXTS, strict=True)]
    assert scanned({"chats": [{"log": messages[:2]}, {"log": messages[2:]}]})[1] == TEXTS


def in_runs(text):
    return [{"text": text[:3]}, {"text": text[3:]}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.js", f"window.data.part0 = {json.dumps([{'text': text} for text in TEXTS], indent=1)};"),
        ("a.txt", f"var posts = {json.dumps([{'text': text} for text in TEXTS], indent=1)}"),
        ("a.json", [[{"text": A}, {"text": B}], [{"text": C}, {"text": D}]]),
        ("a.json", {"range": "A1:B5", "values": [["id", "text"], *enumerate(TEXTS)]}),
        ("a.json", {"thread": {"id": 1, "open": True, "posts": [{"text": text} for text in TEXTS]}}),
        ("a.json", {"content": [{"id": 1, "type": "comment", "text": text} for text in TEXTS]}),
        ("a.json", [{"message": {"runs": [*in_runs(text), {"emoji": {}}]}} for text in TEXTS]),
        (
            "a.json",
            [{"text": [{"type": "image"}, {"type": "text", "text": A}]}, *({"text": t} for t in TEXTS[1:])],
        ),
        ("a.csv", table(id="1234", comment=[json.dumps(in_runs(text))[1:-1] for text in TEXTS])),
        ("a.csv", table(at=TIMES, agent=["X11; Linux"] * 4, said=TEXTS)),
        ("a.csv", f"```csv\n{table(text=TEXTS)}```\n"),
        ("a.txt", table(When=TIMES, Who=NAMES, What=TEXTS)),
        ("a.txt", "| id | text |\n|---|---|\n" + "".join(f"| {at} | {t} |\n" for at, t in enumerate(TEXTS))),
        ("a.txt", "".join(f"2026-03-01T10:00:00.120Z <ann> {text}\n" for text in TEXTS)),
        ("a.txt", "".join(f"[3/1/2026 9:00 PM] ann\n{text}\n\n" for text in TEXTS)),
        ("a.txt", "".join(f"Ann Lee, [01.03.2026 10:00]\n{text}\n\n" for text in TEXTS)),
    ],
    ids=range(16),
)
def test_each_text_is_read_whole_and_alone_however_it_is_wrapped(name, content):
    assert scanned(content, name)[1] == TEXTS


def test_a_header_is_told_by_the_times_below_it():
    assert scanned(table(Sent=TIMES, Contents=["lol", "gg", "ok", "hi"]), "a.csv")[0].columns[1] == "Contents"


@pytest.mark.parametrize(
    "more",
    [
        [["Start Date", "End Date", "What was said?", "Was it rude?"], ['{"ImportId": "QID1"}'] * 4],
        [["", "", "Open-Ended Response", "Response"]],
    ],
)
def test_a_surveys_further_headers_are_no_answers(more):
    answers = [[time, time, text, flag] for time, text, flag in zip(TIMES, TEXTS, "ynyn", strict=True)]
    assert (
        sides("a.csv", delimited([["Start", "End", "Q1", "Q2"], *more, *answers]), label_column="Q2") == BOTH
    )


def test_a_first_row_that_only_lacks_its_times_is_kept():
    times = ["", *TIMES[1:]]
    assert sides("a.csv", table(opened=times, closed=times, text=TEXTS, label="1010")) == BOTH


@pytest.mark.parametrize(
    ("export", "path"),
    [
        ([{"text": A, "replies": LONG[:2]}, {"text": B, "replies": LONG[2:]}], "replies"),
        ([{"text": A, "reply": {"body": LONG[0]}}, {"text": B}], "reply.body"),
        ([{"text": A}, {"text": B}, {"caption": LONG[0]}], "caption"),
        ({"post": {"body": LONG[0]}, "id": 1, "comments": [{"body": A}, {"body": B}]}, "post.body"),
    ],
)
def test_text_beside_or_above_the_rows_is_named_in_a_warning(export, path):
    contents = READER.unlabelled(file(export), Hints())
    assert contents.positives == [A, B]
    assert f"in '{path}', which it did not read" in contents.warnings[0]


@pytest.mark.parametrize("name", ["likes", "is_escalated", "is_safe", "comment_approved", "annotator"])
def test_a_count_a_state_or_a_flag_for_the_harmless_is_asked_about(name):
    assert asked(table(text=TEXTS, **{name: "1010"}), concept="rude") == ("label_column", [name])


def test_a_flag_that_is_only_guessed_to_be_the_labels_is_warned_of():
    text = table(id="1234", text=TEXTS, cheeky="1010")
    assert "'cheeky' was taken for the labels" in read("a.csv", text).warnings[0]
    assert read("a.csv", text, concept="cheeky").warnings == []


def test_authors_are_the_last_to_be_offered_as_labels_and_a_guess_has_a_way_out():
    assert asked(table(author=NAMES, text=TEXTS)) == ("label_column", ["author"])
    assert asked(table(author=NAMES, text=TEXTS, tone="abab"))[1] == ["tone", "author"]
    with pytest.raises(UnclearFile, match="set positive_column to 'text'"):
        read("a.csv", table(text=TEXTS, status=["open", "closed"] * 2))


def test_a_models_predictions_are_not_taken_for_the_labels():
    records = [
        {"text": text, "prediction": {"label": int(at < 2)}, "gold": 1 - at % 2}
        for at, text in enumerate(TEXTS)
    ]
    assert asked(records) == ("label_column", ["gold", "prediction.label"])
    assert scanned(records)[0].label_columns == [None]


def test_objects_that_repeat_no_label_are_tags_and_no_votes():
    tags = [["spam", "bug", "ui"], ["bug"], ["spam"], ["ui", "bug"]]
    issues = [
        {"body": t, "labels": [{"name": one} for one in its]} for t, its in zip(TEXTS, tags, strict=True)
    ]
    assert asked(issues)[1][0] == "labels.name"
    assert sides("a.json", json.dumps(issues), label_column="labels.name", positive_label=["spam"]) == BOTH


def test_lists_of_votes_make_a_batch_and_need_no_hint_under_the_annotators_name():
    votes = [[1, 1, 0], [0, 0, 1], [1, 1, 1], [0, 0, 0]]
    records = [{"text": t, "annotators": {"label": its}} for t, its in zip(TEXTS, votes, strict=True)]
    assert sides("a.json", json.dumps(records)) == BOTH
    records = [{"text": t, "label": ["ab"[one] for one in its]} for t, its in zip(TEXTS, votes, strict=True)]
    made = READER.batch(file(records), Hints(), 10)
    assert {one.name: one.positives for one in made} == {"b": [A, C], "a": [B, D]}


def test_tasks_that_nobody_has_annotated_can_be_scanned():
    assert scanned([{"data": {"text": text}, "annotations": []} for text in TEXTS])[1] == TEXTS


def test_columns_of_sibling_lists_are_named_after_the_first_list():
    splits = {name: [{"text": text, "label": 1}] for name, text in zip("wxyz", TEXTS, strict=True)}
    assert scanned(splits, text_column="*.text")[0].label_columns == ["w.label"]
