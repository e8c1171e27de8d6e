"""Choose a table's columns: the one with the text, the one with the labels, or those of each side."""

import re
from collections.abc import Iterable, Sequence

from trimtab.datasets.files import prodigy
from trimtab.datasets.files.cells import NO_LABELS
from trimtab.datasets.files.hints import Hints, counted, question
from trimtab.datasets.files.report import Report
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
    are_times,
    is_date,
    name_key,
)
from trimtab.errors import UnclearFile

_MOST_LABELS = 20
_ANNOTATION_NAMES = {"annotation", "annotations", "categories", "cats", "entities", "spans"}
_TEXT_NAME = re.compile(
    r"((comment|message|tweet|post|review|full) )?(text|body|contents?|message|msg|comment)|prompt|messages|"
    r"conversations"
)
SAID = re.compile(r"text\b|\b(body|contents?|message|comment|description)\b")
"""A name that may mean what somebody wrote."""
_ASIDE = re.compile(r"(title|subject|topic|summary|name|bio|notes?|reason|rationale|explanation)$")
_LINK = re.compile(r"\w+://\S+|[^@\s]+@[^@\s]+")
_ADDRESS = re.compile(r"(address|street|url|link|permalink|agent string|user agent)$")
_PERSON = re.compile(r"(name|author|sender|\bfrom|\bto|\bby|user|e-?mail|city|location|kind|type)$")
_WHO = re.compile(r"\b(author|sender|from|user|creator|owner|annotator|rater|worker)( ?name)?($|\.)")
_PREDICTED = re.compile(r"predict|suggest", re.IGNORECASE)
_JUDGEMENT = re.compile(
    r"label|class|gold|truth|annotat|verdict|judg|sentiment|positive|negative|flag|violat|toxic|spam|hate|"
    r"abus|offens|harass|insult|threat|sexis|racis|profan|obscen|nsfw|harm|unsafe|safety|relevant|^y$"
)
_STATE = re.compile(
    r"\b(public|private|internal|verified|edited|deleted|pinned|archived|active|read|seen|sent|bot|admin|"
    r"anonymous|published|resolved|closed|locked|retweet|reply|inbound|outgoing|premium|subscribed|"
    r"escalated|hidden|starred|liked|favou?rited?|forwarded|solved|finished|attachments?|media|"
    r"count|likes|replies|retweets|shares|upvotes|safe|approved|allowed|clean|ok|acceptable|appropriate)\b"
)


def named(table: Table, field: str, name: str) -> Column:
    """Find the column that the upload names in `field`: exactly, or else loosely, as by `name_key`."""
    if name in table.columns:
        return table.columns[name]
    found = [column for column in table.columns.values() if name_key(column.name) == name_key(name)]
    end = f".{name_key(name)}"
    found = found or [column for column in table.columns.values() if name_key(column.name).endswith(end)]
    if len(found) != 1:
        problem = f"It has {'more than one' if found else 'no'} column {name!r}."
        raise ask(problem, field, table.columns.values())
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
        problem = "It is not clear which column is negative."
        raise ask(problem, "negative_column", others, advice, positive_column=positive[0].name)
    return positive, negative


def text_column(table: Table, hints: Hints, report: Report) -> Column:
    """Choose the column of sentences, by the hint, its name or its contents. Ask if that is unclear."""
    text = named(table, "text_column", hints.text_column) if hints.text_column else _plain_text(table, hints)
    report.text_column = text.name
    for other in () if hints.text_column else table.columns.values():
        if other is not text and other.origin == "row" and not other.has_objects and _is_lost(other, text):
            report.warnings.append(
                f"It also has {counted(len(other.cells), 'text')} in {other.name!r}, which it did not read."
            )
    return text


def _is_lost(other: Column, text: Column) -> bool:
    """Whether it holds more of what people wrote: as a list, in another object, or in place of the text."""
    is_nested = other.name.count(".") > text.name.count(".") and is_named_as_text(other)
    return _long_share(other) > 0.3 and (
        other.has_lists or is_nested or set(other.rows).isdisjoint(text.rows)
    )


def _plain_text(table: Table, hints: Hints) -> Column:
    label = named(table, "label_column", hints.label_column) if hints.label_column else None
    columns = [column for column in table.columns.values() if column is not label]
    usable = [column for column in columns if column not in table.known_labels]
    found = text_candidates(usable)
    found += [column for column in usable if column.part_of in found and column not in found]
    if len(found) == 1 and not found[0].part_of:
        return found[0]
    advice = "If each side has a column of its own, set positive_column and negative_column instead."
    problem = "It is not clear which column holds the text."
    raise ask(problem, "text_column", [*likeliest(found), *columns], advice)


def text_candidates(columns: Sequence[Column], words: bool = True) -> list[Column]:
    """The columns that are named as text, or else hold sentences, or else, with `words`, hold any letters."""
    own = [one for one in columns if one.origin == "row" and not one.has_objects]
    if plain := [column for column in own if column.key in TEXT_NAMES]:
        depth = min(one.name.count(".") for one in plain)  # `flair.text` is less likely than `body`
        outer = [one for one in own if one.name.count(".") < depth]
        return [one for one in outer if is_named_as_text(one) and one.is_prose] + plain
    own = [column for column in own if (words and len(columns) == 1) or not _is_metadata(column)]
    found = [*filter(_holds_text, own)]
    if found and all(_ASIDE.search(one.key) for one in found):  # the text may be mostly short, or repeated
        found += [one for one in own if one not in found and _long_share(one) > 0.1]
    return found or [one for one in own if words and one.cells and _could_be_words(one)]


def is_named_as_text(column: Column) -> bool:
    return column.key in TEXT_NAMES | LOOSE_TEXT_NAMES or bool(_TEXT_NAME.fullmatch(column.key))


def likeliest(texts: Iterable[Column]) -> list[Column]:
    """Sort columns of text for a question: telling names go first, and titles, rare texts and HTML last."""

    def doubts(column: Column) -> tuple[int, ...]:
        is_html = any(re.search(r"</\w+>|<br|&#?\w+;", cell) for cell in column.cells[:SAMPLE])
        is_said = bool(SAID.search(column.key))
        return bool(_ASIDE.search(column.key)), not is_said, is_said and is_html, -len(column.cells), is_html

    return sorted(texts, key=doubts)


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
    titled = [column for column in others if column.key in LABEL_NAMES]
    found = table.known_labels or [one for one in titled if not _is_in_doubt(one, hints)]
    is_sure = (labelled := hints.names_sides) or bool(found)
    talk = text.part_of or text
    others = [one for one in others if one.cells and not one.is_id and talk not in (one, one.part_of)]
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
    is_plain = len(found) == 1 and (is_sure or not (titled or _is_mere_flag(found[0], others, hints)))
    if is_plain and found[0] is not answers:
        return found[0]
    if labelled and not (found or others or votes):
        field = "positive_label" if hints.positive_from is None else "positive_from"
        raise UnclearFile(f"It has no column of labels. Leave {field} out.", field=field)
    annotated = answers or votes or any(_ANNOTATION_NAMES.intersection(one.name.split(".")) for one in others)
    if found or titled or labelled or annotated or (others and not hints.text_column):
        advice = f"If every row is positive, set positive_column to {text.name!r} instead."
        offered = sorted([*votes, *(found or others)], key=lambda one: _label_doubts(one, hints))
        problem = "It is not clear which column holds the labels."
        raise ask(problem, "label_column", offered, advice, text_column=text.name)
    return None


def is_guess(label: Column, table: Table, hints: Hints) -> bool:
    """Whether a flag was taken for the labels among other columns, with nothing in its name to say so."""
    is_said = (
        hints.label_column or hints.names_sides or label.key in LABEL_NAMES or label in table.known_labels
    )
    return not is_said and len(table.columns) > 2 and label.is_yes_or_no and _label_doubts(label, hints)[2]


def _is_in_doubt(column: Column, hints: Hints) -> bool:
    """Whether a column that is named as labels holds objects, a model's predictions, or only empty lists."""
    is_empty = column.has_lists and column.labels == {NO_LABELS} and not hints.names_sides
    return column.has_objects or is_empty or bool(_PREDICTED.search(column.name))


def _label_doubts(column: Column, hints: Hints) -> tuple[bool, bool, bool]:
    """Whether it holds objects or guesses, whether it names people, and whether its name tells nothing."""
    concept = name_key(hints.concept.replace("-", " "))
    tells = _JUDGEMENT.search(column.key) or (concept and concept[:5] in column.key)
    is_who = _WHO.search(name_key(column.name)) and (not tells or column.key == "annotator")
    return _is_in_doubt(column, hints), bool(is_who), not tells


def _is_mere_flag(column: Column, others: Sequence[Column], hints: Hints) -> bool:
    """Whether a column of few values may be about something else than the concept, as `public` is."""
    _, is_who, is_vague = _label_doubts(column, hints)
    if is_who or not (column.is_yes_or_no and is_vague):
        return is_who
    is_question = re.match(r"(is|has) |.*\?$", column.key)
    return bool(_STATE.search(column.key)) or (len(others) > 1 and not is_question)


def _is_metadata(column: Column) -> bool:
    """Whether it holds dates, names or addresses."""
    cells = column.cells[:SAMPLE]
    if not cells or column.has_lists:
        return False
    if is_named_as_text(column):  # `comments` may be their number, and `tweet` its address
        return all(cell.isdigit() or _LINK.fullmatch(cell) for cell in cells)
    is_short = 2 * sum(cell.count(" ") < 4 for cell in cells) > len(cells)
    if _ADDRESS.search(column.key) or (is_short and _PERSON.search(column.key)):
        return True
    return _has_dates_or_names(column)


def _has_dates_or_names(column: Column) -> bool:
    cells = column.cells[:SAMPLE]
    found = sum(is_date(one) or _is_name(one) or bool(_LINK.fullmatch(one)) for one in cells)
    return found > 0.8 * len(cells)


def _is_name(cell: str) -> bool:
    return cell.istitle() and 1 <= cell.count(" ") <= 2 and cell[-1] not in ".!?"


def _holds_text(column: Column) -> bool:
    if column.has_lists:
        is_said = column.key not in LABEL_NAMES and _long_share(column) > 0.3
        return is_said or (column.key in TOKEN_NAMES | LOOSE_TEXT_NAMES and column.labels != {NO_LABELS})
    # A CSV spells a list of labels as text.
    is_list = column.key in LABEL_NAMES and all(cell[0] == "[" for cell in column.cells[:SAMPLE])
    is_chat = is_named_as_text(column) and len(set(column.cells[:SAMPLE])) > 2  # which may be mostly "lol"
    return (column.is_prose and not is_list) or is_chat or column.key in LOOSE_TEXT_NAMES


def _long_share(column: Column) -> float:
    """The share of its cells that are different, and have five words in a row."""
    cells = column.cells[:SAMPLE]
    return sum(any(run.count(" ") > 3 for run in cell.split('"')) for cell in set(cells)) / max(len(cells), 1)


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
    if are_times(column.cells[:SAMPLE]):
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

    return question(problem, field, {one.name: note(one) for one in columns}, advice, **facts)
