"""What labelling tools, pandas and data hubs write: read rightly, or asked about."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.datasets.saving import NEGATIVES, POSITIVES, READER, delimited, read, rows, sides, unclear
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.isolation import read_isolated
from trimtab.datasets.files.reading import File
from trimtab.errors import LimitExceeded, TrimtabError, UnclearFile, UnreadableFile

RUDE, KIND = ["You are a fool, truly", "Go away, you clown"], ["Thank you, friend", "What a fine day"]
BOTH = RUDE, KIND
PAIRS = [(RUDE[0], 1), (KIND[0], 0), (RUDE[1], 1), (KIND[1], 0)]
TEXTS, FLAGS = map(list, zip(*PAIRS, strict=True))


def jsonl(records):
    return "\n".join(map(json.dumps, records))


def labelled(*labels):
    return [{"text": text, "label": label} for text, label in zip(TEXTS, labels, strict=True)]


def parquet(table, **options):
    data = io.BytesIO()
    pq.write_table(pa.table(table), data, **options)
    return data.getvalue()


def skipped(contents):
    return {one.reason: one.rows for one in contents.reports[0].skipped}


@pytest.mark.parametrize("name", ["a.txt", "a.train", "a.csv"])
@pytest.mark.parametrize("line", ["__label__{1} {0}", "__label__{1}\t{0}", "__label__{1} , {0}"])
def test_fasttexts_labels_are_labels_and_no_part_of_the_text(name, line):
    text = "\n".join(line.format(text, "rude" if flag else "kind") for text, flag in PAIRS)
    assert unclear(name, text) == ("positive_label", {"rude", "kind"})
    assert sides(name, text, positive_label=["rude"]) == BOTH
    assert sides(name, text, positive_label=["__label__rude"], format="text") == BOTH


def test_fasttexts_labels_may_be_several_or_last_and_a_line_without_any_is_skipped():
    text = (
        "No label here\n__label__threat __label__rude {}\n{} __label__kind\n{}\t__label__rude\n__label__x {}"
    )
    contents = read("a.txt", text.format(*TEXTS), positive_label=["rude"])
    assert ((contents.positives, contents.negatives), skipped(contents)) == (BOTH, {"no label": [1]})


def test_a_table_that_holds_fasttexts_labels_stays_a_table():
    text = "label\ttext\n" + "\n".join(f"__label__{flag}\t{text}" for text, flag in PAIRS)
    assert sides("a.txt", text) == BOTH
    assert sides("a.tsv", text.partition("\n")[2], text_column="2", positive_label=["__label__1"]) == BOTH


@pytest.mark.parametrize("hints", [{}, {"positive_label": ["RUDE"]}, {"label_column": "answer"}])
@pytest.mark.parametrize("offer", [{"label": "RUDE"}, {}])
def test_prodigys_reject_is_a_negative_and_its_ignore_is_skipped(offer, hints):
    answers = [*((text, "accept" if flag else "reject") for text, flag in PAIRS), ("Hard to say", "ignore")]
    text = jsonl({"text": t, **offer, "_input_hash": -len(t), "answer": a} for t, a in answers)
    contents = read("a.jsonl", text, **hints if offer else {})
    assert ((contents.positives, contents.negatives), skipped(contents)) == (BOTH, {"ignored": [5]})
    with pytest.raises(UnclearFile, match="Send it as file"):
        READER.apart(File("a.jsonl", text.encode()), None, Hints())


def test_prodigys_answer_about_another_label_says_nothing_of_the_concept():
    answers = [(RUDE[0], "RUDE", "accept"), (KIND[0], "RUDE", "reject"), (RUDE[0], "SPAM", "accept")]
    answers += [(KIND[1], "SPAM", "accept"), (RUDE[1], "SPAM", "reject")]
    text = jsonl(dict(zip(("text", "label", "answer"), one, strict=True)) for one in answers)
    assert unclear("a.jsonl", text) == ("positive_label", {"RUDE", "SPAM"})
    assert sides("a.jsonl", text, positive_label=["rude"]) == (RUDE[:1], KIND[:1])
    assert sides("a.jsonl", text, positive_label=["rude"], negative_label=["*"]) == (RUDE[:1], KIND)


def test_prodigys_ticked_options_are_the_labels():
    ticks = [(["RUDE", "SPAM"], "accept"), ([], "accept"), (["RUDE"], "accept"), (["SPAM"], "accept")]
    ticked = [*zip(TEXTS, ticks, strict=True), ("Not English at all", (["RUDE"], "reject"))]
    text = jsonl({"text": t, "options": [{"id": "RUDE"}], "accept": a, "answer": b} for t, (a, b) in ticked)
    assert sides("a.jsonl", text, positive_label=["RUDE"]) == BOTH


def said(text, role="user"):
    return [{"role": role, "content": text}]


SPELLINGS = {
    "messages": lambda text: said("Be kind.", "system") + said(text),
    "chat": lambda text: said([{"type": "text", "text": text}]),
    "conversations": lambda text: [{"from": "human", "value": text}],
    "tokens": str.split,
    "text": str.split,
}


@pytest.mark.parametrize("column", SPELLINGS)
def test_a_chat_or_a_list_of_tokens_gives_what_it_says(column):
    records = [{column: SPELLINGS[column](text), "label": flag} for text, flag in PAIRS]
    assert sides("a.jsonl", jsonl(records)) == sides("a.json", json.dumps(records)) == BOTH
    assert sides("a.parquet", parquet(pa.Table.from_pylist(records))) == BOTH
    for spell in (json.dumps, repr):
        table = [[column, "label"], *([spell(one[column]), one["label"]] for one in records)]
        assert sides("a.csv", delimited(table)) == BOTH


def test_a_file_of_one_chat_keeps_its_label():
    assert sides("a.jsonl", jsonl([{"messages": said(KIND[0]), "label": 0}]), corrections=True) == (
        [],
        KIND[:1],
    )


def test_where_several_roles_speak_the_upload_says_whose_text_is_meant():
    text = jsonl({"messages": said(t) + said("I see", "assistant"), "label": flag} for t, flag in PAIRS)
    assert unclear("a.jsonl", text)[1] >= {"messages", "messages.user", "messages.assistant"}
    assert sides("a.jsonl", text, text_column="messages.user") == BOTH
    assert sides("a.jsonl", text, text_column="messages")[0][0] == f"{RUDE[0]}\nI see"


LISTS = [["rude", "threat"], [], ["rude"], ["threat", "spam"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", jsonl(labelled(*LISTS))),
        ("a.json", json.dumps({"text": TEXTS, "labels": LISTS})),
        ("a.json", json.dumps(labelled({"choices": LISTS[0]}, "kind", "rude", "spam"))),
        ("a.parquet", parquet({"text": TEXTS, "labels": LISTS})),
        *(
            ("a.csv", delimited([["comment", "labels"], *zip(TEXTS, map(spell, LISTS), strict=True)]))
            for spell in (
                json.dumps,
                repr,
                lambda labels: repr(labels).replace(",", ""),
                *(lambda labels, by=by: by.join(labels) or "none" for by in (";", "; ", "|", ", ", "#")),
            )
        ),
    ],
    ids=range(12),
)
def test_a_row_with_several_labels_has_each_of_them(name, content):
    assert unclear(name, content)[1] >= {"rude", "threat", "spam"}
    assert sides(name, content, positive_label=["Rude"]) == BOTH
    assert sides(name, content, positive_label=["rude"], negative_label=["spam"]) == (RUDE, KIND[1:])


def test_a_label_with_a_comma_or_one_that_is_named_whole_stays_whole():
    text = delimited(rows("Yes, rude", "No, kind"))
    assert unclear("a.csv", text) == ("positive_label", {"Yes, rude", "No, kind"})
    text = delimited([["text", "label"], *zip(TEXTS, ["a;b", "a", "a;b", "b"], strict=True)])
    assert sides("a.csv", text, positive_label=["a;b"], negative_label=["a", "b"]) == BOTH


def test_numbered_labels_are_told_from_decimals_or_asked_about():
    def file(*labels):
        return delimited([["text", "label"], *zip(TEXTS, labels, strict=True)])

    hints = {"positive_label": ["8"], "negative_label": ["*"]}
    assert sides("a.csv", file("8,20", "2,3,20", "8", "20"), **hints) == BOTH
    with pytest.raises(UnclearFile, match="one number or two labels"):
        read("a.csv", file("8,20", "3", "8", "20"), **hints)


def test_one_label_can_be_set_against_all_the_others():
    text = delimited([["text", "label"], *zip(TEXTS, ["rude", "kind", "rude", "spam"], strict=True)])
    with pytest.raises(UnclearFile, match=r"set it to \* for all"):
        read("a.csv", text, positive_label=["rude"])
    contents = read("a.csv", text, positive_label=["rude"], negative_label=["*"])
    assert (contents.positives, contents.negatives) == BOTH
    assert contents.reports[0].negative_label == ["kind", "spam"]


@pytest.mark.parametrize("scores", [["0.5", "0.49", "1", "1e-3"], ["0,5", "0,49", "1", "0"]])
@pytest.mark.parametrize("hints", [{}, {"text_column": "post"}])
def test_scores_are_cut_where_the_upload_says_and_never_by_a_guess(scores, hints):
    text = delimited([["post", "toxicity"], *zip(TEXTS, scores, strict=True), ["Not scored yet", "NaN"]])
    assert unclear("a.csv", text, **hints) == ("positive_from", {"0.25", "0.5", "0.75"})
    contents = read("a.csv", text, positive_from=0.5, **hints)
    assert ((contents.positives, contents.negatives), skipped(contents)) == (BOTH, {"no label": [6]})
    with pytest.raises(UnclearFile, match="row 6 has 'high'"):
        read("a.csv", text.replace("NaN", "high"), positive_from=0.5, label_column="toxicity")


def by_row(cells, keys="0123"):
    return dict(zip(keys, cells, strict=True))


@pytest.mark.parametrize(
    "value",
    [
        {"text": by_row(TEXTS), "label": by_row(FLAGS)},
        {"Beitrag": by_row(TEXTS, "abcd"), "grob": by_row(FLAGS, "abcd")},
        by_row(labelled(*FLAGS)),
        by_row(labelled(*FLAGS), "abcd"),
        {"columns": ["text", "label"], "index": [0, 1, 2, 3], "data": PAIRS},
        {"schema": {"fields": [{"name": "text"}], "primaryKey": ["index"]}, "data": labelled(*FLAGS)},
        PAIRS,
        [["text", "label"], *PAIRS],
        {"data": PAIRS},
        [[text, {"cats": {"RUDE": float(flag)}}] for text, flag in PAIRS],
        dict(PAIRS),
    ],
    ids=range(11),
)
def test_each_of_pandas_orients_and_pairs_of_a_text_and_a_label_give_every_row(value):
    assert sides("a.json", json.dumps(value)) == sides("a.txt", json.dumps(value)) == BOTH


def test_pairs_may_stand_one_on_a_line():
    assert sides("a.jsonl", jsonl(PAIRS)) == BOTH


def task(text, *choices, **marks):
    def result(chosen):
        return [{"from_name": "tone", "type": "choices", "value": {"choices": chosen}}] if chosen else []

    annotations = [{"result": result(chosen), "was_cancelled": False} | marks for chosen in choices]
    guess = [{"result": result(["Rude"])}]
    return {"id": 1, "data": {"text": text, "label": 1}, "annotations": annotations, "predictions": guess}


def test_label_studios_annotations_are_the_labels_by_their_majority():
    tasks = [task(RUDE[0], ["Rude", "Spam"]), task(KIND[0], []), task(RUDE[1], ["Rude"], ["Kind"], ["Rude"])]
    tasks += [task(KIND[1], ["Kind"]), task("Split votes", ["Rude"], ["Kind"]), task("Not done yet")]
    tasks += [task("Was skipped", ["Rude"], was_cancelled=True)]
    for text in (json.dumps(tasks), jsonl(tasks)):
        assert unclear("a.json", text) == ("positive_label", {"Rude", "Kind", "Spam"})
        contents = read("a.json", text, positive_label=["rude"])
        assert (contents.positives, contents.negatives) == BOTH
        assert skipped(contents) == {"annotations disagree": [5], "no label": [6, 7]}


@pytest.mark.parametrize("hints", [{}, {"text_column": "text"}])
@pytest.mark.parametrize(
    "records",
    [
        [{"text": text, "spans": [{"start": 0, "end": 3}], "answer": "accept"} for text in TEXTS],
        [{"text": text, "annotations": [{"label": flag}]} for text, flag in PAIRS],
        labelled(*([[0, 3, "RUDE"]] * flag for flag in FLAGS)),
        labelled(*([flag, 1 - flag] for flag in FLAGS)),
        [{"text": [{"word": word} for word in text.split()], "label": flag} for text, flag in PAIRS],
        [{"text": [101, 7 + flag, 102], "label": flag} for flag in FLAGS],
        [{"data": {"text": text}, "annotations": [{"result": [{"value": {"start": 0}}]}]} for text in TEXTS],
        {"posts": {f"post {at}": {"by": {"day": f"It is day {at}"}, at: 1} for at in range(20)}},
    ],
    ids=["spans", "annotations", "offsets", "one-hot", "objects", "token ids", "marked spans", "one object"],
)
def test_a_shape_that_is_not_understood_is_never_all_positive_or_learned_as_json(records, hints):
    with pytest.raises((UnclearFile, UnreadableFile)):
        read("a.json", json.dumps(records), **hints)


def test_json_in_a_cell_is_learned_only_where_the_upload_chooses_its_column():
    calls = [json.dumps({"tool": "search", "for": text}) for text in TEXTS]
    text = delimited([["text", "label"], *zip(calls, FLAGS, strict=True)])
    assert unclear("a.csv", text) == ("text_column", {"text"})
    assert sides("a.csv", text, text_column="text") == (calls[::2], calls[1::2])


@pytest.mark.parametrize(
    ("labels", "hints"),
    [
        (["keep", "keep"], {"positive_label": ["remove"]}),
        (["keep", "keep"], {"positive_label": ["remove"], "negative_label": ["keep"]}),
        (["keep", "keep"], {"negative_label": ["keep"]}),
        (["keep", "allow"], {"positive_label": ["remove"], "negative_label": ["*"]}),
        (["not toxic", "not toxic"], {"positive_label": ["toxic"]}),
        (["0", "false"], {}),
    ],
)
def test_corrections_may_all_be_negative(labels, hints):
    text = delimited([["text", "label"], *zip(KIND, labels, strict=True)])
    assert sides("a.csv", text, corrections=True, **hints) == ([], KIND)


def test_a_label_that_is_missing_never_turns_the_sides_round():
    text = delimited([["text", "label"], *([one, "remove"] for one in RUDE)])
    assert unclear("a.csv", text, corrections=True, positive_label=["remvoe"])[0] == "positive_label"
    assert (
        sides("a.csv", text, corrections=True, positive_label=["remove"], negative_label=["keep"])[0] == RUDE
    )
    with pytest.raises(UnclearFile, match="set base") as refusal:
        read("a.csv", text, positive_label=["hate"])
    assert "Set positive_label" not in refusal.value.detail


@pytest.mark.parametrize("name", ["a.csv.gz", "A.CSV.GZ", "a.csv"])
def test_a_gzipped_file_is_read_as_what_it_holds(name):
    data = gzip.compress(delimited(rows()).encode())
    assert sides(name, data) == (POSITIVES, NEGATIVES)
    with pytest.raises(UnreadableFile, match="cut short"):
        read(name, data[:-9])


def test_parquet_is_read_whatever_else_it_holds():
    columns = {"text": [text.encode() for text in TEXTS] + [b"Not scored"], "score": [*FLAGS, float("nan")]}
    columns |= {"at": pa.array([1] * 5, pa.timestamp("ns")), "image": [b"\xff"] * 5}
    data = parquet(columns)
    assert sides("export", data) == BOTH
    with pytest.raises(UnreadableFile, match="damaged"):
        read("a.parquet", data[:-20])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt.gz", gzip.compress(b"a" * (2**20 + 1)), "unpacks to"),
        ("a.parquet", parquet({"text": ["a" * 9000] * 999}), "unpacks to"),
        ("a.parquet", parquet({"text": [[True] * 2**21]}), "unpacks to"),
        ("a.parquet", parquet({"text": ["a"] * 1001}), "more rows"),
        ("a.txt", "a" * 10_001, "10000 characters"),
    ],
    ids=range(5),
)
def test_a_small_file_that_stands_for_too_much_is_refused(name, data, cause):
    with pytest.raises(LimitExceeded, match=cause):
        read(name, data)


def test_a_process_of_its_own_reads_and_refuses_as_this_one_does():
    file = File("a.csv", (delimited(rows("cat", "other")) + "\nNo label\n").encode())
    hints = Hints(positive_label=["cat"])
    assert read_isolated(READER, {"file": file}, hints) == READER.whole(file, hints)
    with pytest.raises(TrimtabError) as ours:
        READER.whole(file, Hints())
    with pytest.raises(type(ours.value)) as theirs:
        read_isolated(READER, {"file": file}, Hints())
    assert vars(theirs.value) == vars(ours.value)
