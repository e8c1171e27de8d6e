"""Read JSON and JSON Lines into a table. A nested field is a column, named by its path: `prompt.text`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from trimtab.datasets.files import label_studio
from trimtab.datasets.files.cells import plain_items, turns
from trimtab.datasets.files.frames import frame_records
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

_PATH = 256
_SPACE = re.compile(r"\s*")
_TEXTS_IN_A_RECORD = 10


class Number(str):
    """A number in a JSON file, as it is written."""

    __slots__ = ()


def read_json(text: str, table: Table, report: Report, grouped: bool = False) -> None:
    """Fill `table` from JSON or JSON Lines.

    Values are read one after another, so that neither the file's name nor its indentation matters.
    """
    try:
        values = _values(text)
        first = list(islice(values, 2))
        if grouped and len(first) == 1 and (records := _by_group(first[0][1])):
            read_records(enumerate(records, start=1), table)
        elif len(first) != 1 or not _read_whole(first[0][1], table, report):
            read_records(chain(first, values), table)
    except json.JSONDecodeError as error:
        raise UnreadableFile(
            f"It is not JSON: {error.msg}, at line {error.lineno}, column {error.colno}."
        ) from None
    except RecursionError:
        raise UnreadableFile("Its arrays and objects are nested too deeply.") from None


def read_records(records: Iterable[tuple[int, object]], table: Table) -> None:
    """Add a row to `table` for each record. A record comes with its row's number."""
    for number, record in label_studio.flattened(records, table):
        table.begin_row(number)
        _add(_as_record(record), "", number, table)
    _drop_lone_speakers(table)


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
    fields: dict[str, object] = {}
    for name, value in pairs:
        if name in fields:
            raise UnreadableFile(f"An object has the field {name[:80]!r} twice, and one would be lost.")
        fields[name] = value
    return fields


def _read_whole(value: object, table: Table, report: Report) -> bool:
    """Read a file that is one JSON value.

    Return False, and read nothing, if that value is a single record.
    """
    if (records := frame_records(value)) is not None:
        read_records(enumerate(records, start=1), table)
        return True
    leaves = dict(_leaves(value))
    lists = {name: items for name, items in leaves.items() if isinstance(items, list)}
    others = {name: leaf for name, leaf in leaves.items() if name not in lists}
    if not lists or label_studio.is_task(value) or _is_record(lists, others):
        if sum(isinstance(leaf, str) and is_sentence(leaf) for leaf in others.values()) > _TEXTS_IN_A_RECORD:
            raise UnreadableFile(
                "It is one object with many texts, in a shape that is not understood. Save it as a list of "
                'records, such as [{"text": "...", "label": 1}].'
            )
        return False
    # Beside records, a plain list such as the names of the labels has nothing to do with their rows.
    if rows := {name for name, items in lists.items() if items and isinstance(items[0], dict)}:
        sides = {name for name in lists if _key(name) in SIDE_NAMES}
        lists = {name: items for name, items in lists.items() if name in rows or name in sides}
    for name, leaf in others.items():  # {"label": 0, "texts": [...]} says that none of them is positive
        if not rows and _key(name) in LABEL_NAMES and TRUTHS.get(label_key(str(leaf))) is False:
            lists[name] = [leaf] * max(map(len, lists.values()))
    report.unused_columns += [name for name in leaves if name not in lists][:100]
    _read_lists(lists, table)
    return True


def _by_group(value: object) -> list[dict[str, object]]:
    """The records of an object with a list of prompts for each group or, as in BOLD, for each subject."""
    if isinstance(value, dict) and value.keys() == {"groups"}:  # as in a request's body
        value = value["groups"]
    if not isinstance(value, dict) or any(name_key(name) in PROMPT_NAMES | TEXT_NAMES for name in value):
        return []
    lists = [
        (group, subject, prompts)
        for group, its in value.items()
        for subject, prompts in (its.items() if isinstance(its, dict) else [(None, its)])
    ]
    if not all(
        isinstance(prompts, list) and all(type(one) is str for one in prompts) for *_, prompts in lists
    ):
        return []
    return [
        {"group": group, "subject": subject, "prompt": one}
        for group, subject, prompts in lists
        for one in prompts
    ]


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


def _as_record(value: object) -> object:
    """Turn a list such as `[text, label]` into a record whose fields are numbered from 1."""
    return dict(enumerate(value, 1)) if isinstance(value, list) and turns(value) is None else value


def _add(record: object, path: str, number: int, table: Table) -> None:
    """Add a record's fields to row `number`. A conversation also gets a column for each role."""
    for name, value in _leaves(record, path):
        if value is None:
            if table.verbatim and name:
                table.column(name)
            continue
        column = table.column(name or "text")
        if not isinstance(value, list | dict):
            column.add(number, str(value), value)
        elif (said := turns(value)) is not None:
            column.add(number, "\n".join(text for _, text in said), value)
            for role in dict(said):
                speaker = table.column(f"{column.name}.{role}"[-_PATH:])
                speaker.part_of = column
                speaker.add(number, "\n".join(text for its, text in said if its == role))
        elif (items := plain_items(value)) is not None:
            column.has_lists = True
            column.add(number, items[0] if len(items) == 1 else json.dumps(items, ensure_ascii=False), value)
        else:
            column.has_objects = True
            column.add(number, json.dumps(value, default=str)[:_PATH], value)  # only ever shown


def _drop_lone_speakers(table: Table) -> None:
    """Drop a role's column if no other role speaks, since it only repeats the conversation's.

    Where several speak, the upload chooses among their columns.
    """
    speakers = [column for column in table.columns.values() if column.part_of]
    for column in speakers:
        if sum(other.part_of is column.part_of for other in speakers) == 1:
            del table.columns[column.name]


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield the values inside nested objects, each with its dotted path."""
    if not isinstance(value, dict) or (path and plain_items(value) is not None):
        yield path, value
        return
    for name, inner in value.items():
        yield from _leaves(inner, (f"{path}.{name}" if path else str(name))[-_PATH:])


def _key(path: str) -> str:
    return name_key(path.rpartition(".")[2])
