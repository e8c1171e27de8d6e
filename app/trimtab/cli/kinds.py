"""The commands that make a concept without sentences: `classifier`, `terms`, `pattern` and `entities`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli.calling import AsJson, Key, Url, calling
from trimtab.cli.concepts import describe
from trimtab.cli.learn import Activate
from trimtab.cli.output import print_json
from trimtab.client.client import DEFAULT_URL

_Name = Annotated[str, typer.Argument(help="The concept. An old name gets a new version.")]


def classifier(
    name: _Name,
    model: Annotated[str, typer.Argument(help="A sequence classifier that the server allows.")],
    label: Annotated[str, typer.Argument(help="One of its labels.")],
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Make a concept of a classifier's label."""
    with calling(url, key, as_json) as client:
        concept = client.add_classifier(name, model, label, activate=activate)
        return print_json(concept) if as_json else describe(concept)


def terms(
    name: _Name,
    words: Annotated[list[str] | None, typer.Argument(metavar="[TERM]...", help="Words or phrases.")] = None,
    file: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="More, one to a line, in UTF-8. # begins a comment."),
    ] = None,
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Make a concept of a list of words and phrases."""
    with calling(url, key, as_json) as client:
        lines = map(str.strip, file.read_text("utf-8-sig").splitlines()) if file else ()
        listed = [line for line in lines if line and line.split()[0].strip("#")]
        concept = client.add_terms(name, [*(words or ()), *listed], activate=activate)
        return print_json(concept) if as_json else describe(concept)


def pattern(
    name: _Name,
    expression: Annotated[str, typer.Argument(help="In RE2's syntax. Begin with (?i) to ignore case.")],
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Make a concept of a regular expression."""
    with calling(url, key, as_json) as client:
        concept = client.add_pattern(name, expression, activate=activate)
        return print_json(concept) if as_json else describe(concept)


def entities(
    name: _Name,
    kinds: Annotated[list[str], typer.Argument(help="Any of: card, email, phone, iban, ip, secret, person.")],
    activate: Activate = True,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Make a concept of some kinds of personal data."""
    with calling(url, key, as_json) as client:
        concept = client.add_entities(name, kinds, activate=activate)
        return print_json(concept) if as_json else describe(concept)
