"""One rule for nested records: a dotted path names a field, and each object that has it becomes a row.

The objects of one list, wherever it recurs, are a *level*. A row gets its ancestors' fields, and nothing from
any other list. A list that holds lists of its own name, as replies do, is one level at any depth.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeAlias

from trimtab.datasets.files import label_studio
from trimtab.datasets.files.batch import split_name
from trimtab.datasets.files.cells import add_value, plain_items, rich_text, turns
from trimtab.datasets.files.columns import SAID, ask, is_named_as_text, likeliest, text_candidates
from trimtab.datasets.files.hints import Hints, counted
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.table import LABEL_NAMES, SAMPLE, Column, Origin, is_prose, name_key

Level: TypeAlias = tuple[str, ...]
"""The path of each list on the way to it, from the object before. The records themselves are ()."""

PATH = 256
_SURVEYED = 1000  # records, from which the level is chosen
_MOST_PATHS = 2000
_INHERITED_FIELDS, _INHERITED_CHARACTERS = 64, 500  # since every row repeats them
_ID = re.compile(r"\d+|(?=.*\d)\S{8,}")


@dataclass(frozen=True)
class Field:
    """A row's value that is not its own object's."""

    value: object
    origin: Origin


@dataclass(frozen=True)
class _Node:
    level: Level
    fields: dict[str, object]
    """By their whole paths."""
    parent: "_Node | None"

    def lineage(self) -> Iterator["_Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent


def leaves(value: object, path: str = "", whole_maps: bool = False) -> Iterator[tuple[str, object]]:
    """Yield the values inside nested objects, each with its dotted path."""
    is_list = isinstance(value, dict) and (plain_items(value) is not None or (whole_maps and _is_map(value)))
    if not isinstance(value, dict) or (path and is_list):
        yield path, value
    else:
        for name, inner in value.items():
            yield from leaves(inner, (f"{path}.{name}" if path else str(name))[-PATH:], whole_maps)


def objects_in(path: str, value: object) -> list[dict[str, object]]:
    """The objects in a list, in lists within it, or in an object that holds them by their ids."""
    if isinstance(value, dict):
        return list(value.values()) if _is_map(value) else []
    if not isinstance(value, list) or rich_text(path, value) is not None:
        return []
    return [its for one in value for its in ([one] if isinstance(one, dict) else objects_in(path, one))]


def _is_map(value: Mapping[str, object]) -> bool:
    are_objects = all(isinstance(one, dict) for one in value.values())
    return are_objects and 2 * sum(bool(_ID.fullmatch(key)) for key in value) > len(value)


def _nodes(value: object, level: Level = (), parent: _Node | None = None) -> Iterator[_Node]:
    own, prefix = dict(leaves(value, whole_maps=True)), "".join(f"{step}." for step in level)
    yield (node := _Node(level, {(prefix + path)[-PATH:]: leaf for path, leaf in own.items()}, parent))
    for path, leaf in own.items():
        for child in objects_in(path, leaf):
            yield from _nodes(child, level if level[-1:] == (path,) else (*level, path), node)


class _Survey:
    """A sample of every field, at every level. `lone` says that the file is one object around its lists."""

    def __init__(self, lone: bool) -> None:
        self.lone = lone
        self.columns: dict[str, Column] = {}
        self.levels: dict[str, Level] = {}
        self.counts = Counter[str]()
        self._talks = set[str]()

    def add(self, record: object) -> None:
        for node in _nodes(record) if not label_studio.is_task(record) else ():
            for path, value in node.fields.items():
                if value is None or (path not in self.columns and len(self.columns) == _MOST_PATHS):
                    continue
                self.counts[path] += 1
                if path not in self.columns:
                    self.columns[path], self.levels[path] = Column(path), node.level
                if self.counts[path] <= SAMPLE and not _echoes(node, value):
                    add_value(self.columns[path], 0, value)
                    if turns(value) and (node.level or not self.lone):
                        self._talks.add(path)

    def texts(self) -> dict[Level, list[Column]]:
        """Each level's likely columns of text. A conversation is one text, and not a level."""
        by_level = defaultdict[Level, list[Column]](list)
        for path, level in self.levels.items():
            is_own = ".".join(level) not in self._talks and self.columns[path].key != "word"
            if is_own and self.columns[path].cells:
                by_level[level].append(self.columns[path])
        found = {level: text_candidates(its, words=False) for level, its in by_level.items()}
        return {level: its for level, its in found.items() if its}

    def matching(self, asked: str) -> list[str]:
        """The paths that a hint names: one whole, or the outermost that end so, or after `*.` all that do."""
        end = name_key(asked.removeprefix("*."))
        for wanted in (end, re.sub(r"((?:\.[^.]+)+?)\1+(?=\.)", r"\1", f".{end}")[1:]):
            found = [path for path in self.columns if f".{name_key(path)}".endswith(f".{wanted}")]
            if found and asked.startswith("*."):
                return found
            if found:
                whole = [path for path in found if name_key(path) == wanted]
                return whole or [path for path in found if len(self.levels[path]) == self.lone] or found
        return []

    def choose(self, hints: Hints) -> tuple[list[Level], list[str]]:
        """The levels whose objects are the rows, and the paths of their text if the upload names it."""
        if paths := self.matching(hints.text_column or hints.more_column or ""):
            levels = sorted(dict.fromkeys(self.levels[path] for path in paths), key=len)
            return levels, paths * bool(hints.text_column)
        texts = {level: its for level, its in self.texts().items() if level or not self.lone}
        outer = [level for level, its in texts.items() if len(level) == self.lone and len(its) == 1]
        outer = [level for level in outer if is_named_as_text(texts[level][0])]
        if len(plain := outer if len(outer) == 1 else list(texts)) == 1:
            return plain, []
        if not plain:
            lists = [path for path, level in self.levels.items() if len(level) == self.lone]
            return [self.levels[max(lists, key=self.counts.__getitem__)] if lists else ()], []
        found = [*chain(*texts.values())]
        ends = Counter(one.name.rpartition(".")[2] for one in found)
        wide = [Column(f"*.{end}") for end in ends if ends[end] > 1]
        for column in wide:
            column.cells += [cell for path in self.matching(column.name) for cell in self.columns[path].cells]
        advice = "A path that begins with *. takes that field at every depth." if wide else ""
        problem = "It is not clear which field holds the text."
        raise ask(problem, "text_column", likeliest(wide + found), advice)

    def votes(self, levels: Sequence[Level], hints: Hints) -> list[str]:
        """The paths below the rows that may hold their annotators' labels."""
        named = [split_name(one)[0] for one in hints.label_columns] or [hints.label_column or ""]
        asked = [path for one in named for path in self.matching(one)]
        offered = [path for path in self.columns if LABEL_NAMES & set(name_key(path).split(".")[-2:])]
        below = [path for path in offered if self.levels[path][:-1] in levels and not any(named)]
        return [path for path in asked or below if self.levels[path] not in levels and self.levels[path]]

    def left_out(self, levels: Sequence[Level]) -> list[str]:
        """Warnings about the text that no row holds."""
        above = {level[:depth] for level in levels for depth in range(len(level))}
        unread = ((level, one) for level, its in self.texts().items() if level not in levels for one in its)
        missed = [one for at, one in unread if at not in above or (one.is_prose and SAID.search(one.key))]
        return [
            f"It also has {counted(self.counts[one.name], 'text')} in {one.name!r}, which it did not read. "
            f"To read that field at every depth, set text_column to {'*.' + one.name.rpartition('.')[2]!r}."
            for one in missed
            if 2 * len(set(one.cells)) > len(one.cells)
        ][:10]


def _echoes(node: _Node, value: object) -> bool:
    """Whether a text only repeats a part of an ancestor's, as a list of its tokens or its links does."""
    if not (node.parent and isinstance(value, str)):
        return False
    above = chain(*(islice(one.fields.items(), _INHERITED_FIELDS) for one in islice(node.lineage(), 3)))
    return any(value in (its if isinstance(its, str) else rich_text(path, its) or "") for path, its in above)


def unnested(
    records: Iterable[tuple[int, object]], hints: Hints, report: Report, lone: bool = False
) -> Iterator[tuple[int, object]]:
    """Turn numbered records into rows. If the text is the records' own, they keep their numbers."""
    survey, records, head = _Survey(lone), iter(records), list[tuple[int, object]]()
    while some := list(islice(records, _SURVEYED)):
        head += some
        for _, record in some:
            survey.add(record)
        if not hints.text_column or survey.matching(hints.text_column) or len(head) >= 100 * _SURVEYED:
            break
    (levels, paths), count = survey.choose(hints), 0
    votes, renamed = survey.votes(levels, hints), dict.fromkeys(paths, hints.text_column or "")
    is_as_asked = len(paths) == 1 and f".{name_key(paths[0])}".endswith(f".{name_key(renamed[paths[0]])}")
    if is_as_asked or len(levels) < len(paths):
        renamed = {}
    every = not (paths and (renamed or len(levels[0]) > lone))  # a record has a row even if it has no text
    for at, (number, record) in enumerate(chain(head, records)):
        nested = isinstance(record, dict) and not {list, dict}.isdisjoint(map(type, record.values()))
        if nested and at >= len(head):
            survey.add(record)
        if levels == [()] and not renamed:
            cast = _votes(list(_nodes(record)), levels, votes) if nested and votes else {}
            yield number, record | next(iter(cast.values())) if cast and isinstance(record, dict) else record
            continue
        cast = _votes(nodes := list(_nodes(record)), levels, votes)
        for node in nodes:
            if node.level in levels and (every or not node.fields.keys().isdisjoint(paths)):
                for row in _rows(node, levels, renamed, paths, lone):
                    yield (count := count + 1), row | cast.get(id(node), {})
    report.warnings += survey.left_out(levels)


def _votes(
    nodes: Sequence[_Node], levels: Sequence[Level], paths: Sequence[str]
) -> dict[int, dict[str, Field]]:
    """For each row's node, by its id, the values at those paths below it."""
    found = defaultdict[int, dict[str, list[object]]](lambda: defaultdict(list))
    for node in nodes:
        for path in paths:
            owner = next((one for one in node.lineage() if one.level in levels), None)
            if owner and node.fields.get(path) is not None:
                found[id(owner)][path].append(node.fields[path])
    return {at: {path: Field(one, "votes") for path, one in its.items()} for at, its in found.items()}


def _rows(
    node: _Node, levels: Sequence[Level], renamed: Mapping[str, str], paths: Sequence[str], lone: bool
) -> Iterator[dict[str, object]]:
    """A node's row, or one for each sentence if its text is a list of them."""
    above = (
        (path, Field(_cut(value), "file" if lone and not one.level else "ancestor"))
        for one in islice(node.lineage(), _INHERITED_FIELDS)
        if one.level not in levels
        for path, value in islice(one.fields.items(), 4 * _INHERITED_FIELDS)
        if not isinstance(value, list | dict)
    )
    row: dict[str, object] = dict(islice(above, _INHERITED_FIELDS))
    own, first = ("".join(f"{step}." for step in level) for level in (node.level, levels[0]))
    for path, value in node.fields.items():
        if turns(value) or not objects_in(path, value) or path in paths:
            row[renamed.get(path) or first + path.removeprefix(own)] = value
    text = next((renamed.get(path, path) for path in paths if path in node.fields), "")
    if is_prose(sentences := plain_items(row.get(text)) or []):
        yield from (row | {text: sentence} for sentence in sentences)
    else:
        yield row


def _cut(value: object) -> object:
    is_long = isinstance(value, str) and len(value) > _INHERITED_CHARACTERS
    return f"{str(value)[:_INHERITED_CHARACTERS]}…" if is_long else value
