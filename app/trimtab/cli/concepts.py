"""`trimtab concepts` lists the concepts, or shows or changes one."""

from collections.abc import Sequence
from typing import Annotated

import typer

from trimtab.cli.calling import AsJson, Key, Url, calling, given
from trimtab.cli.output import figure, print_json, print_table, say
from trimtab.client import Concept
from trimtab.client.answers import Estimate
from trimtab.client.client import DEFAULT_URL

Rate = Annotated[
    float | None, typer.Option(help="Choose the threshold that flags at most this share of negatives.")
]
Prevalence = Annotated[float | None, typer.Option(help="The share of real texts that show the concept.")]


def concepts(
    name: Annotated[str | None, typer.Argument(help="Show this one, or NAME@VERSION.")] = None,
    threshold: Annotated[float | None, typer.Option(help="Set its threshold.")] = None,
    false_positive_rate: Rate = None,
    prevalence: Prevalence = None,
    activate: Annotated[bool, typer.Option("--activate", help="Make NAME@VERSION the active one.")] = False,
    thresholds: Annotated[bool, typer.Option("--thresholds", help="List what each threshold does.")] = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """List the concepts, or show or change one."""
    change = given(threshold=threshold, false_positive_rate=false_positive_rate, prevalence=prevalence)
    with calling(url, key, as_json) as client:
        if name is None and (change or activate or thresholds):
            raise ValueError("Name the concept.")
        if name is None:
            found = client.concepts()
            return print_json({"items": found, "total": len(found)}) if as_json else tabulate(found)
        concept = client.concept(name)
        if change or activate:
            number = concept.version if activate else None
            concept = client.change_concept(concept.reference, active_version=number, **change)
        if as_json:
            return print_json(concept)
        describe(concept)
        rows = [
            (f"{p.threshold:g}", p.recall, p.false_positive_rate, p.precision) for p in concept.thresholds
        ]
        return print_table(["Threshold", "Recall", "False alarms", "Precision"], rows) if thresholds else None


def tabulate(found: Sequence[Concept]) -> None:
    print_table(
        ["Concept", "Status", "Positives", "Negatives", "Held-out AUROC", "Threshold", "Warnings"],
        [
            (
                c.reference,
                _status(c),
                c.positives,
                c.negatives,
                c.held_out_auroc,
                c.threshold,
                len(c.warnings),
            )
            for c in found
        ],
    )


def describe(concept: Concept) -> None:
    """Print a version's status, counts, quality and warnings."""
    active = " and active" if concept.active else ""
    written = f", {concept.model_written} of them model-written" if concept.model_written else ""
    say(f"{concept.reference} is {_status(concept)}{active}.")
    if concept.kind in ("terms", "pattern", "entities") and not concept.error:
        return say(f"It finds its {concept.kind} exactly, and scores a text 0 or 1.")
    say(f"Sentences: {concept.positives} positive and {concept.negatives} negative{written}")
    if concept.unlabelled:
        say(f"Pile: {concept.unlabelled} texts")
    if teacher := concept.teacher:
        say(f"Teacher: {teacher.model}, after {teacher.calls} of {teacher.budget} calls")
    if set(concept.stages.values()) - {"ready"}:
        say("Stages: " + ", ".join(f"{stage} {state}" for stage, state in concept.stages.items()))
    if estimate := concept.estimate:
        say(f"Held-out AUROC: {figure(concept.held_out_auroc)}")
        say(
            f"At its threshold of {concept.threshold}: finds {_within(estimate, 'recall')} of the positives, "
            f"and flags {_within(estimate, 'false_positive_rate')} of the negatives"
        )
        if estimate.precision is not None:
            right = _within(estimate, "precision")
            low, high = estimate.intervals["prevalence"]
            share = _within(estimate, "prevalence") if low < high else f"{estimate.prevalence:.1%}"
            say(f"Where {share} of texts are positive, {right} of its flags are right")
        if estimate.enough_answers is not None:
            say(
                "More answers would add little."
                if estimate.enough_answers
                else "More answers would still help."
            )
    elif concept.threshold is not None:
        say(f"Its threshold is {concept.threshold}. Its quality is unknown: too few sentences are your own.")
    if chosen := concept.operating_point:
        say(f"With {chosen.negatives} negatives, the true rate may be up to {chosen.highest_rate:.1%}")
    if compared := concept.comparison:
        before, after = compared.before, compared.after
        say(
            f"Against {compared.base}, on {compared.sentences} shared sentences: AUROC {before.auroc:.3f} to "
            f"{after.auroc:.3f}, recall {before.recall:.0%} to {after.recall:.0%}, false alarms "
            f"{before.false_positive_rate:.1%} to {after.false_positive_rate:.1%}"
        )
    for warning in concept.warnings:
        say(f"Warning: {warning}")
    return say(f"Error: {concept.error}") if concept.error else None


def _status(concept: Concept) -> str:
    return f"running ({concept.progress:.0%})" if concept.status == "running" else concept.status


def _within(estimate: Estimate, name: str) -> str:
    low, high = estimate.intervals[name]
    return f"{getattr(estimate, name):.1%} ({low:.1%} to {high:.1%})"
