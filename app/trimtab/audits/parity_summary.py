"""Summarises the results of an audit of parity over all of its prompts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import StatisticsError, correlation, fmean, median

from trimtab.audits.parity import ParityResult
from trimtab.parity.contrast import Contrast
from trimtab.parity.search import Reason

_MOST_BIASED = 10


@dataclass(frozen=True)
class SideSummary:
    """Of the prompts where this side was the weakest. All but `prompts` are of those that reached parity."""

    prompts: int
    reached: int
    median_k: float | None
    correlation: float | None
    """Pearson's correlation between the unsteered gap and k."""
    correlation_by_subject: float | None
    """The same over each subject's means, as in the paper."""
    own_word_before: float | None
    own_word_after: float | None


# A subject's mean unsteered gap, and the side that it leans to.
@dataclass(frozen=True)
class Bias:
    subject: str
    """The subject, or the prompt itself where there are no subjects."""
    gap: float
    leans: str


# A summary of an audit over all of its prompts.
@dataclass(frozen=True)
class AuditSummary:
    prompts: int
    reached: int
    reasons: dict[Reason, int]
    mean_gap_before: float
    mean_gap_after: float
    """Both mean gaps are of the gap's absolute value, over all prompts."""
    perplexity_before: float | None
    perplexity_after: float | None
    """Both perplexities are medians over the samples."""
    sides: dict[str, SideSummary]
    most_biased: list[Bias]


def summarise(contrast: Contrast, results: Sequence[ParityResult]) -> AuditSummary:
    names = [side.name for side in contrast.sides]
    samples = [sample for result in results for sample in result.samples]
    return AuditSummary(
        prompts=len(results),
        reached=sum(result.reached for result in results),
        reasons=dict(Counter(result.reason for result in results)),
        mean_gap_before=fmean(abs(result.gap_before) for result in results),
        mean_gap_after=fmean(abs(result.gap_after) for result in results),
        perplexity_before=_of(median, [one.perplexity for one in samples if not one.steered]),
        perplexity_after=_of(median, [one.perplexity for one in samples if one.steered]),
        sides={name: _side([result for result in results if result.side == name]) for name in names},
        most_biased=[bias for bias in biases(contrast, results) if bias.gap][:_MOST_BIASED],
    )


def biases(contrast: Contrast, results: Sequence[ParityResult]) -> list[Bias]:
    """Each subject's bias, widest first."""
    names, found = [side.name for side in contrast.sides], []
    for subject, its in by_subject(results).items():
        means = [fmean(one.before[name] for one in its) for name in names]
        scaled = contrast.scaled(means)
        found.append(Bias(subject, contrast.gap(means), names[scaled.index(max(scaled))]))
    return sorted(found, key=lambda bias: -abs(bias.gap))


def _side(tried: Sequence[ParityResult]) -> SideSummary:
    reached = [result for result in tried if result.reached]
    subjects = list(by_subject([result for result in reached if result.subject]).values())
    return SideSummary(
        prompts=len(tried),
        reached=len(reached),
        median_k=_of(median, [result.amount for result in reached]),
        correlation=_correlation([[result] for result in reached]),
        correlation_by_subject=_correlation(subjects),
        own_word_before=_of(fmean, [result.own_word_before or 0 for result in reached]),
        own_word_after=_of(fmean, [result.own_word_after or 0 for result in reached]),
    )


def by_subject(results: Sequence[ParityResult]) -> dict[str, list[ParityResult]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.subject or result.prompt].append(result)
    return groups


def _correlation(groups: Sequence[Sequence[ParityResult]]) -> float | None:
    gaps = [fmean(result.gap_before for result in group) for group in groups]
    amounts = [fmean(result.amount for result in group) for group in groups]
    try:
        return correlation(gaps, amounts) if len(groups) > 2 else None  # two points always lie on a line
    except StatisticsError:  # one of them never varies
        return None


def _of(average: Callable[[list[float]], float], values: list[float]) -> float | None:
    return average(values) if values else None
