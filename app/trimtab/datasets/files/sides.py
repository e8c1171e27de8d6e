"""Split a table into its positive and negative sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trimtab.datasets.files import prodigy
from trimtab.datasets.files.cells import as_text, plain_items, structure
from trimtab.datasets.files.columns import ask, is_guess, label_column, named, side_columns, text_column
from trimtab.datasets.files.hints import Hints, counted
from trimtab.datasets.files.labels import sides_of_labels
from trimtab.datasets.files.report import Report
from trimtab.datasets.files.scores import sides_of_scores
from trimtab.datasets.files.table import LABEL_NAMES, SAMPLE, Column, Table, label_key
from trimtab.datasets.files.votes import DISAGREE, as_votes, by_text, majority
from trimtab.errors import UnclearFile, UnreadableFile


def both_sides(table: Table, hints: Hints, report: Report) -> tuple[list[str], list[str] | None]:
    """Return a table's positives and negatives. The negatives are None if the file has no place for any."""
    positive, negative = side_columns(table, hints)
    if positive:
        report.positive_column, report.negative_column = _names(positive), _names(negative)
        _account(table, positive + negative, report)
        return texts_of(positive), texts_of(negative) if negative else None
    text = text_column(table, hints, report)
    sentences = texts_of([text], hints.names_text)
    if not (label := label_column(table, text, hints)):
        _account(table, [text], report)
        return sentences, None
    answers = prodigy.answer_column(table)
    _account(table, [text], report, label, answers)
    sides = sides_by_row(table, text, label, hints, report)
    if is_guess(label, table, hints):
        report.warnings.append(
            f"Its column {label.name!r} was taken for the labels. Check that it holds them."
        )

    positives: list[str] = []
    negatives: list[str] = []
    tied = set[str]()
    for row, sentence in zip(text.rows, sentences, strict=True):
        if isinstance(side := sides.get(row, "no label"), str):
            report.skip(row, side)
            tied.update([sentence] if side == DISAGREE else [])
        else:
            (positives if side else negatives).append(sentence)
    if tied:
        report.warnings.append(f"{counted(len(tied), 'text')} had tied votes, and so got no label.")
    if answers:  # a text comes once for each label that it was offered under
        accepted = set(positives) if len(label.labels) > 1 and label is not answers else set()
        negatives = [sentence for sentence in negatives if sentence not in accepted]
    return positives, negatives if negatives or report.negative_label else None


def sides_by_row(
    table: Table, text: Column, label: Column, hints: Hints, report: Report
) -> Mapping[int, bool | str]:
    """Map a row's number to whether it is positive, or to why it is neither. Unlabelled rows are left out."""
    if label is text or not label.cells or label.has_objects:
        raise UnclearFile(
            f"Its column {label.name!r} holds no labels that can be read. If every row is positive, set "
            f"positive_column to {text.name!r}.",
            field="label_column",
        )
    report.label_column, report.positive_from = label.name, hints.positive_from
    if answers := prodigy.answer_column(table):
        return _answered(label, answers, hints, report)
    return by_text(text, _labelled(as_votes(label, hints), hints, report))


def one_side(table: Table, hints: Hints, positive: bool, report: Report) -> list[str]:
    """Return the sentences of a file that was sent as the positives, or as the negatives."""
    field = "positive_column" if positive else "negative_column"
    if columns := [named(table, field, name) for name in getattr(hints, field)]:
        setattr(report, field, _names(columns))
    else:
        columns = [text_column(table, hints, report)]
        known = [*table.known_labels, prodigy.answer_column(table)]
        for other in (one for one in table.columns.values() if one.key in LABEL_NAMES or one in known):
            if other not in columns and len(other.labels) > 1:
                raise UnclearFile(
                    f"Its column {other.name!r} has several labels. Send it as file, or to take every row, "
                    f"set {field} to {columns[0].name!r}.",
                    field=field,
                )
    _account(table, columns, report)
    return texts_of(columns, hints.names_text or bool(getattr(hints, field)))


def every_text(table: Table, hints: Hints, report: Report) -> list[str]:
    """Return the sentences of a file that was sent as a pile."""
    _account(table, [column := text_column(table, hints, report)], report)
    return texts_of([column], hints.names_text)


def _labelled(label: Column, hints: Hints, report: Report, offered: bool = False) -> Mapping[int, bool | str]:
    """Map each row's number to whether it is positive, or to the reason why it is skipped."""
    if hints.positive_from is None:
        sides, otherwise = sides_of_labels(label, hints, report, offered), "another label"
    else:
        sides, otherwise = sides_of_scores(label, hints.positive_from), "no label"
    return majority((row, sides.get(cell, otherwise)) for row, cell in label) | label.withheld


def _answered(label: Column, answers: Column, hints: Hints, report: Report) -> Mapping[int, bool | str]:
    """Do as `_labelled` for Prodigy's export, where each row's label was accepted, rejected or ignored."""
    said = dict(zip(answers.rows, map(label_key, answers.cells), strict=True))
    if label is not answers:
        ticked = label.key == "accept"
        by_label = _labelled(label, hints, report, offered=not ticked)
        return {row: prodigy.side(said.get(row), side, ticked) for row, side in by_label.items()}
    positive = hints.positive_label or ["accept"]
    negative = hints.negative_label or sorted(answers.labels - {"ignore", *map(label_key, positive)})
    sides = _labelled(label, replace(hints, positive_label=positive, negative_label=negative), report, True)
    asked = "ignore" in map(label_key, (*positive, *negative))
    return {row: "ignored" if said[row] == "ignore" and not asked else side for row, side in sides.items()}


def texts_of(columns: Sequence[Column], chosen: bool = True) -> list[str]:
    """Return a sentence for each cell, with conversations and lists of tokens turned into text.

    Other JSON stays as it is only in a column of strings that the upload chose.
    """
    sentences = []
    for column in columns:
        sample = column.cells[:SAMPLE]
        if column.has_objects:
            raise UnclearFile(f"Its column {column.name!r} holds lists of objects or of lists, and no text.")
        if not (column.has_lists or 2 * sum(structure(cell) is not None for cell in sample) > len(sample)):
            sentences += column.cells
            continue
        for row, cell in column:
            text = cell if (value := structure(cell)) is None else as_text(value)
            if text is None and column.has_lists and plain_items(value):
                raise UnclearFile(f"Row {row} of its column {column.name!r} holds numbers, and no text.")
            if text is None and not chosen:
                advice = "That learns the JSON itself. To read its fields, save the file as JSON Lines."
                raise ask(f"Row {row} holds JSON where text is expected.", "text_column", [column], advice)
            sentences.append(cell if text is None else text)
    return sentences


def _account(table: Table, texts: Sequence[Column], report: Report, *labels: Column | None) -> None:
    """Report the unused columns and the rows without text, and refuse a table with no text at all."""
    report.unused_columns += _names([one for one in table.columns.values() if one not in (*texts, *labels)])
    if not any(column.cells for column in texts):
        raise UnreadableFile(f"Its column {texts[0].name!r} holds no sentence.")
    if all(len(column.rows) < len(table.rows) for column in texts):
        filled = {row for column in texts for row in column.rows}
        for row in table.rows:
            if row not in filled:
                report.skip(row, "no text")


def _names(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]
