"""Which labels are positive. Only those that say so themselves, such as TRUE, yes and 1, need no hint."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from trimtab.datasets.files.hints import Hints, counted, question
from trimtab.datasets.files.table import TRUTHS, Column, label_key
from trimtab.errors import UnclearFile


def sides_of_labels(column: Column, hints: Hints) -> dict[str, bool]:
    """By the label as it is written. One that is on neither side is left out."""
    written = Counter(column.cells)
    truths = {TRUTHS.get(label_key(label)) for label in written}
    yes_or_no = None not in truths

    def meaning(label: str) -> object:
        return TRUTHS.get(label_key(label)) if yes_or_no else label_key(label)

    kinds: dict[object, list[str]] = {}
    for label, _ in written.most_common():
        kinds.setdefault(meaning(label), []).append(label)
    found = {same[0]: counted(sum(written[label] for label in same), "row") for same in kinds.values()}

    def chosen(field: str, asked: Sequence[str]) -> set[object]:
        if unknown := [label for label in asked if meaning(label) not in kinds]:
            raise question(f"Its column {column.name!r} has no label {unknown[0]!r}.", field, found)
        return set(map(meaning, asked))

    positive = chosen("positive_label", hints.positive_label)
    negative = chosen("negative_label", hints.negative_label)
    if positive & negative:
        raise UnclearFile("A label is both a positive_label and a negative_label.", field="negative_label")
    if not positive:
        denies = re.match(
            r"(is )?(neg|negative|no|non|not)\b", column.key
        )  # so its yes may be the concept's no
        if denies or not (yes_or_no and True in truths and True not in negative):
            raise _which_is_positive(column, found)
        positive = {True}
    if not negative:
        negative = kinds.keys() - positive
        if len(kinds) > 2 and negative:
            rest = {same[0]: found[same[0]] for kind, same in kinds.items() if kind in negative}
            advice = "Repeat it for several. Rows with any other label are skipped."
            raise question(
                f"Its column {column.name!r} has {len(kinds)} labels.", "negative_label", rest, advice
            )
    return {label: kind in positive for kind in positive | negative for label in kinds[kind]}


def _which_is_positive(column: Column, found: Mapping[str, str]) -> UnclearFile:
    advice = "Set negative_label too. Each may be repeated." if len(found) > 2 else ""
    return question(
        f"It is not said which label in its column {column.name!r} is positive.",
        "positive_label",
        found,
        advice,
    )
