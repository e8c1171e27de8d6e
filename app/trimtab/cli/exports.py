"""`trimtab export` saves a version as one file, and `trimtab import` gives that file to a server."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from trimtab.cli.calling import AsJson, Key, Url, Wait, calling, watch
from trimtab.cli.concepts import describe
from trimtab.cli.output import print_json, say
from trimtab.client.client import DEFAULT_URL


def export_concept(
    name: Annotated[str, typer.Argument(help="NAME, or NAME@VERSION.")],
    file: Annotated[
        Path | None, typer.Argument(dir_okay=False, help="Left out, NAME-VERSION.trimtab.")
    ] = None,
    format: Annotated[
        Literal["trimtab", "gguf"] | None,
        typer.Option(
            help="gguf is a control vector for llama.cpp, and the default for a file of that suffix."
        ),
    ] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Save a version whole: its sentences, detector, threshold, experts and levels."""
    with calling(url, key, as_json) as client:
        concept = client.concept(name)
        format = format or ("gguf" if file and file.suffix.lower() == ".gguf" else "trimtab")
        file = file or Path(Path(f"{concept.name}-{concept.version}.{format}").name)
        client.export_concept(concept.reference, file, format=format)
        if as_json:
            return print_json({"name": concept.name, "version": concept.version, "file": str(file)})
        return say(f"Saved {concept.reference} as {file}.")


def import_concept(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="From `trimtab export`.")],
    name: Annotated[str | None, typer.Option(help="Left out, the name in the file.")] = None,
    activate: Annotated[bool, typer.Option(help="Make the version the active one.")] = True,
    wait: Wait = True,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Add an exported version to this server. On other models, it is learned again from its sentences."""
    with calling(url, key, as_json) as client:
        concept = client.import_concept(file, name, activate=activate, wait=False)
        if wait and concept.status != "ready":
            concept = watch(client, concept, concept.reference)
        return print_json(concept) if as_json else describe(concept)
