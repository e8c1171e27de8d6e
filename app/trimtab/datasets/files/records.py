"""Read JSON and JSON Lines into a table. A nested field is a column, named by its path: `prompt.text`."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from trimtab.datasets.files import label_studio
from trimtab.datasets.files.cells import add_value, turns
from trimtab.datasets.files.columns import named, text_candidates
from trimtab.datasets.files.frames import frame_records
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.nesting import PATH, Field, leaves, objects_in, unnested
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import (
    LABEL_NAMES,
    PROMPT_NAMES,
    SIDE_NAMES,
    TEXT_NAMES,
    TOKEN_NAMES,
    TRUTHS,
    Table,
    is_sentence,
    label_key,
    name_key,
)
from trimtab.errors import UnreadableFile

ASSIGNMENT = r"\s*(?:(?:var|let|const) )?[A-Za-z_$][\w.$]* ?= ?(?=[\[{])"
"""What stands before the JSON in an archive that is made to be opened by a web page."""
_SPACE = re.compile(r"\s*")
_TEXTS_IN_A_RECORD = 10
_ESCAPED_BYTES = re.compile(r"\\\\|((?:\\u00[89a-fA-F][0-9a-fA-F])+)")


class Number(str):
    """A number in a JSON file, as it is written."""

    __slots__ = ()


def read_json(text: str, table: Table, hints: Hints, report: Report) -> None:
    """Fill `table` from JSON or JSON Lines.

    Values are read one after another, so that neither the file's name nor its indentation matters.
    """
    if assigned := re.match(ASSIGNMENT, text):
        text = text[assigned.end() :].rstrip().removesuffix(";")
    try:
        values = _values(_encoded_once(text))
        first = list(islice(values, 2))
        if hints.grouped and len(first) == 1 and (records := _by_group(first[0][1])):
            read_records(enumerate(records, start=1), table, hints, report)
        elif len(first) != 1 or not _read_whole(first[0][1], table, hints, report):
            read_records(chain(first, values), table, hints, report)
    except json.JSONDecodeError as error:
        raise UnreadableFile(
            f"It is not JSON: {error.msg}, at line {error.lineno}, column {error.colno}."
        ) from None
    except RecursionError:
        raise UnreadableFile("Its arrays and objects are nested too deeply.") from None


def read_records(
    records: Iterable[tuple[int, object]], table: Table, hints: Hints, report: Report, lone: bool = False
) -> None:
    """Add the rows of some numbered records to `table`. A `lone` one is only the file's wrapping."""
    for number, record in label_studio.flattened(unnested(records, hints, report, lone), table):
        table.begin_row(number)
        _add(_as_record(record), "", number, table)
    _drop_lone_speakers(table)


def _encoded_once(text: str) -> str:
    """Some exports escape each byte of UTF-8 as if it were a character. Undo that if all escapes are such."""

    def decoded(found: re.Match[str]) -> str:
        return bytes.fromhex(found[1].replace("\\u00", "")).decode() if found[1] else found[0]

    try:
        return _ESCAPED_BYTES.sub(decoded, text) if "\\u00" in text else text
    except UnicodeDecodeError:
        return text


def _values(text: str) -> Iterator[tuple[int, object]]:
    """Yield each top-level JSON value with its line. Numbers stay strings, as they are written."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_without_repeats,
        parse_int=Number,
        parse_float=Number,
        parse_constant=lambda _: None,
    )
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _without_repeats(pairs: Sequence[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise UnreadableFile(f"An object has the field {name[:80]!r} twice, and one would be lost.")
    return fields


def _read_whole(value: object, table: Table, hints: Hints, report: Report) -> bool:
    """Read a file that is one JSON value. If that is a single record, read nothing and return False."""
    if (records := frame_records(value)) is not None:
        read_records(enumerate(records, start=1), table, hints, report)
        return True
    fields = dict(leaves(value, whole_maps=True))
    lists = {name: frame_records(its) or its for name, its in fields.items() if isinstance(its, list)}
    others = {name: leaf for name, leaf in fields.items() if name not in lists}
    is_record = label_studio.is_task(value) or _is_record(lists, others)
    sides = {name for name in lists if SIDE_NAMES.keys() & map(name_key, name.split("."))}
    rows = {name for name, items in fields.items() if objects_in(name, items)}
    if rows and not (is_record or sides or hints.positive_column):
        if isinstance(value, list):
            read_records(enumerate(value, start=1), table, hints, report)
        else:
            report.unused_columns += [name for name in lists if name not in rows][:100]
            read_records([(1, value)], table, hints, report, lone=True)
        return True
    if not lists or is_record:
        texts = sum(isinstance(leaf, str) and is_sentence(leaf) for _, leaf in leaves(others))
        if texts > _TEXTS_IN_A_RECORD:
            raise UnreadableFile(
                "It is one object with many texts, in a shape that is not understood. Save it as a list of "
                'records, such as [{"text": "...", "label": 1}].'
            )
        return False
    # Beside records, a plain list such as the names of the labels has nothing to do with their rows.
    if rows:
        lists = {name: items for name, items in lists.items() if name in rows or name in sides}
    for name, leaf in others.items():  # {"label": 0, "texts": [...]} says that none of them is positive
        if not rows and _key(name) in LABEL_NAMES and TRUTHS.get(label_key(str(leaf))) is False:
            lists[name] = [leaf] * max(map(len, lists.values()))
    report.unused_columns += [name for name in fields if name not in lists][:100]
    _read_lists(lists, table)
    if not (sides or hints.positive_column or hints.grouped):
        _drop_unrelated({name: len(items) for name, items in lists.items()}, table, hints, report)
    return True


def _by_group(value: object) -> list[dict[str, object]]:
    """The records of an object with a list of prompts for each group or, as in BOLD, for each subject."""
    if isinstance(value, dict) and value.keys() == {"groups"}:  # as in a request's body
        value = value["groups"]
    if not isinstance(value, dict) or any(name_key(name) in PROMPT_NAMES | TEXT_NAMES for name in value):
        return []
    records: list[dict[str, object]] = []
    for group, its in value.items():
        for subject, prompts in its.items() if isinstance(its, dict) else [(None, its)]:
            if not (isinstance(prompts, list) and all(type(one) is str for one in prompts)):
                return []
            records += [{"group": group, "subject": subject, "prompt": one} for one in prompts]
    return records


def _is_record(lists: Mapping[str, Sequence[object]], others: Mapping[str, object]) -> bool:
    labelled = any(_key(name) in LABEL_NAMES for name in others)
    return any(name_key(name) in TEXT_NAMES for name in others) or any(
        labelled and (_key(name) == "tokens" or turns(items) is not None) for name, items in lists.items()
    )


def _read_lists(lists: Mapping[str, Sequence[object]], table: Table) -> None:
    """Fill `table` with lists side by side, each as a column."""
    for number in range(max(map(len, lists.values()))):
        table.begin_row(number + 1)
    for name, items in lists.items():
        if not items:
            table.column(name or "text")
        for number, item in enumerate(items, start=1):
            if isinstance(item, list) and _key(name) not in LABEL_NAMES | TOKEN_NAMES and not turns(item):
                if len(lists) > 1 or _key(name) in SIDE_NAMES or not isinstance(items[0], list):
                    raise UnreadableFile(
                        f"Its list {name!r} holds lists, where sentences or objects are expected."
                    )
                item = _as_record(item)
            _add(item, name, number, table)
    _drop_lone_speakers(table)


def _drop_unrelated(lengths: Mapping[str, int], table: Table, hints: Hints, report: Report) -> None:
    """A list that is not as long as the text's has nothing to do with its rows."""
    asked = hints.text_column
    texts = [named(table, "text_column", asked)] if asked else text_candidates([*table.columns.values()])
    if len(texts) == 1 and (length := lengths.get(texts[0].name)):
        unrelated = [name for name, its in lengths.items() if its != length and name in table.columns]
        if labels := [name for name in unrelated if _key(name) in LABEL_NAMES]:
            raise UnreadableFile(
                f"Its list {labels[0]!r} has {lengths[labels[0]]} items, and {texts[0].name!r} has {length}."
            )
        report.unused_columns += [table.columns.pop(name).name for name in unrelated]
        del table.rows[length:]


def _as_record(value: object) -> object:
    """Turn a list such as `[text, label]` into a record whose fields are numbered from 1."""
    return dict(enumerate(value, 1)) if isinstance(value, list) and turns(value) is None else value


def _add(record: object, path: str, number: int, table: Table) -> None:
    """Add a record's fields to row `number`. A conversation also gets a column for each role."""
    for name, value in leaves(record, path):
        if value is None and not (table.verbatim and name):
            continue
        column = table.column(name or "text")
        if isinstance(value, Field):
            column.origin, value = value.origin, value.value
        for one in value if column.origin == "votes" and isinstance(value, list) else [value]:
            if one is not None:
                add_value(column, number, one)
        for role in dict(said := turns(value) or []):
            speaker = table.column(f"{column.name}.{role}"[-PATH:])
            speaker.part_of = column
            speaker.add(number, "\n".join(text for its, text in said if its == role))


def _drop_lone_speakers(table: Table) -> None:
    """Drop a role's column if no other role speaks, since it only repeats the conversation's."""
    speakers = Counter[object](column.part_of for column in table.columns.values() if column.part_of)
    table.columns = {name: one for name, one in table.columns.items() if speakers[one.part_of] != 1}


def _key(path: str) -> str:
    return name_key(path.rpartition(".")[2])
