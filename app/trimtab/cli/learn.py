"""The commands that make concepts: `learn` and `batch` from a file, and `classifier` from a label."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli import files
from trimtab.cli.calling import AsJson, Key, Url, Wait, calling, given, watch
from trimtab.cli.concepts import Prevalence, Rate, describe, tabulate
from trimtab.cli.output import excerpt, note, print_json, say
from trimtab.client import DryRun
from trimtab.client.client import DEFAULT_URL
from trimtab.client.options import BatchOptions, FileOptions, VersionOptions

Activate = Annotated[bool, typer.Option(help="Make the version the active one when it is ready.")]
Description = Annotated[str | None, typer.Option(help="The concept in words.")]
_IfBetter = Annotated[
    bool, typer.Option("--if-better", help="Activate it only if it is no worse than its base.")
]
_Tune = Annotated[bool | None, typer.Option(help="Train a copy of the reader too, which takes minutes.")]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be read, and store nothing.")]


def learn(
    name: Annotated[str, typer.Argument(help="The concept. An old name gets a new version.")],
    file: Annotated[Path | None, typer.Argument(exists=True, dir_okay=False, help=files.FORMATS)] = None,
    negatives: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A file of them; all of FILE is then positive."),
    ] = None,
    base: Annotated[str | None, typer.Option(help="A version to add these to, as corrections.")] = None,
    description: Description = None,
    from_marks: Annotated[
        bool, typer.Option("--from-marks", help="In place of FILE, correct it with the marked decisions.")
    ] = False,
    activate: Activate = True,
    if_better: _IfBetter = False,
    false_positive_rate: Rate = None,
    prevalence: Prevalence = None,
    tune: _Tune = None,
    steering: Annotated[
        bool | None, typer.Option(help="--no-steering learns the detector alone, which is far quicker.")
    ] = None,
    dry_run: _DryRun = False,
    wait: Wait = True,
    text_column: files.TextColumn = None,
    label_column: files.LabelColumn = None,
    positive_label: files.PositiveLabel = None,
    negative_label: files.NegativeLabel = None,
    positive_from: files.PositiveFrom = None,
    positive_column: files.SideColumn = None,
    negative_column: files.SideColumn = None,
    sheet: files.Sheet = None,
    header: files.Header = None,
    sense: files.Sense = None,
    encoding: files.Encoding = None,
    format: files.Format = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Teach the server a concept from a file, a description or moderators' marks."""
    arguments = locals() | {"activate": "if_better" if activate and if_better else activate}
    with calling(url, key, as_json) as client, files.sending(arguments, FileOptions) as options:
        if (file and from_marks) or (not file and (dry_run or negatives or not (from_marks or description))):
            raise ValueError(
                "Give either FILE, or --from-marks or --description without --dry-run and --negatives."
            )
        if not file:
            own = given(**{field: arguments[field] for field in VersionOptions.__annotations__})
            concept = client.learn(name, from_marks=from_marks, wait=False, **own)
        elif dry_run:
            found = client.dry_run(name, file, negatives, **options)
            return print_json(found) if as_json else _preview([found])
        else:
            concept = client.learn_file(name, file, negatives, wait=False, **options)
        for report in concept.read:
            note(files.account(report))
        if wait:
            concept = watch(client, concept, concept.reference)
        return print_json(concept) if as_json else describe(concept)


def batch(
    file: files.File,
    prefix: Annotated[str | None, typer.Option(help="Put before every concept's name.")] = None,
    unnamed: Annotated[str | None, typer.Option(help="A name for labels with no Latin letters.")] = None,
    policy: Annotated[str | None, typer.Option(help="Give this policy a guard for each concept.")] = None,
    activate: Activate = True,
    if_better: _IfBetter = False,
    false_positive_rate: Rate = None,
    prevalence: Prevalence = None,
    tune: _Tune = None,
    steering: Annotated[bool, typer.Option(help="Learn experts and levels too.")] = False,
    dry_run: _DryRun = False,
    wait: Wait = True,
    text_column: files.TextColumn = None,
    label_column: files.LabelColumns = None,
    positive_label: files.PositiveLabel = None,
    negative_label: files.NegativeLabel = None,
    positive_from: files.PositiveFrom = None,
    sheet: files.Sheet = None,
    header: files.Header = None,
    encoding: files.Encoding = None,
    format: files.Format = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Teach a concept for each column of labels in a file, or for each label in its one column."""
    arguments = locals() | {"activate": "if_better" if activate and if_better else activate}
    with calling(url, key, as_json) as client, files.sending(arguments, BatchOptions) as options:
        if dry_run:
            found = client.dry_run_batch(file, **options)
            return print_json({"items": found, "total": len(found)}) if as_json else _preview(found)
        made = client.learn_batch(file, wait=False, **options)
        for concept in made:
            note(f"{concept.name} from {files.account(concept.read[0])}")
        if wait:
            watch(client, made[0], file.name)
            made = [client.wait(concept) for concept in made]
        if as_json:
            return print_json({"items": made, "total": len(made)})
        tabulate(made)
        for concept in made:
            for warning in concept.warnings:
                say(f"{concept.reference}: {warning}")
        return None


def _preview(concepts: list[DryRun]) -> None:
    for found in concepts:
        if len(concepts) > 1:
            say(f"\n{found.name}")
        for report in found.read:
            say(files.account(report))
        for side, examples in found.examples.items():
            say(f"{getattr(found, side)} {side} would be used" + (", such as:" if examples else "."))
            for example in examples:
                say(f"  {excerpt(example)}")
        for warning in found.warnings:
            say(f"Warning: {warning}")
    say("Nothing was stored.")
