"""Decide which labels are positive. Only obvious ones, such as TRUE, yes and 1, need no hint."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

from trimtab.datasets.files.cells import NO_LABELS, labels_by_cell
from trimtab.datasets.files.hints import Hints, counted, question
from trimtab.datasets.files.report import LISTED, Report
from trimtab.datasets.files.scores import are_scores, ask_for_cut_off
from trimtab.datasets.files.table import LABEL_NAMES, TRUTHS, Column, label_key
from trimtab.errors import UnclearFile

ALL_OTHERS = "*"


class _Labels:
    """A column's labels, grouped by meaning into `kinds`, so that `TRUE` and `yes` are one kind."""

    def __init__(self, column: Column, hints: Hints) -> None:
        self.column = column
        rows = Counter(column.cells)
        held = labels_by_cell(rows, [*hints.positive_label, *hints.negative_label])
        self.several = any(len(labels) > 1 for labels in held.values())
        self.yes_or_no = all(label_key(label) in TRUTHS for labels in held.values() for label in labels)
        self.of_cell = {cell: set(map(self.meaning, labels)) for cell, labels in held.items()}
        self.spellings: dict[object, dict[str, None]] = defaultdict(dict)
        self._rows = Counter[object]()
        for cell, count in rows.most_common():
            self._rows.update(dict.fromkeys(self.of_cell[cell], count))
            for label in held[cell]:
                self.spellings[self.meaning(label)][label] = None
        self.kinds = set(self.spellings)

    def meaning(self, label: str) -> object:
        return TRUTHS.get(label_key(label)) if self.yes_or_no else label_key(label)

    def written(self, kinds: set[object]) -> list[str]:
        """List these kinds' labels as the file spells them, up to the most that a report shows."""
        return sorted(label for kind in kinds & self.kinds for label in self.spellings[kind])[:LISTED]

    def ask(
        self, problem: str, field: str, kinds: set[object], advice: str = "", **facts: str
    ) -> UnclearFile:
        listed = ((kind, rows) for kind, rows in self._rows.most_common() if kind in kinds)
        found = {next(iter(self.spellings[kind])): counted(rows, "row") for kind, rows in listed}
        return question(problem, field, found, advice, **facts)


def sides_of_labels(column: Column, hints: Hints, report: Report, offered: bool = False) -> dict[str, bool]:
    """Map each cell, as it is written, to whether it is positive.

    A cell on neither side is left out. With `offered`, as in Prodigy's export, each row is about its own
    label alone, so another label is a negative only if the upload names it.
    """
    labels = _Labels(column, hints)
    wildcard = ALL_OTHERS in hints.negative_label and ALL_OTHERS not in labels.kinds
    named_negative = [label for label in hints.negative_label if not (wildcard and label == ALL_OTHERS)]
    negative = _chosen(labels, "negative_label", named_negative, hints.corrections)
    one_sided = wildcard or len(labels.kinds) == 1 or labels.kinds <= negative
    any_found = not labels.kinds.isdisjoint(map(labels.meaning, hints.positive_label))
    absent_ok = hints.corrections and (one_sided or any_found)
    positive = _chosen(labels, "positive_label", hints.positive_label, absent_ok)
    if positive & negative:
        raise UnclearFile("A label is both a positive_label and a negative_label.", field="negative_label")
    if not hints.positive_label:
        positive = _plainly_positive(labels, negative, hints, offered, report.text_column or "")

    rest = {kind for kinds in labels.of_cell.values() if not kinds & positive for kind in kinds}
    if wildcard or not (named_negative or offered):
        if not (wildcard or labels.several) and len(labels.kinds) > 2 and rest:
            raise labels.ask(
                f"Its column {column.name!r} has {len(labels.kinds)} labels.",
                "negative_label",
                rest,
                f"Repeat it for several, or set it to {ALL_OTHERS} for all. Other rows are skipped.",
            )
        negative = rest
        _check_decimals(labels, positive, negative)
    report.positive_label, report.negative_label = labels.written(positive), labels.written(negative)
    sided = positive | negative
    return {cell: bool(kinds & positive) for cell, kinds in labels.of_cell.items() if kinds & sided}


def _chosen(labels: _Labels, field: str, asked: Sequence[str], absent_ok: bool) -> set[object]:
    """Return the kinds of the labels that the upload names in `field`, and refuse any that the file lacks.

    With `absent_ok` one may be missing, as corrections need not hold every label. One that is nearly a label
    of the file is still refused, as a typo.
    """
    for label in asked:
        if labels.meaning(label) in labels.kinds:
            continue
        problem = f"Its column {labels.column.name!r} has no label {label!r}."
        keys = map(label_key, labels.written(labels.kinds))
        similar = get_close_matches(label_key(label), keys, cutoff=0.8)
        # "not toxic" is near to "toxic", and is no typo of it.
        is_typo = any(abs(len(other) - len(label_key(label))) <= 1 for other in similar)
        if is_typo or (not absent_ok and len(labels.kinds) != 1):
            raise labels.ask(problem, field, labels.kinds)
        if not absent_ok:
            raise UnclearFile(
                f"{problem} Every row has {labels.written(labels.kinds)[0]!r}, and a new concept needs both "
                "sides. If these rows correct a version, set base."
            )
    return set(map(labels.meaning, asked)) - {None}


def _plainly_positive(
    labels: _Labels, negative: set[object], hints: Hints, offered: bool, text: str
) -> set[object]:
    """Return the positive kinds where the upload names none and they are obvious. Otherwise ask."""
    column, corrections = labels.column, hints.corrections
    if corrections and labels.kinds <= negative:
        return set()
    denies = re.match(r"(is )?(neg|negative|no|non|not)\b", column.key)  # so its yes may be the concept's no
    if labels.yes_or_no and not denies and True not in negative and (True in labels.kinds or corrections):
        return {True}
    if offered and len(labels.kinds) == 1 and not negative:
        return labels.kinds
    if len(labels.kinds) > 2 and are_scores(column):
        raise ask_for_cut_off(column)
    advice = ""
    if len(labels.kinds) > 2 and not (labels.several or offered):
        advice = f"Set negative_label too, to {ALL_OTHERS} for all the others. Each may be repeated."
    elif len(labels.kinds) == 1:
        advice = "If that label is the negative one, set negative_label to it, with the base to correct."
    problem = f"It is not said which label in its column {column.name!r} is positive."
    facts = {} if hints.label_column or offered or column.key in LABEL_NAMES else {"text_column": text}
    if facts:  # the column is a guess
        advice = f"{advice} If every row is positive, set positive_column to {text!r} instead.".strip()
    raise labels.ask(problem, "positive_label", labels.kinds - {NO_LABELS}, advice, **facts)


def _check_decimals(labels: _Labels, positive: set[object], negative: set[object]) -> None:
    """Refuse a cell such as `8,20` if its side depends on whether it is one number or two labels."""
    for cell, kinds in labels.of_cell.items():
        in_doubt = kinds <= negative and len(labels.kinds) > 2 and re.fullmatch(r"\d+,\d+", cell)
        if in_doubt and positive.intersection(map(label_key, cell.split(","))):
            raise UnclearFile(
                f"In its column {labels.column.name!r}, {cell!r} may be one number or two labels. "
                "Set positive_from for numbers, or put ; between labels."
            )
