"""Settle several annotators' labels for one text by majority."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from trimtab.datasets.files.cells import plain_items, structure
from trimtab.datasets.files.hints import Hints
from trimtab.datasets.files.scores import are_scores
from trimtab.datasets.files.table import TRUTHS, Column, label_key

K = TypeVar("K", bound=Hashable)
DISAGREE = "annotations disagree"
_VOTE_WORDS = "vote", "annotat", "rater", "rating", "judg"


def majority(votes: Iterable[tuple[K, bool | str]]) -> dict[K, bool | str]:
    """Each key's commonest side. A reason to skip is a vote like any other, and a tie is one too."""
    found: dict[K, bool | str] = {}
    counts = defaultdict[K, Counter[bool | str]](Counter)
    for key, side in votes:
        if key in found:
            counts[key][side] += 1
        else:
            found[key] = side
    for key, its in counts.items():
        its[found[key]] += 1
        (best, most), *rest = its.most_common(2)
        found[key] = DISAGREE if rest and rest[0][1] == most else best
    return found


def by_text(text: Column, sides: Mapping[int, bool | str]) -> Mapping[int, bool | str]:
    """Give the labelled rows of one text the side that most of them have."""
    labelled = [(row, cell) for row, cell in text if row in sides]
    settled = majority((cell, sides[row]) for row, cell in labelled if sides[row] != "no label")
    return {**sides, **{row: settled[cell] for row, cell in labelled if sides[row] != "no label"}}


def as_votes(column: Column, hints: Hints) -> Column:
    """If a column's lists hold a label from each annotator, the same with a cell for each.

    Those lists repeat a label. Lists of 0 and 1 may be one-hot vectors too, so the upload or the column's
    name must settle that. Objects that never repeat a label are tags, and so become one list for each row.
    """
    if column.origin == "votes" and hints.positive_from is None and _are_tags(column):
        rows = ((row, [cell for _, cell in its]) for row, its in groupby(column, itemgetter(0)))
        return column.with_cells((row, its[0] if len(its) == 1 else json.dumps(its)) for row, its in rows)
    held = {cell: plain_items(structure(cell)) or [cell] for cell in set(column.cells)}
    asked = set(map(label_key, (*hints.positive_label, *hints.negative_label)))
    if any(len(its) > 1 and label_key(cell) in asked for cell, its in held.items()):
        return column
    truths = {label_key(label) for its in held.values() for label in its} <= TRUTHS.keys()
    if truths and not (hints.names_sides or any(word in column.name.lower() for word in _VOTE_WORDS)):
        return column
    if not any(len(set(its)) < len(its) or (truths and len(its) > 1) for its in held.values()):
        return column
    return column.with_cells((row, label) for row, cell in column for label in held[cell])


def _are_tags(column: Column) -> bool:
    is_plain = not (column.has_lists or column.is_yes_or_no or are_scores(column))
    return is_plain and len(set(column)) == len(column.cells)
