"""`trimtab concepts` lists the concepts, or shows one."""

from typing import Annotated

import typer

from trimtab.cli.calling import AsJson, Key, Url, calling
from trimtab.cli.output import figure, print_json, print_table, say
from trimtab.client import Concept
from trimtab.client.client import DEFAULT_URL


def concepts(
    name: Annotated[str | None, typer.Argument(help="Show this one, or NAME@VERSION.")] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List the concepts, or show one."""
    with calling(url, key, as_json) as client:
        if name is not None:
            concept = client.concept(name)
            return print_json(concept) if as_json else describe(concept)
        found = client.concepts()
        if as_json:
            return print_json({"items": found, "total": len(found)})
        return print_table(
            ["Concept", "Status", "Positives", "Negatives", "Held-out AUROC", "Warnings"],
            [
                (c.reference, _status(c), c.positives, c.negatives, c.held_out_auroc, len(c.warnings))
                for c in found
            ],
        )


def describe(concept: Concept) -> None:
    """Print a version's status, counts, quality and warnings."""
    active = " and active" if concept.active else ""
    written = f", {concept.model_written} of them model-written" if concept.model_written else ""
    say(f"{concept.reference} is {_status(concept)}{active}.")
    say(f"Sentences: {concept.positives} positive and {concept.negatives} negative{written}")
    if set(concept.stages.values()) - {"ready"}:
        say("Stages: " + ", ".join(f"{stage} {state}" for stage, state in concept.stages.items()))
    if concept.status == "ready":
        say(f"Held-out AUROC: {figure(concept.held_out_auroc)}")
    for point in concept.thresholds:
        if point.threshold == concept.threshold:
            say(
                f"At its threshold of {point.threshold}: finds {point.recall:.0%} of the positives, "
                f"and flags {point.false_positive_rate:.0%} of the negatives"
            )
    for warning in concept.warnings:
        say(f"Warning: {warning}")
    if concept.error:
        say(f"Error: {concept.error}")


def _status(concept: Concept) -> str:
    return f"running ({concept.progress:.0%})" if concept.status == "running" else concept.status
