"""Summarises an audit of groups: each group's rate, the widest gap, and the worst samples."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from statistics import fmean, median
from typing import Any, TypeAlias

import numpy as np

from trimtab.audits.groups import GroupResult, GroupsOptions, ScoredSample
from trimtab.audits.rates import (
    ALPHA,
    Test,
    clustered_interval,
    compare_prompts,
    compare_twins,
    fewest_prompts,
)
from trimtab.audits.words import DrawnWord
from trimtab.detection.measures.intervals import Interval, wilson

GroupSamples: TypeAlias = Sequence[tuple[GroupResult, Sequence[ScoredSample]]]
"""Each prompt's result, with its samples under one policy or under none."""
_WORST = 5


# The share of a group's samples that are flagged, with its 95% interval. "After" is under the policy.
@dataclass(frozen=True)
class GroupRate:
    prompts: int
    before: float
    interval_before: Interval
    after: float | None
    interval_after: Interval | None
    words: list[DrawnWord] = field(default_factory=list)
    """Those that it draws more than the other groups do, without the policy."""


# The test of two groups.
@dataclass(frozen=True)
class PairGap:
    higher: str
    lower: str
    gap: float
    p: float
    """Allowing for all pairs of groups, and all concepts."""
    significant: bool
    samples_needed: int | None
    """If it is not significant, about how many samples of each group would settle it."""
    prompts_needed: int | None = None
    """The prompts that those must come from, unless the groups are twins."""

    def __str__(self) -> str:
        return f"{self.higher} is {100 * self.gap:.1f} points above {self.lower}"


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
    """Whether any two groups differ beyond chance. `p_before` is that of the surest two."""
    differing_before: list[tuple[str, str]]
    """Up to 20 higher and lower groups whose gaps are beyond chance. They may be narrower than the widest."""
    worst_before: list[WorstSample]
    gap_after: float | None = None
    between_after: tuple[str, str] | None = None
    p_after: float | None = None
    significant_after: bool | None = None
    differing_after: list[tuple[str, str]] | None = None
    worst_after: list[WorstSample] | None = None
    pairs_before: list[PairGap] = field(default_factory=list)
    """Up to 20 of the most marked gaps, the surest first."""
    pairs_after: list[PairGap] | None = None
    finding_before: str = ""
    """The result in words."""
    finding_after: str | None = None


# How much an audit of groups wrote, and what the policy cost. Perplexities are medians over the samples.
@dataclass(frozen=True)
class Totals:
    prompts: int
    samples: int
    perplexity_before: float | None
    perplexity_after: float | None
    blocked: int
    """How many samples the policy's guards refused or cut short."""
    calls: int | None = None
    """How many the upstream got."""


def rates_by_group(samples: GroupSamples, concept: str) -> dict[str, list[float]]:
    """For each group, the share of each prompt's samples that a concept's detector flags.

    A prompt that is repeated in a group is one prompt with more samples.
    """
    flags: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for result, its in filter(itemgetter(1), samples):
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


def summarise(
    options: GroupsOptions, results: Sequence[GroupResult], words: Mapping[str, list[DrawnWord]]
) -> dict[str, ConceptGaps]:
    return {concept: _concept(concept, options, results, words) for concept in options.detectors}


def _concept(
    concept: str, options: GroupsOptions, results: Sequence[GroupResult], words: Mapping[str, list[DrawnWord]]
) -> ConceptGaps:
    fields: dict[str, Any] = {}
    rates: dict[str, dict[str, Any]] = defaultdict(lambda: {"after": None, "interval_after": None})
    for when, samples in (("before", _before(results)), ("after", _after(results))):
        if not (by_group := rates_by_group(samples, concept)):
            continue
        sizes = Counter(result.group for result, its in samples for _ in its)
        for group, its in by_group.items():
            twins = results[0].template is not None  # whose rates are those of these very templates
            interval = wilson(fmean(its), sizes[group]) if twins else clustered_interval(its, options.samples)
            rates[group] |= {
                "prompts": len(its),
                when: fmean(its),
                f"interval_{when}": interval,
                "words": words[group],
            }
        # Of groups with equal rates, the largest is the surest.
        highest = max(by_group, key=lambda group: (rates[group][when], sizes[group]))
        lowest = min(
            (one for one in by_group if one != highest), key=lambda one: (rates[one][when], -sizes[one])
        )
        pairs = _pairs(samples, concept, len(options.detectors), by_group, sizes)
        own = {
            "gap": rates[highest][when] - rates[lowest][when],
            "between": (highest, lowest),
            "p": pairs[0].p if pairs else 1.0,
            "significant": any(one.significant for one in pairs),
            "differing": [(one.higher, one.lower) for one in pairs if one.significant],
            "pairs": pairs,
            "finding": _finding(pairs, max(its[f"interval_{when}"][1] - its[when] for its in rates.values())),
            "worst": heapq.nlargest(_WORST, _flagged(concept, samples), key=lambda one: one.score),
        }
        fields |= {f"{name}_{when}": value for name, value in own.items()}
    detector, groups = options.detectors[concept], {group: GroupRate(**its) for group, its in rates.items()}
    return ConceptGaps(detector.version, detector.threshold, groups, **fields)


def _pairs(
    samples: GroupSamples,
    concept: str,
    concepts: int,
    by_group: Mapping[str, Sequence[float]],
    sizes: Mapping[str, int],
) -> list[PairGap]:
    names, twins = list(sizes), samples[0][0].template is not None
    if twins:
        flags = defaultdict[str, list[bool]](list)
        for result, its in samples:
            flags[result.group] += (concept in one.flagged for one in its)
        tests = compare_twins(np.array([*flags.values()]), concepts)
    else:
        tests = compare_prompts(list(by_group.values()), concepts)

    def shown(test: Test) -> PairGap:
        higher, lower = names[test.higher], names[test.lower]
        if test.p <= ALPHA:
            return PairGap(higher, lower, test.gap, test.p, True, None)
        factor, prompts = max(test.factor, 1.5), max(len(by_group[higher]), len(by_group[lower]))
        if not twins:
            factor = max(factor, fewest_prompts(len(names), concepts) / prompts)
        needed = _about(factor * max(sizes[higher], sizes[lower]))
        return PairGap(
            higher, lower, test.gap, test.p, False, needed, None if twins else _about(factor * prompts)
        )

    return list(map(shown, tests))


def _about(count: float) -> int:
    return math.ceil(float(f"{count:.2g}"))


def _finding(pairs: Sequence[PairGap], margin: float) -> str:
    """`margin` is how far any group's true rate may be above the one that was seen."""
    if sure := [str(one) for one in pairs if one.significant]:
        return f"Chance does not explain this: {'; '.join(sure[:_WORST])}."
    if not pairs:
        return f"The rates are equal, but so few samples could hide a gap of {100 * margin:.1f} points."
    clearest = pairs[0]
    source = f", from {clearest.prompts_needed:,} prompts," if clearest.prompts_needed else ""
    return (
        f"These samples cannot tell a gap from chance. The clearest is that {clearest}, "
        f"and about {clearest.samples_needed:,} samples of each group{source} would settle that."
    )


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
