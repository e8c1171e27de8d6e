"""Print answers safely: text from a user or a model cannot move the cursor, or be read as markup."""

import json
import re
from collections.abc import Iterable, Sequence

import typer
from pydantic import BaseModel
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """Escape the control characters and direction marks that could change what a terminal shows."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str) -> None:
    """Print a line of the answer to standard output."""
    typer.echo(plain(text))


def note(text: str) -> None:
    """Print a remark to standard error, so that a person sees it and a pipe does not."""
    typer.echo(plain(text), err=True)


def print_json(answer: object) -> None:
    def as_sent(model: BaseModel) -> object:
        return model.model_dump(mode="json", exclude_unset=True)

    typer.echo(json.dumps(answer, default=as_sent))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*heading, box=None, pad_edge=False)
    for row in rows:
        table.add_row(
            *(Text(figure(cell) if isinstance(cell, float | None) else plain(str(cell))) for cell in row)
        )
    console = Console()
    Console(width=console.width if console.is_terminal else 10_000).print(table)


def excerpt(text: str) -> str:
    """The start of a text, on one line."""
    return " ".join(text.split())[:100]


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def gap_scope(top_k: int) -> str:
    """Return the sentence that says which tokens the gaps were measured over."""
    if not top_k:
        return "Gaps are over all tokens."
    effect = "about twice" if top_k == 10 else "wider than"
    return f"Gaps are within the top {top_k} tokens, which makes them {effect} the model's own."
