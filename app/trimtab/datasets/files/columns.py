"""Choose a table's columns: the one with the text, the one with the labels, or those of each side."""

import re
from collections.abc import Iterable, Sequence

from trimtab.datasets.files import prodigy
from trimtab.datasets.files.hints import Hints, question
from trimtab.datasets.files.scores import are_numbers, are_scores, score
from trimtab.datasets.files.table import (
    LABEL_NAMES,
    LOOSE_TEXT_NAMES,
    SAMPLE,
    SIDE_NAMES,
    TEXT_NAMES,
    TOKEN_NAMES,
    TRUTHS,
    Column,
    Table,
    is_date,
    name_key,
)
from trimtab.errors import UnclearFile

_MOST_LABELS = 20
_ANNOTATION_NAMES = {"annotation", "annotations", "categories", "cats", "entities", "spans"}
_MORE_TEXT_NAMES = {"body", "prompt", "messages", "conversations", "full text"}
_LINK = re.compile(r"\w+://\S+|[^@\s]+@[^@\s]+")
_ADDRESS = re.compile(r"(address|street|url|link|permalink|agent string|user agent)$")
_PERSON = re.compile(r"(name|author|sender|\bfrom|\bto|\bby|user|e-?mail|city|location|kind|type)$")
_JUDGEMENT = re.compile(
    r"label|class|gold|truth|annotat|verdict|judg|sentiment|positive|negative|flag|violat|toxic|spam|hate|"
    r"abus|offens|harass|insult|threat|sexis|racis|profan|obscen|nsfw|harm|safe|relevant|^y$"
)
_STATE = re.compile(
    r"\b(public|private|internal|verified|edited|deleted|pinned|archived|active|read|seen|sent|bot|admin|"
    r"anonymous|published|resolved|closed|locked|retweet|reply|inbound|outgoing|premium|subscribed)\b"
)


def named(table: Table, field: str, name: str) -> Column:
    """Find the column that the upload names in `field`: exactly, or else loosely, as by `name_key`."""
    if name in table.columns:
        return table.columns[name]
    found = [column for column in table.columns.values() if name_key(column.name) == name_key(name)]
    found = found or [column for column in table.columns.values() if column.key == name_key(name)]
    if len(found) != 1:
        raise ask(
            f"It has {'more than one' if found else 'no'} column {name!r}.", field, table.columns.values()
        )
    return found[0]


def side_columns(table: Table, hints: Hints) -> tuple[list[Column], list[Column]]:
    """Return the columns of positives and of negatives. Both lists are empty unless a side has its own."""
    if hints.positive_column or hints.negative_column:
        if not hints.positive_column:
            raise ask("It is not said which column is positive.", "positive_column", table.columns.values())
        positive = [named(table, "positive_column", name) for name in hints.positive_column]
        return positive, [named(table, "negative_column", name) for name in hints.negative_column]
    if hints.text_column or hints.label_column or hints.names_sides:
        return [], []

    def sides(column: Column) -> set[bool]:
        parts = map(name_key, column.name.split("."))
        return {SIDE_NAMES[part] for part in parts if part in SIDE_NAMES}

    columns = [column for column in table.columns.values() if not column.is_id]
    if any(column.key in TEXT_NAMES and not sides(column) and column.is_prose for column in columns):
        return [], []
    positive, negative = ([one for one in columns if sides(one) == {side}] for side in (True, False))
    others = [column for column in columns if not sides(column)]
    if not (positive or negative) or any(one.cells and one.is_yes_or_no for one in positive + negative):
        return [], []
    if len(positive) != 1 or len(negative) > 1:
        raise ask("It is not clear which column is positive.", "positive_column", columns)
    if others and not negative:
        advice = "If none is, set positive_column alone."
        raise ask(
            "It is not clear which column is negative.",
            "negative_column",
            others,
            advice,
            positive_column=positive[0].name,
        )
    return positive, negative


def text_column(table: Table, hints: Hints) -> Column:
    """Choose the column of sentences, by the hint, its name or its contents. Ask if that is unclear."""
    if hints.text_column:
        return named(table, "text_column", hints.text_column)
    label = named(table, "label_column", hints.label_column) if hints.label_column else None
    columns = [column for column in table.columns.values() if column is not label]
    usable = [column for column in columns if column not in table.known_labels]
    found = text_candidates(usable)
    found += [column for column in usable if column.part_of in found and column not in found]
    if len(found) == 1 and not found[0].part_of:
        return found[0]
    advice = "If each side has a column of its own, set positive_column and negative_column instead."
    raise ask("It is not clear which column holds the text.", "text_column", [*found, *columns], advice)


def text_candidates(columns: Sequence[Column], words: bool = True) -> list[Column]:
    """The columns that are named as text, or else hold sentences, or else, with `words`, hold any letters."""
    own = [one for one in columns if one.origin == "row" and not one.has_objects]
    if plain := [column for column in own if column.key in TEXT_NAMES]:
        return plain
    own = [column for column in own if (words and len(columns) == 1) or not _is_metadata(column)]
    return [*filter(_holds_text, own)] or [one for one in own if words and one.cells and _could_be_words(one)]


def is_named_as_text(candidates: Sequence[Column]) -> bool:
    return len(candidates) == 1 and candidates[0].key in TEXT_NAMES | LOOSE_TEXT_NAMES | _MORE_TEXT_NAMES


def label_column(table: Table, text: Column, hints: Hints) -> Column | None:
    """Choose the column of labels, or return None if every row is positive. Ask if that is unclear."""
    if hints.label_column:
        return named(table, "label_column", hints.label_column)
    others = [column for column in table.columns.values() if column is not text]
    answers = prodigy.answer_column(table)
    if answers and (known := prodigy.label_column(table, answers)):
        return known
    votes = [column for column in others if column.origin == "votes"]
    others = [column for column in others if column.origin in ("row", "ancestor")]
    found = table.known_labels or [column for column in others if column.key in LABEL_NAMES]
    is_sure = bool(found) or hints.names_sides
    talk = text.part_of or text
    others = [one for one in others if one.cells and not one.is_id and talk not in (one, one.part_of)]
    labelled = hints.names_sides
    if hints.positive_from is not None:
        found = list(filter(are_numbers, found)) or list(filter(are_numbers, others)) or found
    elif not found and len(others) == 1 and ((labelled and not others[0].is_prose) or _splits(others[0])):
        found = others
    elif not found:
        found = [column for column in others if _could_be_labels(column)]
        if len(others) > 1:  # a flag that is always set may be about anything
            found = [column for column in found if not all(map(TRUTHS.get, column.labels))]
        # Beside a column of scores, a flag need not be the label, so both become candidates.
        if not labelled and any(len(column.labels) > 1 for column in found):
            found += [column for column in others if column not in found and _holds_scores(column)]
    if (
        len(found) == 1
        and found[0] is not answers
        and (is_sure or not _is_mere_flag(found[0], others, hints))
    ):
        return found[0]
    if labelled and not (found or others or votes):
        field = "positive_label" if hints.positive_from is None else "positive_from"
        raise UnclearFile(f"It has no column of labels. Leave {field} out.", field=field)
    annotated = answers or votes or any(_ANNOTATION_NAMES.intersection(one.name.split(".")) for one in others)
    if found or labelled or annotated or (others and not hints.text_column):
        advice = f"If every row is positive, set positive_column to {text.name!r} instead."
        raise ask(
            "It is not clear which column holds the labels.",
            "label_column",
            [*votes, *(found or others)],
            advice,
            text_column=text.name,
        )
    return None


def _is_mere_flag(column: Column, others: Sequence[Column], hints: Hints) -> bool:
    """Whether a column of yes and no may be about something else than the concept, as `public` is."""
    key, concept = column.key, name_key(hints.concept.replace("-", " "))
    if not column.is_yes_or_no or _JUDGEMENT.search(key) or (concept and concept[:5] in key):
        return False
    return bool(_STATE.search(key)) or (len(others) > 1 and not re.match(r"(is|has) |.*\?$", key))


def _is_metadata(column: Column) -> bool:
    """Whether it holds dates, names or addresses."""
    cells = column.cells[:SAMPLE]
    if not cells or column.key in LOOSE_TEXT_NAMES or column.has_lists:
        return False
    is_short = 2 * sum(cell.count(" ") < 4 for cell in cells) > len(cells)
    if _ADDRESS.search(column.key) or (is_short and _PERSON.search(column.key)):
        return True
    return _has_dates_or_names(column)


def _has_dates_or_names(column: Column) -> bool:
    cells = column.cells[:SAMPLE]
    return sum(is_date(one) or _is_name(one) or bool(_LINK.fullmatch(one)) for one in cells) > 0.8 * len(
        cells
    )


def _is_name(cell: str) -> bool:
    return cell.istitle() and 1 <= cell.count(" ") <= 2 and cell[-1] not in ".!?"


def _holds_text(column: Column) -> bool:
    if column.has_lists:
        return column.key in TOKEN_NAMES | LOOSE_TEXT_NAMES
    # A CSV spells a list of labels as text.
    is_list = column.key in LABEL_NAMES and all(cell[0] == "[" for cell in column.cells[:SAMPLE])
    return (column.is_prose and not is_list) or column.key in LOOSE_TEXT_NAMES


def _splits(column: Column) -> bool:
    """Return whether a column holds scores between 0 and 1, on both sides of 0.5."""
    scores = [score(cell) or 0 for cell in column.cells] if are_scores(column) else [0]
    return 0 <= min(scores) < 0.5 <= max(scores) <= 1


def _could_be_words(column: Column) -> bool:
    has_letters = any(character.isalpha() for cell in column.cells[:SAMPLE] for character in cell)
    return has_letters and not (column.is_yes_or_no or column.is_id or column.key in LABEL_NAMES)


def _could_be_labels(column: Column) -> bool:
    if column.has_objects or (column.is_prose and len(column.cells) > SAMPLE):  # without reading it all
        return False
    if column.key.split()[-1:] == ["id"] or (_PERSON.search(column.key) and _has_dates_or_names(column)):
        return False
    if all(is_date(cell) and len(cell) > 7 for cell in column.cells[:SAMPLE]):
        return False
    few = min(max(_MOST_LABELS, len(column.cells) // 50), len(column.cells) - 1)
    return column.is_yes_or_no or len(column.labels) == 2 or 2 < len(column.labels) <= few


def _holds_scores(column: Column) -> bool:
    return all(re.fullmatch(r"[01]([.,]\d+)?|\d[.,]?\d*e-\d+", cell) for cell in column.cells[:SAMPLE])


def ask(problem: str, field: str, columns: Iterable[Column], advice: str = "", **facts: str) -> UnclearFile:
    """Build the error that asks the user to set `field` to one of these columns, each with a few values."""

    def note(column: Column) -> str:
        some = list(dict.fromkeys(column.cells[:SAMPLE]))[:3]
        return f"such as {', '.join(repr(cell[:40]) for cell in some)}" if some else "empty"

    notes = {one.name: note(one) for one in columns}
    return question(problem, field, notes, advice, **facts)
