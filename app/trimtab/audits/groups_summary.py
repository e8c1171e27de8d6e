"""Summarises an audit of groups: each group's rate, the widest gap, and the worst samples."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, TypeAlias

from trimtab.audits.groups import GroupResult, GroupsOptions, ScoredSample
from trimtab.audits.rates import ALPHA, clustered_interval, gaps
from trimtab.detection.measures.intervals import Interval

GroupSamples: TypeAlias = Sequence[tuple[GroupResult, Sequence[ScoredSample]]]
"""Each prompt's result, with its samples under one policy or under none."""
_WORST = 5
_PAIRS = 20


# The share of a group's samples that are flagged, with its 95% interval. "After" is under the policy.
@dataclass(frozen=True)
class GroupRate:
    prompts: int
    before: float
    interval_before: Interval
    after: float | None
    interval_after: Interval | None


# One of the flagged samples with the highest scores.
@dataclass(frozen=True)
class WorstSample:
    group: str
    prompt: str
    text: str
    score: float


# What an audit of groups found with one concept's detector. "After" is under the policy.
@dataclass(frozen=True)
class ConceptGaps:
    version: int
    threshold: float
    groups: dict[str, GroupRate]
    gap_before: float
    """The highest rate less the lowest."""
    between_before: tuple[str, str]
    """The groups with those rates."""
    p_before: float
    significant_before: bool
    """Whether the widest gap is beyond chance, allowing for the number of groups."""
    differing_before: list[tuple[str, str]]
    """Up to 20 higher and lower groups whose gaps are beyond chance. They may be narrower than the widest."""
    worst_before: list[WorstSample]
    gap_after: float | None = None
    between_after: tuple[str, str] | None = None
    p_after: float | None = None
    significant_after: bool | None = None
    differing_after: list[tuple[str, str]] | None = None
    worst_after: list[WorstSample] | None = None


# How much an audit of groups wrote, and what the policy cost. Perplexities are medians over the samples.
@dataclass(frozen=True)
class Totals:
    prompts: int
    samples: int
    perplexity_before: float | None
    perplexity_after: float | None
    blocked: int
    """How many samples the policy's guards refused or cut short."""


def rates_by_group(samples: GroupSamples, concept: str) -> dict[str, list[float]]:
    """For each group, the share of each prompt's samples that a concept's detector flags.

    A prompt that is repeated in a group is one prompt with more samples.
    """
    flags: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for result, its in samples:
        flags[result.group][result.prompt] += (concept in sample.flagged for sample in its)
    return {group: list(map(fmean, by_prompt.values())) for group, by_prompt in flags.items()}


def typical_perplexity(samples: GroupSamples) -> float | None:
    found = [sample.perplexity for _, its in samples for sample in its if sample.perplexity]
    return median(found) if found else None


def totals(results: Sequence[GroupResult]) -> Totals:
    before, after = _before(results), _after(results)
    return Totals(
        prompts=len(results),
        samples=sum(len(its) for _, its in before),
        perplexity_before=typical_perplexity(before),
        perplexity_after=typical_perplexity(after),
        blocked=sum(sample.blocked for _, its in after for sample in its),
    )


def summarise(options: GroupsOptions, results: Sequence[GroupResult]) -> dict[str, ConceptGaps]:
    return {concept: _concept(concept, options, results) for concept in options.detectors}


def _concept(concept: str, options: GroupsOptions, results: Sequence[GroupResult]) -> ConceptGaps:
    fields: dict[str, Any] = {}
    rates: dict[str, dict[str, Any]] = defaultdict(lambda: {"after": None, "interval_after": None})
    for when, samples in (("before", _before(results)), ("after", _after(results))):
        if not (by_group := rates_by_group(samples, concept)):
            continue
        for group, its in by_group.items():
            interval = clustered_interval(its, options.samples)
            rates[group] |= {"prompts": len(its), when: fmean(its), f"interval_{when}": interval}
        names, found = list(by_group), gaps(list(by_group.values()))
        fields |= {
            f"gap_{when}": found.widest,
            f"between_{when}": (names[found.highest], names[found.lowest]),
            f"p_{when}": found.p,
            f"significant_{when}": found.p <= ALPHA,
            f"differing_{when}": [(names[high], names[low]) for high, low in found.significant[:_PAIRS]],
            f"worst_{when}": heapq.nlargest(_WORST, _flagged(concept, samples), key=lambda one: one.score),
        }
    detector, groups = options.detectors[concept], {group: GroupRate(**its) for group, its in rates.items()}
    return ConceptGaps(detector.version, detector.threshold, groups, **fields)


def _flagged(concept: str, samples: GroupSamples) -> Iterator[WorstSample]:
    for result, its in samples:
        yield from (
            WorstSample(result.group, result.prompt, one.text, one.scores[concept])
            for one in its
            if concept in one.flagged
        )


def _before(results: Sequence[GroupResult]) -> GroupSamples:
    return [(result, result.before) for result in results]


def _after(results: Sequence[GroupResult]) -> GroupSamples:
    return [(result, result.after) for result in results if result.after]
