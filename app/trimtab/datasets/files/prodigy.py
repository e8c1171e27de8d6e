"""Read Prodigy's export, in which a row's `answer` says whether its label is right."""

from trimtab.datasets.files.table import Column, Table

ANSWERS = {"accept", "reject", "ignore"}


def answer_column(table: Table) -> Column | None:
    """Return the column of Prodigy's answers, or None if the table is not Prodigy's."""
    found = (one for one in table.columns.values() if one.key == "answer" and not one.is_prose)
    return next((one for one in found if one.cells and one.labels <= ANSWERS), None)


def label_column(table: Table, answers: Column) -> Column | None:
    """Choose the column of labels: the ticked options, or else the offered label, or else the answers.

    It is None if the answers are about spans.
    """
    prefix = answers.name.removesuffix("answer")
    ticked, offered = (table.columns.get(prefix + name) for name in ("accept", "label"))
    return ticked or offered or (None if f"{prefix}spans" in table.columns else answers)


def side(answer: str | None, labelled: bool | str, ticked: bool) -> bool | str:
    """Return whether a row is positive, or why it is skipped.

    `labelled` is the same by its label alone. Rejecting the concept's label makes a negative. Rejecting
    another label, or a ticked choice, says nothing about the concept.
    """
    if answer == "accept":
        return labelled
    if answer == "reject":
        return False if labelled is True and not ticked else "rejected"
    return "ignored" if answer else "no label"
