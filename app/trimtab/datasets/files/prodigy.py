"""Prodigy's export, in which a row's `answer` says whether its label is right."""

from trimtab.datasets.files.table import Column, Table

ANSWERS = {"accept", "reject", "ignore"}


def answer_column(table: Table) -> Column | None:
    """None unless the table is Prodigy's."""
    found = (one for one in table.columns.values() if one.key == "answer" and not one.is_prose)
    return next((one for one in found if one.cells and one.labels <= ANSWERS), None)


def label_column(table: Table, answers: Column) -> Column | None:
    """The options that were ticked, or else the label that was offered, or else the answers themselves."""
    prefix = answers.name.removesuffix("answer")
    ticked, offered = (table.columns.get(prefix + name) for name in ("accept", "label"))
    return ticked or offered or (None if f"{prefix}spans" in table.columns else answers)


def side(answer: str | None, labelled: bool | str, ticked: bool) -> bool | str:
    """A row's side, or why it is skipped. `labelled` is the same by its label alone.

    To reject the concept's label makes a negative. To reject another, or a choice, says nothing of it.
    """
    if answer == "accept":
        return labelled
    if answer == "reject":
        return False if labelled is True and not ticked else "rejected"
    return "ignored" if answer else "no label"
