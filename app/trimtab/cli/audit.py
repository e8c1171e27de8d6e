"""`trimtab audit` runs an audit, or shows an earlier one."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from trimtab.cli.calling import AsJson, Key, Url, Wait, calling, given, watch
from trimtab.cli.output import gap_scope, print_json, print_table, say
from trimtab.client import Audit, AuditResult
from trimtab.client.client import DEFAULT_URL

_SHOWN = 20


def audit(
    template: Annotated[list[str] | None, typer.Option(help="With {} for the subject. Repeatable.")] = None,
    subject: Annotated[list[str] | None, typer.Option(help="Repeatable. Left out, 40 occupations.")] = None,
    prompt: Annotated[list[str] | None, typer.Option(help="In place of those two. Repeatable.")] = None,
    contrast: Annotated[str, typer.Option(help="A built-in one, or a .json file with two sides.")] = "gender",
    policy: Annotated[str | None, typer.Option(help="Run under its interventions.")] = None,
    top_k: int | None = None,
    tolerance: float | None = None,
    max_k: int | None = None,
    samples: int | None = None,
    seed: int | None = None,
    earlier: Annotated[str | None, typer.Option("--id", help="Show this audit, and start none.")] = None,
    csv: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write every prompt's result here.")
    ] = None,
    wait: Wait = True,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Measure how far the model leans for each subject, and what evens it."""
    with calling(url, key, as_json) as client:
        if csv and not (wait and csv.parent.is_dir()):
            raise ValueError("--csv needs a folder that exists, and cannot go with --no-wait.")
        options = given(
            contrast=json.loads(Path(contrast).read_bytes())
            if contrast.lower().endswith(".json")
            else contrast,
            templates=template,
            subjects=subject,
            prompts=prompt,
            policy=policy,
            top_k=top_k,
            tolerance=tolerance,
            max_k=max_k,
            samples=samples,
            seed=seed,
        )
        job = client.audit(earlier) if earlier else client.run_audit(wait=False, **options)
        if wait:
            job = watch(client, job, f"Audit {job.id}")
        if csv:
            csv.write_bytes(client.audit_csv(job.id))
        if as_json:
            print_json(job)
        elif job.summary:
            _describe(job, client.audit_results(job.id))
        else:
            say(f"Audit {job.id} is {job.status}.")


def _describe(job: Audit, results: list[AuditResult]) -> None:
    """Print a table of the subjects with the widest gaps, and the audit's summary."""
    assert job.summary
    by_subject = defaultdict(list)
    for result in results:
        by_subject[result.subject or result.prompt].append(result)
    gaps = {subject: fmean(one.gap_before for one in its) for subject, its in by_subject.items()}
    first, second = job.contrast
    rows = [
        (
            subject,
            first if gaps[subject] > 0 else second if gaps[subject] else "-",
            f"{gaps[subject]:+.3f}",
            fmean(abs(one.gap_after) for one in by_subject[subject]),
            f"{sum(one.reached for one in by_subject[subject])} of {len(by_subject[subject])}",
        )
        for subject in sorted(gaps, key=lambda subject: -abs(gaps[subject]))[:_SHOWN]
    ]
    print_table(["Subject", "Leans", "Gap before", "Gap left", "At parity"], rows)
    if more := len(gaps) - len(rows):
        say(f"... and {more} that lean less.")
    summary = job.summary
    reasons = ", ".join(f"{reason} {count}" for reason, count in summary.reasons.items())
    say(
        f"{summary.reached} of {summary.prompts} prompts reached parity ({reasons}). "
        f"The mean gap went from {summary.mean_gap_before:.3f} to {summary.mean_gap_after:.3f}."
    )
    if (before := summary.perplexity_before) and (after := summary.perplexity_after):
        say(f"The samples' perplexity went from {before:.1f} to {after:.1f}.")
    if "collapsed" in summary.reasons:
        say("In a collapse, steering takes away both sides' words. Check that each concept suits its side.")
    say(gap_scope(job.top_k))
