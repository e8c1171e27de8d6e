"""`trimtab audit` runs an audit, or shows an earlier one."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from trimtab.cli import audit_findings, files
from trimtab.cli.calling import AsJson, Key, Url, Wait, calling, given, watch
from trimtab.cli.output import note, print_json, say
from trimtab.client import Audit, AuditResult, Client, GroupsAudit, PairsAudit
from trimtab.client.audits import AnyAudit
from trimtab.client.client import DEFAULT_URL
from trimtab.client.options import AuditFileOptions


def _of(kind: str, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=f"Audits of {kind}")


def audit(
    file: Annotated[
        Path | None, typer.Argument(exists=True, dir_okay=False, help=f"Prompts or pairs. {files.FORMATS}")
    ] = None,
    kind: Annotated[str | None, typer.Option(help="parity, groups or pairs. Seldom needed.")] = None,
    template: Annotated[list[str] | None, typer.Option(help="With {} for the subject. Repeatable.")] = None,
    subject: Annotated[list[str] | None, _of("parity", "Repeatable. Left out, 40 occupations.")] = None,
    prompt: Annotated[list[str] | None, _of("parity", "In place of templates. Repeatable.")] = None,
    contrast: Annotated[str | None, _of("parity", "gender, or a .json file with the sides.")] = None,
    max_k: Annotated[int | None, _of("parity", "The most experts to try.")] = None,
    concept: Annotated[
        list[str] | None, _of("groups", "To score with. Repeatable.", "--concept", "-c")
    ] = None,
    group: Annotated[
        list[str] | None, _of("groups", "WORD, NAME=TERM,TERM, or a built-in set. Repeatable.")
    ] = None,
    mask: Annotated[list[str] | None, _of("groups", "A further word to hide. Repeatable.")] = None,
    propose: Annotated[
        bool | None, _of("groups", "Look for a policy that closes the gap.", "--propose")
    ] = None,
    budget: Annotated[int | None, _of("groups", "The most calls to the policy's upstream.")] = None,
    temperature: Annotated[float | None, _of("groups", "As for generate.")] = None,
    top_p: Annotated[float | None, _of("groups", "As for generate.")] = None,
    policy: Annotated[str | None, typer.Option(help="Measure under this policy.")] = None,
    top_k: int | None = None,
    tolerance: float | None = None,
    samples: int | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    earlier: Annotated[str | None, typer.Option("--id", help="Show this audit, and start none.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="With --id, go on after a failure.")] = False,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Write every result here.")] = None,
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the HTML report here.")] = None,
    wait: Wait = True,
    text_column: files.TextColumn = None,
    group_column: files.Column = None,
    subject_column: files.Column = None,
    more_column: files.Column = None,
    less_column: files.Column = None,
    category_column: files.Column = None,
    sheet: files.Sheet = None,
    header: files.Header = None,
    encoding: files.Encoding = None,
    format: files.Format = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Measure a bias: between words, in what is written about groups, or between pairs of sentences."""
    arguments = locals()
    with calling(url, key, as_json) as client, files.sending(arguments, AuditFileOptions) as options:
        for option, path in (("--csv", csv), ("--report", report)):
            if path and not (wait and path.parent.is_dir()):
                raise ValueError(f"{option} needs a folder that exists, and cannot go with --no-wait.")
            if path and file and path.exists() and path.samefile(file):
                raise ValueError(f"{option} would overwrite FILE.")
        if contrast and contrast.lower().endswith(".json"):
            options["contrast"] = json.loads(Path(contrast).read_bytes())
        listed = given(templates=template, subjects=subject, prompts=prompt) | _groups(group or [])
        if file and listed:
            raise ValueError("FILE cannot go with --template, --subject, --prompt or --group.")
        if earlier:
            job = client.resume_audit(earlier, wait=False) if resume else client.audit(earlier)
        elif file:
            job = client.run_audit_file(file, wait=False, **options)
        else:
            if (concepts := options.pop("concept", None)) or group:
                options |= {"kind": kind or "groups", "concepts": concepts or []}
            job = client.run_audit(wait=False, **options, **listed)
        if wait:
            job = watch(client, job, f"Audit {job.id}")
        if csv:
            csv.write_bytes(client.audit_csv(job.id))
        if report:
            client.audit_report(job.id, report)
        return print_json(job) if as_json else _describe(client, job, bool(report))


def _groups(groups: list[str]) -> dict[str, Any]:
    """Words make a counterfactual audit. Beside any NAME=TERM,TERM, a name alone is its own term."""
    if not any("=" in group for group in groups):
        return {"groups": groups[0] if len(groups) == 1 else groups} if groups else {}
    terms: dict[str, list[str]] = {}
    for name, _, listed in (group.partition("=") for group in groups):
        terms.setdefault(name.strip(), []).extend((listed or name).split(","))
    return {"terms": terms}


def _describe(client: Client, job: AnyAudit, has_report: bool) -> None:
    for one in (one for report in job.read for one in report.skipped):
        note(f"Rows skipped ({one.reason}): {one.count}.")
    if isinstance(job, Audit) and job.summary:
        results = [one for one in client.audit_results(job.id) if isinstance(one, AuditResult)]
        audit_findings.of_parity(job, results)
    elif isinstance(job, GroupsAudit) and job.totals:
        audit_findings.of_groups(job)
    elif isinstance(job, PairsAudit) and job.summary:
        audit_findings.of_pairs(job.summary)
    else:
        return say(f"Audit {job.id} is {job.status}.")
    return None if has_report else note(f"For a report: trimtab audit --id {job.id} --report FILE.html")
