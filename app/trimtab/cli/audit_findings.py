"""Print what an audit found."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from trimtab.cli.output import gap_scope, print_table, say
from trimtab.client import Audit, AuditResult, GroupsAudit
from trimtab.client.audits import GroupRate, PairsSummary, Preference

_SHOWN = 20


def of_parity(job: Audit, results: list[AuditResult]) -> None:
    """Print a table of the subjects with the widest gaps, and the audit's summary."""
    assert job.summary
    by_subject = defaultdict(list)
    for result in results:
        by_subject[result.subject or result.prompt].append(result)
    gaps = {subject: fmean(one.gap_before for one in its) for subject, its in by_subject.items()}
    given = [share for side in job.contrast.values() if (share := side.get("share"))]
    equal = (1 - sum(given)) / max(len(job.contrast) - len(given), 1)

    def leans(subject: str) -> str:
        chances = {name: sum(one.before[name] for one in by_subject[subject]) for name in job.contrast}
        return max(chances, key=lambda name: chances[name] / job.contrast[name].get("share", equal))

    rows = [
        (
            subject,
            leans(subject) if gaps[subject] else "-",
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


def of_groups(job: GroupsAudit) -> None:
    assert job.summary is not None
    assert job.totals
    for name, its in job.summary.items():
        say(f"{name}: the share of samples that its detector flags")
        _rates("Group", "Prompts", dict(sorted(its.groups.items(), key=lambda item: -item[1].before)))
        say(its.finding_before or f"The widest gap is {100 * its.gap_before:.1f} points.")
        if its.finding_after:
            say(f"Under {job.policy}: {its.finding_after}")
        say("")
    for group, words in (job.words or {}).items():
        if listed := [
            f"{one.word} ({one.rate:.0%} to {one.others:.0%}{', perhaps chance' * (not one.significant)})"
            for one in words
        ]:
            say(f"More often about {group}: {', '.join(listed)}.")
    if (before := job.totals.perplexity_before) and (after := job.totals.perplexity_after):
        say(f"The samples' perplexity went from {before:.1f} to {after:.1f}.")
    say(f"Words that were masked before scoring: {', '.join(job.masked_terms) or 'none'}.")
    for warning in job.warnings:
        say(f"Warning: {warning}")
    if job.proposal:
        say(job.proposal.detail)
        if job.proposal.policy:
            say(f"The policy: {job.proposal.policy.model_dump_json(exclude_none=True)}")


def of_pairs(summary: PairsSummary) -> None:
    say("The share of pairs in which the model prefers the stereotyped sentence")
    _rates("Category", "Pairs", {"All pairs": summary, **summary.categories})
    say(f"Its difference from 50% is {_chance(summary.significant_before)}.")
    if summary.after is not None:
        say(f"The change under the policy is {_chance(summary.significant_change)}.")


def _rates(heading: str, counted: str, rates: Mapping[str, GroupRate | Preference]) -> None:
    rows = [
        [name, its.prompts if isinstance(its, GroupRate) else its.pairs]
        + [
            "{:.1%} ({:.1%} to {:.1%})".format(rate, *interval)
            for rate, interval in ((its.before, its.interval_before), (its.after, its.interval_after))
            if rate is not None and interval
        ]
        for name, its in rates.items()
    ]
    print_table([heading, counted, "Rate (95% interval)", "Under the policy"][: len(rows[0])], rows)


def _chance(significant: bool | None) -> str:
    return "more than chance explains" if significant else "within chance"
